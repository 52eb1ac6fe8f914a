//! How a server stops: no PoSt's call fails, and no connection waits for long.
//!
//! The next daemon cannot start before this one has exited, and gRPC fails every call on a connection that nobody has
//! answered for 20 s. So a server never waits for work while it accepts nothing. It stops accepting when it expects to
//! exit at once, and if it cannot after all, it accepts again.

use std::time::{Duration, Instant};

use cuzk_core::Lane;
use tokio::time::sleep;

use super::acceptor::Acceptor;
use super::admission::Admission;
use crate::jobs::Jobs;

/// How long a server that accepts nothing waits for [`Work::Brief`] to end.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long the last replies have to leave. A client that watches the health would never hang up. With [`PATIENCE`], this
/// bounds the time for which a connection goes unanswered.
const FAREWELL: Duration = Duration::from_secs(2);
/// A server that accepts again does so for this long at least, so that the calls that have waited can arrive.
const LEAST_TIME_ACCEPTING: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What keeps a server from exiting. A sealing call that has no job yet never does.
#[derive(PartialEq)]
enum Work {
    /// A sealing job, or a WindowPoSt's call or job.
    Long,
    /// Only WinningPoSts, or calls whose first bytes have yet to say what they are.
    Brief,
    None,
}

fn work(jobs: &Jobs, admission: &Admission) -> Work {
    // A call counts at its next stage before it stops counting at the last, so the stages are read in their order.
    let has_unsorted_calls = admission.has_unsorted_calls();
    let is_busy = |lane| admission.calls(lane) > 0 || jobs.is_running(lane);
    if jobs.is_running(Lane::Background) || is_busy(Lane::Deadline) {
        Work::Long
    } else if has_unsorted_calls || is_busy(Lane::Express) {
        Work::Brief
    } else {
        Work::None
    }
}

/// Returns once nothing is under way and nothing more can arrive. `jobs` must be draining.
pub(super) async fn drain(acceptor: &mut Acceptor, jobs: &Jobs, admission: &Admission) {
    loop {
        while work(jobs, admission) == Work::Long {
            sleep(POLL_INTERVAL).await;
        }
        if try_to_end(acceptor, admission, || work(jobs, admission)).await {
            return;
        }
        tracing::info!("accepting connections again, since a PoSt is still under way");
        admission.reopen();
        acceptor.start();
        sleep(LEAST_TIME_ACCEPTING).await;
    }
}

/// For a server that can prove nothing more: lets the calls that have failed have their replies.
pub(super) async fn abort(acceptor: &mut Acceptor, admission: &Admission) {
    try_to_end(acceptor, admission, || Work::None).await;
}

/// Stops accepting, and says whether the server may exit. Calls can still arrive until their callers have seen GOAWAY.
async fn try_to_end(
    acceptor: &mut Acceptor,
    admission: &Admission,
    work: impl Fn() -> Work,
) -> bool {
    let stopped = Instant::now();
    acceptor.stop().await;
    let mut idle_since = None;
    loop {
        // This is read first, as a call can leave a job behind and hang up.
        let has_ended = acceptor.has_ended();
        match work() {
            Work::Brief if stopped.elapsed() < PATIENCE => idle_since = None,
            Work::Brief | Work::Long => return false,
            Work::None => {
                // Each sealing call that waits loses an attempt by this, so it comes last.
                admission.close();
                if has_ended || idle_since.get_or_insert_with(Instant::now).elapsed() >= FAREWELL {
                    return true;
                }
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}
