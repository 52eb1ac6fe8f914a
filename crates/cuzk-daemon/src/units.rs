//! `unit`: the steps that the package's systemd units run as root, around a daemon's start and stop.

use std::fs;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cuzk_rpc::{Address, ServerConfig};

use crate::settings::{Flags, Settings};

const SOCKET: &str = "cuzk-daemon.socket";
/// Its name sorts before that of any drop-in that an operator writes, which therefore wins.
const DROP_IN: &str = "/etc/systemd/system/cuzk-daemon.socket.d/00-cuzk.conf";

#[derive(clap::Subcommand)]
pub(crate) enum Step {
    /// Moves cuzk-daemon.socket to daemon.listen, if it is elsewhere
    HoldAddress,
    /// Cancels a unit's pending restart, if the configuration has a fault
    GuardRestart { unit: String },
}

pub(crate) fn run(step: Step, flags: &Flags) -> Result<()> {
    match step {
        Step::HoldAddress => hold_address(&Settings::read(flags)?.server),
        Step::GuardRestart { unit } => guard_restart(&unit),
    }
}

/// What the command prints.
fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").args(arguments).output()?;
    let [printed, error] = [output.stdout, output.stderr]
        .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    ensure!(output.status.success(), "`systemctl {}` has failed: {error}", arguments.join(" "));
    Ok(printed)
}

fn state_of(unit: &str) -> Result<String> {
    systemctl(&["show", "--property=ActiveState", "--value", unit])
}

fn hold_address(server: &ServerConfig) -> Result<()> {
    let (path, wanted) = (Path::new(DROP_IN), drop_in(server)?);
    // The unit itself has the defaults.
    let held = fs::read_to_string(path).or_else(|_| drop_in(&ServerConfig::new("".into())))?;
    if held == wanted {
        ensure!(state_of(SOCKET)? != "failed", "{SOCKET} cannot listen; is its address in use?");
        return Ok(());
    }
    let written =
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, wanted));
    written.with_context(|| format!("cannot write {DROP_IN}"))?;
    systemctl(&["daemon-reload"])?;
    // The service is part of its socket, so this start gives way to another, which gets the new socket.
    systemctl(&["restart", "--no-block", SOCKET]).map(drop)
}

fn drop_in(server: &ServerConfig) -> Result<String> {
    let address = match &server.listen {
        // systemd takes no host's name.
        Address::Tcp(authority) => {
            let first = authority.to_socket_addrs().ok().and_then(|mut all| all.next());
            first.with_context(|| format!("cannot resolve {authority}"))?.to_string()
        }
        Address::Unix(path) => path.display().to_string().replace('%', "%%"),
        other => bail!("systemd cannot listen on {other}"),
    };
    let mode = server.socket_mode;
    Ok(format!(
        "# cuzk-daemon.service writes this file, from daemon.listen and daemon.socket_mode.\n\
         [Socket]\nListenStream=\nListenStream={address}\nSocketMode={mode:04o}\n"
    ))
}

/// A unit cannot refuse its own stop. But one that is stopped just before it can still cancel the job.
fn guard_restart(unit: &str) -> Result<()> {
    let job = systemctl(&["list-jobs", "--no-legend", "--full", unit])?;
    let [id, _, "restart", ..] = Vec::from_iter(job.split_whitespace())[..] else { return Ok(()) };
    // Another process, as the check becomes the daemon's user and this one has to stay root.
    let check = Command::new(std::env::current_exe()?).arg("check").output()?;
    if check.status.success() || state_of(unit)? != "active" {
        return Ok(());
    }
    systemctl(&["cancel", id])?;
    let cause = String::from_utf8_lossy(&check.stderr);
    bail!("{unit} is not restarted, and goes on: {}", cause.trim().trim_start_matches("error: "))
}
