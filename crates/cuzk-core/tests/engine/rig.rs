//! An engine whose devices wrap the CPU prover, and whose every step a test can watch, hold or spoil.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::{PreparedVerifyingKey, Proof, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_core::{
    Config, Device, Engine, Failure, Fault, Finished, Job, KeyReport, KeySizes, KeyStore, Plan,
    Priority, Stage, Terms, Ticket,
};
use cuzk_gpu::{Assignment, Backend, Blinding, Key, Options, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

/// A partition's memory.
pub const BYTES: u64 = 100;
/// Key 0 takes no room. Any other takes this much of a device's 80, and as much again for a copy.
pub const KEY_BYTES: u64 = 50;

struct Square(u64);

impl Circuit<Scalar> for Square {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), || Ok(Scalar::from(self.0)))?;
        root.square(cs.namespace(|| "square"))?.inputize(cs.namespace(|| "input"))
    }
}

static CPU: LazyLock<(Prover, Key, PreparedVerifyingKey<Bls12>)> = LazyLock::new(|| {
    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let prover = Prover::open(options).unwrap();
    let key = prover.development_key(&CompiledCircuit::record(Square(0)).unwrap(), 1).unwrap();
    let verifier = prepare_verifying_key(key.verifying_key());
    (prover, key, verifier)
});

/// Partition `k` of every job proves a root of `(k + 2)²`.
fn is_valid(partition: usize, proof: &Proof<Bls12>) -> bool {
    verify_proof(&CPU.2, proof, &[Scalar::from((partition as u64 + 2).pow(2))]).unwrap()
}

/// Steps of a key have its number as `job`. What does not apply is 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub stage: Stage,
    pub job: String,
    pub partition: usize,
    pub device: usize,
}

impl Step {
    pub fn is(&self, stage: Stage, job: &str) -> bool {
        self.stage == stage && self.job == job
    }
}

/// Runs at the start of each step. `Ok(false)` corrupts a device's proof.
type Script = dyn Fn(&Step) -> Result<bool, Fault<String>> + Send + Sync;

pub struct Shared {
    /// What every device reports as its progress.
    pub progress: AtomicU64,
    /// What the store reports of every key.
    pub report: Mutex<Option<KeyReport>>,
    script: Box<Script>,
    log: Mutex<Vec<Step>>,
    /// For each batch of two or more, its partitions' labels in a row.
    pub batches: Mutex<Vec<String>>,
    pub bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
}

impl Shared {
    fn step(
        &self,
        stage: Stage,
        job: impl ToString,
        partition: usize,
        device: usize,
    ) -> Result<bool, Fault<String>> {
        let step = Step { stage, job: job.to_string(), partition, device };
        self.log.lock().push(step.clone());
        (self.script)(&step)
    }

    fn host_step(&self, stage: Stage, job: impl ToString, partition: usize) -> Result<(), String> {
        self.step(stage, job, partition, 0).map(drop).map_err(|fault| format!("{fault:?}"))
    }
}

pub struct Squares(Arc<Shared>, Terms<u8>, usize);

pub struct Work(Arc<Shared>, usize, Assignment);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(BYTES, SeqCst);
    }
}

impl Job for Squares {
    type Key = u8;
    type Work = Work;
    type Output = Proof<Bls12>;
    type Error = String;

    fn terms(&self) -> Terms<u8> {
        self.1.clone()
    }

    fn check(&self) -> Result<Plan, String> {
        self.0.host_step(Stage::Check, &self.1.label, 0)?;
        let mut plan = Plan::new(self.2, BYTES);
        plan.combines = self.1.label.starts_with("combined");
        Ok(plan)
    }

    fn synthesize(&self, partition: usize) -> Result<Work, String> {
        self.0.peak_bytes.fetch_max(self.0.bytes.fetch_add(BYTES, SeqCst) + BYTES, SeqCst);
        let work = Work(
            self.0.clone(),
            partition,
            CPU.0.assign(&CPU.1, Square(partition as u64 + 2)).unwrap(),
        );
        self.0.host_step(Stage::Synthesize, &self.1.label, partition).map(|()| work)
    }

    fn verify(&self, partition: usize, _: &Work, proof: &Proof<Bls12>) -> Result<bool, String> {
        self.0
            .host_step(Stage::Verify, &self.1.label, partition)
            .map(|()| is_valid(partition, proof))
    }

    /// It is the verification of the partition after the last.
    fn combine(&self, proofs: &[Proof<Bls12>]) -> Result<(), String> {
        self.0.host_step(Stage::Verify, &self.1.label, proofs.len())
    }
}

struct Fake {
    shared: Arc<Shared>,
    index: usize,
    patience: Option<Duration>,
    batch_size: usize,
    takes_turns: bool,
}

impl Device<Squares> for Fake {
    fn workers(&self) -> usize {
        if self.takes_turns { 2 } else { 1 }
    }

    fn takes_turns(&self) -> bool {
        self.takes_turns
    }

    fn room(&self) -> u64 {
        80
    }

    fn patience(&self) -> Option<Duration> {
        self.patience
    }

    fn progress(&self) -> u64 {
        self.shared.progress.load(SeqCst)
    }

    fn load(&self, key: u8, _: &AtomicBool) -> Result<(), Fault<String>> {
        self.shared.step(Stage::Load, key, 0, self.index).map(drop)
    }

    fn prove(&self, job: &Squares, work: &Work) -> Result<Proof<Bls12>, Fault<String>> {
        let is_sound = self.shared.step(Stage::Prove, &job.1.label, work.1, self.index)?;
        let proof = CPU.0.prove(&CPU.1, &work.2, &Blinding::random()).unwrap().0;
        Ok(if is_sound { proof } else { Proof { c: -proof.c, ..proof } })
    }

