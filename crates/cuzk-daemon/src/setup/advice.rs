//! What an operator does after `setup`.

use std::net::SocketAddr;

use cuzk_rpc::Address;

use crate::settings::Settings;

/// The command that puts the host into service, and the lines for the miner.
pub(super) fn next_steps(settings: &Settings, is_front: bool, is_running: bool) -> String {
    let is_worker = settings.fleet.is_some() && !is_front;
    let start = match (is_running, is_worker) {
        (false, false) => "enable --now cuzk-daemon",
        (false, true) => "enable --now cuzk-worker",
        (true, false) => "reload cuzk-daemon",
        (true, true) => "restart cuzk-worker",
    };
    let start = format!("Under systemd, put it into service with:\n\n    systemctl {start}\n");
    if is_worker {
        return start;
    }
    let (address, is_local) = as_clients_see(&settings.server.listen);
    let reach = match is_local {
        true => {
            "\nOnly this host can connect. For others, set daemon.listen, and narrow daemon.allow to them.\n"
        }
        false => "",
    };
    format!(
        r#"{start}
For a Curio that runs the PoSts, and does no sealing:

    [Cuzk]
    Address = "{address}"
    MaxPending = 10000
    ProveTimeout = "30m"

A Curio that seals gets the same with MaxPending = 10, and must run no PoSt.

For lotus-miner, in /etc/cuzk/lotus-worker.env (lotus.md in the manual has the rest):

    OPTIONS=-a {address}

For Damocles, for each of its stages (damocles.md has the rest):

    bin = "/usr/bin/cuzk-daemon"
    args = ["damocles", "c2", "-a", "{address}"]
{reach}"#
    )
}

/// The address to connect to, and whether only this host can.
fn as_clients_see(listen: &Address) -> (String, bool) {
    let text = listen.to_string();
    match text.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_unspecified() => {
            let host = rustix::system::uname();
            (format!("{}:{}", host.nodename().to_string_lossy(), address.port()), false)
        }
        Ok(address) => (text, address.ip().is_loopback()),
        Err(_) => (text, matches!(listen, Address::Unix(_))),
    }
}
