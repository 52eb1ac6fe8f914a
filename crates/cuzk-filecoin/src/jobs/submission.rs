//! Queuing a job, and making its proof from its verified partitions.

use std::time::Instant;

use cuzk_core::{Engine, Finished, Job, JobId};

use super::intake::{Checked, ProvedPartition};
use crate::{Error, Proved, Request, Times};

/// Hears how a job has ended, on one of the service's threads. It must not drop the service.
pub type Reply = Box<dyn FnOnce(Result<Proved, Error>) + Send>;

/// Why a request has not become a job.
#[derive(Debug)]
pub struct Refused {
    /// The cause.
    pub error: Error,
    /// The request, if the cause will pass.
    pub request: Option<Box<Request>>,
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self { error, request: None }
    }
}

/// A job that makes a request's proof.
pub(crate) trait RequestJob: Job<Output = ProvedPartition, Error = Error> {
    fn checked(&self) -> Checked;
    /// The request of a job that has not begun.
    fn into_request(self) -> Option<Request>;
}

/// Queues `job`, or hands its request back if the queue is full.
pub(crate) fn submit<J: RequestJob>(
    engine: &Engine<J>,
    job: J,
    reply: Reply,
) -> Result<JobId, Refused> {
    let submitted = Instant::now();
    let checked = job.checked();
    let submission = engine.submit_then(job, move |outcome| {
        let finish = |finished| finish(&checked, finished, submitted);
        let proved = outcome.map_err(Error::from_failure).and_then(finish);
        // The statement's memory is free before the caller hears.
        drop(checked);
        reply(proved)
    });
    submission.map_err(|(failure, job)| {
        let error = Error::from_failure(failure);
        let request = job.into_request().filter(|_| matches!(error, Error::Overloaded(_)));
        Refused { error, request: request.map(Box::new) }
    })
}

fn finish(
    checked: &Checked,
    finished: Finished<ProvedPartition>,
    submitted: Instant,
) -> Result<Proved, Error> {
    let Finished { outputs, times: outside, .. } = finished;
    let mut times = Times {
        validation: outside.check,
        key_load: outside.key_wait,
        queue_wait: outside.queue_wait,
        synthesis: outside.synthesis,
        verification: outside.verification,
        ..Times::default()
    };
    let proof = checked.proof(&outputs)?;
    let provers = outputs.iter().map(|partition| partition.prover.clone()).collect();
    let partitions =
        Vec::from_iter(outputs.into_iter().map(|partition| partition.times.into_inner()));
    partitions.iter().for_each(|partition| times.device += partition.device);
    times.total = submitted.elapsed();
    // No stage times the wait for a device, which can come before or between any two of them.
    let staged = times.stages().into_iter().map(|(_, time)| time).sum();
    times.queue_wait += times.total.saturating_sub(staged);
    Ok(Proved { proof, times, partitions, provers })
}
