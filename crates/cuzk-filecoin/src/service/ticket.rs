//! From a job's verified partitions to its proof.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cuzk_core::{Engine, Failure, Finished, Job, JobId};

use super::intake::{Checked, ProvedPartition};
use crate::error::without_panics;
use crate::{Error, Proved, Times};

type Outcome = Result<Finished<ProvedPartition>, Failure<Error>>;

/// The right to a request's proof. The job runs whether or not this is kept.
pub struct Ticket {
    id: JobId,
    outcome: Box<dyn FnOnce() -> Outcome + Send>,
    checked: Checked,
    submitted: Instant,
}

impl Ticket {
    /// `checked` is the job's own.
    pub(super) fn submit<J>(engine: &Engine<J>, job: J, checked: Checked) -> Result<Self, Error>
    where
        J: Job<Output = ProvedPartition, Error = Error>,
    {
        let (submitted, ticket) =
            (Instant::now(), engine.submit(job).map_err(Error::from_failure)?);
        Ok(Self { id: ticket.id(), outcome: Box::new(|| ticket.wait()), checked, submitted })
    }

    /// Sets `is_over` when the wait ends.
    pub(super) fn setting(self, is_over: Arc<AtomicBool>) -> Self {
        let outcome = move || {
            let outcome = (self.outcome)();
            is_over.store(true, Ordering::Relaxed);
            outcome
        };
        Self { outcome: Box::new(outcome), ..self }
    }

    /// The job's name in a [`Status`](crate::Status), and for [`Service::cancel`](crate::Service::cancel).
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Blocks until the job ends. Do not call it on one of rayon's threads.
    pub fn wait(self) -> Result<Proved, Error> {
        let finished = (self.outcome)().map_err(Error::from_failure)?;
        let (outside, partitions) = (finished.times, finished.outputs);
        let mut times = Times {
            validation: outside.check,
            key_load: outside.key_wait,
            queue_wait: outside.queue_wait,
            synthesis: outside.synthesis,
            verification: outside.verification,
            ..Times::default()
        };
        let proof = without_panics(|| self.checked.proof(&partitions))?;
        let partitions =
            Vec::from_iter(partitions.into_iter().map(|partition| partition.times.into_inner()));
        partitions.iter().for_each(|partition| times.device += partition.device);
        times.total = self.submitted.elapsed();
        Ok(Proved { proof, times, partitions })
    }
}
