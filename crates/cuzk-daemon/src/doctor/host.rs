//! The state directory, the sockets and the fleet's server.

use std::io::{self, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;
use std::{fs, iter};

use cuzk_rpc::internal::Dispatcher;
use cuzk_rpc::{Address, FleetConfig};

use super::report::Report;

/// Workers answer a roll call at once.
const TIME_FOR_ROLL_CALL: Duration = Duration::from_secs(1);

fn try_writing(dir: &Path) -> io::Result<()> {
    tempfile::tempfile_in(dir)?.write_all(b"cuzk")
}

/// Another user may have made a folder in it, so each is tried.
pub(super) fn state_dir(report: &mut Report, dir: &Path) {
    fs::create_dir_all(dir).ok();
    let inner = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut dirs = iter::once(dir.to_owned()).chain(inner.filter(|path| path.is_dir()));
    match dirs.find_map(|dir| Some((try_writing(&dir).err()?, dir))) {
        None => report.ok("state", format!("{} is writable", dir.display())),
        Some((error, dir)) => report.fail(
            "state",
            format!("cannot write to {}: {error}", dir.display()),
            "Run this as the daemon's user, give that user the directory, or choose another with --state-dir.",
        ),
    }
}

/// A Unix socket is not bound, since a daemon may be serving on it.
pub(super) fn address(report: &mut Report, address: &Address) {
    let outcome = match address {
        Address::Tcp(authority) => TcpListener::bind(authority).map(drop),
        Address::Unix(path) => {
            let nearest = path.ancestors().skip(1).find(|dir| dir.exists());
            try_writing(nearest.unwrap_or(Path::new(".")))
        }
        _ => return,
    };
    match outcome {
        Ok(()) => report.ok("address", format!("{address} can be listened on")),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            report.note("address", format!("{address} is in use, as it is if a daemon or its socket is up"))
        }
        Err(error) => report.fail(
            "address",
            format!("cannot listen on {address}: {error}"),
            "Choose an address of this host, or a socket in a directory that this user can write to.",
        ),
    }
}

/// Connects to NATS, and waits for the workers to say who they are.
pub(super) async fn fleet(report: &mut Report, config: Option<FleetConfig>) -> Option<Dispatcher> {
    let Some(config) = config else {
        report.fail("NATS", "no server is named", "Set fleet.url, or pass --nats.");
        return None;
    };
    let advice = "Check fleet.url and the login in [fleet], and that the server has JetStream.";
    let connected = Dispatcher::connect(config).await.map_err(anyhow::Error::from);
    let dispatcher =
        connected.map_err(|error| report.fail("NATS", format!("{error:#}"), advice)).ok()?;
    tokio::time::sleep(TIME_FOR_ROLL_CALL).await;
    report
        .ok("NATS", format!("JetStream works, and {} workers answer", dispatcher.workers().len()));
    Some(dispatcher)
}
