//! `demo`, `single` and `batch`. No time is reported unless the stock verifier accepts every proof.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::stock_verify;

use crate::args::{Batch, Input, Single};
use crate::load::Load;
use crate::progress::Bars;
use crate::report::Report;
use crate::source;
use crate::target::{Outcome, Target};

pub(crate) fn single(
    target: &Target,
    bars: &Bars,
    input: &Input,
    options: &Single,
) -> Result<Report> {
    let start = Instant::now();
    let request = source::requests(target, bars, input, &options.file, 1)?.remove(0);
    let input_time = start.elapsed();

    bars.begin("checking the request and the circuit");
    let outcome = target.prove(request.clone())?;
    if let Some(path) = &options.out {
        fs::write(path, &outcome.proof)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    judge(bars, &request, &outcome)?;

    let mut report = heading(target, &request)?;
    report.time("input", input_time).time("request to proof", outcome.latency);
    for (stage, time) in outcome.stages {
        report.time(&format!("  {stage}"), time);
    }
    report.bytes("proof", outcome.proof.len());
    Ok(footing(report, target))
}

pub(crate) fn batch(
    target: &Target,
    bars: &Bars,
    input: &Input,
    options: &Batch,
) -> Result<Report> {
    let count = options.count.get();
    let requests = source::requests(target, bars, input, &options.file, count + 1)?;

    bars.begin("proving from cold");
    let cold = target.prove(requests[0].clone())?;
    judge(bars, &requests[0], &cold)?;
    bars.begin("proving");
    let (timed, start) = (requests[1..].to_vec(), Instant::now());
    let load = Load::closed(requests[0].circuit()?, count, options.concurrency.get());
    let outcomes = prove_all(target, &load, timed)?;
    let wall = start.elapsed();
    requests[1..]
        .iter()
        .zip(&outcomes)
        .try_for_each(|(request, outcome)| judge(bars, request, outcome))?;

    let mut report = heading(target, &requests[0])?;
    report.count("proofs", count).count("concurrency", options.concurrency.get());
    report.time("cold start", cold.latency).time("sustained", wall / count as u32);
    report.times("request to proof", outcomes.iter().map(|outcome| outcome.latency).collect());
    report.stages("", &outcomes);
    let compute: Duration = outcomes.iter().map(|outcome| outcome.compute).sum();
    report
        .share("device busy", compute.div_duration_f64(wall) / target.card_count()?.max(1) as f64);
    Ok(footing(report, target))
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
            outcomes.extend(caller.join().map_err(|_| anyhow!("a caller's thread panicked"))??);
        }
        anyhow::Ok(())
    })?;
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

pub(crate) fn judge(bars: &Bars, request: &Request, outcome: &Outcome) -> Result<()> {
    bars.begin("asking the stock verifier");
    let valid = stock_verify(request, &outcome.proof)?;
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

pub(crate) fn footing(mut report: Report, target: &Target) -> Report {
    if let (Target::Local(_), Some(peak)) = (target, own_memory("VmHWM")) {
        report.bytes("peak RAM", peak);
    }
    report.text("stock verifier", "accepted");
    report
}

/// One of the sizes in this process's status: `VmRSS` is its resident size, and `VmHWM` the peak of that.
pub(crate) fn own_memory(name: &str) -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}
