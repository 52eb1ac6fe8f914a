//! The key files.

use std::collections::BTreeSet;
use std::io;

use bytesize::ByteSize;
use cuzk_filecoin::internal::{
    Derivation, KeyPart, Streaming, check_aggregation_key, check_links, check_proving_key,
    derivation_advice, derived_path, key_path, present_circuits, read_verifying_key,
};
use cuzk_filecoin::{CircuitId, Config, Error, Kind, Service};
use cuzk_gpu::KeyProblem;
use cuzk_rpc::internal::Dispatcher;

use super::report::Report;

const FETCH: &str =
    "Run `cuzk-daemon fetch --size SIZE`, or name the keys' directory with --params.";

/// What to do about a key's error.
pub(super) fn advice(error: &Error) -> &'static str {
    use cuzk_gpu::Error::KeyFile;
    match error {
        Error::Engine(_) => {
            "Raise gpus.vram_limit, memory.total_budget or the container's limit, or prove this kind elsewhere."
        }
        Error::File { cause, .. }
        | Error::Prover(KeyFile { problem: KeyProblem::Unreadable(cause), .. }) => {
            match cause.kind() {
                io::ErrorKind::NotFound => FETCH,
                io::ErrorKind::PermissionDenied => {
                    "Let the daemon's user read the keys and search their directory."
                }
                _ => "Check the disk or the mount that holds the keys.",
            }
        }
        Error::Key { .. } | Error::Prover(KeyFile { .. }) => FETCH,
        _ => {
            "If the card and the keys are sound, report this with the output of `doctor --prove --json`."
        }
    }
}

fn fail(report: &mut Report, topic: impl std::fmt::Display, error: &Error) {
    report.fail(topic, error, advice(error));
}

/// The circuits in `preload`, in the order in which they would take memory, and then any others that have this `part`.
fn circuits(
    report: &mut Report,
    config: &Config,
    preload: &[CircuitId],
    part: KeyPart,
) -> Vec<CircuitId> {
    let Ok(mut others) =
        present_circuits(config, part).map_err(|error| fail(report, "keys", &error))
    else {
        return Vec::new();
    };
    others.retain(|circuit| !preload.contains(circuit));
    let circuits = [preload, &others].concat();
    links(report, config);
    if circuits.is_empty() {
        report.fail("keys", format!("there is no key in {}", config.params_dir.display()), FETCH);
    }
    if circuits.iter().any(|circuit| circuit.kind == Kind::PoRep) {
        match check_aggregation_key(config) {
            Ok(()) => report.ok("aggregation", "its key is there"),
            Err(
                error @ Error::Prover(cuzk_gpu::Error::KeyFile {
                    problem: KeyProblem::Missing, ..
                }),
            ) => {
                report.note("aggregation", format!("{error}, so non-interactive PoRep would fail"))
            }
            Err(error) => fail(report, "aggregation", &error),
        }
    }
    circuits
}

/// A link to a disk that is not mounted hides a key from every other check.
fn links(report: &mut Report, config: &Config) {
    let keys =
        config.params_dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let derived = CircuitId::all().map(|circuit| derived_path(config, circuit));
    let problems =
        keys.chain(derived).filter_map(|path| Some(check_links(&path).err()?.to_string()));
    for problem in BTreeSet::from_iter(problems) {
        report.fail("keys", problem, "Mount it, or remove the link.");
    }
}

fn accept(report: &mut Report, config: &Config, circuit: CircuitId, what: &str) {
    match config.allow_dev_keys {
        true => {
            report.note(circuit, format!("{what} is there, and is not checked against Filecoin's"))
        }
        false => report.ok(circuit, format!("{what} is Filecoin's")),
    }
}

/// Returns the circuits whose verifying keys are sound.
pub(super) fn of_front(
    report: &mut Report,
    config: &Config,
    preload: &[CircuitId],
) -> Vec<CircuitId> {
    let mut circuits = circuits(report, config, preload, KeyPart::Verifying);
    circuits.retain(|&circuit| match read_verifying_key(config, circuit) {
        Ok(_) => {
            accept(report, config, circuit, "the verifying key");
            true
        }
        Err(error) => {
            fail(report, circuit, &error);
            false
        }
    });
    circuits
}

/// Those of `circuits` that some worker proves. Curio fetches every `.vk`, so the others are no failure.
pub(super) fn taken_by_workers(
    report: &mut Report,
    circuits: &[CircuitId],
    fleet: &Dispatcher,
) -> Vec<CircuitId> {
    let workers = fleet.workers();
    let is_taken =
        |circuit: &CircuitId| workers.iter().any(|one| one.circuits.contains(&circuit.to_string()));
    let (taken, others): (Vec<_>, Vec<_>) = circuits.iter().partition(|circuit| is_taken(circuit));
    others.iter().for_each(|circuit: &CircuitId| report.note(circuit, "no worker takes it now"));
    taken
}

/// Returns the circuits whose proving keys are sound, and fit the `service`'s devices if there is one.
pub(super) fn of_prover(
    report: &mut Report,
    config: &Config,
    preload: &[CircuitId],
    service: Option<&Service>,
) -> Vec<CircuitId> {
    let mut circuits = circuits(report, config, preload, KeyPart::Proving);
    circuits.retain(|&circuit| {
        let outcome = proving_key(report, config, circuit, service);
        // Only the preloaded keys are sure to be open beside the next.
        if let Some(service) = service.filter(|_| !preload.contains(&circuit)) {
            service.evict(circuit).ok();
        }
        outcome.map_err(|error| fail(report, circuit, &error)).is_ok()
    });
    circuits
}

fn proving_key(
    report: &mut Report,
    config: &Config,
    circuit: CircuitId,
    service: Option<&Service>,
) -> Result<(), Error> {
    check_proving_key(config, circuit)?;
    let place = service.map(|service| service.rehearse(circuit)).transpose()?;
    let bytes = key_path(&config.params_dir, circuit)?.metadata().map_or(0, |about| about.len());
    accept(report, config, circuit, &format!("the key of {}", ByteSize(bytes)));
    if let Some((source, pinned)) = place.and_then(|own| Some((own.streaming?, own.pinned_bytes))) {
        let part = match source {
            Streaming::File if pinned > 0 => format!(", and {} of it are pinned", ByteSize(pinned)),
            Streaming::File | Streaming::Pinned => String::new(),
        };
        report.note(
            circuit,
            format!("with what is free of the cards now, the key streams from {source}{part}"),
        );
    }
    derived_key(report, config, circuit)
}

/// The daemon proves without a derived key, or with a bad one set aside, so neither is a failure.
fn derived_key(report: &mut Report, config: &Config, circuit: CircuitId) -> Result<(), Error> {
    let path = derived_path(config, circuit);
    if !path.try_exists().unwrap_or(true) {
        derivation_advice(circuit).into_iter().for_each(|advice| report.note(circuit, advice));
        return Ok(());
    }
    match Derivation::new(config, circuit)?.verify() {
        Ok(()) => report.ok(circuit, format!("the derived key {} is whole", path.display())),
        Err(problem) => report.note(
            circuit,
            format!("{problem}; the original will be used until `cuzk-daemon derive {circuit}` replaces it"),
        ),
    }
    Ok(())
}
