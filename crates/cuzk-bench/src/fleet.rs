//! `micro fleet`: a simulation. The transport and the NATS server are real; the devices only wait.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};
use std::{future, thread};

use anyhow::{Result, anyhow, ensure};
use cuzk_filecoin::internal::Fleet;
use cuzk_filecoin::{CircuitId, Error, Kind, Request, SectorSize};
use cuzk_gpu::Timings;
use cuzk_rpc::FleetConfig;
use cuzk_rpc::internal::{Dispatcher, Heartbeat, Prover, Worker};
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

use crate::args::Simulation;
use crate::report::Report;
use crate::usage::joined;

const CIRCUIT: CircuitId = CircuitId { kind: Kind::PoRep, size: SectorSize::GiB32 };
const PARTITIONS: usize = 10;

/// One card with two workers. Its proof is the last bytes of its input.
struct TimedDevice {
    time: Duration,
    card: Mutex<()>,
}

impl Prover for TimedDevice {
    fn circuits(&self) -> Vec<CircuitId> {
        vec![CIRCUIT]
    }

    async fn open(&self, _: CircuitId) -> Result<(), Error> {
        Ok(())
    }

    fn describe(&self) -> Result<Heartbeat, cuzk_rpc::Error> {
        Ok(Heartbeat { slots: 2, ..Heartbeat::default() })
    }

    async fn prove(&self, share: Request, _: usize) -> Result<(Vec<u8>, Timings), Error> {
        let _turn = self.card.lock().await;
        tokio::time::sleep(self.time).await;
        Ok((share.vanilla_proof.rchunks(16).next().unwrap_or_default().into(), Timings::default()))
    }
}

pub(crate) fn run(options: &Simulation) -> Result<Report> {
    let (mut report, time) = (Report::default(), *options.partition_time);
    report.text(
        "simulation",
        format!("{PARTITIONS} partitions a proof, {time:?} each on a timed device"),
    );
    for workers in options.workers.iter().map(|count| count.get()) {
        let (runtime, mut config) = (Runtime::new()?, FleetConfig::new(options.nats.clone()));
        (config.name, config.lifetime) = ("cuzk-simulation".into(), Duration::from_secs(600));
        let front = runtime.block_on(async {
            for _ in 0..workers {
                let worker =
                    Worker::connect(TimedDevice { time, card: Mutex::default() }, config.clone())
                        .await?;
                tokio::spawn(worker.run(future::pending()));
            }
            Dispatcher::connect(config).await
        })?;
        let prove = |proofs, at_once| {
            prove(&front, options.request_size.as_u64() as usize, proofs, at_once)
        };
        // Each worker hands back the first partition that it sees, and opens its key.
        prove(workers.div_ceil(PARTITIONS), workers)?;
        report.time(&format!("{workers} workers, one proof"), prove(1, 1)?);
        let proofs = options.rounds.get() * workers;
        let sustained = prove(proofs, 1 + workers / 2)? / proofs as u32;
        report.time(&format!("{workers} workers, sustained"), sustained);
        let linear = time * PARTITIONS as u32 / workers as u32;
        report.share(&format!("{workers} workers, of linear"), linear.div_duration_f64(sustained));
    }
    Ok(report)
}

/// The wall time of `proofs` proofs, from `callers` callers.
fn prove(
    front: &Dispatcher,
    request_bytes: usize,
    proofs: usize,
    callers: usize,
) -> Result<Duration> {
    let partition = |index| {
        let mark = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_le_bytes();
        let mut share = Request::new(CIRCUIT.kind, 8);
        share.vanilla_proof = [&vec![0; request_bytes / PARTITIONS], &mark[..]].concat();
        let answer = front.order(share, index)?.prove(&AtomicBool::new(false));
        ensure!(
            answer.map_err(|fault| anyhow!("{fault:?}"))?.0 == mark,
            "a partition got another's answer"
        );
        Ok(())
    };
    let (start, waiting) = (Instant::now(), std::sync::Mutex::new(0..proofs));
    let caller = || {
        std::iter::from_fn(|| waiting.lock().ok()?.next())
            .try_for_each(|_| all_at_once(PARTITIONS, &partition))
    };
    all_at_once(callers, &|_| caller())?;
    Ok(start.elapsed())
}

fn all_at_once(count: usize, work: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|index| scope.spawn(move || work(index))));
        threads.into_iter().try_for_each(joined)
    })
}
