//! The jobs that callers can name: joining them, keeping them across restarts, and ending them.
//!
//! A method that locks a job may wait for the journal's disk, so it is called through [`Jobs::call`].

pub(crate) mod config;
mod failures;
mod journal;
mod last_exit;
pub(crate) mod preload;
mod submission;
pub(crate) mod threads;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use cuzk_core::Lane;
use cuzk_filecoin::internal::{Proving, Refused};
use cuzk_filecoin::{CircuitId, Error, Proved};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tonic::Status;

use crate::ServerConfig;
use crate::counters::Counters;
use crate::fleet::{Dispatcher, Heartbeat};
use crate::proto::AwaitProofResponse;
use crate::proto::await_proof_response::Status as Outcome;
use crate::wire::convert;
use crate::wire::job_id::JobId;
use crate::wire::refusal::Reason;
use failures::RecentFailures;
use journal::{Claim, Journal};
use last_exit::RunningMark;
pub(crate) use submission::{JobName, Refusal, Submission};
use threads::{Disk, Threads};

/// A server's first [`Jobs::key_problem`].
pub(crate) const LOADING_KEYS: &str = "loading keys";

/// How a job ends for its callers. An error means that a later daemon may still prove it.
pub(crate) type Ending = Result<AwaitProofResponse, Status>;

/// A caller's hold on a job. It has `None` while the job runs.
pub(crate) type Caller = watch::Receiver<Option<Ending>>;

pub(crate) struct Jobs {
    pub(crate) service: Box<dyn Proving>,
    /// There if the service is a front.
    pub(crate) fleet: Option<Arc<Dispatcher>>,
    pub(crate) counters: Arc<Counters>,
    /// What keeps the keys from being used, if anything does.
    pub(crate) key_problem: Mutex<Option<String>>,
    /// The circuits to have ready: those of `config`, or of the last reload.
    pub(crate) preload: watch::Sender<Vec<CircuitId>>,
    /// The circuits whose keys could not be preloaded, and have made no proof since.
    pub(crate) failed_preloads: Mutex<BTreeSet<CircuitId>>,
    /// The circuits whose key files are not there, though they are preloaded or were there earlier.
    pub(crate) vanished_keys: Mutex<BTreeSet<CircuitId>>,
    /// Once this is set, no job of the background lane begins.
    pub(crate) draining: AtomicBool,
    /// Set while an operator keeps the running daemon drained, during which no job of the background lane begins.
    pub(crate) is_drained: AtomicBool,
    /// Set with the recovery.
    pub(crate) running_mark: OnceLock<RunningMark>,
    threads: Threads,
    pub(crate) config: ServerConfig,
    failures: RecentFailures,
    journal: Journal,
    table: Mutex<HashMap<JobId, Arc<Job>>>,
    resuming: Mutex<BTreeMap<Lane, upkeep::Resuming>>,
    /// For each lane, the jobs whose ending is not yet recorded.
    running: [AtomicUsize; 3],
}

/// All runs of one content.
struct Job {
    id: JobId,
    /// Held while the job's files are written, so other jobs never wait for the disk.
    state: Mutex<State>,
    /// Set before the job first has a file.
    disk: OnceLock<Disk>,
    ending: watch::Sender<Option<Ending>>,
}

#[derive(Default)]
struct State {
    run: Option<cuzk_core::JobId>,
    /// There while its request is in the journal.
    claim: Option<Claim>,
    /// Since when it runs for nobody.
    abandoned: Option<Instant>,
    ended: Option<SystemTime>,
    /// Whether this process has proved it. A proof from an earlier one may have been made with other keys.
    is_proved: bool,
    /// The result that the journal holds, if any.
    kept: Option<AwaitProofResponse>,
}

impl Jobs {
    pub(crate) fn new(
        service: Box<dyn Proving>,
        fleet: Option<Arc<Dispatcher>>,
        counters: Arc<Counters>,
        config: ServerConfig,
    ) -> Arc<Self> {
        Arc::new(Self {
            service,
            fleet,
            counters,
            key_problem: Some(LOADING_KEYS.into()).into(),
            preload: watch::Sender::new(config.preload.clone()),
            failed_preloads: Mutex::default(),
            vanished_keys: Mutex::default(),
            failures: RecentFailures::default(),
            draining: AtomicBool::new(false),
            is_drained: AtomicBool::new(false),
            running_mark: OnceLock::new(),
            threads: Threads::new(),
            journal: Journal(config.journal_dir.clone()),
            config,
            table: Mutex::default(),
            resuming: Mutex::default(),
            running: Default::default(),
        })
    }

    fn entry(&self, id: JobId) -> Arc<Job> {
        let new = || Job {
            id,
            state: Mutex::default(),
            disk: OnceLock::new(),
            ending: watch::Sender::new(None),
        };
        self.table.lock().entry(id).or_insert_with(|| Arc::new(new())).clone()
    }

