//! Where a benchmark's proofs are made: in this process, or by a daemon.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cuzk_filecoin::{Config, Request, Service};
use cuzk_rpc::proto::await_proof_response::Status;
use cuzk_rpc::proto::{GetStatusRequest, ProveRequest};
use cuzk_rpc::{Address, Client};
use tokio::runtime::Runtime;

use crate::report::device_name;

pub(crate) enum Target {
    Local(Box<Service>),
    Daemon(Runtime, Box<Client>),
}

pub(crate) struct Outcome {
    pub(crate) proof: Vec<u8>,
    /// From handing over the request to having the proof.
    pub(crate) latency: Duration,
    /// How long the proof had the device.
    pub(crate) compute: Duration,
    pub(crate) stages: Vec<(&'static str, Duration)>,
}

impl Target {
    pub(crate) fn open(config: Config, address: Option<&Address>) -> Result<Self> {
        let Some(address) = address else {
            return Ok(Self::Local(Box::new(Service::start(config)?)));
        };
        let runtime = Runtime::new()?;
        let client = runtime.block_on(cuzk_rpc::connect(address))?;
        Ok(Self::Daemon(runtime, Box::new(client)))
    }

    pub(crate) fn device(&self) -> Result<String> {
        Ok(match self {
            Self::Local(service) => device_name(service.status().card),
            Self::Daemon(runtime, client) => {
                let status =
                    runtime.block_on(client.clone().get_status(GetStatusRequest {}))?.into_inner();
                format!("daemon on {}", status.gpus.first().map_or("the CPU", |card| &card.name))
            }
        })
    }

    pub(crate) fn prove(&self, request: Request) -> Result<Outcome> {
        let start = Instant::now();
        let (proof, compute, stages) = match self {
            Self::Local(service) => {
                let proved = service.prove(request)?;
                let (times, device) = (proved.times, proved.times.device);
                let stages = vec![
                    ("  validation", times.validation),
                    ("  key", times.key_load),
                    ("  queue", times.queue_wait),
                    ("  synthesis", times.synthesis),
                    ("  upload", device.upload),
                    ("  matrices", device.matrices),
                    ("  quotient", device.quotient),
                    ("  H MSM", device.h_msm),
                    ("  witness MSMs", device.witness_msms),
                    ("  assembly", device.assembly),
                    ("  verification", times.verification),
                ];
                (proved.proof, device.compute(), stages)
            }
            Self::Daemon(runtime, client) => {
                let reply = runtime.block_on(
                    client.clone().prove(ProveRequest { submit: Some(request.into()) }),
                )?;
                let result = reply.into_inner().result.context("the daemon's reply is empty")?;
                ensure!(
                    result.status() == Status::Completed,
                    "the daemon says {:?}: {}",
                    result.status(),
                    result.error_message
                );
                let [key, queue, synthesis, compute] = [
                    result.srs_load_ms,
                    result.queue_wait_ms,
                    result.synthesis_ms,
                    result.gpu_compute_ms,
                ]
                .map(Duration::from_millis);
                (
                    result.proof,
                    compute,
                    vec![
                        ("  key", key),
                        ("  queue", queue),
                        ("  synthesis", synthesis),
                        ("  compute", compute),
                    ],
                )
            }
        };
        Ok(Outcome { proof, latency: start.elapsed(), compute, stages })
    }
}
