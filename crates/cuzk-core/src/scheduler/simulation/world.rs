//! Jobs, devices and a key store that do no work, fail at random, and check what is asked of them.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::{Config, Device, Fault, Job, KeySizes, KeyStore, Lane, Plan, Terms};

/// Key 0 is the express one. No two of keys 1 to 3 fit the smaller devices, key 3 streams on the smallest,
/// and key 4 fits none.
pub(super) const KEYS: [KeySizes; 5] = [
    KeySizes { device: 0, working: 0, least: 0, host: 0, copy: 0 },
    KeySizes { device: 44, working: 15, least: 0, host: 3, copy: 44 },
    KeySizes { device: 57, working: 19, least: 0, host: 5, copy: 57 },
    KeySizes { device: 50, working: 15, least: 10, host: 40, copy: 32 },
    KeySizes { device: 200, working: 1, least: 0, host: 1, copy: 0 },
];
/// The room of each device.
pub(super) const ROOMS: [u64; 4] = [80, 80, 100, 60];

/// The true state of the fake host and devices, against which the scheduler's calls are checked.
pub(super) struct World {
    pub(super) rng: ChaCha8Rng,
    pub(super) config: Config,
    pub(super) work_bytes: u64,
    pub(super) open: BTreeSet<usize>,
    /// The keys that take host memory, as their first load has been made.
    pub(super) charged: BTreeSet<usize>,
    pub(super) copied: BTreeSet<usize>,
    pub(super) loaded: [BTreeSet<usize>; ROOMS.len()],
    /// The devices that the scheduler has given up on. Their late calls are not held to the rules.
    pub(super) lost: BTreeSet<usize>,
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
            open: BTreeSet::new(),
            charged: BTreeSet::new(),
            copied: BTreeSet::new(),
            loaded: Default::default(),
            lost: BTreeSet::new(),
            fatal_device: None,
            is_fault_free: false,
            recalls: 0,
            violations: Vec::new(),
        }
    }

    fn require(&mut self, holds: bool, rule: &str) {
        if !holds {
            self.violations.push(rule.into());
        }
    }

    fn check_budget(&mut self) {
        let keys = self.charged.iter().map(|&key| KEYS[key].host);
        let keys: u64 = keys.chain(self.copied.iter().map(|&key| KEYS[key].copy)).sum();
        let budget = self.config.budget + self.config.express_budget;
        self.require(keys + self.work_bytes <= budget, "the budget holds");
    }

    /// Now and then, returns an error or panics.
    fn random_failure(&mut self) -> Result<(), String> {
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
        let is_open = world.open.contains(&self.terms.key);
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

    fn patience(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }

    fn load(&self, key: usize, stop: &AtomicBool) -> Result<(), Fault<String>> {
        let mut world = self.world.lock();
        if stop.load(Ordering::Relaxed) || world.lost.contains(&self.index) {
            return Err(Fault::Job("stopped".into()));
        }
        world.random_device_fault()?;
        let is_new = world.open.contains(&key) && world.loaded[self.index].insert(key);
        world.require(is_new, "a key is loaded once, while it is open");
        let sizes = world.loaded[self.index].iter().map(|&key| KEYS[key]);
        let keys: u64 = sizes.clone().map(|key| key.device).sum();
        let working = sizes.map(|key| key.working).max().unwrap_or(0);
        let large =
            Vec::from_iter(world.loaded[self.index].iter().filter(|&&key| KEYS[key].device > 0));
        let streams = matches!(large[..], [&only] if (1..=self.room()).contains(&KEYS[only].least));
        world.require(streams || keys + working <= self.room(), "keys fit their device");
        world.charged.insert(key);
        world.check_budget();
        Ok(())
    }

    fn unload(&self, key: usize) {
        self.world.lock().loaded[self.index].remove(&key);
    }

    fn prove(&self, job: &FakeJob, work: &Work) -> Result<(usize, usize), Fault<String>> {
        let mut world = self.world.lock();
        let has_key =
            world.loaded[self.index].contains(&job.terms.key) || world.lost.contains(&self.index);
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

    fn prove_batch(&self, batch: &[(&FakeJob, &Work)]) -> Option<Vec<(usize, usize)>> {
        let class = |job: &FakeJob| (job.terms.key, job.terms.lane());
        let is_alike = batch.iter().all(|(job, _)| class(job) == class(batch[0].0));
        let fits = batch.len() <= self.batch_size(batch[0].0.terms.key);
        self.world
            .lock()
            .require(is_alike && fits, "a batch has one key and lane, and at most its size");
        batch.iter().map(|(job, work)| self.prove(job, work).ok()).collect()
    }

    fn prove_batch_unless(
        &self,
        batch: &[(&FakeJob, &Work)],
        stop: &AtomicBool,
    ) -> Option<Vec<(usize, usize)>> {
        if !stop.load(Ordering::Relaxed) {
            return self.prove_batch(batch);
        }
        let is_background = batch[0].0.terms.lane() == Lane::Background;
        let mut world = self.world.lock();
        world.require(is_background && self.takes_turns(), "only sealing is called back");
        world.recalls += 1;
        None
    }
}

pub(super) struct FakeStore(pub(super) SharedWorld);

impl KeyStore<FakeJob> for FakeStore {
    fn open(&self, key: usize) -> Result<KeySizes, String> {
        let mut world = self.0.lock();
        world.random_failure()?;
        let is_new = world.open.insert(key);
        world.require(is_new, "a key is opened once");
        Ok(KEYS[key])
    }

    fn fetch(&self, key: usize) -> Result<(), String> {
        let mut world = self.0.lock();
        world.random_failure()?;
        let is_new = world.open.contains(&key) && world.copied.insert(key);
        world.require(is_new, "a key is copied once, while it is open");
        world.check_budget();
        Ok(())
    }

    fn discard(&self, key: usize) {
        self.0.lock().copied.remove(&key);
    }

    fn close(&self, key: usize) {
        let world = &mut *self.0.lock();
        let is_gone = |device| world.lost.contains(&device) || !world.loaded[device].contains(&key);
        let is_unloaded = (0..ROOMS.len()).all(is_gone);
        world.require(is_unloaded, "a key is unloaded before it is closed");
        for keys in [&mut world.open, &mut world.charged, &mut world.copied] {
            keys.remove(&key);
        }
    }
}
