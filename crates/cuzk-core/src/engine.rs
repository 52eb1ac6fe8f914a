//! The threads that run the scheduler's tasks.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::scheduler::Scheduler;
use crate::task::{Outcome, Resources, Task};
use crate::timeline::Timeline;
use crate::{
    Config, Device, Failure, Finished, InUse, Job, JobId, KeyStore, ServiceRefusal, Span, Status,
};

/// How often the scheduler looks for hung devices and for waits that are over.
const TICK: Duration = Duration::from_millis(50);

/// A handle for waiting on a job's result. The job runs whether or not this is kept.
pub struct Ticket<J: Job> {
    id: JobId,
    outcome: mpsc::Receiver<Outcome<J>>,
}

impl<J: Job> Ticket<J> {
    /// The job's id, by which [`Engine::cancel`] and [`Status`] know it.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// Blocks until the job ends.
    pub fn wait(self) -> Result<Finished<J::Output>, Failure<J::Error>> {
        self.outcome.recv().unwrap_or(Err(Failure::Stopped))
    }
}

impl<J: Job> fmt::Debug for Ticket<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Runs jobs on devices. Dropping it fails the remaining jobs, and waits for the steps under way, except
/// on a hung device.
pub struct Engine<J: Job>(Arc<Shared<J>>);

/// What the engine and its threads share.
struct Shared<J: Job> {
    resources: Resources<J>,
    state: Mutex<State<J>>,
    /// Wakes a worker when a task is queued, and all of them when the engine stops.
    has_tasks: Condvar,
    /// Wakes the clock when the engine stops.
    stopped: Condvar,
}

struct State<J: Job> {
    scheduler: Scheduler<J>,
    timeline: Timeline<J::Key>,
    /// The tasks that no worker has taken yet.
    tasks: VecDeque<Task<J>>,
    /// There is a worker for every task, so that none waits behind another. The scheduler bounds the tasks.
    workers: Vec<JoinHandle<()>>,
    /// How many workers are running a task.
    busy_workers: usize,
    /// The thread that polls the scheduler at every [`TICK`].
    clock: Option<JoinHandle<()>>,
    stopped: bool,
}

impl<J: Job> Engine<J> {
    /// Starts an engine. `store` is `Arc::new(())` for jobs without keys. It fails if there is no device
    /// or the system refuses a thread.
    pub fn start(
        config: Config,
        store: Arc<dyn KeyStore<J>>,
        devices: Vec<Arc<dyn Device<J>>>,
    ) -> io::Result<Self> {
        if devices.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "an engine needs a device"));
        }
        let state = State {
            scheduler: Scheduler::new(config, &devices),
            timeline: Timeline::new(),
            tasks: VecDeque::new(),
            workers: Vec::new(),
            busy_workers: 0,
            clock: None,
            stopped: false,
        };
        let engine = Self(Arc::new(Shared {
            resources: Resources { store, devices },
            state: Mutex::new(state),
            has_tasks: Condvar::new(),
            stopped: Condvar::new(),
        }));
        let mut state = engine.0.state.lock();
        state.workers.push(engine.0.spawn("cuzk-worker", Shared::run_worker)?);
        state.clock = Some(engine.0.spawn("cuzk-clock", Shared::run_clock)?);
        drop(state);
        Ok(engine)
    }

    /// Queues a job, unless its lane is full or its request can never fit.
    pub fn submit(&self, job: J) -> Result<Ticket<J>, Failure<J::Error>> {
        let (reply, outcome) = mpsc::channel();
        // A caller that has dropped its ticket needs no reply.
        let submitted = self.submit_then(job, move |result| drop(reply.send(result)));
        submitted.map(|id| Ticket { id, outcome }).map_err(|(failure, _)| failure)
    }

    /// Queues a job for which no thread waits, or hands it back with the cause. When the job ends, one of the
    /// engine's threads calls `reply`, which must not drop the engine.
    #[doc(hidden)]
    pub fn submit_then(
        &self,
        job: J,
        reply: impl FnOnce(Result<Finished<J::Output>, Failure<J::Error>>) + Send + 'static,
    ) -> Result<JobId, (Failure<J::Error>, J)> {
        let terms = job.terms();
        let mut state = self.0.state.lock();
        if let Err(failure) = state.scheduler.admit(&terms) {
            return Err((failure, job));
        }
        let id = state.scheduler.push(job, terms, Box::new(reply), Instant::now());
        self.0.dispatch(&mut state);
        Ok(id)
    }

    /// Ends a job. Its steps under way finish, and then free their memory. Returns whether any partition
    /// had begun, or `None` if the job is already over.
    pub fn cancel(&self, job: JobId) -> Option<bool> {
        self.change(|scheduler| scheduler.cancel(job))
    }

    /// Unloads a key from every device and closes it, and blocks until that is done.
    pub fn evict(&self, key: J::Key) -> Result<(), InUse> {
        let closed = self.change(|scheduler| scheduler.evict(key))?;
        // Nothing is ever sent: the channel hangs up when the key is closed.
        closed.recv().ok();
        Ok(())
    }

    /// Gives a device no more work, and unloads its keys once its calls have returned. It comes back by itself if no
    /// other is left in service.
    pub fn drain(&self, device: usize) -> Result<(), ServiceRefusal> {
        self.change(|scheduler| scheduler.drain(device))
    }

    /// Puts a device back in service that is drained or resting, or has answered since it was lost to a hang.
    pub fn resume(&self, device: usize) -> Result<(), ServiceRefusal> {
        self.change(|scheduler| scheduler.resume(device))
    }

    /// Keeps the background lane off a device, while any other that is not so kept is in service.
    pub fn keep_for_deadlines(&self, device: usize) -> Result<(), ServiceRefusal> {
        self.change(|scheduler| scheduler.keep_for_deadlines(device))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Scheduler<J>) -> T) -> T {
        let mut state = self.0.state.lock();
        let outcome = change(&mut state.scheduler);
        self.0.dispatch(&mut state);
        outcome
    }

    /// What the engine holds and is doing. It never waits for a job or a device.
    pub fn status(&self) -> Status<J::Key> {
        self.0.state.lock().scheduler.status()
    }

    /// The last thousand steps or so, in the order in which they began.
    pub fn timeline(&self) -> Vec<Span<J::Key>> {
        self.0.state.lock().timeline.spans()
    }
}

