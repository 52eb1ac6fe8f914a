//! The jobs that callers can name: joining them, keeping them across restarts, and ending them.
//!
//! Every method blocks, so none is called on tokio's workers.

mod identity;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Instant, SystemTime};

use cuzk_core::JobId;
use cuzk_filecoin::internal::Proving;
use cuzk_filecoin::{Error, Priority, Proved, Request};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use crate::fleet::{Dispatcher, Heartbeat};
use crate::journal::{Claim, Journal};
use crate::metrics::Metrics;
use crate::proto::await_proof_response::Status as Outcome;
use crate::proto::{AwaitProofResponse, SubmitProofRequest};
use crate::{ServerConfig, convert};
pub(crate) use identity::{job_id, split_label};

/// How a job ends for its callers. An error means that a later daemon may still prove it.
pub(crate) type Ending = Result<AwaitProofResponse, Status>;

/// A caller's hold on a job. It has `None` while the job runs.
pub(crate) type Caller = watch::Receiver<Option<Ending>>;

pub(crate) struct Jobs {
    pub(crate) service: Box<dyn Proving>,
    /// There if the service is a front.
    pub(crate) fleet: Option<Arc<Dispatcher>>,
    pub(crate) metrics: Metrics,
    /// Set once the preloaded keys are in place.
    pub(crate) preloaded: AtomicBool,
    /// Once this is set, only critical jobs are accepted.
    pub(crate) draining: AtomicBool,
    config: ServerConfig,
    journal: Journal,
    table: Mutex<HashMap<String, Arc<Job>>>,
    resuming: Mutex<upkeep::Resuming>,
    /// The threads that wait for the service.
    running: AtomicUsize,
}

/// All runs of one content.
struct Job {
    id: String,
    /// Held while the job's files are written, so other jobs never wait for the disk.
    state: Mutex<State>,
    ending: watch::Sender<Option<Ending>>,
}

#[derive(Default)]
struct State {
    run: Option<JobId>,
    /// There while its request is in the journal.
    claim: Option<Claim>,
    /// Since when it runs for nobody.
    abandoned: Option<Instant>,
    ended: Option<SystemTime>,
    /// Whether this process has proved it. A proof from an earlier one may have been made with other keys.
    is_proved: bool,
}

/// Why a request did not become a job.
pub(crate) enum Refusal {
    /// The request is at fault.
    Invalid(Error),
    /// The daemon is.
    Busy(Status),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Overloaded(message) => Self::Busy(Status::resource_exhausted(message)),
            Error::Unavailable(message) => Self::Busy(Status::unavailable(message)),
            other => Self::Invalid(other),
        }
    }
}

impl Jobs {
    pub(crate) fn new(
        service: Box<dyn Proving>,
        fleet: Option<Arc<Dispatcher>>,
        config: ServerConfig,
    ) -> Result<Arc<Self>, prometheus::Error> {
        let (preloaded, draining, table, resuming, running) = Default::default();
        let (metrics, journal) = (Metrics::new()?, Journal(config.journal_dir.clone()));
        Ok(Arc::new(Self {
            service,
            fleet,
            metrics,
            preloaded,
            draining,
            config,
            journal,
            table,
            resuming,
            running,
        }))
    }

    fn entry(&self, id: &str) -> Arc<Job> {
        let new =
            || Job { id: id.into(), state: Mutex::default(), ending: watch::Sender::new(None) };
        self.table.lock().entry(id.into()).or_insert_with(|| Arc::new(new())).clone()
    }

    fn find(&self, id: &str) -> Option<Arc<Job>> {
        self.table.lock().get(id).cloned()
    }

    /// Starts a job, or joins the one with the same content. A `durable` one is on disk when this returns.
    pub(crate) fn submit(
        self: &Arc<Self>,
        wire: SubmitProofRequest,
        durable: bool,
    ) -> Result<(String, Caller), Refusal> {
        let encoded = durable.then(|| wire.encode_to_vec());
        let request = Request::try_from(wire)?;
        let job = self.entry(&job_id(&request));
        let mut state = job.state.lock();
        let is_new = state.run.is_none() && !state.is_proved;
        if is_new {
            self.start(&job, &mut state, request)?;
        }
        if let Some(Err(error)) = encoded.map(|bytes| self.persist(&job, &mut state, &bytes)) {
            let message = format!("cannot keep the job in {}: {error}", self.journal.0.display());
            tracing::error!(job_id = job.id, "{message}");
            if is_new {
                self.stop(&job, &mut state);
            }
            return Err(Refusal::Busy(Status::resource_exhausted(message)));
        }
        state.abandoned = None;
        Ok((job.id.clone(), job.ending.subscribe()))
    }

