//! One to eight cards that hang, lie, slow down and fill up, under sealing and both kinds of PoSt.
//!
//! The rules are checked after every step, against what the cards are really doing:
//!
//! - A PoSt waits neither behind another nor in the queue while a sound card with its key has none, nor for sealing.
//! - A hung card is out of service once its patience is over, and no other card ever is.
//! - While one card is sound, every PoSt is proved in time, whatever the others return and whatever becomes of sealing.
//! - Where the CPU stands by, so is every WinningPoSt with no sound card.
//! - Every job ends, and a failure has a cause that the job has met.

mod cases;
mod model;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scheduler::Scheduler;
use crate::task::{Event, InFlightId, Outcome, Resources, Task};
use crate::{Config, Device, Failure, Lane, Priority, Terms};
use model::{Card, CardDevice, Condition, Key, PATIENCE, Proof, Store};

const TICK: Duration = Duration::from_millis(250);
/// A WinningPoSt has 30 s. It may lose a second or two to each of seven bad cards.
const TIME_FOR_A_BLOCK: Duration = Duration::from_secs(20);
/// A WindowPoSt has half an hour. It may be on each of seven cards when that hangs.
const TIME_FOR_A_WINDOW: Duration = Duration::from_secs(480);
/// A sealing batch takes up to eight seconds. It is left alone within a second of its expected end.
const TIME_TO_GIVE_WAY: Duration = Duration::from_millis(2250);
/// Stands for the CPU among the cards' indices.
const CPU: usize = usize::MAX;
const TICKS_ON_CPU: u32 = 12;

/// A task on a card, and the ticks of work that it still needs there.
struct Call {
    task: Task<Proof>,
    card: usize,
    ticks: u32,
}

impl Call {
    /// The lane of a batch.
    fn lane(&self) -> Option<Lane> {
        let Task::Prove { batch, .. } = &self.task else { return None };
        Some(batch[0].0.admitted.terms.lane())
    }

    fn is_recalled(&self) -> bool {
        matches!(&self.task, Task::Prove { stop, .. } if stop.load(Ordering::Relaxed))
    }
}

struct Accepted {
    proof: Proof,
    since: Instant,
    outcome: mpsc::Receiver<Outcome<Proof>>,
}

struct Host {
    rng: ChaCha8Rng,
    cards: Vec<Arc<Mutex<Card>>>,
    /// The card that stays sound, if there is one.
    spared: Option<usize>,
    has_standby: bool,
    /// Whose jobs are submitted.
    owner: u64,
    resources: Resources<Proof>,
    scheduler: Scheduler<Proof>,
    now: Instant,
    /// Oldest first.
    calls: Vec<Call>,
    unfinished: Vec<Accepted>,
    /// Since when each partition of a PoSt has been kept from the sound card.
    held_up_since: BTreeMap<InFlightId, Instant>,
    /// How many jobs have ended in each way.
    endings: BTreeMap<&'static str, usize>,
}

