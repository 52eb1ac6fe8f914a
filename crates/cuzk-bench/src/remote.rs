//! `status`, `metrics` and `preload`: one call to a daemon each.

use std::error::Error;
use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use cuzk_filecoin::CircuitId;
use cuzk_rpc::proto::{
    GetMetricsRequest, GetStatusRequest, GetStatusResponse, PreloadSrsRequest, PreloadSrsResponse,
};
use cuzk_rpc::{Address, Client};
use serde_json::json;
use tokio::runtime::Runtime;
use tonic::{Code, Response, Status};

use crate::report::Report;

/// How often a call is made at most, as Curio does for a PoRep.
const ATTEMPTS: usize = 10;

/// A blocking connection to a daemon.
pub(crate) struct Remote {
    runtime: Runtime,
    client: Client,
}

impl Remote {
    pub(crate) fn connect(address: &Address) -> Result<Self> {
        let runtime = Runtime::new()?;
        Ok(Self { client: runtime.block_on(cuzk_rpc::connect(address))?, runtime })
    }

    /// Calls `method`, and again if the daemon is restarting. `method` can count the attempts.
    pub(crate) fn call<T>(
        &self,
        mut method: impl AsyncFnMut(&mut Client) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.runtime.block_on(method(&mut self.client.clone())) {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) if attempts < ATTEMPTS && is_from_a_restart(&status) => {
                    tracing::warn!(?status, "making a call again");
                }
                Err(status) => bail!("the daemon says {:?}: {}", status.code(), status.message()),
            }
        }
    }

    pub(crate) fn status(&self) -> Result<GetStatusResponse> {
        self.call(async |client| client.get_status(GetStatusRequest {}).await)
    }

    pub(crate) fn preload(&self, circuit: CircuitId) -> Result<PreloadSrsResponse> {
        self.call(async |client| {
            client.preload_srs(PreloadSrsRequest { circuit_id: circuit.to_string() }).await
        })
    }
}

/// Whether a draining daemon has refused the call, or its connection has ended.
fn is_from_a_restart(status: &Status) -> bool {
    status.code() == Code::Unavailable || status.source().is_some()
}

pub(crate) fn status(remote: &Remote) -> Result<Report> {
    let (status, mut report) = (remote.status()?, Report::default());
    report.time("uptime", Duration::from_secs(status.uptime_seconds));
    report
        .count("completed", status.total_proofs_completed as usize)
        .count("failed", status.total_proofs_failed as usize);
    report.bytes("pinned", status.pinned_memory_bytes as usize);
    for card in status.gpus {
        let (free, total) = (card.vram_free_bytes, card.vram_total_bytes);
        let doing = format!("{} {}", card.current_proof_kind, card.current_job_id);
        let doing = if card.current_job_id.is_empty() { "idle" } else { &doing };
        let text =
            format!("{}, {} of {} free, {doing}", card.name, ByteSize(free), ByteSize(total));
        let value = json!({"name": card.name, "free_bytes": free, "total_bytes": total, "job": card.current_job_id});
        report.add(&format!("card {}", card.ordinal), "", text, value);
    }
    for key in status.loaded_srs {
        let tier = key.tier().as_str_name().to_lowercase();
        let text = format!("{tier}, {}, {} jobs", ByteSize(key.size_bytes), key.ref_count);
        let value = json!({"tier": tier, "bytes": key.size_bytes, "jobs": key.ref_count});
        report.add(&format!("key {}", key.circuit_id), "", text, value);
    }
    for queue in status.queues {
        let text = format!("{} waiting, {} proving", queue.pending, queue.in_progress);
        let value = json!({"pending": queue.pending, "in_progress": queue.in_progress});
        report.add(&format!("queue {}", queue.proof_kind), "", text, value);
    }
    Ok(report)
}

pub(crate) fn metrics(remote: &Remote) -> Result<Report> {
    let reply = remote.call(async |client| client.get_metrics(GetMetricsRequest {}).await)?;
    Ok(Report::verbatim("prometheus_text", &reply.prometheus_text))
}

pub(crate) fn preload(remote: &Remote, circuit: CircuitId) -> Result<Report> {
    let (reply, mut report) = (remote.preload(circuit)?, Report::default());
    report.text("circuit", circuit).time("time", Duration::from_millis(reply.load_time_ms));
    report.add("already loaded", "", reply.already_loaded.to_string(), reply.already_loaded.into());
    Ok(report)
}
