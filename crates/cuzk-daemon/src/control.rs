//! The commands for a daemon that is running.

use std::io::{Write, stdout};

use anyhow::{Result, anyhow, ensure};
use cuzk_filecoin::CircuitId;
use cuzk_rpc::internal::control::control_client::ControlClient;
use cuzk_rpc::internal::control::{DrainRequest, ListJobsRequest, ResumeRequest, SelfTestRequest};
use cuzk_rpc::internal::endpoint;
use cuzk_rpc::proto::CancelProofRequest;
use cuzk_rpc::tonic::transport::Channel;
use cuzk_rpc::tonic::{Code, Response, Status};
use cuzk_rpc::{Address, Client};
use serde_json::json;

use crate::client_tls::TlsFlags;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Lists a running daemon's jobs, in the order of service
    Jobs {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        daemon: Target,
    },
    /// Cancels a job
    Cancel {
        /// Its id, from `jobs`
        job: String,
        #[command(flatten)]
        daemon: Target,
    },
    /// Has the host begin no more sealing, or a card take no more work, and waits until that work is done
    Drain {
        /// A card's ordinal or UUID [default: the host]
        card: Option<String>,
        #[command(flatten)]
        daemon: Target,
    },
    /// Undoes a drain, or takes a mended card back
    Resume {
        /// A card's ordinal or UUID [default: the host]
        card: Option<String>,
        #[command(flatten)]
        daemon: Target,
    },
    /// Has a running daemon prove and verify a partition on each of its cards
    SelfTest {
        /// Such as wpost-32g [default: those of its srs.preload]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        daemon: Target,
    },
}

/// How to reach a daemon.
#[derive(Default, clap::Args)]
pub(crate) struct Target {
    /// The daemon's host:port or unix:///path [default: where the configuration has it listen]
    #[arg(short, long, value_name = "ADDR")]
    address: Option<Address>,
    #[command(flatten)]
    tls: TlsFlags,
}

impl Target {
    /// `configured` is called only without an address, since not every user may read the configuration.
    async fn connect(&self, configured: impl FnOnce() -> Result<Address>) -> Result<Channel> {
        let address = self.address.clone().map_or_else(configured, Ok)?;
        let endpoint = endpoint(&address, self.tls.read()?.as_ref())?;
        let cause = |error: anyhow::Error| {
            anyhow!("no daemon answers on {address}: {}", error.root_cause())
        };
        endpoint.connect().await.map_err(|error| cause(error.into()))
    }
}

/// A reply's message, or its status as an error for people.
fn answer<T>(reply: Result<Response<T>, Status>) -> Result<T> {
    reply.map(Response::into_inner).map_err(|status| match status.code() {
        Code::Unimplemented => anyhow!("the daemon is older than this command; restart it"),
        // A status that the daemon has sent has no source.
        _ if std::error::Error::source(&status).is_some() => anyhow!(
            "the connection has ended: {}. A daemon with TLS needs --tls-certificate, --tls-key and --tls-ca",
            status.message()
        ),
        _ => anyhow!("{}", status.message()),
    })
}

fn name_of(card: &Option<String>) -> String {
    card.as_ref().map_or("the host".into(), |card| format!("card {card}"))
}

/// Runs a command. `configured` gives the address of a daemon that the command does not name.
pub(crate) async fn run(
    command: Command,
    configured: impl FnOnce() -> Result<Address>,
) -> Result<()> {
    let done = match command {
        Command::Jobs { json, daemon } => {
            return list_jobs(daemon.connect(configured).await?, json).await;
        }
        Command::SelfTest { circuits, daemon } => {
            return self_test(daemon.connect(configured).await?, &circuits).await;
        }
        Command::Cancel { job, daemon } => {
            let mut client = Client::new(daemon.connect(configured).await?);
            answer(
                client.cancel_proof(CancelProofRequest { job_id: job.trim().to_lowercase() }).await,
            )?;
            "the job has ended".into()
        }
        Command::Drain { card, daemon } => {
            let mut client = ControlClient::new(daemon.connect(configured).await?);
            let name = name_of(&card);
            eprintln!("draining {name}");
            answer(client.drain(DrainRequest { card }).await)?;
            format!("{name} is drained")
        }
        Command::Resume { card, daemon } => {
            let mut client = ControlClient::new(daemon.connect(configured).await?);
            let name = name_of(&card);
            answer(client.resume(ResumeRequest { card }).await)?;
            format!("{name} is in service")
        }
    };
    Ok(writeln!(stdout(), "{done}")?)
}

async fn list_jobs(daemon: Channel, as_json: bool) -> Result<()> {
    let jobs = answer(ControlClient::new(daemon).list_jobs(ListJobsRequest {}).await)?.jobs;
    if as_json {
        let each = jobs.iter().map(|job| {
            json!({
                "id": job.job_id,
                "miner": job.miner_id,
                "request_id": job.request_id,
                "circuit": job.circuit_id,
                "priority": job.priority,
                "age_seconds": job.age_seconds,
                "started": job.started,
                "partitions": job.partitions,
                "partitions_done": job.partitions_done,
            })
        });
        return Ok(writeln!(stdout(), "{:#}", json!(Vec::from_iter(each)))?);
    }
    let line = |[id, miner, circuit, priority, age, done, request]: [&str; 7]| {
        writeln!(
            stdout(),
            "{id:32}  {miner:>9}  {circuit:12}  {priority:8}  {age:>7}  {done:10}  {request}"
        )
    };
    line(["JOB", "MINER", "CIRCUIT", "PRIORITY", "AGE", "PARTITIONS", "REQUEST"])?;
    for job in jobs {
        let done = match job.started {
            true => format!("{} of {}", job.partitions_done, job.partitions),
            false => "waiting".into(),
        };
        let (miner, age) = (job.miner_id.to_string(), format!("{} s", job.age_seconds));
        // A caller's text must not reach the terminal as control codes.
        let request = job.request_id.escape_debug().to_string();
        line([&job.job_id, &miner, &job.circuit_id, &job.priority, &age, &done, &request])?;
    }
    Ok(())
}

/// Has the daemon at `address`, which has no TLS, prove these circuits.
pub(crate) async fn self_test_at(address: Address, circuits: &[CircuitId]) -> Result<()> {
    self_test(Target::default().connect(|| Ok(address)).await?, circuits).await
}

async fn self_test(daemon: Channel, circuits: &[CircuitId]) -> Result<()> {
    let call = SelfTestRequest { circuit_ids: circuits.iter().map(CircuitId::to_string).collect() };
    let trials = answer(ControlClient::new(daemon).self_test(call).await)?.trials;
    for trial in &trials {
        let outcome = match &*trial.error {
            "" => format!("proved and verified in {:.2} s", trial.seconds),
            error => format!("FAILED: {error}"),
        };
        writeln!(stdout(), "{} on device {}: {outcome}", trial.circuit_id, trial.device)?;
    }
    let failed = trials.iter().filter(|trial| !trial.error.is_empty()).count();
    ensure!(failed == 0, "{failed} of {} trials have failed", trials.len());
    Ok(())
}