impl Host {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let cards = Vec::from_iter((0..=seed % 8).map(|_| Arc::<Mutex<Card>>::default()));
        let device = |card| Arc::new(CardDevice(Arc::clone(card))) as Arc<dyn Device<Proof>>;
        let devices = Vec::from_iter(cards.iter().map(device));
        Self {
            spared: (seed / 8 % 4 < 3).then(|| rng.gen_range(0..cards.len())),
            has_standby: seed / 32 % 2 == 1,
            owner: 0,
            rng,
            cards,
            scheduler: Scheduler::new(Config { max_jobs: 4, ..Config::default() }, &devices),
            resources: Resources { store: Arc::new(Store), devices },
            now: Instant::now(),
            calls: Vec::new(),
            unfinished: Vec::new(),
            held_up_since: BTreeMap::new(),
            endings: BTreeMap::new(),
        }
    }

    /// Returns whether the job was accepted.
    fn submit(&mut self, key: Key) -> bool {
        let mut terms = Terms { owner: self.owner, ..Terms::new(key) };
        (terms.priority, terms.express) = match key {
            Key::Winning => (Priority::Critical, true),
            Key::Window => (Priority::High, false),
            Key::Sealing | Key::Missing => (Priority::Normal, false),
        };
        if self.scheduler.admit(&terms).is_err() {
            return false;
        }
        let partitions = if key == Key::Sealing { self.rng.gen_range(1..8) } else { 1 };
        let host_until = self.has_standby.then_some(TIME_FOR_A_BLOCK);
        let proof = Proof { terms: terms.clone(), partitions, host_until };
        let (reply, outcome) = mpsc::channel();
        let reply = Box::new(move |ending| drop(reply.send(ending)));
        self.scheduler.push(proof.clone(), terms, reply, self.now);
        self.unfinished.push(Accepted { proof, since: self.now, outcome });
        true
    }

    /// Now and then a card changes its condition. A hung one stays so.
    fn upset_a_card(&mut self) {
        let index = self.rng.gen_range(0..self.cards.len());
        let mut card = self.cards[index].lock();
        if self.rng.gen_bool(0.03)
            && self.spared != Some(index)
            && card.condition != Condition::Hung
        {
            card.condition = Condition::ALL[self.rng.gen_range(0..Condition::ALL.len())];
        }
    }

    fn tick(&mut self) {
        self.now += TICK;
        (0..self.cards.len()).for_each(|card| self.compute(card));
        self.calls.iter_mut().filter(|call| call.card == CPU).for_each(|call| call.ticks -= 1);
        let done = Vec::from_iter(self.calls.extract_if(.., |call| call.ticks == 0));
        done.into_iter().for_each(|call| self.run(call.task));
        // Steps on the host take no time.
        while self.poll() {}
        self.check_waiting_partitions();
        self.check_health();
        self.check_jobs();
    }

    /// A card computes one batch at a time, beside an express one and any moves of keys.
    fn compute(&mut self, index: usize) {
        let mut card = self.cards[index].lock();
        let mut calls = self.calls.iter_mut().filter(|call| call.card == index).peekable();
        if !card.answers(calls.peek().is_some(), TICK) {
            return;
        }
        let mut is_turn_taken = false;
        for call in calls {
            let takes_turns = call.lane().is_some_and(|lane| lane != Lane::Express);
            if call.is_recalled() {
                call.ticks = 0;
            } else if !takes_turns || !std::mem::replace(&mut is_turn_taken, true) {
                call.ticks -= 1;
            }
        }
    }

    fn run(&mut self, task: Task<Proof>) {
        let event = task.run(&self.resources);
        let spoils = |card: usize| {
            matches!(
                self.cards[card].lock().condition,
                Condition::Panicking | Condition::Miscounting
            )
        };
        let blamed = match &event {
            Event::Proved { attempts, device }
                if spoils(*device) && attempts[0].result.is_some() =>
            {
                Some(*device)
            }
            _ => None,
        };
        let faults = |host: &Self| blamed.map(|card| host.scheduler.devices[card].faults);
        let before = faults(self);
        self.scheduler.complete(event, Duration::ZERO, self.now);
        assert_eq!(faults(self), before.map(|count| count + 1), "a bad call is its card's fault");
    }

    /// Returns whether any step has ended.
    fn poll(&mut self) -> bool {
        self.now += Duration::from_nanos(1);
        let mut on_host = Vec::new();
        for task in crate::engine::poll(&mut self.scheduler, &self.resources, self.now) {
            let (card, ticks) = match &task {
                Task::Load { key, device, .. } => (*device, key.ticks_to_load()),
                Task::Unload { device, .. } => (*device, 1),
                Task::ProveOnHost(..) => (CPU, TICKS_ON_CPU),
                Task::Prove { batch, device, .. } => {
                    let terms = &batch[0].0.admitted.terms;
                    self.check_choice(terms, *device);
                    (*device, terms.key.ticks_to_prove() * batch.len() as u32)
                }
                _ => {
                    on_host.push(task);
                    continue;
                }
            };
            self.calls.push(Call { task, card, ticks });
        }
        let has_any = !on_host.is_empty();
        on_host.into_iter().for_each(|task| self.run(task));
        has_any
    }

    fn has_call(&self, card: usize, lane: Lane) -> bool {
        self.calls.iter().any(|call| call.card == card && call.lane() == Some(lane))
    }

    /// The sound card, if it has a PoSt's key and no call of that lane.
    fn free_card(&self, terms: &Terms<Key>) -> Option<usize> {
        self.spared.filter(|&card| {
            self.scheduler.devices[card].has_loaded(terms.key) && !self.has_call(card, terms.lane())
        })
    }

    fn check_choice(&self, terms: &Terms<Key>, card: usize) {
        if terms.lane() == Lane::Background {
            assert!(!self.has_call(card, Lane::Deadline), "sealing could take a PoSt's turn");
        } else if self.free_card(terms).is_some() {
            assert!(!self.has_call(card, terms.lane()), "a PoSt queues beside a free card");
            let limit = Duration::from_secs(if terms.express { 1 } else { 10 });
            assert!(self.cards[card].lock().silence <= limit, "a PoSt goes to a silent card");
        }
    }

    fn check_waiting_partitions(&mut self) {
        let mut waits = BTreeMap::new();
        for (&id, partition) in &self.scheduler.in_flight {
            let Some(job) = self.scheduler.jobs.get(&partition.job) else { continue };
            let is_held_up = match job.lane() {
                Lane::Background => false,
                _ if partition.is_ready() => self.free_card(job.terms()).is_some(),
                Lane::Deadline => self
                    .spared
                    .is_some_and(|card| partition.is_proving_on(card) && self.is_sealing(card)),
                Lane::Express => false,
            };
            if is_held_up {
                let since = *self.held_up_since.get(&id).unwrap_or(&self.now);
                let may_wait = job.lane() == Lane::Deadline && self.now - since < TIME_TO_GIVE_WAY;
                assert!(may_wait, "a PoSt waits for sealing, or beside a free card");
                waits.insert(id, since);
            }
        }
        self.held_up_since = waits;
    }

    /// Whether a sealing batch has a card's turn.
    fn is_sealing(&self, card: usize) -> bool {
        let mut lanes = self.calls.iter().filter(|call| call.card == card).filter_map(Call::lane);
        lanes.find(|&lane| lane != Lane::Express) == Some(Lane::Background)
    }

    fn check_health(&self) {
        for (card, state) in self.cards.iter().zip(&self.scheduler.devices) {
            assert_eq!(
                state.is_lost(),
                card.lock().silence > PATIENCE,
                "just the hung cards are lost"
            );
        }
    }

    fn check_jobs(&mut self) {
        self.unfinished.retain(|Accepted { proof, since, outcome }| {
            let key = proof.terms.key;
            let is_assured = self.spared.is_some() || (key == Key::Winning && self.has_standby);
            let Ok(outcome) = outcome.try_recv() else {
                let limit = match (key, is_assured) {
                    (Key::Winning, true) => TIME_FOR_A_BLOCK,
                    (Key::Window, true) => TIME_FOR_A_WINDOW,
                    _ => Duration::from_secs(4 * 3600),
                };
                assert!(self.now - *since < limit, "a job with {key:?} is late");
                return true;
            };
            let ending = match outcome {
                Ok(finished) => {
                    assert_eq!(finished.outputs, Vec::from_iter(0..proof.partitions));
                    "proved"
                }
                Err(Failure::Job("no such key")) if key == Key::Missing => "no key",
                Err(failure) if is_assured => {
                    panic!("a job with {key:?} has failed beside a sound device: {failure}")
                }
                Err(
                    Failure::NoDevice
                    | Failure::Invalid { .. }
                    | Failure::Panicked(_)
                    | Failure::Job("no memory"),
                ) => "no sound card",
                Err(failure) => panic!("{failure} is not the cause"),
            };
            *self.endings.entry(ending).or_default() += 1;
            false
        });
    }
}

