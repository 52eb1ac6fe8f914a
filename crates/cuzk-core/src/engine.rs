//! The threads that drive the queue.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::queue::{Claim, Done, Outcome, Queue};
use crate::{Device, Failure, Finished, Job};

/// How often a partition is proved before invalid outputs end its job.
const ATTEMPTS: usize = 3;

/// How to start an [`Engine`]. Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most bytes that partitions in flight may hold together. There is no limit by default.
    pub budget: u64,
    /// How many partitions are synthesised at once; 2 by default. It is also how far synthesis may run
    /// ahead of the devices.
    pub synthesis_threads: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { budget: u64::MAX, synthesis_threads: 2 }
    }
}

/// The unfinished jobs at one moment, each list in the order of service.
#[derive(Debug)]
#[non_exhaustive]
pub struct Status<J> {
    /// Jobs of which no partition has begun.
    pub waiting: Vec<Arc<J>>,
    /// The others.
    pub running: Vec<Arc<J>>,
    /// The part of the budget that is in use.
    pub reserved_bytes: u64,
}

/// The right to a job's result. The job runs whether or not this is kept.
pub struct Ticket<J: Job>(mpsc::Receiver<Outcome<J>>);

impl<J: Job> Ticket<J> {
    /// Blocks until the job ends.
    pub fn wait(self) -> Result<Finished<J::Output>, Failure<J::Error>> {
        self.0.recv().unwrap_or(Err(Failure::Stopped))
    }
}

/// Runs jobs on devices. Dropping it lets the steps under way finish, and fails the remaining jobs.
pub struct Engine<J: Job> {
    shared: Arc<Shared<J>>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared<J: Job> {
    queue: Mutex<Queue<J>>,
    changed: Condvar,
}

impl<J: Job> Engine<J> {
    /// Starts the threads. It fails if there is no device or the system refuses a thread.
    pub fn start(config: Config, devices: Vec<Arc<dyn Device<J>>>) -> io::Result<Self> {
        if devices.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "an engine needs a device"));
        }
        let workers: Vec<_> = devices
            .iter()
            .flat_map(|device| vec![device.clone(); device.workers().max(1)])
            .collect();
        let synthesis_threads = config.synthesis_threads.max(1);
        let queue = Mutex::new(Queue::new(config.budget, synthesis_threads + workers.len()));
        let mut engine = Self {
            shared: Arc::new(Shared { queue, changed: Condvar::new() }),
            threads: Vec::new(),
        };
        for _ in 0..synthesis_threads {
            engine.spawn("cuzk-synthesis", Shared::synthesize)?;
        }
        for device in workers {
            engine.spawn("cuzk-worker", move |shared| shared.prove(&*device))?;
        }
        Ok(engine)
    }

    fn spawn(
        &mut self,
        name: &str,
        run: impl FnOnce(&Shared<J>) + Send + 'static,
    ) -> io::Result<()> {
        let shared = self.shared.clone();
        self.threads.push(thread::Builder::new().name(name.into()).spawn(move || run(&shared))?);
        Ok(())
    }

    /// Queues a job. One that can never fit the budget fails at once.
    pub fn submit(&self, job: J) -> Ticket<J> {
        let (reply, outcome) = mpsc::channel();
        let (priority, partitions, bytes) =
            (job.priority(), job.partitions(), job.partition_bytes());
        self.shared.update(|queue| queue.push(job, priority, partitions, bytes, reply));
        Ticket(outcome)
    }

    /// What the engine is doing.
    pub fn status(&self) -> Status<J> {
        self.shared.queue.lock().status()
    }
}

impl<J: Job> Drop for Engine<J> {
    fn drop(&mut self) {
        self.shared.update(|queue| queue.stopping = true);
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

impl<J: Job> Shared<J> {
    fn update(&self, change: impl FnOnce(&mut Queue<J>)) {
        change(&mut self.queue.lock());
        self.changed.notify_all();
    }

    /// Waits until `take` gives something, or the engine stops.
    fn next<T>(&self, take: impl Fn(&mut Queue<J>) -> Option<T>) -> Option<T> {
        let mut queue = self.queue.lock();
        while !queue.stopping {
            if let Some(taken) = take(&mut queue) {
                return Some(taken);
            }
            self.changed.wait(&mut queue);
        }
        None
    }

    fn synthesize(&self) {
        while let Some(claim) = self.next(Queue::claim) {
            let start = Instant::now();
            match guarded(claim.partition, || claim.job.synthesize(claim.partition)) {
                Ok(work) => self.update(|queue| queue.push_ready(claim, work, start.elapsed())),
                Err(failure) => self.update(|queue| queue.release(claim, Err(failure))),
            }
        }
    }

    fn prove(&self, device: &dyn Device<J>) {
        while let Some((claim, work, wanted)) = self.next(Queue::pop_ready) {
            let result = if wanted {
                prove_and_verify(device, &claim, &work)
            } else {
                Err(Failure::Stopped)
            };
            // The memory has to be free before the budget says so.
            drop(work);
            self.update(|queue| queue.release(claim, result));
        }
    }
}

fn prove_and_verify<J: Job>(
    device: &dyn Device<J>,
    claim: &Claim<J>,
    work: &J::Work,
) -> Result<Done<J::Output>, Failure<J::Error>> {
    let (job, partition, mut verification) = (&*claim.job, claim.partition, Duration::ZERO);
    for attempt in 1..=ATTEMPTS {
        let output = guarded(partition, || device.prove(job, work))?;
        let start = Instant::now();
        let valid = guarded(partition, || job.verify(partition, work, &output))?;
        verification += start.elapsed();
        if valid {
            return Ok(Done { output, verification });
        }
        tracing::warn!(partition, attempt, "the device returned an invalid proof");
    }
    Err(Failure::Invalid { partition, attempts: ATTEMPTS })
}

/// Runs a job's or a device's code. A panic ends that job and nothing else.
fn guarded<T, E>(partition: usize, step: impl FnOnce() -> Result<T, E>) -> Result<T, Failure<E>> {
    match catch_unwind(AssertUnwindSafe(step)) {
        Ok(result) => result.map_err(Failure::Job),
        Err(panic) => Err(Failure::Panicked { partition, message: panic_message(&*panic) }),
    }
}

/// The text of a caught panic.
#[doc(hidden)]
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message").into()
}
