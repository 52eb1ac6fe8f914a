//! Jobs and devices that do no work, fail at random, and check what is asked of them.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::keys::{KEYS, OpenKey, ROOMS, Weather};
use crate::{Config, Device, Fault, Job, Lane, Plan, Terms};

/// The true state of the fake host and devices, against which the scheduler's calls are checked.
pub(super) struct World {
    pub(super) rng: ChaCha8Rng,
    pub(super) config: Config,
    pub(super) work_bytes: u64,
    pub(super) open: BTreeMap<usize, OpenKey>,
    pub(super) weather: Weather,
    /// The devices that the scheduler has given up on. Their late calls are not held to the rules.
    pub(super) lost: BTreeSet<usize>,
    /// Each device's count of progress.
    pub(super) progress: [u64; ROOMS.len()],
    /// The device whose next proof is a fatal fault.
    pub(super) fatal_device: Option<usize>,
    /// Whether nothing fails at random.
    pub(super) is_fault_free: bool,
    /// How many batches were called back.
    pub(super) recalls: usize,
    /// The rules that have been broken. They are collected, since a panic in a call would only fail its job.
    pub(super) violations: Vec<String>,
}

impl World {
    pub(super) fn new(rng: ChaCha8Rng, config: Config) -> Self {
        Self {
            rng,
            config,
            work_bytes: 0,
            open: BTreeMap::new(),
            weather: Weather::default(),
            lost: BTreeSet::new(),
            progress: Default::default(),
            fatal_device: None,
            is_fault_free: false,
            recalls: 0,
            violations: Vec::new(),
        }
    }

    pub(super) fn require(&mut self, holds: bool, rule: &str) {
        if !holds {
            self.violations.push(rule.into());
        }
    }

    pub(super) fn check_budget(&mut self) {
        let keys: u64 = self.open.iter().map(|(&key, open)| open.host_bytes(key)).sum();
        let budget = self.config.budget + self.config.express_budget;
        self.require(keys + self.work_bytes <= budget, "the budget holds");
    }

    /// Now and then, returns an error or panics.
    pub(super) fn random_failure(&mut self) -> Result<(), String> {
        match self.rng.gen_range(0..400) {
            _ if self.is_fault_free => Ok(()),
            0 => Err("an error".into()),
            1 => resume_unwind(Box::new("a panic")),
            _ => Ok(()),
        }
    }

    fn random_device_fault(&mut self) -> Result<(), Fault<String>> {
        match self.rng.gen_range(0..100) {
            _ if self.is_fault_free => Ok(()),
            0 => Err(Fault::Device("a fault".into())),
            1 => Err(Fault::Full("no memory".into())),
            _ => self.random_failure().map_err(Fault::Job),
        }
    }
}

pub(super) type SharedWorld = Arc<Mutex<World>>;

pub(super) struct FakeJob {
    pub(super) world: SharedWorld,
    pub(super) number: usize,
    pub(super) terms: Terms<usize>,
    pub(super) plan: Plan,
}

pub(super) struct Work {
    world: SharedWorld,
    bytes: u64,
    partition: usize,
}

impl Drop for Work {
    fn drop(&mut self) {
        self.world.lock().work_bytes -= self.bytes;
    }
}

impl Job for FakeJob {
    type Key = usize;
    type Work = Work;
    type Output = (usize, usize);
    type Error = String;

    fn terms(&self) -> Terms<usize> {
        self.terms.clone()
    }

    fn check(&self) -> Result<Plan, String> {
        self.world.lock().random_failure().map(|()| self.plan)
    }

    fn synthesize(&self, partition: usize) -> Result<Work, String> {
        let mut world = self.world.lock();
        let bytes = self.plan.partition_bytes;
        let is_open = world.open.contains_key(&self.terms.key);
        world.require(is_open, "a key is open for synthesis");
        world.random_failure()?;
        world.work_bytes += bytes;
        world.check_budget();
        Ok(Work { world: self.world.clone(), bytes, partition })
    }

    fn verify(&self, partition: usize, _: &Work, output: &(usize, usize)) -> Result<bool, String> {
        self.world.lock().random_failure().map(|()| *output == (self.number, partition))
    }

