//! The engine, with scripted jobs and a device that does no work.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cuzk_core::{Config, Device, Engine, Failure, Job, Priority};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Synthesis,
    Device,
    Verification,
}

/// Runs at each stage of each partition. `Ok(false)` from the device corrupts its output.
type Script = dyn Fn(Stage, usize) -> Result<bool, String> + Send + Sync;

#[derive(Default)]
struct Memory {
    now: AtomicU64,
    peak: AtomicU64,
}

struct Scripted {
    partitions: usize,
    priority: Priority,
    memory: Arc<Memory>,
    script: Box<Script>,
}

const BYTES: u64 = 100;

struct Work(usize, Arc<Memory>);

impl Drop for Work {
    fn drop(&mut self) {
        self.1.now.fetch_sub(BYTES, SeqCst);
    }
}

impl Job for Scripted {
    type Work = Work;
    type Output = usize;
    type Error = String;

    fn partitions(&self) -> usize {
        self.partitions
    }
    fn partition_bytes(&self) -> u64 {
        BYTES
    }
    fn priority(&self) -> Priority {
        self.priority
    }
    fn synthesize(&self, partition: usize) -> Result<Work, String> {
        self.memory.peak.fetch_max(self.memory.now.fetch_add(BYTES, SeqCst) + BYTES, SeqCst);
        let work = Work(partition, self.memory.clone());
        (self.script)(Stage::Synthesis, partition).map(|_| work)
    }
    fn verify(&self, partition: usize, _: &Work, output: &usize) -> Result<bool, String> {
        (self.script)(Stage::Verification, partition).map(|_| *output == partition)
    }
}

struct Fake(usize);

impl Device<Scripted> for Fake {
    fn workers(&self) -> usize {
        self.0
    }
    fn prove(&self, job: &Scripted, work: &Work) -> Result<usize, String> {
        (job.script)(Stage::Device, work.0).map(|sound| if sound { work.0 } else { usize::MAX })
    }
}

fn job(
    partitions: usize,
    script: impl Fn(Stage, usize) -> Result<bool, String> + Send + Sync + 'static,
) -> Scripted {
    Scripted {
        partitions,
        priority: Priority::Normal,
        memory: Arc::default(),
        script: Box::new(script),
    }
}

fn plain(partitions: usize) -> Scripted {
    job(partitions, |_, _| Ok(true))
}

fn engine(budget: u64, workers: usize) -> Engine<Scripted> {
    let mut config = Config::default();
    config.budget = budget;
    Engine::start(config, vec![Arc::new(Fake(workers))]).unwrap()
}

type Step = Box<dyn Fn() -> Result<bool, String> + Send + Sync>;

/// A signal from one stage to another. The timeout turns a missing overlap into a failure.
fn signal() -> (Step, Step) {
    let (sender, receiver) = mpsc::channel();
    let receiver = Mutex::new(receiver);
    let wait = move || {
        receiver
            .lock()
            .recv_timeout(Duration::from_secs(30))
            .map(|()| true)
            .map_err(|e| e.to_string())
    };
    (Box::new(move || Ok(sender.send(()).is_ok())), Box::new(wait))
}

#[test]
fn twenty_jobs_finish_in_order_under_a_budget_for_two_partitions() {
    let (engine, memory) = (engine(2 * BYTES + 50, 2), Arc::<Memory>::default());
    let tickets: Vec<_> =
        (0..20).map(|n| engine.submit(Scripted { memory: memory.clone(), ..plain(n) })).collect();
    for (n, ticket) in tickets.into_iter().enumerate() {
        assert_eq!(ticket.wait().unwrap().outputs, Vec::from_iter(0..n));
    }
    assert!(memory.peak.load(SeqCst) <= 2 * BYTES);
    assert_eq!((memory.now.load(SeqCst), engine.status().reserved_bytes), (0, 0));
}

#[test]
fn a_job_that_can_never_fit_fails_at_once_with_the_numbers() {
    let failure = engine(BYTES - 1, 2).submit(plain(1)).wait().unwrap_err();
    assert!(matches!(failure, Failure::OverBudget { needed: 100, budget: 99 }));
}

