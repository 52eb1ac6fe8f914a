//! `derive`: makes the faster form of keys, once.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use cuzk_filecoin::internal::{Derivation, KeyPart, derivation_advice, present_circuits};
use cuzk_filecoin::{CircuitId, Config};
use cuzk_gpu::Prover;

use crate::disk::free_bytes;
use crate::user;

/// A daemon beside it gets the cores first.
const NICENESS: i32 = 15;

/// Root makes the folder, and starts again as the daemon's user.
pub(crate) fn leave_root(config: &Config) -> Result<()> {
    if let (Some(owner), Some(dir)) =
        (user::owner_to_become(&config.state_dir), &config.derived_dir)
    {
        owner.provide(dir)?;
    }
    user::become_owner_of(&config.state_dir)
}

pub(crate) fn run(config: &Config, named: &[CircuitId]) -> Result<()> {
    let circuits = if named.is_empty() { worth_deriving(config)? } else { named.to_vec() };
    // On Linux this changes the calling thread and those that it starts, which are all that compute.
    rustix::process::nice(NICENESS).ok();
    let prover = config.open_roomiest_prover()?;
    if let Some(card) = prover.card() {
        tracing::info!("deriving on card {}", card.ordinal);
    }
    for circuit in circuits {
        derive(config, &prover, circuit).with_context(|| format!("cannot derive {circuit}"))?;
    }
    Ok(())
}

/// The PoRep and Snap circuits whose keys are there.
fn worth_deriving(config: &Config) -> Result<Vec<CircuitId>> {
    let dir = &config.params_dir;
    let mut circuits = present_circuits(config, KeyPart::Proving)?;
    circuits.retain(|&circuit| derivation_advice(circuit).is_some());
    ensure!(
        !circuits.is_empty(),
        "there is no PoRep or SnapDeals key in {}; name their directory with --params",
        dir.display()
    );
    Ok(circuits)
}

fn derive(config: &Config, prover: &Prover, circuit: CircuitId) -> Result<()> {
    let start = Instant::now();
    // A closed pipe must not end a derivation.
    let say = |text: String| drop(writeln!(stdout(), "{circuit}: {text}"));
    ensure!(
        prover.card().is_some() || !Derivation::needs_card(circuit),
        "it would take a CPU weeks; derive it on a host with a card, and copy the file"
    );
    let derivation = Derivation::new(config, circuit)?;
    let path = derivation.path.display();
    if derivation.path.exists() {
        match derivation.verify() {
            Ok(()) => {
                say(format!("{path} is derived already"));
                return Ok(());
            }
            Err(problem) => say(format!("{problem}, and will be replaced")),
        }
    }

    let dir = derivation.create_dir()?;
    let free = free_bytes(&dir)?;
    let needs = derivation.disk_needs();
    let more = ByteSize(needs.peak.saturating_sub(needs.held));
    let [result, peak] = [needs.result, needs.peak].map(ByteSize);
    let room = free.map(|free| format!("; {free} are free")).unwrap_or_default();
    say(format!("{path} will take {result}, and {peak} while it is made{room}"));
    if let Some(free) = free.filter(|&free| free < more) {
        bail!(
            "{} needs {more} free, and has {free}; make room, or set srs.derived_dir",
            dir.display()
        );
    }
    if needs.held > 0 {
        say("going on from an unfinished derivation".into());
    }
    derivation.run(prover)?;
    let time = humantime::format_duration(Duration::from_secs(start.elapsed().as_secs()));
    say(format!("derived and checked in {time}; a running daemon uses it from its next batch on"));
    Ok(())
}
