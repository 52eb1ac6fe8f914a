//! The eight methods.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_filecoin::{CircuitId, Error};
use tonic::{Request, Response, Status};

use crate::jobs::{self, Caller, Jobs, Refusal};
use crate::proto::await_proof_response::Status as Outcome;
use crate::proto::proving_engine_server::ProvingEngine;
use crate::proto::*;
use crate::{convert, metrics, status};

type Reply<T> = Result<Response<T>, Status>;

pub(crate) struct Handler(pub(crate) Arc<Jobs>);

impl Handler {
    /// The jobs and the service block, so they are called beside tokio's workers.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Jobs>) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let jobs = self.0.clone();
        let task = tokio::task::spawn_blocking(move || work(&jobs));
        task.await.map_err(|error| Status::internal(error.to_string()))
    }

    /// The call's extensions hold its share of the memory for uploads, until the service has taken it over.
    async fn submit(
        &self,
        call: Request<SubmitProofRequest>,
        durable: bool,
    ) -> Result<Result<(String, Caller), Error>, Status> {
        let (_, share, wire) = call.into_parts();
        match self.call(move |jobs| (jobs.submit(wire, durable), share).0).await? {
            Ok(job) => Ok(Ok(job)),
            Err(Refusal::Invalid(error)) => Ok(Err(error)),
            Err(Refusal::Busy(status)) => Err(status),
        }
    }
}

/// For the methods whose reply has no place for an error.
fn to_status(error: Error) -> Status {
    let status = match error {
        Error::Input(_) | Error::UnknownName { .. } => Status::invalid_argument,
        Error::Overloaded(_) => Status::resource_exhausted,
        Error::Unavailable(_) => Status::unavailable,
        Error::Internal(_) => Status::internal,
        _ => Status::failed_precondition,
    };
    status(error.to_string())
}

fn no_such_job(id: &str) -> String {
    format!(
        "there is no job {:?}, or its result has expired",
        String::from_iter(id.chars().take(64))
    )
}

// A method that is left out would compile, and answer UNIMPLEMENTED.
#[deny(clippy::missing_trait_methods)]
#[tonic::async_trait]
impl ProvingEngine for Handler {
    async fn submit_proof(&self, call: Request<SubmitProofRequest>) -> Reply<SubmitProofResponse> {
        let (job_id, _) = self.submit(call, true).await?.map_err(to_status)?;
        let queue = self.0.service.status().engine.jobs;
        let position = queue.iter().position(|job| jobs::split_label(&job.terms.label).0 == job_id);
        // A proof's partitions go to whichever cards are free, so none is assigned.
        let (queue_position, assigned_gpu) = (position.unwrap_or(0) as u32, String::new());
        Ok(Response::new(SubmitProofResponse { job_id, queue_position, assigned_gpu }))
    }

    async fn await_proof(&self, call: Request<AwaitProofRequest>) -> Reply<AwaitProofResponse> {
        let AwaitProofRequest { job_id, timeout_ms } = call.into_inner();
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms) };
        let id = job_id.clone();
        let Some(caller) = self.call(move |jobs| jobs.join(&id)).await? else {
            let unknown = convert::bare_result(&job_id, Outcome::Unknown);
            return Ok(Response::new(AwaitProofResponse {
                error_message: no_such_job(&job_id),
                ..unknown
            }));
        };
        let ending = tokio::time::timeout(limit, jobs::ending(&job_id, caller)).await;
        ending
            .unwrap_or_else(|_| Ok(convert::bare_result(&job_id, Outcome::Timeout)))
            .map(Response::new)
    }

    async fn prove(&self, call: Request<ProveRequest>) -> Reply<ProveResponse> {
        let result =
            match self.submit(call.map(|call| call.submit.unwrap_or_default()), false).await? {
                Ok((job_id, caller)) => jobs::ending(&job_id, caller).await?,
                Err(error) => convert::result(String::new(), Err(error)),
            };
        Ok(Response::new(ProveResponse { result: Some(result) }))
    }

    async fn cancel_proof(&self, call: Request<CancelProofRequest>) -> Reply<CancelProofResponse> {
        let id = call.into_inner().job_id;
        let cancel = move |jobs: &Arc<Jobs>| {
            jobs.cancel(&id).ok_or_else(|| Status::not_found(no_such_job(&id)))
        };
        Ok(Response::new(CancelProofResponse { was_running: self.call(cancel).await?? }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(Response::new(status::message(&self.0)))
    }

    async fn get_metrics(&self, _: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let text = metrics::text(&self.0);
        let prometheus_text = text.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(GetMetricsResponse { prometheus_text }))
    }

    async fn preload_srs(&self, call: Request<PreloadSrsRequest>) -> Reply<PreloadSrsResponse> {
        let circuit: CircuitId = call.into_inner().circuit_id.parse().map_err(to_status)?;
        let (keys, start) = (self.0.service.status().engine.keys, Instant::now());
        let already_loaded = keys.iter().any(|key| key.key == circuit && !key.devices.is_empty());
        if !already_loaded {
            self.call(move |jobs| jobs.service.preload(&[circuit])).await?.map_err(to_status)?;
        }
        let load_time_ms = start.elapsed().as_millis() as u64;
        Ok(Response::new(PreloadSrsResponse { already_loaded, load_time_ms }))
    }

    async fn evict_srs(&self, call: Request<EvictSrsRequest>) -> Reply<EvictSrsResponse> {
        let circuit: CircuitId = call.into_inner().circuit_id.parse().map_err(to_status)?;
        let keys = self.0.service.status().engine.keys;
        let freed_bytes = keys.iter().find(|key| key.key == circuit).map_or(0, status::held_bytes);
        self.call(move |jobs| jobs.service.evict(circuit)).await?.map_err(to_status)?;
        Ok(Response::new(EvictSrsResponse { was_loaded: freed_bytes > 0, freed_bytes }))
    }
}
