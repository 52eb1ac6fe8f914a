//! The eight methods.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_filecoin::{CircuitId, Error};
use tonic::{Code, Request, Response, Status};

use crate::jobs::threads::{Disk, blocking};
use crate::jobs::{self, Caller, JobName, Jobs, Refusal, Submission};
use crate::proto::await_proof_response::Status as Outcome;
use crate::proto::proving_engine_server::ProvingEngine;
use crate::proto::*;
use crate::report::metrics;
use crate::report::status;
use crate::server::admission::Permit;
use crate::server::connection::Peer;
use crate::server::state::ServerState;
use crate::wire::convert;
use crate::wire::devices;
use crate::wire::error_status;
use crate::wire::job_id::JobId;
use crate::wire::refusal::Reason;

type Reply<T> = Result<Response<T>, Status>;
/// A job's id with a hold on it, or why the request is at fault.
type Submitted = Result<(JobId, Caller), Error>;

/// How often the first call in a lane's line tries the service's queue.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Handler(pub(crate) Arc<ServerState>);

/// Logs and counts a `Prove` call that is dropped before its answer, as it is at its deadline.
struct Unanswered<'a> {
    state: &'a ServerState,
    job: JobName,
    is_answered: bool,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            let JobName { id, kind, request_id, miner } = &self.job;
            tracing::warn!(job_id = id.to_string(), %kind, miner, request_id, "the caller has timed out or hung up");
            self.state.counters.count_given_up(*kind);
        }
    }
}

impl Handler {
    /// Waits while the daemon starts.
    async fn jobs(&self) -> &Arc<Jobs> {
        self.0.jobs.wait().await
    }

    /// Does `work` on a job, unless `id` is not the id of one.
    async fn with_job<T: Send + 'static>(
        &self,
        id: &str,
        work: fn(&Jobs, JobId) -> Option<T>,
    ) -> Result<Option<(JobId, T)>, Status> {
        let (jobs, Some(id)) = (self.jobs().await, JobId::parse(id)) else { return Ok(None) };
        jobs.call(jobs.disk_of(id), move |jobs| Some((id, work(jobs, id)?))).await
    }

    /// Submits a request. If the daemon cannot take it now, a call that `waits` or is due a turn joins its lane's line.
    /// `_permit` holds the message's room until the service has taken that over.
    async fn submit(
        &self,
        mut submission: Submission,
        _permit: Option<Permit>,
        waits: bool,
    ) -> Result<Submitted, Status> {
        let kind = submission.request.kind;
        let lane = submission.request.lane();
        let (miner, admission) = (submission.request.miner_id, &self.0.admission);
        let jobs = self.jobs().await;
        let mut first_in_line = None;
        loop {
            let disk = submission.is_durable().then_some(Disk::Journal(lane));
            let disk = disk.or(jobs.disk_of(submission.id));
            let (message, again) = match jobs.call(disk, |jobs| jobs.submit(submission)).await? {
                Ok(job) => return Ok(Ok(job)),
                Err(Refusal::Invalid(error)) => return Ok(Err(error)),
                Err(Refusal::Busy { reason, message, submission: Some(again) })
                    if waits
                        || (reason == Reason::QueueFull && jobs.is_due_a_turn(lane, miner)) =>
                {
                    (message, again)
                }
                Err(Refusal::Busy { reason, message, .. }) => {
                    return Err(self.0.refuse(Some(kind), reason, message));
                }
            };
            submission = *again;
            let next_try = async {
                if first_in_line.is_none() {
                    let (job_id, request_id) =
                        (submission.id.to_string(), &submission.request.label);
                    tracing::info!(job_id, %kind, miner, request_id, "a call waits: {message}");
                    first_in_line = Some(admission.first_in_line(lane, miner).await);
                } else {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            };
            tokio::select! {
                () = next_try => {}
                () = admission.closed(lane) => {
                    return Err(self.0.refuse(Some(kind), Reason::Stopping, "the daemon is stopping".into()));
                }
            }
        }
    }

    /// The answer to a `Prove` call whose request has a kind.
    async fn prove_submission(
        &self,
        submission: Submission,
        permit: Option<Permit>,
    ) -> Result<AwaitProofResponse, Status> {
        let mut call = Unanswered { state: &self.0, job: submission.name(), is_answered: false };
        let answer = match self.submit(submission, permit, true).await {
            Ok(Ok((id, caller))) => jobs::ending(id, caller).await,
            Ok(Err(error)) => convert::result(String::new(), Err(error)),
            Err(status) => Err(status),
        };
        let is_unavailable =
            answer.as_ref().is_err_and(|status| status.code() == Code::Unavailable);
        if is_unavailable && devices::check(&self.jobs().await.service.status()).is_err() {
            // The daemon is about to exit. Curio retries with no pause, and would spend every attempt on it.
            self.0.admission.gone_away().await;
        }
        call.is_answered = true;
        answer
    }
}

