//! `ab`: arms that differ in some switches, run in turn, and what sets them apart.

use std::collections::HashSet;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cuzk_filecoin::Request;
use serde_json::json;

use crate::args::{Ab, Input};
use crate::arm::{self, Run};
use crate::progress::Bars;
use crate::prove::judge;
use crate::report::{Report, show, show_spread};
use crate::source;
use crate::statistics::{Ratio, Spread};
use crate::switches::{Setup, Switch};

struct Arm {
    name: String,
    switches: Vec<Switch>,
    /// One for each round.
    runs: Vec<Run>,
}

/// A, then B, and then A with each value of a sweep.
fn arms(options: &Ab) -> Vec<Arm> {
    let arm = |name: String, switches| Arm { name, switches, runs: Vec::new() };
    let lettered = |letter: &str, switches: &[Switch]| {
        let name = switches.iter().fold(letter.into(), |name, switch| format!("{name} {switch}"));
        arm(name, switches.into())
    };
    let swept = options.sweep.iter().flat_map(|sweep| &sweep.0);
    let swept = swept.map(|switch| {
        arm(switch.to_string(), [&options.a[..], std::slice::from_ref(switch)].concat())
    });
    let b = (!options.b.is_empty() || options.sweep.is_empty()).then(|| lettered("B", &options.b));
    [lettered("A", &options.a)].into_iter().chain(b).chain(swept).collect()
}

pub(crate) fn run(setup: Setup, bars: &Bars, input: &Input, options: &Ab) -> Result<Report> {
    let mut arms = arms(options);
    if let Some((index, inputs)) = options.arm.zip(options.inputs.as_ref()) {
        let arm = arms.get(index).context("there is no such arm")?;
        return arm::run(setup.with(&arm.switches)?, &options.batch, inputs);
    }
    let count = options.batch.count.get();
    let requests =
        source::requests(input.seed.unwrap_or(0), bars, input, &options.batch.file, count + 1)?;
    let inputs = tempfile::tempdir().context("cannot make a temporary directory")?;
    arm::write_inputs(inputs.path(), &requests)?;

    // Identical bytes for the same request need one verdict only.
    let mut accepted = HashSet::new();
    for round in 0..usize::from(options.rounds) {
        // Each round starts with another arm, so that none always follows the same one.
        for turn in 0..arms.len() {
            let index = (round + turn) % arms.len();
            let arm = &mut arms[index];
            bars.begin(&format!("round {} of {}: {}", round + 1, options.rounds, arm.name));
            let run = arm::start(index, inputs.path())
                .and_then(|run| judged(bars, &requests, run, &mut accepted));
            arm.runs.push(run.with_context(|| format!("arm `{}` failed", arm.name))?);
        }
    }

    let mut report = Report::default();
    report
        .text("circuit", requests[0].circuit()?)
        .count("rounds", options.rounds.into())
        .count("proofs", count);
    let values = arms
        .iter()
        .enumerate()
        .map(|(index, arm)| describe(&mut report, arm, (index > 0).then_some(&arms[0])));
    let values = values.collect();
    report.field("arms", values);
    let mut own = Vec::new();
    for arm in &arms {
        if !setup.clone().with(&arm.switches)?.is_stock {
            own.extend(&arm.runs);
        }
    }
    let are_same = own.iter().all(|run| run.proofs == own[0].proofs);
    report
        .text("cuzk proofs", if are_same { "identical" } else { "DIFFERENT" })
        .text("stock verifier", "accepted");
    Ok(report)
}

fn judged(
    bars: &Bars,
    requests: &[Request],
    run: Run,
    accepted: &mut HashSet<(usize, String)>,
) -> Result<Run> {
    for (index, (request, proof)) in requests.iter().zip(&run.proofs).enumerate() {
        if accepted.insert((index, proof.clone())) {
            judge(bars, request, &hex::decode(proof)?)?;
        }
    }
    Ok(run)
}

/// Adds an arm's lines to the report, and returns the same as JSON.
fn describe(report: &mut Report, arm: &Arm, base: Option<&Arm>) -> serde_json::Value {
    let Some(time) = Spread::of(arm.runs.iter().map(|run| run.sustained)) else { return json!({}) };
    let peak = |of: fn(&Run) -> Option<usize>| arm.runs.iter().filter_map(of).max();
    let (ram, vram, device) = (peak(|run| run.ram), peak(|run| run.vram), &arm.runs[0].device);
    report.line(&arm.name, device.clone()).line("  sustained", show_spread(time));
    for (label, bytes) in [("  peak RAM", ram), ("  peak VRAM", vram)] {
        bytes.inspect(|&bytes| _ = report.line(label, ByteSize(bytes as u64).to_string()));
    }
    let mut value = json!({
        "name": arm.name,
        "device": device,
        "sustained_seconds": serde_json::Value::from(time),
        "peak_ram_bytes": ram,
        "peak_vram_bytes": vram,
    });
    let Some(base) = base else { return value };
    if let Some(ratio) =
        Ratio::of(arm.runs.iter().zip(&base.runs).map(|(own, base)| own.sustained / base.sustained))
    {
        let Ratio { mean, low, high } = ratio;
        let verdict = if ratio.is_noise() {
            "noise"
        } else if mean < 1.0 {
            "faster"
        } else {
            "slower"
        };
        report.line("  ratio to A", format!("{mean:.3} (95%: {low:.3} to {high:.3}), {verdict}"));
        value["ratio"] = json!({"mean": mean, "low": low, "high": high, "verdict": verdict});
    }
    if let Some((stage, from, to)) = moved_most(arm, base) {
        report.line("  moved most", format!("{stage}, from {} to {}", show(from), show(to)));
        value["moved_most"] = json!({"stage": stage, "from_seconds": from, "to_seconds": to});
    }
    value
}

/// Of the stages whose ranges in the two arms are apart, the one whose median changed most.
fn moved_most<'a>(arm: &Arm, base: &'a Arm) -> Option<(&'a str, f64, f64)> {
    let spread = |arm: &Arm, stage| {
        Spread::of(arm.runs.iter().filter_map(|run| run.stages.get(stage).copied()))
    };
    let moved = base.runs[0].stages.keys().filter_map(|stage| {
        let (from, to) = (spread(base, stage)?, spread(arm, stage)?);
        (!from.overlaps(to)).then_some((stage.as_str(), from.median, to.median))
    });
    moved.max_by(|a, b| (a.2 - a.1).abs().total_cmp(&(b.2 - b.1).abs()))
}
