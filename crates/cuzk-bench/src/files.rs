//! `gen` and `keygen`.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::{write_development_keys, write_request, write_trapdoor_derivation};
use cuzk_filecoin::{CircuitId, Config, Request};

use crate::args::Input;
use crate::progress::Bars;
use crate::report::{Report, device_name};

pub(crate) fn build_request(bars: &Bars, fixture: &Fixture) -> Result<Request> {
    bars.begin(if fixture.sealed { "sealing" } else { "building the input" });
    Ok(fixture.request()?)
}

pub(crate) fn generate(bars: &Bars, input: &Input, out: &Path) -> Result<Report> {
    let (fixture, start, mut report) =
        (input.fixture(input.seed.unwrap_or(0)), Instant::now(), Report::default());
    let content = write_request(build_request(bars, &fixture)?)?;
    fs::write(out, &content).with_context(|| format!("cannot write {}", out.display()))?;
    report.text("circuit", fixture.circuit).text("file", out.display());
    report.bytes("size", content.len()).time("time", start.elapsed());
    Ok(report)
}

pub(crate) fn keygen(
    config: &Config,
    bars: &Bars,
    circuit: CircuitId,
    seed: u64,
    out: &Path,
    is_derived: bool,
) -> Result<Report> {
    let (prover, start, mut report) = (config.open_prover()?, Instant::now(), Report::default());
    bars.begin("compiling the circuit");
    report.text("circuit", circuit).text("device", device_name(prover.card()));
    let key = if is_derived {
        let derived = write_trapdoor_derivation(&prover, circuit, seed, out, &config.state_dir)?;
        report.text("derived", derived.display());
        derived
    } else {
        let [params, vk] = write_development_keys(&prover, circuit, seed, out, &config.state_dir)?;
        report.text("params", params.display()).text("vk", vk.display());
        params
    };
    report.bytes("size", key.metadata()?.len() as usize).time("time", start.elapsed());
    Ok(report)
}
