//! The kernels' source, the cache of what NVRTC makes of it, and loading that onto a card.

use std::path::{Path, PathBuf};

use cuzk_synth::internal::StoredFile;

use super::launch::Agreement;
use super::{digits, launch, msm, ntt, pairs, r1cs, scan, sort, witness};
use crate::Error;
use crate::driver::{Context, Nvrtc, driver_version};
use crate::options::Progress;

const FORMAT_VERSION: u32 = 1;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../kernels/", $name)))),*] };
}

const MAIN: &str = include_str!("../../kernels/kernels.cu");
pub(super) const HEADERS: &[(&str, &str)] = sources!(
    "curve.cuh",
    "digits.cuh",
    "field.cuh",
    "fp2.cuh",
    "inverse.cuh",
    "keys.cuh",
    "moduli.cuh",
    "msm.cuh",
    "multiply.cuh",
    "ntt.cuh",
    "pairs.cuh",
    "platform.cuh",
    "r1cs.cuh",
    "scan.cuh",
    "sort.cuh",
    "transform.cuh",
    "witness.cuh"
);

/// The sizes and constants that the launchers and the kernels both state.
const AGREEMENTS: &[&[Agreement]] = &[
    launch::AGREEMENTS,
    digits::AGREEMENTS,
    msm::AGREEMENTS,
    ntt::AGREEMENTS,
    pairs::AGREEMENTS,
    r1cs::AGREEMENTS,
    scan::AGREEMENTS,
    sort::AGREEMENTS,
    witness::AGREEMENTS,
];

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

/// Loads the kernels from `cache_dir`, or else compiles them and keeps them there.
pub(crate) fn load_kernels(
    context: &mut Context,
    cache_dir: Option<&Path>,
    progress: &Progress,
) -> Result<(), Error> {
    let arch = context.info.arch.clone();
    let file = cache_dir.map(|dir| cache_file(&arch, dir));
    // A cached image can fail to load if a newer CUDA than the driver's made it.
    if let Some(cubin) = file.as_ref().and_then(StoredFile::read)
        // SAFETY: the image is NVRTC's output, under a checksum.
        && unsafe { context.load_module(&cubin) }.is_ok()
    {
        return Ok(());
    }
    let newest_cuda = driver_version()?.map_or(i32::MAX, |(major, _)| major);
    let advance = progress.step("compiling the kernels", 1);
    let cubin = compile(&arch, newest_cuda)?;
    advance(1);
    if let Some(file) = file {
        file.write_or_warn(&cubin);
    }
    // SAFETY: the image is NVRTC's output.
    unsafe { context.load_module(&cubin) }
}

pub(super) fn options(arch: &str) -> [String; 2] {
    [format!("--gpu-architecture={arch}"), "--std=c++17".into()]
}

/// The module's source. It does not compile unless the kernels agree with their launchers.
fn main_source() -> String {
    let assertion = |(expression, value): &Agreement| {
        format!("static_assert({expression} == {value}, \"the launcher has {value}\");\n")
    };
    MAIN.to_owned() + &String::from_iter(AGREEMENTS.iter().copied().flatten().map(assertion))
}

/// Compiles with an NVRTC whose major version is at most `newest_cuda`.
fn compile(arch: &str, newest_cuda: i32) -> Result<Vec<u8>, Error> {
    tracing::info!(arch, "compiling the kernels, which takes up to a minute");
    Nvrtc::load(newest_cuda)?.cubin(&main_source(), HEADERS, &options(arch))
}

fn cache_file(arch: &str, cache_dir: &Path) -> StoredFile {
    let everything = format!("{:?}", (main_source(), HEADERS, options(arch)));
    let identity = blake2b_simd::blake2b(everything.as_bytes()).to_hex()[..32].to_owned();
    let path = cache_dir.join(format!("{arch}-{identity}.cubin"));
    StoredFile { path, version: FORMAT_VERSION, identity }
}
