//! The documented items of `cuzk-core`.

use std::fmt::{Debug, Display};
use std::sync::{Arc, atomic::AtomicBool};
use std::time::{Duration, Instant};
use std::{hash::Hash, io};

use cuzk_core::{
    Config, Device, DeviceStatus, Engine, Failure, Fault, Finished, Health, InUse, Job, JobId,
    JobStatus, KeySizes, KeyStatus, KeyStore, Lane, Memory, MemoryLimit, Plan, Priority, Span,
    Stage, Status, Terms, Ticket, Times,
};

/// The length of each word, times the key.
struct Words(u8, Vec<&'static str>);

impl Job for Words {
    type Key = u8;
    type Work = usize;
    type Output = u64;
    type Error = String;

    fn terms(&self) -> Terms<u8> {
        Terms::new(self.0)
    }
    fn check(&self) -> Result<Plan, String> {
        if self.1.contains(&"") {
            Err("an empty word".into())
        } else {
            Ok(Plan::new(self.1.len(), 8))
        }
    }
    fn synthesize(&self, partition: usize) -> Result<usize, String> {
        Ok(self.1[partition].len())
    }
    fn verify(&self, _: usize, work: &usize, output: &u64) -> Result<bool, String> {
        Ok(output / u64::from(self.0) == *work as u64)
    }
}

/// A device with only the method that is required.
struct MinimalDevice;

impl Device<Words> for MinimalDevice {
    fn prove(&self, job: &Words, work: &usize) -> Result<u64, Fault<String>> {
        Ok(u64::from(job.0) * *work as u64)
    }
}

/// A device with every method, and a store.
struct FullDevice;

impl Device<Words> for FullDevice {
    fn workers(&self) -> usize {
        1
    }
    fn takes_turns(&self) -> bool {
        true
    }
    fn express_workers(&self) -> usize {
        1
    }
    fn room(&self) -> u64 {
        100
    }
    fn patience(&self) -> Option<Duration> {
        Some(Duration::from_secs(60))
    }
    fn load(&self, _: u8, _: &AtomicBool) -> Result<(), Fault<String>> {
        Ok(())
    }
    fn unload(&self, _: u8) {}
    fn prove(&self, job: &Words, work: &usize) -> Result<u64, Fault<String>> {
        MinimalDevice.prove(job, work)
    }
    fn batch_size(&self, _: u8) -> usize {
        2
    }
    fn prove_batch(
        &self,
        batch: &[(&Words, &usize)],
        _: &AtomicBool,
    ) -> Result<Vec<u64>, Fault<String>> {
        batch.iter().map(|(job, work)| self.prove(job, work)).collect()
    }
}

impl KeyStore<Words> for FullDevice {
    fn open(&self, key: u8) -> Result<KeySizes, String> {
        let mut sizes = KeySizes::default();
        sizes.device = key.into();
        Ok(sizes)
    }
    fn fetch(&self, _: u8) -> Result<(), String> {
        Ok(())
    }
    fn discard(&self, _: u8) {}
    fn close(&self, _: u8) {}
}

type Devices = Vec<Arc<dyn Device<Words>>>;

functions! {
    Engine::start => fn(Config, Arc<dyn KeyStore<Words>>, Devices) -> io::Result<Engine<Words>>;
    Engine::submit => fn(&Engine<Words>, Words) -> Result<Ticket<Words>, Failure<String>>;
    Engine::cancel => fn(&Engine<Words>, JobId) -> Option<bool>;
    Engine::evict => fn(&Engine<Words>, u8) -> Result<(), InUse>;
    Engine::status => fn(&Engine<Words>) -> Status<u8>;
    Engine::timeline => fn(&Engine<Words>) -> Vec<Span<u8>>;
    Ticket::id => fn(&Ticket<Words>) -> JobId;
    Ticket::wait => fn(Ticket<Words>) -> Result<Finished<u64>, Failure<String>>;
    Terms::new => fn(u8) -> Terms<u8>;
    Terms::lane => fn(&Terms<u8>) -> Lane;
    Plan::new => fn(usize, u64) -> Plan;
    Memory::total => fn(&Memory) -> u64;
    MemoryLimit::detect => fn() -> Option<MemoryLimit>;
}

fields!(Config {
    budget: u64,
    express_budget: u64,
    request_budget: u64,
    max_jobs: usize,
    synthesis_threads: usize,
    group_by_key: bool,
    max_overtakes: usize,
    eviction_min_idle: Duration,
    memory_wait: Duration,
    rest: Duration,
    max_batch_wait: Duration,
    ..
});
fields!(Terms<u8> {
    key: u8, label: String, priority: Priority, express: bool, request_bytes: u64, device: Option<usize>, ..
});
fields!(Plan { partitions: usize, partition_bytes: u64, released_bytes: u64, .. });
fields!(KeySizes { device: u64, working: u64, least: u64, host: u64, copy: u64, .. });
fields!(Finished<u64> { outputs: Vec<u64>, times: Times, .. });
fields!(Times {
    check: Duration,
    key_wait: Duration,
    queue_wait: Duration,
    synthesis: Duration,
    verification: Duration,
    ..
});
fields!(InUse { jobs: usize, .. });
fields!(MemoryLimit { bytes: u64, source: String, .. });
fields!(Status<u8> {
    jobs: Vec<JobStatus<u8>>, devices: Vec<DeviceStatus>, keys: Vec<KeyStatus<u8>>, memory: Memory, ..
});
fields!(JobStatus<u8> { id: JobId, terms: Terms<u8>, started: bool, partitions: usize, done: usize, .. });
fields!(DeviceStatus { health: Health, faults: u64, proved: u64, jobs: Vec<JobId>, .. });
fields!(KeyStatus<u8> { key: u8, sizes: KeySizes, devices: Vec<usize>, on_host: bool, jobs: usize, .. });
fields!(Memory { requests: u64, keys: u64, partitions: u64, .. });
fields!(Span<u8> {
    stage: Stage, job: JobId, label: String, key: u8, partition: Option<usize>, device: Option<usize>,
    start: Instant, end: Option<Instant>, ..
});
variants!(Priority { Low, Normal, High, Critical });
variants!(Lane { Background, Deadline, Express });
variants!(Health { InService, Resting, Lost(String); _ });
variants!(Stage { Check, Open, Fetch, Load, Synthesize, Prove, Verify; _ });
variants!(Fault<String> { Job(String), Full(String), Device(String), Fatal(String); _ });
variants!(Failure<String> {
    Job(String), Overloaded { jobs: usize, bytes: u64 }, OverBudget { what: &'static str, needed: u64, budget: u64 },
    KeyTooLarge { needed: u64, room: u64 }, Invalid { partition: usize, attempts: usize }, Panicked(String),
    NoDevice, Cancelled, Stopped; _
});

traits! {
    [Config, DeviceStatus, Health, JobId, JobStatus<u8>, KeySizes, KeyStatus<u8>, Lane, Memory, MemoryLimit, Plan,
        Priority, Span<u8>, Stage, Status<u8>, Terms<u8>, Times]: [Clone + Debug + Send + Sync + 'static];
    [JobId, KeySizes, Lane, Memory, Plan, Priority, Stage, Times]: [Copy];
    [Config, KeySizes, Memory, Priority, Times]: [Default];
    [Health, Memory, MemoryLimit, Stage]: [Eq];
    [JobId, Lane, Priority]: [Ord];
    [JobId]: [Hash];
    [JobId, Stage]: [Display];
    [Fault<String>, Finished<u64>]: [Debug + Send + Sync];
    [Failure<String>, InUse]: [std::error::Error + Send + Sync + 'static];
    [Engine<Words>]: [Send + Sync + 'static];
    [Ticket<Words>]: [Send + 'static];
    [()]: [KeyStore<Words>];
}

#[test]
fn an_engine_runs_an_outsiders_jobs_on_an_outsiders_devices() -> crate::Outcome {
    let engine = Engine::start(Config::default(), Arc::new(()), vec![Arc::new(MinimalDevice)])?;
    assert_eq!(engine.submit(Words(2, vec!["one", "three"]))?.wait()?.outputs, [6, 10]);
    let refused = engine.submit(Words(2, vec![""]))?.wait();
    assert!(matches!(refused, Err(Failure::Job(why)) if why == "an empty word"));

    let engine = Engine::start(
        Config::default(),
        Arc::new(FullDevice),
        vec![Arc::new(FullDevice), Arc::new(FullDevice)],
    )?;
    let tickets = [60, 70, 80].map(|key| (key, engine.submit(Words(key, vec!["a", "bb", "ccc"]))));
    for (key, ticket) in tickets {
        assert_eq!(ticket?.wait()?.outputs, [1, 2, 3].map(|length| length * u64::from(key)));
    }
    let too_large = engine.submit(Words(101, vec!["a"]))?.wait();
    assert!(matches!(too_large, Err(Failure::KeyTooLarge { needed: 101, room: 100 })));
    assert_eq!(engine.status().devices.iter().map(|device| device.proved).sum::<u64>(), 9);
    assert!(engine.timeline().iter().any(|span| span.stage == Stage::Prove));
    engine.evict(60)?;
    assert!(engine.status().keys.iter().all(|status| status.key != 60));
    Ok(())
}
