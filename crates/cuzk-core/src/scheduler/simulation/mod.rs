//! The scheduler under a random load, on one thread and a simulated clock. A seed decides everything.

mod cards;
mod keys;
mod store;
mod turns;
mod urgency;
mod world;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Scheduler;
use crate::task::{Event, Outcome, Resources, Task};
use crate::{Config, Device, Failure, Health, JobId, Lane, Memory, Plan, Priority, Terms, Tuning};
use keys::{KEYS, ROOMS};
use store::FakeStore;
use world::{FakeDevice, FakeJob, SharedWorld, World};

/// A task takes effect at one random time, and is reported at a later one.
enum Pending {
    Task(Task<FakeJob>),
    Event(Event<FakeJob>),
}

/// The conditions that a hundred jobs arrive in.
#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    Calm,
    Rush,
    /// Steps on the host take many seconds, and a key streams for longer than a device's patience.
    SlowHost,
    /// As in a daemon that is stopping, only jobs with a deadline come. The others have to end meanwhile.
    Drain,
}

const SCENARIOS: [Scenario; 7] = [
    Scenario::Calm,
    Scenario::Rush,
    Scenario::Calm,
    Scenario::SlowHost,
    Scenario::Rush,
    Scenario::Drain,
    Scenario::Rush,
];

struct Accepted {
    id: JobId,
    number: usize,
    partitions: usize,
    outcome: mpsc::Receiver<Outcome<FakeJob>>,
}

struct Simulation {
    rng: ChaCha8Rng,
    world: SharedWorld,
    resources: Resources<FakeJob>,
    scheduler: Scheduler<FakeJob>,
    now: Instant,
    pending: BTreeMap<(Instant, u64), Pending>,
    /// The device whose proofs do not return for a quarter of an hour.
    hung: Option<usize>,
    scenario: Scenario,
    /// If there is one, it decides how long each proof takes. Otherwise proofs are brief.
    card: Option<turns::TimedCard>,
    accepted: Vec<Accepted>,
}

