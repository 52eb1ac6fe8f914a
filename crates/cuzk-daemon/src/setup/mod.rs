//! `setup`: all that a host needs between its installation and its first start. Each step skips what is done.

mod advice;
mod room;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use cuzk_filecoin::internal::{Derivation, derivation_advice};
use cuzk_filecoin::{CircuitId, Config};
use cuzk_gpu::Backend;
use tokio::runtime::Runtime;

use crate::settings::Settings;
use crate::{control, derive, doctor, fetch, preloads, running, user};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    keys: fetch::Arguments,
    /// Derive no key, which saves disk and leaves sealing proofs slower
    #[arg(long)]
    no_derive: bool,
}

/// Says what comes next. A closed pipe must not end the work.
fn announce(step: &str) {
    writeln!(stdout(), "\n== {step}").ok();
}

/// Does what only root can, and then starts again as the daemon's user. For any other process it does nothing.
pub(crate) fn leave_root(config: &Config, arguments: &Arguments) -> Result<()> {
    let Some(owner) = user::owner_to_become(&config.state_dir) else { return Ok(()) };
    owner.provide(&config.params_dir)?;
    let mut missing = arguments.keys.files()?;
    missing.retain(|file| config.params_dir.join(&file.name).symlink_metadata().is_err());
    if !owner.owns(&config.params_dir) && !missing.is_empty() {
        announce("Fetching as root, since the folder of keys is not the daemon's");
        fetch::run(config, &missing)?;
    }
    derive::leave_root(config)
}

pub(crate) fn run(mut settings: Settings, arguments: &Arguments) -> Result<()> {
    let (config, circuits) = (settings.config.clone(), arguments.keys.circuits());
    let is_front = arguments.keys.front;
    ensure!(!is_front || settings.fleet.is_some(), "a front needs --nats URL, or fleet.url");
    let proved: &[CircuitId] = if is_front { &[] } else { &circuits };
    if let Some(circuit) = proved.iter().find(|&&circuit| Derivation::needs_card(circuit)) {
        ensure!(
            config.devices.backends()? != [Backend::Cpu],
            "{circuit} needs a card, and none is in use; `cuzk-daemon fetch` gets the keys without one"
        );
    }
    let is_derived =
        |circuit: &CircuitId| !arguments.no_derive && derivation_advice(*circuit).is_some();
    let derived = Vec::from_iter(proved.iter().copied().filter(is_derived));

    announce("Checking the disk");
    room::check(&config, proved, &derived)?;
    announce("Fetching and checking the keys");
    fetch::run(&config, &arguments.keys.files()?)?;
    if !derived.is_empty() {
        announce("Deriving the sealing keys");
        derive::run(&config, &derived)?;
    }

    let is_running = running::is_daemon_running(&config.state_dir);
    let preload = preloads::extended(&config.state_dir, &circuits);
    if !settings.file.has_preload() {
        settings.server.preload = preload.clone();
    }
    settings.check()?;
    let advice = advice::next_steps(&settings, is_front, is_running);
    let Settings { server, fleet, .. } = &settings;
    let daemon =
        (is_running && fleet.is_none() && server.tls.is_none()).then(|| server.listen.clone());
    announce("Proving the host");
    doctor::run(settings, &doctor::Arguments::of_setup(is_front))?;
    preloads::write(&config.state_dir, &preload)?;
    if let Some(address) = daemon {
        announce("Proving through the daemon that is running");
        Runtime::new()?.block_on(control::self_test_at(address, &circuits))?;
    }
    announce("Done");
    Ok(write!(stdout(), "{advice}")?)
}