    fn find(&self, id: JobId) -> Option<Arc<Job>> {
        self.table.lock().get(&id).cloned()
    }

    /// The disk that work on a job may have to wait for.
    pub(crate) fn disk_of(&self, id: JobId) -> Option<Disk> {
        self.find(id)?.disk.get().copied()
    }

    /// Runs `work`, which may wait for this `disk`, on a thread that may block.
    pub(crate) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        disk: Option<Disk>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let this = self.clone();
        self.threads.run(disk, move || work(&this)).await
    }

    /// Why no sealing job begins, if none does.
    pub(crate) fn closure(&self) -> Option<&'static str> {
        let states = [(&self.draining, "stopping"), (&self.is_drained, "drained")];
        states.into_iter().find_map(|(flag, name)| flag.load(Ordering::SeqCst).then_some(name))
    }

    /// Starts a job, or joins the one with the same content. A durable one is on disk when this returns.
    pub(crate) fn submit(
        self: &Arc<Self>,
        mut submission: Submission,
    ) -> Result<(JobId, Caller), Refusal> {
        let encoded = submission.encoded.take();
        let job = self.entry(submission.id);
        if encoded.is_some() {
            job.disk.get_or_init(|| Disk::Journal(submission.request.lane()));
        }
        let mut state = job.state.lock();
        let is_new = state.run.is_none() && !state.is_proved;
        if is_new {
            self.start(&job, &mut state, submission)?;
        }
        if let Some(Err(error)) = encoded.map(|bytes| self.persist(&job, &mut state, &bytes)) {
            if is_new {
                self.stop(&job, &mut state);
            }
            let message = format!("cannot keep the job in {}: {error}", self.journal.0.display());
            return Err(Refusal::Busy { reason: Reason::DiskFull, message, submission: None });
        }
        state.abandoned = None;
        Ok((job.id, job.ending.subscribe()))
    }

    fn persist(&self, job: &Job, state: &mut State, request: &[u8]) -> std::io::Result<()> {
        let ending = job.ending.borrow().clone();
        match ending {
            Some(Ok(result)) => self.keep(job, state, result)?,
            _ if state.claim.is_none() => state.claim = Some(self.journal.accept(job.id, request)?),
            _ => {}
        }
        Ok(())
    }

    /// Makes `result` the one in the journal.
    fn keep(
        &self,
        job: &Job,
        state: &mut State,
        result: AwaitProofResponse,
    ) -> std::io::Result<()> {
        state.kept = None;
        self.journal.end(job.id, &result)?;
        state.kept = Some(result);
        Ok(())
    }

    fn start(
        self: &Arc<Self>,
        job: &Arc<Job>,
        state: &mut State,
        submission: Submission,
    ) -> Result<(), Refusal> {
        let name = submission.name();
        let Submission { id, request, caller, .. } = submission;
        let (lane, circuit) = (request.lane(), request.circuit().ok());
        let again =
            |request| Submission { id, request, caller: caller.clone(), encoded: None }.into();
        if let Some(closure) = self.closure().filter(|_| lane == Lane::Background) {
            let message = format!("the daemon is {closure}");
            return Err(Refusal::Busy {
                reason: Reason::Stopping,
                message,
                submission: Some(again(request)),
            });
        }
        let span = tracing::info_span!("job", id = id.to_string(), kind = %name.kind, miner = name.miner, request_id = name.request_id);
        let (reply, outcome) = oneshot::channel();
        let run =
            match self.service.submit_then(request, Box::new(|proved| drop(reply.send(proved)))) {
                Ok(run) => run,
                Err(Refused { error, request: Some(request) }) => {
                    let is_full = matches!(error, Error::Overloaded(_));
                    let reason = if is_full { Reason::QueueFull } else { Reason::Unreachable };
                    return Err(Refusal::Busy {
                        reason,
                        message: error.to_string(),
                        submission: Some(again(*request)),
                    });
                }
                Err(Refused { error, request: None }) => {
                    span.in_scope(|| tracing::warn!(%error, "refused"));
                    self.note_failure(name, &error);
                    return Err(Refusal::Invalid(error));
                }
            };
        span.in_scope(|| tracing::info!(caller, "accepted"));
        state.run = Some(run);
        state.ended = None;
        job.ending.send_replace(None);

        self.running[lane as usize].fetch_add(1, Ordering::SeqCst);
        let this = self.clone();
        let job = job.clone();
        tokio::spawn(async move {
            // The service replies to every job, even when it stops.
            let outcome = outcome.await.unwrap_or(Err(Error::Cancelled));
            if let (Ok(_), Some(circuit)) = (&outcome, circuit) {
                this.failed_preloads.lock().remove(&circuit);
            }
            let disk = job.disk.get().copied();
            let record =
                move |this: &Arc<Self>| span.in_scope(|| this.record(&job, run, name, outcome));
            this.call(disk, record).await.ok();
            this.running[lane as usize].fetch_sub(1, Ordering::SeqCst);
        });
        Ok(())
    }

    /// Logs and counts the outcome of a job's `run`, and ends the job with it.
    fn record(
        &self,
        job: &Job,
        run: cuzk_core::JobId,
        name: JobName,
        outcome: Result<Proved, Error>,
    ) {
        match &outcome {
            Ok(proved) => {
                let seconds = proved.times.total.as_secs_f64();
                let on = Vec::from_iter(proved.provers.iter().map(String::as_str)).join(", ");
                tracing::info!(seconds, on, "proved and verified");
                self.counters.count_proof(name.kind, &proved.times);
            }
            Err(error) => {
                tracing::warn!(%error, "ended without a proof");
                self.note_failure(name, error);
            }
        }
        let mut state = job.state.lock();
        // Otherwise it was cancelled, and may have been started again.
        if state.run == Some(run) {
            self.end(job, &mut state, outcome);
        }
    }

    fn note_failure(&self, name: JobName, error: &Error) {
        if self.counters.count_failure(name.kind, error) {
            self.failures.push(name, error);
        }
    }

    /// The latest jobs that have failed, newest first.
    pub(crate) fn failures(&self) -> Vec<failures::Failure> {
        self.failures.list()
    }

    fn end(&self, job: &Job, state: &mut State, outcome: Result<Proved, Error>) {
        state.run = None;
        state.ended = Some(SystemTime::now());
        state.is_proved = outcome.is_ok();
        let kept_proof = state.kept.clone().filter(|kept| kept.status() == Outcome::Completed);
        let ending = match (outcome, kept_proof) {
            // Cancelling a second run takes nothing from those who have the first one's proof coming.
            (Err(Error::Cancelled), Some(proof)) => Ok(proof),
            (other, _) => convert::result(job.id.to_string(), other),
        };
        let claim = state.claim.take();
        if let Ok(result) = &ending
            && (claim.is_some() || state.kept.is_some())
            && let Err(error) = self.keep(job, state, result.clone())
        {
            tracing::error!(job_id = job.id.to_string(), %error, "cannot keep the result, so a restart forgets the job");
        }
        job.ending.send_replace(Some(ending));
    }

    /// Returns whether the job's proving had begun.
    fn stop(&self, job: &Job, state: &mut State) -> bool {
        let had_begun = match state.run {
            Some(run) => self.service.cancel(run),
            None => state.claim.as_ref().map(|_| false),
        };
        // With `None` the job has ended, though that may not be recorded yet.
        if had_begun.is_some() {
            self.end(job, state, Err(Error::Cancelled));
        }
        had_begun.unwrap_or(false)
    }

    /// Whether the job's proving had begun, or `None` if there is no such job.
    pub(crate) fn cancel(&self, id: JobId) -> Option<bool> {
        self.find(id).map(|job| self.stop(&job, &mut job.state.lock()))
    }

    /// Holds a job by its id, unless there is none.
    pub(crate) fn join(&self, id: JobId) -> Option<Caller> {
        let job = self.find(id)?;
        let mut state = job.state.lock();
        state.abandoned = None;
        state.is_known().then(|| job.ending.subscribe())
    }

    /// `None` unless this is a front.
    pub(crate) fn workers(&self) -> Option<Vec<Heartbeat>> {
        self.fleet.as_ref().map(|fleet| fleet.workers())
    }

    /// Whether a lane has jobs, and none of them is this miner's. The miner's next then waits for its turn if the lane is
    /// full, even if it came by `SubmitProof`: a miner that takes each freed place could otherwise keep it out for ever.
    pub(crate) fn is_due_a_turn(&self, lane: Lane, miner: u64) -> bool {
        let mut jobs = self.service.status().engine.jobs;
        jobs.retain(|job| job.terms.lane() == lane && !job.terms.is_exempt);
        !jobs.is_empty() && jobs.iter().all(|job| job.terms.owner != miner)
    }

    /// Whether any job of `lane` has yet to end.
    pub(crate) fn is_running(&self, lane: Lane) -> bool {
        self.running[lane as usize].load(Ordering::SeqCst) > 0
    }
}

impl Job {
    fn has_proof(&self) -> bool {
        matches!(&*self.ending.borrow(), Some(Ok(result)) if result.status() == Outcome::Completed)
    }
}

impl State {
    /// Whether there has been a job with this id. A refused request leaves an entry without one.
    fn is_known(&self) -> bool {
        self.run.is_some() || self.claim.is_some() || self.ended.is_some()
    }
}

/// Waits for a job to end.
pub(crate) async fn ending(id: JobId, mut caller: Caller) -> Ending {
    let ending = caller.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
    ending.unwrap_or_else(|| Ok(convert::bare_result(&id.to_string(), Outcome::Unknown)))
}