impl Simulation {
    fn new(seed: u64, budget: u64) -> Self {
        let config = Config {
            budget,
            express_budget: 4,
            request_budget: 200,
            max_jobs: 20,
            max_batch_wait: Duration::from_secs(seed % 2),
            tuning: Tuning { no_overlap: seed % 5 == 2, whole_proofs: seed % 5 == 3 },
            ..Config::default()
        };
        let world = World::new(ChaCha8Rng::seed_from_u64(!seed), config.clone());
        let world = Arc::new(Mutex::new(world));
        let device = |index| {
            Arc::new(FakeDevice { world: world.clone(), index }) as Arc<dyn Device<FakeJob>>
        };
        let devices = Vec::from_iter((0..ROOMS.len()).map(device));
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            scheduler: Scheduler::new(config, &devices),
            resources: Resources { store: Arc::new(FakeStore(world.clone())), devices },
            world,
            now: Instant::now(),
            pending: BTreeMap::new(),
            hung: None,
            scenario: Scenario::Calm,
            card: None,
            accepted: Vec::new(),
        }
    }

    fn delay(&mut self, pending: Pending, at_least: Duration) {
        let at = self.now + at_least + Duration::from_millis(self.rng.gen_range(0..300));
        self.pending.insert((at, self.rng.r#gen()), pending);
    }

    fn poll(&mut self) {
        for (device, count) in self.world.lock().progress.iter_mut().enumerate() {
            // A device that is only slow keeps reading its key.
            if self.hung != Some(device) {
                *count += 1;
            }
        }
        for task in crate::engine::poll(&mut self.scheduler, &self.resources, self.now) {
            assert_eq!(self.scheduler.priority_inversion(&task, self.now), None);
            let time = self.duration_of(&task);
            self.delay(Pending::Task(task), time);
        }
        self.check_invariants();
        let World { lost, open, .. } = &mut *self.world.lock();
        let changes = self.scheduler.take_changes_of_health().into_iter();
        for (device, _) in changes.filter(|(_, health)| matches!(health, Health::Lost(_))) {
            lost.insert(device);
            open.values_mut().for_each(|key| _ = key.seats.remove(&device));
        }
    }

    /// The least time that a task which starts now takes.
    fn duration_of(&mut self, task: &Task<FakeJob>) -> Duration {
        let is_host_slow = self.scenario == Scenario::SlowHost;
        if let Task::Prove { batch, device, .. } = task {
            if self.hung == Some(*device) {
                return Duration::from_secs(900);
            }
            if let Some(card) = &mut self.card {
                return card.call(batch.len(), self.now);
            }
            if is_host_slow && self.rng.gen_bool(0.05) {
                return Duration::from_secs(400);
            }
        }
        if is_host_slow { Duration::from_secs(self.rng.gen_range(0..10)) } else { Duration::ZERO }
    }

    fn check_invariants(&self) {
        let order = self.scheduler.service_order();
        let lanes = order.iter().map(|id| self.scheduler.jobs[id].lane());
        assert!(lanes.rev().is_sorted(), "a job stands before one of a more urgent lane");
        let memory = self.scheduler.memory();
        let world = self.world.lock();
        assert!(memory.requests <= world.config.request_budget);
        assert!(
            memory.keys + memory.partitions <= world.config.budget + world.config.express_budget
        );
        assert_eq!(world.violations, [""; 0]);
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.poll();
        while let Some(next) = self.pending.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            match next.remove() {
                Pending::Task(task) => {
                    self.delay(Pending::Event(task.run(&self.resources)), Duration::ZERO)
                }
                Pending::Event(event) => {
                    self.scheduler.complete(event, Duration::ZERO, self.now);
                    self.poll();
                }
            }
        }
        self.now = end;
    }

    /// Submits a random job, and returns whether it was accepted.
    fn submit(&mut self, number: usize) -> bool {
        let rng = &mut self.rng;
        let mut terms = Terms::new([0, 0, 0, 1, 1, 1, 1, 2, 2, 3][rng.gen_range(0..10)]);
        let priorities: &[Priority] = match self.scenario {
            Scenario::Drain => &[Priority::High, Priority::Critical],
            _ => &[Priority::Low, Priority::Normal, Priority::High, Priority::Critical],
        };
        terms.priority = priorities[rng.gen_range(0..priorities.len())];
        terms.express = terms.key == 0 && rng.gen_bool(0.9);
        terms.owner = number as u64 % 7 / 5;
        terms.request_bytes = rng.gen_range(0..12);
        let mut plan = Plan::new(rng.gen_range(0..6), rng.gen_range(0..7));
        plan.released_bytes = terms.request_bytes / 2;
        plan.combines = rng.gen_bool(0.1);
        match rng.gen_range(0..100) {
            0 => terms.key = 4,
            1 => plan.partition_bytes = rng.gen_range(0..200),
            2 => terms.device = Some(rng.gen_range(0..ROOMS.len())),
            _ => {}
        }
        self.offer(number, terms, plan)
    }

    /// Submits a job with these terms and this plan, and returns whether it was accepted.
    fn offer(&mut self, number: usize, terms: Terms<usize>, plan: Plan) -> bool {
        if self.scheduler.admit(&terms).is_err() {
            return false;
        }
        let job = FakeJob { world: self.world.clone(), number, terms: terms.clone(), plan };
        let (reply, outcome) = mpsc::channel();
        let reply = Box::new(move |ending| drop(reply.send(ending)));
        let id = self.scheduler.push(job, terms, reply, self.now);
        self.accepted.push(Accepted { id, number, partitions: plan.partitions, outcome });
        true
    }

    fn run_jobs(&mut self, count: usize) {
        for number in 0..count {
            let scenario = SCENARIOS[number / 100 % SCENARIOS.len()];
            if self.scenario == Scenario::Drain && scenario != Scenario::Drain {
                self.finish_drain();
            }
            self.scenario = scenario;
            let since = self.now;
            while !self.submit(number) {
                self.run_for(Duration::from_secs(1));
                assert!(
                    self.now - since < Duration::from_secs(3600),
                    "stuck: {:#?}",
                    self.scheduler.status()
                );
            }
            match self.rng.gen_range(0..40) {
                0..3 => {
                    let recent = number.saturating_sub(self.rng.gen_range(0..8));
                    self.scheduler.cancel(self.accepted[recent].id);
                }
                3 => drop(self.scheduler.evict(self.rng.gen_range(0..KEYS.len()))),
                4..7 => self.world.lock().weather.change(&mut self.rng),
                _ => {}
            }
            self.hung = (number > count / 2).then_some(1);
            self.world.lock().fatal_device = (number > count * 3 / 4).then_some(2);
            let gap = self.rng.gen_range(0..if scenario == Scenario::Rush { 200 } else { 3000 });
            self.run_for(Duration::from_millis(gap));
        }
    }

    /// Waits for the background lane to empty.
    fn finish_drain(&mut self) {
        let since = self.now;
        while self.scheduler.jobs.values().any(|job| job.lane() == Lane::Background) {
            self.run_for(Duration::from_secs(1));
            assert!(self.now - since < Duration::from_secs(3600), "the drain does not end");
        }
    }

    /// Once the host is quiet, no key lies as an earlier weather has left it, unless the budget lacks what a move takes.
    fn assert_keys_follow_their_reports(&self) {
        for key in self.scheduler.keys.keys().filter(|key| self.scheduler.keys[key].is_charged()) {
            let report = self.resources.store.report(*key).unwrap();
            assert!(
                report.misplaced_on.is_empty() && !report.is_copy_outdated,
                "{key}: {report:?}"
            );
        }
    }

    /// Proves a partition with each of `keys` on `device`, as a daemon that preloads them does.
    fn preload(&mut self, keys: &[usize], device: usize) {
        for partitions in [0, 1] {
            for &key in keys {
                let terms = Terms { device: Some(device), ..Terms::new(key) };
                assert!(self.offer(0, terms, Plan::new(partitions, 1)));
                self.run_for(Duration::from_secs(60));
            }
        }
    }

    fn run_until_idle(&mut self) {
        for _ in 0..3600 {
            self.run_for(Duration::from_secs(1));
        }
        assert!(
            self.pending.is_empty() && self.scheduler.jobs.is_empty(),
            "{:#?}",
            self.scheduler.status()
        );
    }
}

