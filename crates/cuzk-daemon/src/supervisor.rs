//! What a daemon or a worker takes from systemd, and tells it. Any other supervisor can do the same.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuzk_rpc::internal::{InheritedSocket, Stage, Summary};
use parking_lot::Mutex;
use sd_notify::NotifyState;

/// The socket that has been passed as `sd_listen_fds` describes. This changes the environment.
pub(crate) fn inherited_socket() -> Result<Option<InheritedSocket>> {
    let mut passed = listenfd::ListenFd::from_env();
    ensure!(passed.len() <= 1, "{} sockets were passed, and the daemon takes one", passed.len());
    match passed.take_tcp_listener(0) {
        Ok(socket) => Ok(socket.map(InheritedSocket::Tcp)),
        Err(_) => {
            let socket = passed.take_unix_listener(0);
            Ok(socket
                .context("what was passed is not a TCP or Unix stream socket")?
                .map(InheritedSocket::Unix))
        }
    }
}

/// The line that `systemctl status` shows, and the stage that `systemctl start` waits for.
#[derive(Default)]
pub(crate) struct StatusLine {
    last_sent: Mutex<Option<(Stage, String)>>,
    /// What the last reload has left undone.
    remark: Mutex<Option<String>>,
}

impl StatusLine {
    pub(crate) fn show(&self, stage: Stage, text: &str) {
        let upgrade =
            is_replaced().then(|| "another build is installed, and needs a restart".into());
        let parts = [Some(text.into()), self.remark.lock().clone(), upgrade].into_iter().flatten();
        // A line break would begin another of the protocol's assignments.
        let line = Vec::from_iter(parts).join("; ").replace('\n', " ");
        let news = Some((stage, line.clone()));
        if std::mem::replace(&mut *self.last_sent.lock(), news.clone()) != news {
            let stage = match stage {
                Stage::Starting => None,
                Stage::Running => Some(NotifyState::Ready),
                Stage::Stopping => Some(NotifyState::Stopping),
            };
            let states = Vec::from_iter(stage.into_iter().chain([NotifyState::Status(&line)]));
            sd_notify::notify(&states).ok();
        }
    }

    pub(crate) fn summarise(&self, summary: Summary) {
        self.show(summary.stage, &summary.text);
    }

    /// Adds this to each later line.
    pub(crate) fn remark(&self, remark: Option<String>) {
        *self.remark.lock() = remark;
    }
}

/// Whether this process's program has been deleted, as it is by an upgrade.
fn is_replaced() -> bool {
    let program = Path::new("/proc/self/exe").read_link();
    program.is_ok_and(|path| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)"))
}