    fn batch_size(&self, _: u8) -> usize {
        self.batch_size
    }

    fn prove_batch(
        &self,
        batch: &[(&Squares, &Work)],
        _: &AtomicBool,
    ) -> Result<Vec<Proof<Bls12>>, Fault<String>> {
        if batch.len() > 1 {
            self.shared.batches.lock().push(batch.iter().map(|(job, _)| &*job.1.label).collect());
        }
        batch.iter().map(|(job, work)| self.prove(job, work)).collect()
    }
}

impl KeyStore<Squares> for Shared {
    fn open(&self, key: u8) -> Result<KeySizes, String> {
        let mut sizes = KeySizes::default();
        if key > 0 {
            (sizes.device, sizes.copy) = (KEY_BYTES, KEY_BYTES);
        }
        self.host_step(Stage::Open, key, 0).map(|()| sizes)
    }

    fn fetch(&self, key: u8) -> Result<(), String> {
        self.host_step(Stage::Fetch, key, 0)
    }

    fn discard(&self, _: u8) {}

    fn close(&self, _: u8) {}

    fn report(&self, _: u8) -> Option<KeyReport> {
        self.report.lock().clone()
    }
}

pub struct Setup {
    pub config: Config,
    pub devices: usize,
    /// That of the first device.
    pub patience: Option<Duration>,
    pub batch_size: usize,
    pub takes_turns: bool,
}

pub fn setup(devices: usize, budget: u64) -> Setup {
    let mut config = Config::default();
    config.budget = budget;
    Setup { config, devices, patience: None, batch_size: 1, takes_turns: false }
}

impl Setup {
    pub fn start(
        self,
        script: impl Fn(&Step) -> Result<bool, Fault<String>> + Send + Sync + 'static,
    ) -> Rig {
        let (log, batches, bytes, peak_bytes, progress) = Default::default();
        let shared = Arc::new(Shared {
            script: Box::new(script),
            log,
            batches,
            bytes,
            peak_bytes,
            progress,
            report: Mutex::default(),
        });
        let patience = |index| self.patience.filter(|_| index == 0);
        let device = |index| {
            Arc::new(Fake {
                shared: shared.clone(),
                index,
                patience: patience(index),
                batch_size: self.batch_size,
                takes_turns: self.takes_turns,
            }) as Arc<dyn Device<Squares>>
        };
        let devices = (0..self.devices).map(device).collect();
        Rig { engine: Engine::start(self.config, shared.clone(), devices).unwrap(), shared }
    }
}

pub struct Rig {
    pub engine: Engine<Squares>,
    pub shared: Arc<Shared>,
}

/// A critical job with key 0 is express.
pub fn terms(label: &str, key: u8, priority: Priority) -> Terms<u8> {
    let mut terms = Terms::new(key);
    (terms.label, terms.priority) = (label.into(), priority);
    terms.express = key == 0 && priority == Priority::Critical;
    terms
}

impl Rig {
    pub fn try_submit(
        &self,
        terms: Terms<u8>,
        partitions: usize,
    ) -> Result<Ticket<Squares>, Failure<String>> {
        self.engine.submit(Squares(self.shared.clone(), terms, partitions))
    }

    pub fn submit_with(
        &self,
        label: &str,
        key: u8,
        priority: Priority,
        partitions: usize,
    ) -> Ticket<Squares> {
        self.try_submit(terms(label, key, priority), partitions).unwrap()
    }

    pub fn submit(&self, label: &str, partitions: usize) -> Ticket<Squares> {
        self.submit_with(label, 0, Priority::Normal, partitions)
    }

    /// Puts a key on every device.
    pub fn preload(&self, key: u8) {
        for device in 0..self.engine.status().devices.len() {
            let mut terms = terms("preload", key, Priority::Normal);
            terms.device = Some(device);
            assert_proved(self.try_submit(terms, 1).unwrap(), 1);
        }
    }

    /// The steps of one stage so far, in order.
    pub fn steps(&self, stage: Stage) -> Vec<Step> {
        self.shared.log.lock().iter().filter(|step| step.stage == stage).cloned().collect()
    }

    pub fn jobs_at(&self, stage: Stage) -> Vec<String> {
        self.steps(stage).into_iter().map(|step| step.job).collect()
    }

    #[track_caller]
    pub fn await_step(&self, stage: Stage, job: &str) {
        eventually(|| self.steps(stage).iter().any(|step| step.job == job));
    }

    #[track_caller]
    pub fn await_no_reservations(&self) {
        eventually(|| {
            self.engine.status().memory.total() == 0 && self.shared.bytes.load(SeqCst) == 0
        });
    }

    pub fn faults(&self) -> Vec<u64> {
        self.engine.status().devices.iter().map(|device| device.faults).collect()
    }
}

#[track_caller]
pub fn assert_proved(ticket: Ticket<Squares>, partitions: usize) {
    let Finished { outputs, .. } = ticket.wait().unwrap();
    assert_eq!(outputs.len(), partitions);
    assert!(outputs.iter().enumerate().all(|(partition, proof)| is_valid(partition, proof)));
}

/// The timeout turns a wait that would never end into a failure.
#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Holds steps until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn pair() -> (Self, Self) {
        let gate = Self::default();
        (gate.clone(), gate)
    }

    pub fn open(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn hold_if(&self, condition: bool) -> Result<bool, Fault<String>> {
        eventually(|| !condition || self.0.load(SeqCst));
        Ok(true)
    }
}
