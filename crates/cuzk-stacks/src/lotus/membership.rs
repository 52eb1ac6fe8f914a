//! Joining the miner, again after each of its restarts, and leaving it while the daemon is gone.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use cuzk_rpc::ProofClient;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::miner::{CallError, Miner, RETRY_INTERVAL};

/// A daemon that is away for longer than this is not just restarting. The miner should then look for another prover.
pub(super) const DAEMON_PATIENCE: Duration = Duration::from_secs(60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// The miner has a scheduler for each of these, and a worker can join only one. So this process is three workers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    WinningPost,
    WindowPost,
    Sealing,
}

impl Role {
    /// The most urgent joins first.
    pub(super) const ALL: [Self; 3] = [Self::WinningPost, Self::WindowPost, Self::Sealing];

    /// The path of its URL.
    pub(super) fn path(self) -> &'static str {
        ["/winning-post", "/window-post", "/sealing"][self as usize]
    }

    pub(super) fn tasks(self) -> &'static [&'static str] {
        match self {
            Self::WinningPost => &["post/v0/winningproof"],
            Self::WindowPost => &["post/v0/windowproof"],
            Self::Sealing => &["seal/v0/commit/2", "seal/v0/provereplicaupdate/2"],
        }
    }
}

#[derive(Default)]
pub(super) struct Membership(Mutex<[Seat; 3]>);

#[derive(Clone, Copy, Default)]
struct Seat {
    /// The miner asks for it every 10 s, and drops a worker whose answer has changed. The nil one means "closed".
    session: Uuid,
    /// The miner's own session when the role joined.
    joined: Option<Uuid>,
}

impl Membership {
    pub(super) fn session(&self, role: Role) -> Uuid {
        self.0.lock()[role as usize].session
    }

    pub(super) fn leave_sealing(&self) {
        self.0.lock()[Role::Sealing as usize] = Seat::default();
    }

    /// Keeps each role joined, at `url`, whenever the miner answers and the daemon has lately.
    pub(super) async fn keep(&self, miner: &Miner, daemon: &ProofClient, url: &str) -> Infallible {
        let (mut daemon_seen, mut last_problem) = (None, None);
        loop {
            let check = match timeout(CHECK_TIMEOUT, daemon.check()).await {
                Ok(check) => check.map_err(|failure| failure.message),
                Err(_) => Err("the daemon does not answer".into()),
            };
            if check.is_ok() {
                daemon_seen = Some(Instant::now());
            }
            let problem = match check {
                Err(cause) if daemon_seen.is_none_or(|at| at.elapsed() > DAEMON_PATIENCE) => {
                    *self.0.lock() = Default::default();
                    Some(cause)
                }
                _ => self.join(miner, url).await.err().map(|error| error.to_string()),
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::warn!("taking no new work, since {problem}");
            }
            last_problem = problem;
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Joins with each role that this run of the miner does not know.
    async fn join(&self, miner: &Miner, url: &str) -> Result<(), CallError> {
        let run: Uuid = miner.call("Session", json!([])).await?;
        for role in Role::ALL {
            if self.0.lock()[role as usize].joined == Some(run) {
                continue;
            }
            // Each try has a new session, since a PoSt worker that joins twice under one can crash the miner.
            self.0.lock()[role as usize] = Seat { session: Uuid::new_v4(), joined: None };
            let url = format!("{url}{}", role.path());
            miner.call::<()>("WorkerConnect", [&url]).await?;
            self.0.lock()[role as usize].joined = Some(run);
            tracing::info!(url, "joined the miner");
        }
        Ok(())
    }
}
