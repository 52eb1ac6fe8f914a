//! The operator's methods.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk_core::{Health, Lane};
use cuzk_filecoin::{CircuitId, Error};
use tonic::{Request, Response, Status};

use super::connection::Peer;
use super::state::ServerState;
use crate::jobs::Jobs;
use crate::jobs::threads::Disk;
use crate::wire::devices;
use crate::wire::error_status;
use crate::wire::job_id::JobId;
use proto::control_server::Control;
use proto::*;

/// The messages of package `cuzk.control.v1`.
#[allow(missing_docs, clippy::all)]
pub mod proto {
    tonic::include_proto!("cuzk.control.v1");
}

type Reply<T> = Result<Response<T>, Status>;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Controls(pub(super) Arc<ServerState>);

impl Controls {
    /// The jobs, for a caller that may control them. It waits while the daemon starts.
    async fn jobs<T>(&self, call: &Request<T>) -> Result<&Arc<Jobs>, Status> {
        Peer::of(call.extensions()).check_control()?;
        Ok(self.0.jobs.wait().await)
    }
}

/// Drains or resumes a `card`, or without one the host.
async fn set_drained(
    jobs: &Arc<Jobs>,
    caller: String,
    card: Option<String>,
    is_drained: bool,
) -> Result<(), Status> {
    match card.clone() {
        None => jobs.is_drained.store(is_drained, Ordering::SeqCst),
        Some(card) => {
            let set = move |jobs: &Arc<Jobs>| jobs.service.set_drained(&card, is_drained);
            let disk = Disk::Journal(Lane::Deadline);
            jobs.call(Some(disk), set).await?.map_err(error_status::of_error)?;
        }
    }
    tracing::info!(caller, card, "{}", if is_drained { "drained" } else { "resumed" });
    Ok(())
}

/// Whether the host or a `card` still has work that a drain waits for, or `None` if it is no longer drained.
fn is_busy(jobs: &Jobs, card: Option<&str>) -> Option<bool> {
    let Some(name) = card else {
        return jobs.is_drained.load(Ordering::SeqCst).then(|| jobs.is_running(Lane::Background));
    };
    let status = jobs.service.status();
    let Some(index) = status.cards.iter().position(|card| card.info.is_named(name)) else {
        return Some(false);
    };
    let device = &status.engine.devices[index];
    let has_keys = status.engine.keys.iter().any(|key| key.devices.contains(&index));
    (device.health != Health::InService).then_some(has_keys || !device.jobs.is_empty())
}

/// A circuit's trial on each device that ought to prove it.
fn trials(jobs: &Jobs, circuit: CircuitId) -> Result<Vec<Trial>, Error> {
    let faults_before = jobs.service.status().engine.devices;
    let (outcomes, status) = (jobs.service.test(circuit)?, jobs.service.status());
    let trial = |(index, outcome): (usize, Result<cuzk_filecoin::Proved, Error>)| {
        let device = &status.engine.devices[index];
        let (seconds, error) = match (outcome, &device.health) {
            // The engine tries again after a fault, which a test must not hide.
            (Ok(_), _) if device.faults > faults_before[index].faults => {
                (0.0, "it has had a fault meanwhile; the log says which".into())
            }
            (Ok(proved), _) => (proved.times.total.as_secs_f64(), String::new()),
            (Err(Error::Unavailable(_)), Health::Drained) => return None,
            (Err(Error::Unavailable(_)), Health::InService) if device.is_kept => return None,
            (Err(Error::Unavailable(_)), Health::Resting) => (0.0, "it rests after faults".into()),
            (Err(Error::Unavailable(_)), Health::Lost(reason)) => (0.0, reason.clone()),
            (Err(error), _) => (0.0, error.to_string()),
        };
        let device = devices::label(&status, index);
        Some(Trial { circuit_id: circuit.to_string(), device, seconds, error })
    };
    Ok(outcomes.into_iter().filter_map(trial).collect())
}

#[tonic::async_trait]
impl Control for Controls {
    async fn list_jobs(&self, call: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let jobs = self.jobs(&call).await?.service.status().engine.jobs;
        let jobs = jobs.into_iter().filter_map(|job| {
            Some(Job {
                job_id: JobId(job.terms.tag?).to_string(),
                request_id: job.terms.label,
                miner_id: job.terms.owner,
                circuit_id: job.terms.key.to_string(),
                priority: format!("{:?}", job.terms.priority).to_lowercase(),
                age_seconds: job.submitted.elapsed().as_secs(),
                started: job.started,
                partitions: job.partitions as u32,
                partitions_done: job.done as u32,
            })
        });
        Ok(Response::new(ListJobsResponse { jobs: jobs.collect() }))
    }

    async fn drain(&self, call: Request<DrainRequest>) -> Reply<DrainResponse> {
        let (jobs, card) = (self.jobs(&call).await?, &call.get_ref().card);
        set_drained(jobs, Peer::of(call.extensions()).name, card.clone(), true).await?;
        let resumed = || Status::aborted("it was resumed before its work had ended");
        while is_busy(jobs, card.as_deref()).ok_or_else(resumed)? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(Response::new(DrainResponse {}))
    }

    async fn resume(&self, call: Request<ResumeRequest>) -> Reply<ResumeResponse> {
        let (jobs, card) = (self.jobs(&call).await?, call.get_ref().card.clone());
        set_drained(jobs, Peer::of(call.extensions()).name, card, false).await?;
        Ok(Response::new(ResumeResponse {}))
    }

    async fn self_test(&self, call: Request<SelfTestRequest>) -> Reply<SelfTestResponse> {
        let (jobs, names) = (self.jobs(&call).await?, &call.get_ref().circuit_ids);
        let named = names.iter().map(|name| name.parse()).collect::<Result<Vec<_>, Error>>();
        let mut circuits = named.map_err(error_status::of_error)?;
        if circuits.is_empty() {
            circuits = jobs.preload.borrow().clone();
        }
        if circuits.is_empty() {
            return Err(Status::invalid_argument("name a circuit, since srs.preload has none"));
        }
        let mut all = Vec::new();
        for circuit in circuits {
            let tried = jobs.call(Some(Disk::Keys), move |jobs| trials(jobs, circuit)).await?;
            all.extend(tried.map_err(error_status::of_error)?);
        }
        Ok(Response::new(SelfTestResponse { trials: all }))
    }
}