/// How `count` jobs end on the host that `seed` gives.
fn endings_of(seed: u64, count: usize) -> BTreeMap<&'static str, usize> {
    use Key::{Missing, Sealing, Window, Winning};
    let run = || {
        let (mut host, mut accepted) = (Host::new(seed), 0);
        while accepted < count || !host.unfinished.is_empty() {
            if accepted < count && host.rng.gen_bool(0.04 * host.cards.len() as f64) {
                let keys =
                    [Winning, Winning, Winning, Window, Window, Window, Sealing, Sealing, Missing];
                let key = keys[host.rng.gen_range(0..keys.len())];
                accepted += usize::from(host.submit(key));
            }
            host.upset_a_card();
            host.tick();
        }
        host.endings
    };
    std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed} has failed"))
}

#[test]
fn no_post_is_lost_or_late_while_one_card_is_sound() {
    let mut endings = BTreeMap::<_, usize>::new();
    for (ending, count) in (0..64).flat_map(|seed| endings_of(seed, 100)) {
        *endings.entry(ending).or_default() += count;
    }
    assert_eq!(endings.values().sum::<usize>(), 6400);
    assert!(endings["proved"] > 4000 && endings.len() == 3, "{endings:?}");
}

#[test]
#[ignore = "takes minutes"]
fn long_of_a_million_jobs_on_faulty_cards_no_post_is_lost_or_late() {
    let half = |parity: u64| {
        let seeds = (0..5000).map(|index| 2 * index + parity);
        seeds.flat_map(|seed| endings_of(seed, 100).into_values()).sum::<usize>()
    };
    let halves = [0, 1].map(|parity| std::thread::spawn(move || half(parity)));
    assert_eq!(halves.map(|run| run.join().unwrap()), [500_000; 2]);
}