    fn persist(&self, job: &Job, state: &mut State, request: &[u8]) -> std::io::Result<()> {
        let ending = job.ending.borrow().clone();
        match ending {
            Some(Ok(result)) => self.journal.end(&result)?,
            _ if state.claim.is_none() => {
                state.claim = Some(self.journal.accept(&job.id, request)?)
            }
            _ => {}
        }
        Ok(())
    }

    fn start(
        self: &Arc<Self>,
        job: &Arc<Job>,
        state: &mut State,
        mut request: Request,
    ) -> Result<(), Refusal> {
        if self.draining.load(Ordering::SeqCst) && request.priority != Priority::Critical {
            return Err(Refusal::Busy(Status::unavailable("the daemon is stopping")));
        }
        request.label = identity::label(&job.id, &request.label);
        let (kind, request_id) = (request.kind, split_label(&request.label).1);
        let span = tracing::info_span!("job", id = job.id, %kind, request_id);
        let ticket = self.service.submit(request).inspect_err(|error| {
            span.in_scope(|| tracing::warn!(%error, "refused"));
            self.metrics.count_failure(kind, error);
        })?;
        (state.run, state.ended) = (Some(ticket.id()), None);
        job.ending.send_replace(None);

        let (this, job) = (self.clone(), job.clone());
        self.running.fetch_add(1, Ordering::SeqCst);
        tokio::task::spawn_blocking(move || {
            let (_entered, run, outcome) = (span.enter(), ticket.id(), ticket.wait());
            match &outcome {
                Ok(proved) => {
                    tracing::info!(
                        seconds = proved.times.total.as_secs_f64(),
                        "proved and verified"
                    );
                    this.metrics.count_proof(kind, &proved.times);
                }
                Err(error) => {
                    tracing::warn!(%error, "ended without a proof");
                    this.metrics.count_failure(kind, error);
                }
            }
            let mut state = job.state.lock();
            // Otherwise it was cancelled, and may have been started again.
            if state.run == Some(run) {
                this.end(&job, &mut state, outcome);
            }
            this.running.fetch_sub(1, Ordering::SeqCst);
        });
        Ok(())
    }

    fn end(&self, job: &Job, state: &mut State, outcome: Result<Proved, Error>) {
        (state.run, state.ended, state.is_proved) =
            (None, Some(SystemTime::now()), outcome.is_ok());
        let ending = match outcome {
            Err(Error::Unavailable(message)) => Err(Status::unavailable(message)),
            other => Ok(convert::result(job.id.clone(), other)),
        };
        if let (Some(_claim), Ok(result)) = (state.claim.take(), &ending)
            && let Err(error) = self.journal.end(result)
        {
            tracing::error!(job_id = job.id, %error, "cannot keep the result; a restart proves the job again");
        }
        job.ending.send_replace(Some(ending));
    }

    /// Returns whether the job's proving had begun.
    fn stop(&self, job: &Job, state: &mut State) -> bool {
        let had_begun = match state.run {
            Some(run) => self.service.cancel(run),
            None => state.claim.as_ref().map(|_| false),
        };
        // With `None` the job has ended, though its thread may not have recorded that yet.
        had_begun.inspect(|_| self.end(job, state, Err(Error::Cancelled))).unwrap_or(false)
    }

    /// Whether the job's proving had begun, or `None` if there is no such job.
    pub(crate) fn cancel(&self, id: &str) -> Option<bool> {
        self.find(id).map(|job| self.stop(&job, &mut job.state.lock()))
    }

    /// Holds a job by its id, unless there is none.
    pub(crate) fn join(&self, id: &str) -> Option<Caller> {
        let job = self.find(id)?;
        let mut state = job.state.lock();
        state.abandoned = None;
        state.is_known().then(|| job.ending.subscribe())
    }

    /// `None` unless this is a front.
    pub(crate) fn workers(&self) -> Option<Vec<Heartbeat>> {
        self.fleet.as_ref().map(|fleet| fleet.workers())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.load(Ordering::SeqCst) == 0
    }
}

impl State {
    /// A request that was refused leaves an entry that is not.
    fn is_known(&self) -> bool {
        self.run.is_some() || self.claim.is_some() || self.ended.is_some()
    }
}

/// Waits for a job to end.
pub(crate) async fn ending(id: &str, mut caller: Caller) -> Ending {
    let ending = caller.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
    ending.unwrap_or_else(|| Ok(convert::bare_result(id, Outcome::Unknown)))
}