/// Takes no lock. [`Engine::status`] has the jobs and keys.
impl<J: Job> fmt::Debug for Engine<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = self.0.resources.devices.len();
        f.debug_struct("Engine").field("devices", &devices).finish_non_exhaustive()
    }
}

impl<J: Job> Drop for Engine<J> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.scheduler.stop();
        self.0.dispatch(&mut state);
        while !state.tasks.is_empty() || state.busy_workers > state.scheduler.abandoned_tasks() {
            self.0.stopped.wait_for(&mut state, Duration::from_millis(1));
        }
        state.stopped = true;
        let mut threads = Vec::from_iter(state.clock.take());
        if state.busy_workers == 0 {
            threads.append(&mut state.workers);
        }
        drop(state);
        self.0.has_tasks.notify_all();
        self.0.stopped.notify_all();
        for thread in threads {
            thread.join().ok();
        }
    }
}

/// Polls the scheduler, with the latest from the devices and the store, and tells the store what the budget then holds.
pub(crate) fn poll<J: Job>(
    scheduler: &mut Scheduler<J>,
    Resources { store, devices }: &Resources<J>,
    now: Instant,
) -> Vec<Task<J>> {
    for (index, device) in devices.iter().enumerate() {
        scheduler.note_activity(index, device.progress(), device.silence(), now);
    }
    scheduler.note_rooms(devices.iter().map(|device| device.room_now()));
    scheduler.note_reports(|key| store.report(key));
    let tasks = scheduler.poll(now);
    store.note_budget(&scheduler.reserved(), scheduler.unreserved());
    tasks
}

impl<J: Job> Shared<J> {
    fn spawn(self: &Arc<Self>, name: &str, run: fn(&Arc<Self>)) -> io::Result<JoinHandle<()>> {
        let shared = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || run(&shared))
    }

    /// Polls the scheduler, queues the tasks that it starts, and spawns workers until there is one for each.
    fn dispatch(self: &Arc<Self>, state: &mut State<J>) {
        for task in poll(&mut state.scheduler, &self.resources, Instant::now()) {
            state.tasks.push_back(task);
            self.has_tasks.notify_one();
        }
        for (device, health) in state.scheduler.take_changes_of_health() {
            self.resources.devices[device].note_health(&health);
        }
        while !state.stopped && state.workers.len() < state.busy_workers + state.tasks.len() {
            // Without a new thread, the task waits for a busy one or for the next tick.
            let Ok(worker) = self.spawn("cuzk-worker", Self::run_worker) else { return };
            state.workers.push(worker);
        }
    }

    /// Runs tasks, each without the lock, until the engine stops.
    fn run_worker(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.stopped {
            let Some(task) = state.tasks.pop_front() else {
                self.has_tasks.wait(&mut state);
                continue;
            };
            let start = Instant::now();
            let mut span_ids = Vec::new();
            for span in task.spans(start) {
                span_ids.push(state.timeline.begin(span));
            }
            state.busy_workers += 1;
            let event = MutexGuard::unlocked(&mut state, || task.run(&self.resources));
            state.busy_workers -= 1;
            let end = Instant::now();
            for id in span_ids {
                state.timeline.end(id, end);
            }
            state.scheduler.complete(event, end - start, end);
            self.dispatch(&mut state);
        }
    }

    /// Polls the scheduler until the engine stops, so that timeouts expire even if no task ends.
    fn run_clock(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.stopped {
            self.dispatch(&mut state);
            self.stopped.wait_for(&mut state, TICK);
        }
    }
}
