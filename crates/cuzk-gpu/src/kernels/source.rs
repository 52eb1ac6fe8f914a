//! The kernels' source, the cache of what NVRTC makes of it, and loading that onto a card.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use cuzk_synth::internal::StoredFile;

use super::capacity::Capacity;
use super::launch::Agreement;
use super::{
    affine, digits, launch, lines, lists, msm, nonzero, ntt, pieces, r1cs, ranked, repeats, scan,
    sort, witness,
};
use crate::Error;
use crate::base::options::Options;
use crate::driver::{CardInfo, Context, CudaVersion, Nvrtc, driver_version};

const FORMAT_VERSION: u32 = 1;
/// The compute capability of the oldest cards that the kernels are for.
const OLDEST_ARCH: u32 = 75;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../kernels/", $name)))),*] };
}

const MAIN: &str = include_str!("../../kernels/kernels.cu");
pub(super) const HEADERS: &[(&str, &str)] = sources!(
    "affine.cuh",
    "curve.cuh",
    "digits.cuh",
    "field.cuh",
    "fp2.cuh",
    "inbox.cuh",
    "inverse.cuh",
    "keys.cuh",
    "lines.cuh",
    "lists.cuh",
    "moduli.cuh",
    "msm.cuh",
    "multiply.cuh",
    "nonzero.cuh",
    "ntt.cuh",
    "pieces.cuh",
    "platform.cuh",
    "r1cs.cuh",
    "ranked.cuh",
    "repeats.cuh",
    "scan.cuh",
    "shoup.cuh",
    "slopes.cuh",
    "sort.cuh",
    "transform.cuh",
    "witness.cuh"
);

/// The sizes and constants that the launchers and the kernels both state.
const AGREEMENTS: &[&[Agreement]] = &[
    launch::AGREEMENTS,
    affine::AGREEMENTS,
    digits::AGREEMENTS,
    lines::AGREEMENTS,
    lists::AGREEMENTS,
    msm::AGREEMENTS,
    nonzero::AGREEMENTS,
    ntt::AGREEMENTS,
    pieces::AGREEMENTS,
    r1cs::AGREEMENTS,
    ranked::AGREEMENTS,
    repeats::AGREEMENTS,
    scan::AGREEMENTS,
    sort::AGREEMENTS,
    witness::AGREEMENTS,
];

/// Compiles the kernels for an architecture such as `sm_90` into `cache_dir`, unless they are there,
/// and returns the file. This needs NVRTC but no card.
pub fn compile_kernels(arch: &str, cache_dir: &Path) -> Result<PathBuf, Error> {
    // The kernels may be for another host, so a driver that does not work here is no obstacle.
    compile_kernels_for(arch, driver_version().ok().flatten(), cache_dir)
}

/// Compiles the kernels for an architecture into `cache_dir`, with an NVRTC that suits a `driver` if one is given.
pub fn compile_kernels_for(
    arch: &str,
    driver: Option<CudaVersion>,
    cache_dir: &Path,
) -> Result<PathBuf, Error> {
    if !is_supported(arch) {
        let cause = format!("`{arch}` is not an architecture from sm_{OLDEST_ARCH} on");
        return Err(Error::Compile(cause));
    }
    let nvrtc = match Nvrtc::load(arch, driver) {
        Ok(nvrtc) => nvrtc,
        Err(error) => {
            let mut files = cached_files(arch, cache_dir, driver);
            return files.find(|file| file.read().is_some()).map(|file| file.path).ok_or(error);
        }
    };
    let file = cache_file(arch, cache_dir, nvrtc.version);
    if file.read().is_none() {
        file.write_shared(&compile(&nvrtc, arch)?).map_err(Error::Write)?;
    }
    Ok(file.path)
}

fn arch_number(arch: &str) -> Option<u32> {
    arch.strip_prefix("sm_")?.parse().ok()
}

fn is_supported(arch: &str) -> bool {
    arch_number(arch).is_some_and(|number| number >= OLDEST_ARCH)
}

