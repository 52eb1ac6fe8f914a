//! `doctor --prove`: real proofs with the operator's keys, and what their times promise.

use std::time::Duration;

use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::internal::{Derivation, Front, Proving, key_path};
use cuzk_filecoin::{CircuitId, Error, Kind, Proved, Request, Service, Times};
use cuzk_gpu::internal::DiskFile;
use serde_json::json;

use super::keys::advice;
use super::report::Report;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A WindowPoSt deadline is open for 60 epochs of 30 s.
const DEADLINE: Duration = Duration::from_secs(30 * 60);

/// Proves each circuit on each device. The stock verifier takes only whole proofs, so each has all of its partitions.
pub(super) fn on_each_device(
    report: &mut Report,
    service: &Service,
    circuits: &[CircuitId],
    preload: &[CircuitId],
) {
    disk(report, service, circuits);
    let cards =
        Vec::from_iter(service.status().cards.iter().map(|card| card.info.ordinal.to_string()));
    let devices = if cards.is_empty() { vec!["cpu".into()] } else { cards.clone() };
    for &circuit in circuits {
        if cards.is_empty() && Derivation::needs_card(circuit) {
            report.fail(
                circuit,
                "a CPU would take hours to prove it",
                "Prove it on a host with a card.",
            );
            continue;
        }
        let mut proofs = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let prove = |request| {
                if index == 0 {
                    service.preload(&[circuit])?;
                }
                service.prove_on(request, index)
            };
            proofs.extend(judged(report, circuit, device, prove));
        }
        if let Some(partitions) = proofs.first().map(|proved| proved.partitions.len() as u32) {
            let reading = service.reading_time(circuit).map(|each| each * partitions);
            let times = Vec::from_iter(proofs.iter().map(|proved| proved.times));
            capacity(report, circuit, demands(circuit, &times, reading));
        }
        // The preloaded keys share the host as they would in the daemon.
        if !preload.contains(&circuit) {
            service.evict(circuit).ok();
        }
    }
}

/// Has the fleet prove each circuit once.
pub(super) fn through_fleet(report: &mut Report, front: &Front, circuits: &[CircuitId]) {
    if circuits.is_empty() {
        report.fail(
            "fleet",
            "no worker takes any of this front's circuits",
            "Start a worker that has their keys.",
        );
    }
    for &circuit in circuits {
        judged(report, circuit, "fleet", |request| front.submit(request)?.wait());
    }
}

/// Has `prove` prove a full-size request, and returns the proof if the stock verifier accepts it.
fn judged(
    report: &mut Report,
    circuit: CircuitId,
    device: &str,
    prove: impl FnOnce(Request) -> Result<Proved, Error>,
) -> Option<Proved> {
    let outcome = Fixture::unsealed(circuit, 1).request().and_then(|request| {
        let proved = prove(request.clone())?;
        Ok((stock_verify(&request, &proved.proof)?, proved))
    });
    let place = if device.parse::<usize>().is_ok() {
        format!("card {device}")
    } else {
        format!("the {device}")
    };
    match outcome {
        Ok((true, proved)) => {
            let seconds = proved.times.total.as_secs_f64();
            report.ok(circuit, format!("proved on {place} in {seconds:.2} s, and the stock verifier accepts it"));
            report.figure(json!({"circuit": circuit.to_string(), "device": device, "proof_seconds": seconds}));
            return Some(proved);
        }
        Ok((false, _)) => report.fail(
            circuit,
            format!("the stock verifier rejects the proof from {place}"),
            "The .vk and the .params file do not belong together. Run `cuzk-daemon fetch` without --allow-dev-keys.",
        ),
        Err(error) => report.fail(circuit, format!("no proof from {place}: {error}"), advice(&error)),
    }
    None
}

/// For how long a proof has all of the host's cores. Two of a sealing proof's witnesses share them at a time.
fn time_on_host(circuit: CircuitId, times: &Times) -> Duration {
    let at_once = if matches!(circuit.kind, Kind::PoRep | Kind::Snap) { 2 } else { 1 };
    times.validation + times.synthesis / at_once
}

/// The time that a proof takes of each part of the host under load, from one proof on each device. The parts work side
/// by side, so the longest is the host's. `reading` is the disk's time for a proof.
fn demands(
    circuit: CircuitId,
    proofs: &[Times],
    reading: Option<Duration>,
) -> [(&'static str, f64); 3] {
    // A lone proof waits for its disk, and a long batch does not.
    let on_device = |times: &Times| {
        times.device.compute() - reading.map_or(Duration::ZERO, |_| times.device.key_stream)
    };
    let rates = proofs.iter().map(|times| on_device(times).as_secs_f64().recip());
    let on_host = proofs.iter().map(|times| time_on_host(circuit, times)).min();
    [
        ("devices", rates.sum::<f64>().recip()),
        ("cores", on_host.unwrap_or_default().as_secs_f64()),
        ("disk", reading.unwrap_or_default().as_secs_f64()),
    ]
}

/// Says what the host can do, and which of its parts bounds that.
fn capacity(report: &mut Report, circuit: CircuitId, mut demands: [(&str, f64); 3]) {
    demands.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    let [(bound, seconds), ..] = demands;
    let (period, unit, key) = match circuit.kind {
        Kind::PoRep | Kind::Snap => (DAY, "sectors a day", "sectors_a_day"),
        Kind::WindowPost => (DEADLINE, "partitions in a deadline", "partitions_in_a_deadline"),
        _ => return,
    };
    let count = (period.as_secs_f64() / seconds) as u64;
    let remedy = if bound == "disk" { ", which more RAM or a faster disk would lift" } else { "" };
    let expected = format!("expect one every {seconds:.2} s under load, or {count} {unit}");
    report.ok(circuit, format!("{expected}; the bound is the host's {bound}{remedy}"));
    report
        .figure(json!({"circuit": circuit.to_string(), "sustained_seconds": seconds, key: count, "bound": bound}));
}

/// Times the disk with the largest key.
fn disk(report: &mut Report, service: &Service, circuits: &[CircuitId]) {
    let paths =
        circuits.iter().filter_map(|&circuit| key_path(&service.config().params_dir, circuit).ok());
    let Some(path) = paths.max_by_key(|path| path.metadata().map_or(0, |about| about.len())) else {
        return;
    };
    match DiskFile::measure(&path, service.config().hang_timeout) {
        Ok(speed) => {
            report.ok("disk", format!("the keys are read at {:.2} GB/s", speed as f64 / 1e9));
            report.figure(json!({"disk_bytes_per_second": speed}));
        }
        Err(error) => {
            report.fail("disk", error, "Check the disk or the mount that holds the keys.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_add_up_and_their_one_disk_does_not() {
        let mut times = Times::default();
        (times.device.h_msm, times.device.key_stream) =
            (Duration::from_secs(6), Duration::from_secs(6));
        times.synthesis = Duration::from_secs(1);
        let seconds = |cards, reading| {
            demands("porep-32g".parse().unwrap(), &vec![times; cards], reading)
                .map(|(_, seconds)| seconds)
        };
        let reading = Some(Duration::from_secs(4));
        assert_eq!([1, 4].map(|cards| seconds(cards, reading)), [[6.0, 0.5, 4.0], [1.5, 0.5, 4.0]]);
        // A card waits for its link however long its batch is.
        assert_eq!(seconds(1, None), [12.0, 0.5, 0.0]);
    }
}