fn no_such_job(id: &str) -> String {
    format!(
        "there is no job {:?}, or its result has expired",
        String::from_iter(id.chars().take(64))
    )
}

#[tonic::async_trait]
impl ProvingEngine for Handler {
    async fn submit_proof(&self, call: Request<SubmitProofRequest>) -> Reply<SubmitProofResponse> {
        let (_, mut extensions, wire) = call.into_parts();
        let caller = Peer::of(&extensions).name;
        let submission = blocking(|| Submission::new(wire, caller, true))
            .await?
            .map_err(error_status::of_error)?;
        let (job_id, _) = self
            .submit(submission, extensions.remove(), false)
            .await?
            .map_err(error_status::of_error)?;
        let queue = self.jobs().await.service.status().engine.jobs;
        let position = queue.iter().position(|job| job.terms.tag == Some(job_id.0));
        // A proof's partitions go to whichever cards are free, so none is assigned.
        let assigned_gpu = String::new();
        let queue_position = position.unwrap_or(0) as u32;
        Ok(Response::new(SubmitProofResponse {
            job_id: job_id.to_string(),
            queue_position,
            assigned_gpu,
        }))
    }

    async fn await_proof(&self, call: Request<AwaitProofRequest>) -> Reply<AwaitProofResponse> {
        let AwaitProofRequest { job_id, timeout_ms } = call.into_inner();
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms) };
        let Some((id, caller)) = self.with_job(&job_id, Jobs::join).await? else {
            let unknown = convert::bare_result(&job_id, Outcome::Unknown);
            return Ok(Response::new(AwaitProofResponse {
                error_message: no_such_job(&job_id),
                ..unknown
            }));
        };
        let ending = tokio::time::timeout(limit, jobs::ending(id, caller)).await;
        ending
            .unwrap_or_else(|_| Ok(convert::bare_result(&job_id, Outcome::Timeout)))
            .map(Response::new)
    }

    async fn prove(&self, call: Request<ProveRequest>) -> Reply<ProveResponse> {
        let (_, mut extensions, ProveRequest { submit }) = call.into_parts();
        let caller = Peer::of(&extensions).name;
        let result =
            match blocking(|| Submission::new(submit.unwrap_or_default(), caller, false)).await? {
                Ok(submission) => self.prove_submission(submission, extensions.remove()).await?,
                Err(error) => convert::result(String::new(), Err(error))?,
            };
        Ok(Response::new(ProveResponse { result: Some(result) }))
    }

    async fn cancel_proof(&self, call: Request<CancelProofRequest>) -> Reply<CancelProofResponse> {
        let id = call.into_inner().job_id;
        let cancelled = self.with_job(&id, Jobs::cancel).await?;
        let (_, was_running) = cancelled.ok_or_else(|| Status::not_found(no_such_job(&id)))?;
        Ok(Response::new(CancelProofResponse { was_running }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(Response::new(status::message(self.jobs().await)))
    }

    async fn get_metrics(&self, _: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let text = metrics::text(self.jobs().await, |lane| self.0.admission.calls(lane));
        let prometheus_text = text.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(GetMetricsResponse { prometheus_text }))
    }

    async fn preload_srs(&self, call: Request<PreloadSrsRequest>) -> Reply<PreloadSrsResponse> {
        let circuit: CircuitId =
            call.into_inner().circuit_id.parse().map_err(error_status::of_error)?;
        let keys = self.jobs().await.service.status().engine.keys;
        let start = Instant::now();
        let already_loaded = keys.iter().any(|key| key.key == circuit && !key.devices.is_empty());
        if !already_loaded {
            self.jobs()
                .await
                .call(Some(Disk::Keys), move |jobs| jobs.service.preload(&[circuit]))
                .await?
                .map_err(error_status::of_error)?;
            self.jobs().await.failed_preloads.lock().remove(&circuit);
        }
        let load_time_ms = start.elapsed().as_millis() as u64;
        Ok(Response::new(PreloadSrsResponse { already_loaded, load_time_ms }))
    }

    async fn evict_srs(&self, call: Request<EvictSrsRequest>) -> Reply<EvictSrsResponse> {
        Peer::of(call.extensions()).check_control()?;
        let circuit: CircuitId =
            call.into_inner().circuit_id.parse().map_err(error_status::of_error)?;
        let before = self.jobs().await.service.status();
        let key = before.engine.keys.iter().find(|key| key.key == circuit);
        let held = key.map(|key| status::held_bytes(&before, key)).unwrap_or_default();
        let freed_bytes = held.iter().map(|(_, bytes)| bytes).sum();
        self.jobs()
            .await
            .call(Some(Disk::Keys), move |jobs| jobs.service.evict(circuit))
            .await?
            .map_err(error_status::of_error)?;
        Ok(Response::new(EvictSrsResponse { was_loaded: !held.is_empty(), freed_bytes }))
    }
}
