//! Where a benchmark's proofs are made: in this process, by a daemon, or by the stock prover.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use cuzk_filecoin::fixtures::stock_prove;
use cuzk_filecoin::internal::{Proving, Refused, key_path};
use cuzk_filecoin::{CircuitId, Config, Proved, Request, Service};
use cuzk_gpu::internal::Traffic;
use cuzk_rpc::Address;
use cuzk_rpc::proto::ProveRequest;
use cuzk_rpc::proto::await_proof_response::Status;

use crate::outcome::Outcome;
use crate::remote::Remote;
use crate::report::device_name;
use crate::switches::Setup;

pub(crate) enum Target {
    Local(Box<Service>),
    Daemon(Box<Remote>),
    Stock(Box<Config>),
}

impl Target {
    pub(crate) fn open(setup: Setup, address: Option<&Address>) -> Result<Self> {
        Ok(match address {
            Some(address) => Self::Daemon(Box::new(Remote::connect(address)?)),
            None if setup.is_stock => Self::Stock(Box::new(setup.config)),
            None => Self::Local(Box::new(Service::start(setup.config)?)),
        })
    }

    pub(crate) fn service(&self) -> Option<&Service> {
        if let Self::Local(service) = self { Some(service) } else { None }
    }

    /// A daemon answers a request that it has proved before from memory, so there each run has new ones.
    pub(crate) fn first_seed(&self, chosen: Option<u64>) -> u64 {
        chosen.unwrap_or(match self {
            Self::Local(_) | Self::Stock(_) => 0,
            Self::Daemon(_) => {
                SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
            }
        })
    }

    /// Each card's name, and the memory in use on it.
    fn cards(&self) -> Result<Vec<(String, u64)>> {
        Ok(match self {
            Self::Local(service) => {
                Vec::from_iter(service.status().cards.into_iter().map(|card| {
                    (card.info.name, (card.info.total_bytes as u64).saturating_sub(card.free_bytes))
                }))
            }
            Self::Daemon(remote) => Vec::from_iter(remote.status()?.gpus.into_iter().map(|card| {
                (card.name, card.vram_total_bytes.saturating_sub(card.vram_free_bytes))
            })),
            Self::Stock(_) => Vec::new(),
        })
    }

    /// What has moved for all cards so far, if they are this process's.
    pub(crate) fn traffic(&self) -> Option<Traffic> {
        let each = self.service()?.status().cards.into_iter().map(|card| card.traffic);
        each.reduce(|one, other| Traffic {
            link_bytes: one.link_bytes + other.link_bytes,
            disk_bytes: one.disk_bytes + other.disk_bytes,
        })
    }

    pub(crate) fn card_count(&self) -> Result<usize> {
        Ok(self.cards()?.len())
    }

    /// The memory in use on all cards, unless there are none.
    pub(crate) fn card_bytes(&self) -> Result<Option<usize>> {
        Ok(self.cards()?.into_iter().map(|(_, bytes)| bytes as usize).reduce(|a, b| a + b))
    }

    pub(crate) fn device(&self) -> Result<String> {
        let names =
            self.cards()?.into_iter().map(|(name, _)| name).reduce(|a, b| format!("{a}, {b}"));
        Ok(match self {
            Self::Local(_) => names.unwrap_or_else(|| device_name(None)),
            Self::Daemon(_) => format!("daemon on {}", names.as_deref().unwrap_or("the CPU")),
            Self::Stock(_) => format!("bellperson on the {}", device_name(None)),
        })
    }

    pub(crate) fn preload(&self, circuits: &[CircuitId]) -> Result<()> {
        match self {
            Self::Local(service) => Ok(service.preload(circuits)?),
            Self::Daemon(remote) => {
                circuits.iter().try_for_each(|&one| remote.preload(one).map(drop))
            }
            // The stock prover would take many times as long to make a development key.
            Self::Stock(config) => circuits.iter().try_for_each(|&circuit| {
                let is_missing = config.development_seed.is_some()
                    && !key_path(&config.params_dir, circuit)?.exists();
                if is_missing {
                    Service::start(Config::clone(config))?.preload(&[circuit])?;
                }
                Ok(())
            }),
        }
    }

    pub(crate) fn prove(&self, request: Request) -> Result<Outcome> {
        let start = Instant::now();
        let mut partitions = Vec::new();
        let mut attempts = 0;
        let (proof, compute, stages) = match self {
            Self::Stock(_) => {
                self.preload(&[request.circuit()?])?;
                (stock_prove(&request)?, Duration::ZERO, Vec::new())
            }
            Self::Local(service) => {
                let proved = prove_when_there_is_room(service, request)?;
                partitions = proved.partitions;
                (proved.proof, proved.times.device.compute(), proved.times.stages())
            }
            Self::Daemon(remote) => {
                let call = ProveRequest { submit: Some(request.into()) };
                let reply = remote.call(async |client| {
                    attempts += 1;
                    client.prove(call.clone()).await
                })?;
                let result = reply.result.context("the daemon's reply is empty")?;
                let (status, message) = (result.status(), &result.error_message);
                ensure!(status == Status::Completed, "the daemon says {status:?}: {message}");
                let stages = [
                    ("key", result.srs_load_ms),
                    ("queue", result.queue_wait_ms),
                    ("synthesis", result.synthesis_ms),
                    ("compute", result.gpu_compute_ms),
                ];
                let stages = stages.map(|(name, time)| (name, Duration::from_millis(time)));
                (result.proof, Duration::from_millis(result.gpu_compute_ms), stages.into())
            }
        };
        Ok(Outcome { proof, latency: start.elapsed(), compute, attempts, stages, partitions })
    }
}

/// A miner tries again while the queue is full, and so does the bench.
fn prove_when_there_is_room(service: &Service, mut request: Request) -> Result<Proved> {
    loop {
        let (reply, outcome) = mpsc::channel();
        match service.submit_then(request, Box::new(move |proved| drop(reply.send(proved)))) {
            Ok(_) => return Ok(outcome.recv()??),
            Err(Refused { request: Some(refused), .. }) => request = *refused,
            Err(Refused { error, .. }) => return Err(error.into()),
        }
        thread::sleep(Duration::from_millis(20));
    }
}