    fn combine(&self, outputs: &[(usize, usize)]) -> Result<(), String> {
        let mut world = self.world.lock();
        world.require(outputs.len() == self.plan.partitions, "all outputs are combined");
        world.random_failure()
    }
}

pub(super) struct FakeDevice {
    pub(super) world: SharedWorld,
    pub(super) index: usize,
}

impl Device<FakeJob> for FakeDevice {
    fn takes_turns(&self) -> bool {
        self.index < 2
    }

    fn room(&self) -> u64 {
        ROOMS[self.index]
    }

    fn room_now(&self) -> u64 {
        self.room() - self.world.lock().weather.rivals[self.index]
    }

    fn patience(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }

    fn progress(&self) -> u64 {
        self.world.lock().progress[self.index]
    }

    fn load(&self, key: usize, stop: &AtomicBool) -> Result<(), Fault<String>> {
        let mut world = self.world.lock();
        if stop.load(Ordering::Relaxed) || world.lost.contains(&self.index) {
            return Err(Fault::Job("stopped".into()));
        }
        world.random_device_fault()?;
        let is_new = world.open.get(&key).is_some_and(|open| !open.seats.contains_key(&self.index));
        world.require(is_new, "a key is loaded once, while it is open");
        if !world.place(key, self.index) {
            return Err(Fault::StaleKey);
        }
        let sizes = Vec::from_iter(world.loaded(self.index).map(|key| KEYS[key]));
        let keys: u64 = sizes.iter().map(|key| key.device).sum();
        let working = sizes.iter().map(|key| key.working).max().unwrap_or(0);
        let large = Vec::from_iter(sizes.iter().filter(|key| key.device > 0));
        let streams = matches!(large[..], [only] if (1..=self.room()).contains(&only.least));
        world.require(streams || keys + working <= self.room(), "keys fit their device");
        world.check_budget();
        Ok(())
    }

    fn unload(&self, key: usize) {
        self.world.lock().open.entry(key).and_modify(|open| _ = open.seats.remove(&self.index));
    }

    fn prove(&self, job: &FakeJob, work: &Work) -> Result<(usize, usize), Fault<String>> {
        let mut world = self.world.lock();
        let has_key = world.loaded(self.index).any(|key| key == job.terms.key)
            || world.lost.contains(&self.index);
        world.require(has_key, "a key is loaded for its proofs");
        world.require(
            job.terms.device.is_none_or(|only| only == self.index),
            "a job stays on its device",
        );
        if world.fatal_device == Some(self.index) {
            return Err(Fault::Fatal("poisoned".into()));
        }
        world.random_device_fault()?;
        if !world.is_fault_free && world.rng.gen_bool(0.003) {
            // The derived key has failed.
            world.weather.derived[job.terms.key] = 0;
            return Err(Fault::StaleKey);
        }
        // The last device is flaky enough to be rested.
        let is_corrupt =
            !world.is_fault_free && world.rng.gen_bool(if self.index == 3 { 0.4 } else { 0.01 });
        let partition = if is_corrupt { work.partition + 1 } else { work.partition };
        Ok((job.number, partition))
    }

    fn batch_size(&self, key: usize) -> usize {
        match key {
            1 => 1 + self.index,
            3 => 3,
            _ => 1,
        }
    }

    fn prove_batch(
        &self,
        batch: &[(&FakeJob, &Work)],
        stop: &AtomicBool,
    ) -> Result<Vec<(usize, usize)>, Fault<String>> {
        let class = |job: &FakeJob| (job.terms.key, job.terms.lane());
        let (key, lane) = class(batch[0].0);
        let is_alike = batch.iter().all(|(job, _)| class(job) == (key, lane));
        let mut world = self.world.lock();
        let fits = batch.len() <= self.batch_size(key);
        world.require(is_alike && fits, "a batch has one key and lane, and at most its size");
        if stop.load(Ordering::Relaxed) {
            world.require(
                lane == Lane::Background && self.takes_turns(),
                "only sealing is called back",
            );
            world.recalls += 1;
            return Err(Fault::Job("stopped".into()));
        }
        drop(world);
        batch.iter().map(|(job, work)| self.prove(job, work)).collect()
    }
}
