//! How a job's outcome reaches a caller that blocks, polls or awaits.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use cuzk_core::JobId;

use super::submission::{Refused, Reply};
use crate::{Error, Proved};

/// The right to a request's proof. Block for it with [`wait`](Self::wait), or `.await` it on any executor. The job
/// runs whether or not this is kept: to end it, [cancel](crate::Service::cancel) it.
pub struct Ticket {
    id: JobId,
    slot: Arc<Slot>,
}

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    outcome: Option<Result<Proved, Error>>,
    waker: Option<Waker>,
}

impl Slot {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn take_outcome(&mut self) -> Result<Proved, Error> {
        self.outcome
            .take()
            .unwrap_or_else(|| Err(Error::internal("the job has ended, and no outcome is left")))
    }
}

/// The job's end of a [`Slot`]. Dropping it wakes the caller, so a reply that is lost leaves nobody waiting.
struct Sender(Arc<Slot>);

impl Sender {
    fn send(self, outcome: Result<Proved, Error>) {
        self.0.state().outcome = Some(outcome);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.has_ended = true;
        let waker = state.waker.take();
        drop(state);
        self.0.ended.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Ticket {
    /// The ticket for the job that `submit` queues.
    pub(super) fn of(submit: impl FnOnce(Reply) -> Result<JobId, Refused>) -> Result<Self, Error> {
        let slot = Arc::<Slot>::default();
        let sender = Sender(slot.clone());
        let id = submit(Box::new(move |outcome| sender.send(outcome)));
        Ok(Self { id: id.map_err(|refused| refused.error)?, slot })
    }

    /// The job's name in a [`Status`](crate::Status), and for [`Service::cancel`](crate::Service::cancel).
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Blocks until the job ends.
    pub fn wait(self) -> Result<Proved, Error> {
        let state = self.slot.ended.wait_while(self.slot.state(), |state| !state.has_ended);
        state.unwrap_or_else(PoisonError::into_inner).take_outcome()
    }

    /// Whether the job has ended, so that [`wait`](Self::wait) returns at once. It never blocks.
    pub fn has_ended(&self) -> bool {
        self.slot.state().has_ended
    }

    /// Blocks until the job ends, but for no longer than `timeout`. Returns whether it [has ended](Self::has_ended).
    #[must_use]
    pub fn ends_within(&self, timeout: Duration) -> bool {
        let is_running = |state: &mut State| !state.has_ended;
        let waited = self.slot.ended.wait_timeout_while(self.slot.state(), timeout, is_running);
        waited.unwrap_or_else(PoisonError::into_inner).0.has_ended
    }
}

impl Future for Ticket {
    type Output = Result<Proved, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.slot.state();
        if state.has_ended {
            return Poll::Ready(state.take_outcome());
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("id", &self.id)
            .field("has_ended", &self.has_ended())
            .finish()
    }
}