fn name_of(failure: &Failure<String>) -> String {
    format!("{failure:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// How each of 2,000 jobs ends.
fn outcomes_of(seed: u64, budget: u64) -> Vec<String> {
    let mut simulation = Simulation::new(seed, budget);
    simulation.run_jobs(2000);
    simulation.run_until_idle();
    simulation.assert_keys_follow_their_reports();
    for key in 0..KEYS.len() {
        simulation.scheduler.evict(key).unwrap();
    }
    simulation.run_until_idle();

    let status = simulation.scheduler.status();
    let world = simulation.world.lock();
    assert_eq!(status.memory, Memory::default());
    assert!(status.keys.is_empty());
    assert!(
        simulation.scheduler.in_flight.is_empty() && world.open.is_empty() && world.work_bytes == 0
    );
    let lost = status.devices.iter().map(|device| matches!(device.health, Health::Lost(_)));
    assert_eq!(Vec::from_iter(lost), [false, true, true, false]);
    // Every job has been dropped: only the simulation, the store and the devices hold the world.
    assert_eq!(Arc::strong_count(&simulation.world), 2 + ROOMS.len());

    let ending = |Accepted { number, partitions, outcome, .. }: &Accepted| {
        let ending = outcome.try_recv().unwrap().map(|finished| {
            assert_eq!(finished.outputs, Vec::from_iter((0..*partitions).map(|k| (*number, k))));
        });
        assert_eq!(outcome.try_recv().err(), Some(mpsc::TryRecvError::Disconnected));
        ending.map_or_else(|failure| name_of(&failure), |()| "Proved".into())
    };
    simulation.accepted.iter().map(ending).collect()
}

#[test]
fn ten_thousand_jobs_each_end_once_within_the_budget_and_leave_nothing_behind() {
    // From room for one key's host memory and a partition, to room for every copy.
    let runs = [(1, 48), (2, 70), (3, 120), (4, 160), (5, 250)]
        .map(|(seed, budget)| std::thread::spawn(move || outcomes_of(seed, budget)));
    let mut outcomes = BTreeMap::<String, usize>::new();
    for ending in runs.into_iter().flat_map(|run| run.join().unwrap()) {
        *outcomes.entry(ending).or_default() += 1;
    }
    assert_eq!(outcomes.values().sum::<usize>(), 10_000);
    assert!(outcomes["Proved"] > 8500, "{outcomes:?}");
    for ending in ["Cancelled", "Job", "KeyTooLarge", "NoDevice", "OverBudget", "Panicked"] {
        assert!(outcomes.contains_key(ending), "{outcomes:?}");
    }
}

#[test]
fn once_the_host_is_quiet_each_key_is_where_a_fresh_start_would_put_it() {
    // Keys that fit their device, that fit it together until a rival comes, and that stream.
    let hosts: [(&[usize], usize); 3] = [(&[0, 3], 0), (&[0, 5, 3], 2), (&[3], 3)];
    let mut places_seen = Vec::new();
    for seed in 0..30 {
        let (keys, device) = hosts[seed as usize % hosts.len()];
        let started_in = |weather| {
            let mut simulation = Simulation::new(5 * seed, 250);
            simulation.world.lock().is_fault_free = true;
            simulation.world.lock().weather = weather;
            simulation.preload(keys, device);
            simulation
        };
        let mut aged = started_in(keys::Weather::default());
        for number in 0..100 {
            aged.world.lock().weather.change(&mut aged.rng);
            if aged.rng.gen_bool(0.5) {
                let key = keys[aged.rng.gen_range(0..keys.len())];
                aged.offer(
                    number,
                    Terms { device: Some(device), ..Terms::new(key) },
                    Plan::new(4, 1),
                );
            }
            let gap = aged.rng.gen_range(0..4000);
            aged.run_for(Duration::from_millis(gap));
        }
        let weather = aged.world.lock().weather;
        let mut fresh = started_in(weather);
        let [aged, fresh] = [&mut aged, &mut fresh].map(|simulation| {
            simulation.run_until_idle();
            if simulation.scheduler.must_switch_keys() {
                // Of keys that do not fit together, the device has the one that was last used.
                simulation.preload(keys, device);
            }
            simulation.world.lock().open.clone()
        });
        assert_eq!(aged, fresh, "seed {seed}, in {weather:?}");
        places_seen.push(format!("{fresh:?}"));
    }
    for sign in ["streams_from_copy: true", "on_host: 2", "derived: 1", "copy: None"] {
        assert!(places_seen.iter().any(|places| places.contains(sign)), "no run has {sign}");
    }
}

/// In this run a job is short of memory while another's partitions take none, and synthesis holds up all proving.
#[test]
fn a_partition_that_takes_no_memory_is_not_freed_to_make_room() {
    assert_eq!(outcomes_of(202, 62).len(), 2000);
}

/// In this run keys hold the whole budget, and only partitions that take none of it are in flight.
#[test]
fn a_partition_that_takes_no_memory_is_not_awaited_to_make_room() {
    assert_eq!(outcomes_of(387, 157).len(), 2000);
}

#[test]
#[ignore = "takes minutes"]
fn long_a_million_jobs_each_end_once_and_no_deadline_waits_behind_background_work() {
    let half = |parity: u64| {
        let seeds = (0..250).map(|index| 2 * index + parity);
        let jobs_of = |seed| {
            let outcomes = std::panic::catch_unwind(|| outcomes_of(seed, 48 + seed * 7 % 200));
            outcomes.unwrap_or_else(|_| panic!("seed {seed} has failed")).len()
        };
        seeds.map(jobs_of).sum::<usize>()
    };
    let halves = [0, 1].map(|parity| std::thread::spawn(move || half(parity)));
    assert_eq!(halves.map(|run| run.join().unwrap()), [500_000; 2]);
}
