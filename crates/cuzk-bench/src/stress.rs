//! `stress`: several loads at once, and what that does to each one's latency and to memory.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::Fixture;

use crate::args::Stress;
use crate::load::Load;
use crate::outcome::Outcome;
use crate::progress::Bars;
use crate::prove::{footing, judge, prove_all};
use crate::report::Report;
use crate::target::Target;
use crate::usage::{joined, sampled};

/// Memory is reported as its peak in each of this many equal parts of the run.
const PARTS: usize = 6;

pub(crate) fn run(target: &Target, bars: &Bars, options: &Stress) -> Result<Report> {
    let loads = &options.load;
    let mut circuits = Vec::from_iter(loads.iter().map(|load| load.circuit));
    circuits.dedup();
    bars.begin("loading the keys and building the inputs");
    let start = Instant::now();
    let requests = thread::scope(|scope| {
        let building = scope.spawn(|| build_requests(loads, target.first_seed(options.seed)));
        target.preload(&circuits)?;
        joined(building)
    })?;
    let mut report = Report::default();
    report.text("device", target.device()?).time("preparation", start.elapsed());

    bars.begin("proving");
    let (copies, start) = (requests.clone(), Instant::now());
    let (results, samples) = sampled(target, || {
        thread::scope(|scope| {
            let running = Vec::from_iter(loads.iter().zip(copies).map(|(load, requests)| {
                scope.spawn(move || Ok((prove_all(target, load, requests)?, start.elapsed())))
            }));
            running.into_iter().map(joined).collect::<Result<Vec<_>>>()
        })
    })?;

    for (index, ((outcomes, ended), requests)) in results.iter().zip(&requests).enumerate() {
        requests
            .iter()
            .zip(outcomes)
            .try_for_each(|(request, outcome)| judge(bars, request, &outcome.proof))?;
        report_load(&mut report, loads, index, outcomes, *ended);
    }
    if let Some(service) = target.service() {
        let faults =
            service.status().engine.devices.iter().map(|device| device.faults).sum::<u64>();
        report.count("device faults", faults as usize);
    }
    for (column, label) in ["RAM over the run", "VRAM over the run"].into_iter().enumerate() {
        let parts = samples.chunks(samples.len().div_ceil(PARTS));
        if let Some(peaks) =
            parts.map(|part| part.iter().map(|sample| sample[column]).max()?).collect()
        {
            report.byte_series(label, peaks);
        }
    }
    Ok(footing(report, target, &samples))
}

/// Each load's requests. None are the same, or a daemon would prove them once.
fn build_requests(loads: &[Load], mut seed: u64) -> Result<Vec<Vec<Request>>> {
    let mut next = |load: &Load| {
        seed = seed.wrapping_add(1);
        Ok(Fixture { sealed: false, ..Fixture::new(load.circuit, seed) }.request()?)
    };
    loads.iter().map(|load| (0..load.count).map(|_| next(load)).collect()).collect()
}

fn report_load(
    report: &mut Report,
    loads: &[Load],
    index: usize,
    outcomes: &[Outcome],
    ended: Duration,
) {
    let circuit = loads[index].circuit;
    let name = match loads[..index].iter().filter(|earlier| earlier.circuit == circuit).count() {
        0 => circuit.to_string(),
        earlier => format!("{circuit} {}", earlier + 1),
    };
    report
        .count(&format!("{name} proofs"), outcomes.len())
        .time(&format!("{name} ended after"), ended);
    report.percentiles(
        &format!("{name} latency"),
        outcomes.iter().map(|outcome| outcome.latency).collect(),
    );
    let retries = outcomes.iter().map(|outcome| outcome.attempts.saturating_sub(1)).sum();
    if retries > 0 {
        report.count(&format!("{name} retries"), retries);
    }
    report.stages(&name, outcomes);
}
