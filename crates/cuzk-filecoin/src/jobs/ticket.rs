//! How a job's outcome reaches a caller that blocks, polls or awaits.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use cuzk_core::JobId;
use flume::r#async::RecvFut;
use flume::{Receiver, RecvTimeoutError};

use super::submission::{Refused, Reply};
use crate::{Error, Proved};

/// The right to a request's proof. Block for it with [`wait`](Self::wait), or `.await` it on any executor. The job
/// runs whether or not this is kept: to end it, [cancel](crate::Service::cancel) it.
pub struct Ticket {
    id: JobId,
    outcome: Receiver<Result<Proved, Error>>,
    /// Nothing is sent on it. It hangs up once the outcome is there, or the reply is lost.
    running: Receiver<()>,
    hang_up: RecvFut<'static, ()>,
}

impl Ticket {
    /// The ticket for the job that `submit` queues.
    pub(crate) fn of(submit: impl FnOnce(Reply) -> Result<JobId, Refused>) -> Result<Self, Error> {
        let ((reply, outcome), (is_running, running)) = (flume::bounded(1), flume::bounded(1));
        let id = submit(Box::new(move |proved| {
            reply.send(proved).ok();
            drop(is_running);
        }));
        let hang_up = running.clone().into_recv_async();
        Ok(Self { id: id.map_err(|refused| refused.error)?, outcome, running, hang_up })
    }

    /// The job's name in a [`Status`](crate::Status), and for [`Service::cancel`](crate::Service::cancel).
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Blocks until the job ends.
    pub fn wait(self) -> Result<Proved, Error> {
        self.receive()
    }

    fn receive(&self) -> Result<Proved, Error> {
        self.outcome
            .recv()
            .map_err(|_| Error::internal("the job has ended, and no outcome is left"))?
    }

    /// Whether the job has ended, so that [`wait`](Self::wait) returns at once. It never blocks.
    pub fn has_ended(&self) -> bool {
        self.running.is_disconnected()
    }

    /// Blocks until the job ends, but for no longer than `timeout`. Returns whether it [has ended](Self::has_ended).
    #[must_use]
    pub fn ends_within(&self, timeout: Duration) -> bool {
        match std::time::Instant::now().checked_add(timeout) {
            Some(end) => self.running.recv_deadline(end) == Err(RecvTimeoutError::Disconnected),
            None => self.running.recv().is_err(),
        }
    }
}

impl Future for Ticket {
    type Output = Result<Proved, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.hang_up).poll(context).map(|_| self.receive())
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
