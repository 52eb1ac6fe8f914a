//! `demo`, `single` and `batch`. No time is reported unless the stock verifier accepts every proof.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::stock_verify;
use cuzk_gpu::internal::Traffic;

use crate::args::{Batch, Input, Single};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::progress::Bars;
use crate::report::Report;
use crate::source;
use crate::target::Target;
use crate::usage::{Sample, idle_gaps, joined, peak_ram, peak_vram, sampled};

pub(crate) fn single(
    target: &Target,
    bars: &Bars,
    input: &Input,
    options: &Single,
) -> Result<Report> {
    let start = Instant::now();
    let request =
        source::requests(target.first_seed(input.seed), bars, input, &options.file, 1)?.remove(0);
    let input_time = start.elapsed();

    bars.begin("checking the request and the circuit");
    let before = target.traffic();
    let (outcome, samples) = sampled(target, || target.prove(request.clone()))?;
    if let Some(path) = &options.out {
        fs::write(path, &outcome.proof)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    judge(bars, &request, &outcome.proof)?;

    let mut report = heading(target, &request)?;
    report.time("input", input_time).time("request to proof", outcome.latency);
    for (stage, time) in &outcome.stages {
        report.time(&format!("  {stage}"), *time);
    }
    report.partitions(&outcome.partitions);
    report.traffic([before, target.traffic()], 1);
    report.bytes("proof", outcome.proof.len());
    Ok(footing(report, target, &samples))
}

/// One proof from cold, and then the timed ones.
pub(crate) struct Sustained {
    cold: Outcome,
    pub(crate) timed: Vec<Outcome>,
    start: Instant,
    pub(crate) wall: Duration,
    /// Before and after the timed proofs.
    traffic: [Option<Traffic>; 2],
    pub(crate) samples: Vec<Sample>,
}

impl Sustained {
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        std::iter::once(&self.cold).chain(&self.timed)
    }

    pub(crate) fn busy_share(&self, target: &Target) -> Result<f64> {
        let compute: Duration = self.timed.iter().map(|outcome| outcome.compute).sum();
        Ok(compute.div_duration_f64(self.wall) / target.card_count()?.max(1) as f64)
    }
}

/// The first of `requests` is the cold one. `accept` sees its outcome before the others start.
pub(crate) fn sustain(
    target: &Target,
    requests: &[Request],
    concurrency: usize,
    accept: impl FnOnce(&Outcome) -> Result<()>,
) -> Result<Sustained> {
    let (run, samples) = sampled(target, || {
        let (cold, rest) = (target.prove(requests[0].clone())?, requests[1..].to_vec());
        accept(&cold)?;
        let before = target.traffic();
        let (load, start) =
            (Load::closed(requests[0].circuit()?, rest.len(), concurrency), Instant::now());
        let timed = prove_all(target, &load, rest)?;
        let wall = start.elapsed();
        let traffic = [before, target.traffic()];
        Ok(Sustained { cold, timed, start, wall, traffic, samples: Vec::new() })
    })?;
    Ok(Sustained { samples, ..run })
}

pub(crate) fn batch(
    target: &Target,
    bars: &Bars,
    input: &Input,
    options: &Batch,
) -> Result<Report> {
    let count = options.count.get();
    let requests =
        source::requests(target.first_seed(input.seed), bars, input, &options.file, count + 1)?;
    bars.begin("proving from cold");
    let run = sustain(target, &requests, options.concurrency.get(), |cold| {
        judge(bars, &requests[0], &cold.proof).map(|()| bars.begin("proving"))
    })?;
    requests[1..]
        .iter()
        .zip(&run.timed)
        .try_for_each(|(request, outcome)| judge(bars, request, &outcome.proof))?;

    let mut report = heading(target, &requests[0])?;
    report.count("proofs", count).count("concurrency", options.concurrency.get());
    report.time("cold start", run.cold.latency).time("sustained", run.wall / count as u32);
    report.times("request to proof", run.timed.iter().map(|outcome| outcome.latency).collect());
    report.stages("", &run.timed);
    report.partitions(&Vec::from_iter(
        run.timed.iter().flat_map(|outcome| outcome.partitions.clone()),
    ));
    report.traffic(run.traffic, count);
    report.share("device busy", run.busy_share(target)?);
    if let Some(service) = target.service().filter(|service| !service.status().cards.is_empty()) {
        let gaps = Vec::from_iter(
            service.card_steps().iter().flat_map(|steps| idle_gaps(steps, run.start)),
        );
        report.count("idle gaps", gaps.len()).times("  idle gap", gaps);
    }
    Ok(footing(report, target, &run.samples))
}

/// The outcomes in the order of `requests`, which are sent as `load` says.
pub(crate) fn prove_all(
    target: &Target,
    load: &Load,
    requests: Vec<Request>,
) -> Result<Vec<Outcome>> {
    let (callers, start) = (load.concurrency.min(requests.len()), Instant::now());
    let waiting = Mutex::new(requests.into_iter().enumerate());
    let caller = || {
        let mine = std::iter::from_fn(|| waiting.lock().ok()?.next());
        let prove = |(index, request)| {
            thread::sleep(load.due(index).saturating_sub(start.elapsed()));
            Ok((index, target.prove(request)?))
        };
        mine.map(prove).collect::<Result<Vec<_>>>()
    };
    let mut outcomes = Vec::new();
    thread::scope(|scope| {
        for caller in Vec::from_iter((0..callers).map(|_| scope.spawn(caller))) {
            outcomes.extend(joined(caller)?);
        }
        anyhow::Ok(())
    })?;
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

pub(crate) fn judge(bars: &Bars, request: &Request, proof: &[u8]) -> Result<()> {
    bars.begin("asking the stock verifier");
    let valid = stock_verify(request, proof)?;
    ensure!(
        valid,
        "the stock verifier REJECTS the proof; does its .vk belong to the prover's key?"
    );
    Ok(())
}

fn heading(target: &Target, request: &Request) -> Result<Report> {
    let mut report = Report::default();
    report.text("circuit", request.circuit()?).text("device", target.device()?);
    Ok(report)
}

pub(crate) fn footing(mut report: Report, target: &Target, samples: &[Sample]) -> Report {
    let ram = peak_ram().filter(|_| !matches!(target, Target::Daemon(_)));
    for (label, peak) in [("peak RAM", ram), ("peak VRAM", peak_vram(samples))] {
        peak.inspect(|&bytes| _ = report.bytes(label, bytes));
    }
    report.text("stock verifier", "accepted");
    report
}
