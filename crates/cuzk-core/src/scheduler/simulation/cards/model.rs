//! The jobs, keys and cards of this simulation.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Device, Fault, Job, KeySizes, KeyStore, Plan, Terms};

pub(super) const PATIENCE: Duration = Duration::from_secs(50);
/// A slow card takes this long for each tick of work, so that a batch takes it longer than its patience.
const SLOW_TICK: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Winning,
    Window,
    Sealing,
    /// A sealing key that does not open.
    Missing,
}

impl Key {
    pub(super) fn ticks_to_load(self) -> u32 {
        if self == Self::Winning { 1 } else { 8 }
    }

    /// For one partition.
    pub(super) fn ticks_to_prove(self) -> u32 {
        if self == Self::Winning { 1 } else { 8 }
    }
}

/// A job whose valid output for each partition is that partition's index.
#[derive(Clone)]
pub(super) struct Proof {
    pub(super) terms: Terms<Key>,
    pub(super) partitions: usize,
    pub(super) host_until: Option<Duration>,
}

impl Job for Proof {
    type Key = Key;
    type Work = usize;
    type Output = usize;
    type Error = &'static str;

    fn terms(&self) -> Terms<Key> {
        self.terms.clone()
    }

    fn check(&self) -> Result<Plan, &'static str> {
        Ok(Plan { host_until: self.host_until, ..Plan::new(self.partitions, 1) })
    }

    fn synthesize(&self, partition: usize) -> Result<usize, &'static str> {
        Ok(partition)
    }

    fn verify(&self, partition: usize, _: &usize, output: &usize) -> Result<bool, &'static str> {
        Ok(*output == partition)
    }

    fn prove_on_host(&self, partition: usize) -> Option<usize> {
        Some(partition)
    }
}

pub(super) struct Store;

impl KeyStore<Proof> for Store {
    fn open(&self, key: Key) -> Result<KeySizes, &'static str> {
        if key == Key::Missing { Err("no such key") } else { Ok(KeySizes::default()) }
    }

    fn fetch(&self, _: Key) -> Result<(), &'static str> {
        Ok(())
    }

    fn discard(&self, _: Key) {}

    fn close(&self, _: Key) {}
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Condition {
    #[default]
    Sound,
    Slow,
    Hung,
    /// Another program has its memory.
    Full,
    /// Its outputs are invalid.
    Lying,
    /// It returns too few outputs.
    Miscounting,
    Panicking,
}

impl Condition {
    pub(super) const ALL: [Self; 7] = [
        Self::Sound,
        Self::Slow,
        Self::Hung,
        Self::Full,
        Self::Lying,
        Self::Miscounting,
        Self::Panicking,
    ];
}

#[derive(Default)]
pub(super) struct Card {
    pub(super) condition: Condition,
    pub(super) silence: Duration,
    answers: u64,
}

impl Card {
    /// Lets a `tick` pass, and returns whether the card has finished a tick's work.
    pub(super) fn answers(&mut self, has_calls: bool, tick: Duration) -> bool {
        self.silence += tick;
        let answers = match self.condition {
            Condition::Hung => false,
            Condition::Slow => self.silence >= SLOW_TICK,
            _ => true,
        };
        if answers || !has_calls {
            self.silence = Duration::ZERO;
        }
        self.answers += u64::from(answers);
        answers
    }
}

pub(super) struct CardDevice(pub(super) Arc<Mutex<Card>>);

impl Device<Proof> for CardDevice {
    fn takes_turns(&self) -> bool {
        true
    }

    fn patience(&self) -> Option<Duration> {
        Some(PATIENCE)
    }

    fn progress(&self) -> u64 {
        self.0.lock().answers
    }

    fn silence(&self) -> Option<Duration> {
        Some(self.0.lock().silence)
    }

    fn load(&self, _: Key, _: &AtomicBool) -> Result<(), Fault<&'static str>> {
        match self.0.lock().condition {
            Condition::Full => Err(Fault::Full("no memory")),
            Condition::Panicking => resume_unwind(Box::new("a panic")),
            _ => Ok(()),
        }
    }

    fn prove(&self, _: &Proof, partition: &usize) -> Result<usize, Fault<&'static str>> {
        match self.0.lock().condition {
            Condition::Full => Err(Fault::Full("no memory")),
            Condition::Panicking => resume_unwind(Box::new("a panic")),
            Condition::Lying => Ok(partition + 1),
            _ => Ok(*partition),
        }
    }

    fn batch_size(&self, key: Key) -> usize {
        if key == Key::Sealing { 4 } else { 1 }
    }

    fn prove_batch(
        &self,
        batch: &[(&Proof, &usize)],
        stop: &AtomicBool,
    ) -> Result<Vec<usize>, Fault<&'static str>> {
        if stop.load(Ordering::Relaxed) {
            return Err(Fault::Job("stopped"));
        }
        let left_out = usize::from(self.0.lock().condition == Condition::Miscounting);
        batch.iter().skip(left_out).map(|(job, work)| self.prove(job, work)).collect()
    }
}
