//! From a job's verified partitions to its proof.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cuzk_core::JobId;

use super::job::{Checked, ProofJob};
use crate::error::without_panics;
use crate::{Error, Proved, Times};

/// The right to a request's proof. The job runs whether or not this is kept.
pub struct Ticket {
    pub(super) job: cuzk_core::Ticket<ProofJob>,
    pub(super) checked: Arc<OnceLock<Checked>>,
    pub(super) submitted: Instant,
}

impl Ticket {
    /// The job's name in a [`Status`](crate::Status), and for [`Service::cancel`](crate::Service::cancel).
    pub fn id(&self) -> JobId {
        self.job.id()
    }

    /// Blocks until the job ends. Do not call it on one of rayon's threads.
    pub fn wait(self) -> Result<Proved, Error> {
        let finished = self.job.wait().map_err(Error::from_failure)?;
        let (outside, partitions) = (finished.times, finished.outputs);
        let mut times = Times {
            validation: outside.check,
            key_load: outside.key_wait,
            queue_wait: outside.queue_wait,
            synthesis: outside.synthesis,
            verification: outside.verification,
            ..Times::default()
        };
        partitions.iter().for_each(|partition| times.device += partition.timings);

        let proofs = Vec::from_iter(partitions.iter().map(|partition| partition.proof.clone()));
        let mut proof = Vec::new();
        match self.checked.get() {
            Some(Checked { statement, aggregation: Some((aggregator, transcript)) }) => {
                proof = without_panics(|| {
                    aggregator.aggregate(statement, &partitions[0].verifier, transcript, &proofs)
                })?
            }
            _ => {
                proofs.iter().try_for_each(|one| one.write(&mut proof)).map_err(Error::internal)?
            }
        }
        times.total = self.submitted.elapsed();
        Ok(Proved { proof, times })
    }
}
