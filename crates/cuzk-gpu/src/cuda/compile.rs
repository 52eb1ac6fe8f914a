//! The kernels' source, and the cache of what NVRTC makes of it.

use std::path::{Path, PathBuf};

use cuzk_synth::internal::StoredFile;

use super::nvrtc::Nvrtc;
use crate::Error;

const FORMAT_VERSION: u32 = 1;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../kernels/", $name)))),*] };
}

const MAIN: &str = include_str!("../../kernels/kernels.cu");
const HEADERS: &[(&str, &str)] = sources!(
    "curve.cuh",
    "digits.cuh",
    "field.cuh",
    "fp2.cuh",
    "inverse.cuh",
    "keys.cuh",
    "moduli.cuh",
    "msm.cuh",
    "ntt.cuh",
    "pairs.cuh",
    "platform.cuh",
    "r1cs.cuh",
    "scan.cuh",
    "sort.cuh",
    "witness.cuh"
);

/// Compiles the kernels for an architecture such as `sm_90` into `cache_dir`, unless they are there,
/// and returns the file. This needs NVRTC but no card.
pub fn compile_kernels(arch: &str, cache_dir: &Path) -> Result<PathBuf, Error> {
    let number = arch.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok());
    if number.is_none_or(|number| number < 75) {
        return Err(Error::Compile(format!("`{arch}` is not an architecture from sm_75 on")));
    }
    let file = cache_file(arch, cache_dir);
    if file.read().is_none() {
        file.write(&compile(arch, i32::MAX)?).map_err(Error::Write)?;
    }
    Ok(file.path)
}

fn options(arch: &str) -> [String; 2] {
    [format!("--gpu-architecture={arch}"), "--std=c++17".into()]
}

/// Compiles with an NVRTC whose major version is at most `newest_cuda`.
pub(super) fn compile(arch: &str, newest_cuda: i32) -> Result<Vec<u8>, Error> {
    tracing::info!(arch, "compiling the kernels, which takes up to a minute");
    Nvrtc::load(newest_cuda)?.cubin(MAIN, HEADERS, &options(arch))
}

pub(super) fn cache_file(arch: &str, cache_dir: &Path) -> StoredFile {
    let everything = format!("{:?}", (MAIN, HEADERS, options(arch)));
    let identity = blake2b_simd::blake2b(everything.as_bytes()).to_hex()[..32].to_owned();
    let path = cache_dir.join(format!("{arch}-{identity}.cubin"));
    StoredFile { path, version: FORMAT_VERSION, identity }
}