#[test]
fn synthesis_overlaps_the_device_within_a_job_and_across_jobs() {
    let ((second_partition, await_second), (next_job, await_next)) = (signal(), signal());
    let engine = engine(u64::MAX, 1);
    let first = engine.submit(job(2, move |stage, partition| match (stage, partition) {
        (Stage::Device, 0) => await_second().and(await_next()),
        (Stage::Synthesis, 1) => second_partition(),
        _ => Ok(true),
    }));
    let second =
        engine.submit(job(
            1,
            move |stage, _| if stage == Stage::Synthesis { next_job() } else { Ok(true) },
        ));
    assert_eq!(first.wait().unwrap().outputs, [0, 1]);
    assert_eq!(second.wait().unwrap().outputs, [0]);
}

#[test]
fn a_higher_priority_takes_the_next_slot() {
    let (engine, order) = (engine(BYTES, 1), Arc::new(Mutex::new(Vec::new())));
    let ((began, await_begin), (go, await_go)) = (signal(), signal());
    let blocker = engine.submit(job(1, move |stage, _| match stage {
        Stage::Device => began().and(await_go()),
        _ => Ok(true),
    }));
    await_begin().unwrap();
    let tickets =
        [Priority::Low, Priority::Normal, Priority::Critical, Priority::High].map(|priority| {
            let order = order.clone();
            let note = move |_, _| {
                order.lock().push(priority);
                Ok(true)
            };
            engine.submit(Scripted { priority, ..job(1, note) })
        });
    let status = engine.status();
    assert_eq!((status.waiting.len(), status.running.len(), status.reserved_bytes), (4, 1, BYTES));
    go().unwrap();
    for ticket in tickets.into_iter().chain([blocker]) {
        ticket.wait().unwrap();
    }
    order.lock().dedup();
    assert_eq!(
        *order.lock(),
        [Priority::Critical, Priority::High, Priority::Normal, Priority::Low]
    );
}

#[test]
fn only_an_invalid_partition_is_redone_and_an_always_invalid_one_fails_the_job() {
    let (engine, runs) = (engine(u64::MAX, 2), Arc::new(Mutex::new([0; 3])));
    let counts = runs.clone();
    let once = engine.submit(job(3, move |stage, partition| {
        let mut counts = counts.lock();
        counts[partition] += usize::from(stage == Stage::Device);
        Ok(partition != 1 || counts[1] > 1)
    }));
    assert_eq!(once.wait().unwrap().outputs, [0, 1, 2]);
    assert_eq!(*runs.lock(), [1, 2, 1]);

    let always = engine.submit(job(3, |_, partition| Ok(partition != 2))).wait();
    assert!(matches!(always, Err(Failure::Invalid { partition: 2, attempts: 3 })));
}

#[test]
fn an_error_or_a_panic_in_any_stage_ends_only_its_job_and_is_not_retried() {
    let engine = engine(BYTES, 2);
    for faulty in [Stage::Synthesis, Stage::Device, Stage::Verification] {
        let calls = Arc::new(AtomicU64::new(0));
        let counted = calls.clone();
        let error = engine.submit(job(5, move |stage, partition| {
            match (stage, partition) == (faulty, 1) {
                true => Err(format!("call {}", counted.fetch_add(1, SeqCst))),
                false => Ok(true),
            }
        }));
        assert!(matches!(error.wait(), Err(Failure::Job(message)) if message == "call 0"));
        assert_eq!(calls.load(SeqCst), 1);

        let panic = engine.submit(job(
            5,
            move |stage, _| if stage == faulty { panic!("boom") } else { Ok(true) },
        ));
        assert!(
            matches!(panic.wait(), Err(Failure::Panicked { partition: 0, message }) if message == "boom")
        );

        assert_eq!(engine.submit(plain(2)).wait().unwrap().outputs, [0, 1]);
        assert_eq!(engine.status().reserved_bytes, 0);
    }
}

#[test]
fn dropping_the_engine_ends_waiting_jobs() {
    let engine = engine(BYTES, 1);
    let endless = engine.submit(job(100_000, |_, _| {
        std::thread::sleep(Duration::from_millis(1));
        Ok(true)
    }));
    drop(engine);
    assert!(matches!(endless.wait(), Err(Failure::Stopped)));
}
