//! `demo`, `single` and `batch`. No time is reported unless the stock verifier accepts every proof.

use std::sync::Mutex;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_filecoin::fixtures::{read_request, stock_verify};
use cuzk_filecoin::{Config, Request};

use crate::args::{Batch, Input, Single};
use crate::files::build_request;
use crate::progress::Bars;
use crate::report::Report;
use crate::target::{Outcome, Target};

pub(crate) fn single(
    config: Config,
    bars: &Bars,
    input: &Input,
    options: &Single,
) -> Result<Report> {
    let (target, start) = (Target::open(config, options.addr.as_ref())?, Instant::now());
    let mut request = match &options.input {
        Some(path) => {
            let read = || anyhow::Ok(read_request(&fs::read(path)?)?);
            read().with_context(|| format!("cannot use {}", path.display()))?
        }
        None => build_request(bars, &input.fixture(0))?,
    };
    request.miner_id = options.miner_id.unwrap_or(request.miner_id);
    let input_time = start.elapsed();

    bars.begin("checking the request and the circuit");
    let outcome = target.prove(request.clone())?;
    if let Some(path) = &options.out {
        fs::write(path, &outcome.proof)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    judge(bars, &request, &outcome)?;

    let mut report = heading(&target, &request)?;
    report.time("input", input_time).time("request to proof", outcome.latency);
    for (stage, time) in outcome.stages {
        report.time(stage, time);
    }
    report.bytes("proof", outcome.proof.len());
    Ok(footing(report, &target))
}

pub(crate) fn batch(config: Config, bars: &Bars, input: &Input, options: &Batch) -> Result<Report> {
    let (target, count) = (Target::open(config, options.addr.as_ref())?, options.count.get());
    let requests = (0..=count).map(|index| build_request(bars, &input.fixture(index)));
    let requests = requests.collect::<Result<Vec<_>>>()?;

    bars.begin("proving from cold");
    let cold = target.prove(requests[0].clone())?;
    judge(bars, &requests[0], &cold)?;
    bars.begin("proving");
    let (timed, start) = (requests[1..].to_vec(), Instant::now());
    let outcomes = prove_all(&target, timed, options.concurrency.get())?;
    let wall = start.elapsed();
    requests[1..]
        .iter()
        .zip(&outcomes)
        .try_for_each(|(request, outcome)| judge(bars, request, outcome))?;

    let mut report = heading(&target, &requests[0])?;
    report.count("proofs", count).count("concurrency", options.concurrency.get());
    report.time("cold start", cold.latency).time("sustained", wall / count as u32);
    report.times("request to proof", outcomes.iter().map(|outcome| outcome.latency).collect());
    for (index, (stage, _)) in cold.stages.iter().enumerate() {
        report.times(stage, outcomes.iter().map(|outcome| outcome.stages[index].1).collect());
    }
    report.share(
        "device busy",
        outcomes.iter().map(|outcome| outcome.compute.div_duration_f64(wall)).sum(),
    );
    Ok(footing(report, &target))
}

/// The outcomes in the order of `requests`, from `concurrency` callers at a time.
fn prove_all(target: &Target, requests: Vec<Request>, concurrency: usize) -> Result<Vec<Outcome>> {
    let callers = concurrency.min(requests.len());
    let waiting = Mutex::new(requests.into_iter().enumerate());
    let caller = || {
        let mine = std::iter::from_fn(|| waiting.lock().ok()?.next());
        mine.map(|(index, request)| Ok((index, target.prove(request)?))).collect::<Result<Vec<_>>>()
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

fn judge(bars: &Bars, request: &Request, outcome: &Outcome) -> Result<()> {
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

fn footing(mut report: Report, target: &Target) -> Report {
    if let (Target::Local(_), Some(peak)) = (target, peak_memory()) {
        report.bytes("peak RAM", peak);
    }
    report.text("stock verifier", "accepted");
    report
}

/// This process's largest resident size so far.
fn peak_memory() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