/// An architecture, and then those whose kernels it can run too: the earlier ones of its generation.
fn compatible_archs(arch: &str) -> Vec<String> {
    let number = arch_number(arch).unwrap_or(0);
    (number / 10 * 10..=number).rev().map(|number| format!("sm_{number}")).collect()
}

/// Loads the kernels from the cache or from those that were shipped, or else compiles them into the cache.
pub(crate) fn load_kernels(context: &mut Context, options: &Options) -> Result<(), Error> {
    let Options { cache_dir, shipped_kernels, progress, .. } = options;
    let arch = context.info.arch.clone();
    if !is_supported(&arch) {
        let cause = format!("it is an {arch} card, and cuzk needs sm_{OLDEST_ARCH} or later");
        return Err(Error::Unusable(cause));
    }
    let driver = driver_version()?;
    let mut files =
        Vec::from_iter(cache_dir.iter().flat_map(|dir| cached_files(&arch, dir, driver)));
    if let Some(dir) = shipped_kernels {
        compatible_archs(&arch)
            .iter()
            .for_each(|arch| files.extend(cached_files(arch, dir, driver)));
    }
    let mut refusal = None;
    for cubin in files.iter().filter_map(StoredFile::read) {
        // SAFETY: the image is NVRTC's output, under a checksum.
        let Err(error) = (unsafe { context.load_module(&cubin) }) else { return Ok(()) };
        refusal.get_or_insert(error);
    }
    let nvrtc = Nvrtc::load(&arch, driver).map_err(|error| refusal.unwrap_or(error))?;
    let advance = progress.step("compiling the kernels", 1);
    let cubin = compile(&nvrtc, &arch)?;
    advance(1);
    if let Some(dir) = cache_dir {
        cache_file(&arch, dir, nvrtc.version).write_or_warn(&cubin);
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

fn compile(nvrtc: &Nvrtc, arch: &str) -> Result<Vec<u8>, Error> {
    tracing::info!(arch, nvrtc = %nvrtc.version, "compiling the kernels, which takes up to a minute");
    nvrtc.cubin(&main_source(), HEADERS, &options(arch))
}

/// Where the kernels that one version of NVRTC has compiled are kept.
fn cache_file(arch: &str, cache_dir: &Path, nvrtc: CudaVersion) -> StoredFile {
    let identity = digest((main_source(), HEADERS, options(arch)));
    let path = cache_dir.join(format!("{arch}-{identity}-cuda{nvrtc}.cubin"));
    StoredFile { path, version: FORMAT_VERSION, identity }
}

/// Where a card's times for these kernels are kept.
pub(crate) fn record_of_times(
    card: &CardInfo,
    capacity: &Capacity,
    cache_dir: &Path,
) -> StoredFile {
    let identity = digest((main_source(), HEADERS, &card.uuid, capacity.bandwidth()));
    let path = cache_dir.join(format!("{}-{identity}.times", card.arch));
    StoredFile { path, version: FORMAT_VERSION, identity }
}

fn digest(of: impl Debug) -> String {
    blake2b_simd::blake2b(format!("{of:?}").as_bytes()).to_hex()[..32].to_owned()
}

/// The files that may hold kernels for `arch` that the `driver` can run, with the newest NVRTC's first.
fn cached_files(
    arch: &str,
    cache_dir: &Path,
    driver: Option<CudaVersion>,
) -> impl Iterator<Item = StoredFile> {
    let version_of = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (major, minor) = name.strip_suffix(".cubin")?.split_once("-cuda")?.1.split_once('.')?;
        Some(CudaVersion { major: major.parse().ok()?, minor: minor.parse().ok()? })
    };
    let entries = fs::read_dir(cache_dir).into_iter().flatten().flatten();
    let versions = BTreeSet::from_iter(entries.filter_map(version_of));
    let can_run = move |version: &CudaVersion| driver.is_none_or(|own| version.major <= own.major);
    versions.into_iter().rev().filter(can_run).map(|version| cache_file(arch, cache_dir, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_runs_the_kernels_of_earlier_cards_of_its_generation() {
        assert_eq!(compatible_archs("sm_121"), ["sm_121", "sm_120"]);
        assert_eq!(compatible_archs("sm_90"), ["sm_90"]);
    }
}
