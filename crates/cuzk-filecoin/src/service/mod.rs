//! From a request to a verified proof.

mod fault_record;
mod front;
mod roster;
mod stand_ins;
mod status;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use cuzk_core::{Engine, JobId, Lane, ServiceRefusal, Span};
use cuzk_gpu::internal::CardStep;
use parking_lot::Mutex;

use crate::jobs::{self, Goal, ProofJob, Refused, Reply, Threads};
use crate::keys::{self, KeyPart, compiled_circuit};
use crate::residency::{KeyPlace, Residency};
use crate::synthetic::Recipe;
use crate::{CircuitId, Config, Error, Kind, Proved, Request, Route, SectorSize, Ticket};
use fault_record::FaultRecord;
pub use front::Front;
use roster::Roster;
pub use status::Status;

/// The labels of the jobs that a service makes itself.
const PRELOAD: &str = "preload";
const TEST: &str = "self-test";

/// A device's index, and how a trial has gone on it.
type Tested = (usize, Result<Proved, Error>);

/// A prover for all four kinds, on one or more devices. Share it between threads.
pub struct Service {
    engine: Engine<ProofJob>,
    residency: Arc<Residency>,
    threads: Arc<Threads>,
    /// One for each card.
    faults: Vec<FaultRecord>,
    roster: Roster,
    /// The circuits that [`Proving::prepare`] has compiled.
    prepared: Mutex<BTreeSet<CircuitId>>,
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("devices", &self.residency.slots().len())
            .finish_non_exhaustive()
    }
}

impl Service {
    /// Opens the devices and starts the engine. Keys are loaded when they are first needed.
    pub fn start(config: Config) -> Result<Self, Error> {
        let threads = Arc::new(Threads::start(config.threads)?);
        let mut scheduler = config.scheduler.clone();
        scheduler.tuning = config.tuning.scheduler;
        scheduler.synthesis_threads = match config.route {
            Route::Compiled => 2,
            // The stock gadgets use one thread a partition, where a native witness uses all of them.
            Route::Assignment => threads.of(Lane::Background).current_num_threads(),
        };
        let (residency, engine) = Residency::start(config, scheduler)?;
        let (config, cards) = (residency.config(), residency.cards());
        let faults = cards.iter().map(|card| FaultRecord::open(&config.state_dir, &card.info.uuid));
        let (faults, roster) = (faults.collect(), Roster::check(config, &cards)?);
        let this = Self { engine, residency, threads, faults, roster, prepared: Mutex::default() };
        for name in &this.config().post_cards {
            match this.device_named(name) {
                Ok(device) => this.engine.keep_for_deadlines(device).map_err(Error::internal)?,
                // The PoSts have the other cards.
                Err(error) => {
                    tracing::error!(%error, "a card that is kept for PoSts is not in use")
                }
            }
        }
        Ok(this)
    }

    /// The index of the card with this ordinal or UUID.
    fn device_named(&self, name: &str) -> Result<usize, Error> {
        let cards = self.residency.cards();
        cards.iter().position(|card| card.info.is_named(name)).ok_or_else(|| {
            let names =
                cards.iter().map(|card| format!("{} ({})", card.info.ordinal, card.info.uuid));
            let names = names.reduce(|a, b| format!("{a}, {b}")).unwrap_or("none".into());
            Error::UnknownName { name: name.into(), expected: format!("the cards in use: {names}") }
        })
    }

    /// Checks `request`, proves it and verifies the proof. It blocks until then; call it from several
    /// threads to keep the devices busy.
    pub fn prove(&self, request: Request) -> Result<Proved, Error> {
        self.submit(request)?.wait()
    }

    /// Queues `request` and returns at once, unless the queue is full.
    pub fn submit(&self, request: Request) -> Result<Ticket, Error> {
        self.queue(self.job(Goal::Proof(request))?)
    }

    fn job(&self, goal: Goal) -> Result<ProofJob, Error> {
        ProofJob::new(goal, self.residency.clone(), self.threads.clone())
    }

    fn queue(&self, job: ProofJob) -> Result<Ticket, Error> {
        Ticket::of(|reply| jobs::submit(&self.engine, job, reply))
    }

    /// Queues a job of the service's own, which a full queue does not refuse.
    fn queue_own(&self, mut job: ProofJob) -> Result<Ticket, Error> {
        job.terms.is_exempt = true;
        self.queue(job)
    }

    /// For a fleet's worker: queues one partition, from the share of its request that a front has made.
    #[doc(hidden)]
    pub fn submit_share(&self, share: Request, partition: usize) -> Result<Ticket, Error> {
        self.queue(self.job(Goal::Partition(share, partition))?)
    }

    /// Proves a request on one device, which is counted as in a [`Status`].
    #[doc(hidden)]
    pub fn prove_on(&self, request: Request, device: usize) -> Result<Proved, Error> {
        let mut job = self.job(Goal::Proof(request))?;
        job.terms.device = Some(device);
        self.queue(job)?.wait()
    }

    /// What it was started with.
    #[doc(hidden)]
    pub fn config(&self) -> &Config {
        self.residency.config()
    }

    /// Checks that these circuits' keys are trusted and fit a device, without loading them. Where the host cannot
    /// pin what streams of them all, the earlier ones are pinned.
    #[doc(hidden)]
    pub fn open(&self, circuits: &[CircuitId]) -> Result<(), Error> {
        let open = |&circuit| self.queue_own(self.job(Goal::OpenKey(circuit))?)?.wait().map(drop);
        circuits.iter().try_for_each(open)
    }

    /// Goes as far towards a proof as is possible without loading the key, and so meets any lack of memory
    /// that a request would. Returns where the key would lie.
    #[doc(hidden)]
    pub fn rehearse(&self, circuit: CircuitId) -> Result<KeyPlace, Error> {
        self.queue_own(self.job(Goal::Rehearsal(trial(circuit, PRELOAD)?))?)?.wait()?;
        self.residency.forecast(circuit)
    }

    /// Ends a job, and frees its memory once the steps under way are done. Returns whether its proving
    /// had begun, or `None` if it is already over.
    pub fn cancel(&self, job: JobId) -> Option<bool> {
        self.engine.cancel(job)
    }

    /// Loads these circuits' keys and proves one partition with each on every device, so that a first
    /// request finds all memory in place. Keys that do not fit a card together stay in host memory, as
    /// far as the budget allows, and the last of them stays on the card. From then on each card holds the least memory
    /// that a WindowPoSt among them needs, so that no other program can take it.
    pub fn preload(&self, circuits: &[CircuitId]) -> Result<(), Error> {
        // WinningPoSt's key is small and cannot wait, so it is in place before a large one is even hashed.
        let (winning, others): (Vec<_>, Vec<_>) =
            circuits.iter().partition(|circuit| circuit.kind == Kind::WinningPost);
        for circuits in [winning, others] {
            // With all keys open before any loads, the scheduler sees which of them need copies.
            self.open(&circuits)?;
            for &circuit in &circuits {
                self.residency.keep_memory_for(circuit);
                self.warm_up(circuit)?;
                self.residency.prepare_standby(circuit);
            }
        }
        Ok(())
    }

    /// Succeeds if any device does: the key may be too large for others, or they may be out of service.
    fn warm_up(&self, circuit: CircuitId) -> Result<(), Error> {
        // Nothing of it would stay on the other devices, and each might read all of it.
        if self.residency.only_passes_through(circuit) {
            let job = self.job(Goal::Partition(trial(circuit, PRELOAD)?, 0))?;
            return self.queue_own(job)?.wait().map(drop);
        }
        let outcomes = self.try_on_each_device(trial(circuit, PRELOAD)?).into_iter();
        let outcomes = outcomes.map(|(_, outcome)| outcome.map(drop));
        outcomes.reduce(|first, next| first.or_else(|error| next.or(Err(error)))).unwrap_or(Ok(()))
    }

    /// Proves the first partition of `request` on all devices at once.
    fn try_on_each_device(&self, request: Request) -> Vec<Tested> {
        let tickets = Vec::from_iter((0..self.residency.slots().len()).map(|device| {
            let mut job = self.job(Goal::Partition(request.clone(), 0))?;
            job.terms.device = Some(device);
            self.queue_own(job)
        }));
        tickets.into_iter().map(|ticket| ticket?.wait()).enumerate().collect()
    }

    /// Frees a key on every device and on the host, unless a job needs it.
    pub fn evict(&self, circuit: CircuitId) -> Result<(), Error> {
        self.engine.evict(circuit).map_err(|in_use| Error::InUse { circuit, jobs: in_use.jobs })?;
        self.residency.keep_no_memory_for(circuit);
        Ok(())
    }

    /// What the service holds and is doing. It never waits for a job or a device.
    pub fn status(&self) -> Status {
        let places = self.residency.places();
        let mut cards = self.residency.cards();
        cards
            .iter_mut()
            .zip(&self.faults)
            .for_each(|(card, record)| card.earlier_faults = record.earlier);
        Status {
            engine: self.engine.status(),
            derived: places
                .iter()
                .filter(|place| place.is_derived)
                .map(|place| place.circuit)
                .collect(),
            cards,
            missing_cards: self.roster.missing(),
            workers: self.residency.slots().into_iter().sum(),
            pool_bytes: self.residency.pool_bytes(),
            budget: self.residency.budget().clone(),
            allows_dev_keys: self.config().allow_dev_keys,
            is_front: false,
            places,
            pinned_bytes: self.residency.pinned_bytes(),
        }
    }

    /// The last thousand steps or so, in the order in which they began.
    pub fn timeline(&self) -> Vec<Span<CircuitId>> {
        self.engine.timeline()
    }

    /// How long the disk reads for each partition of a full queue, if a circuit's key is loaded and streams from its file.
    #[doc(hidden)]
    pub fn reading_time(&self, circuit: CircuitId) -> Option<std::time::Duration> {
        self.residency.reading_time(circuit)
    }

    /// What each device has done lately, by its card's own clock.
    #[doc(hidden)]
    pub fn card_steps(&self) -> Vec<Vec<CardStep>> {
        self.residency.card_steps()
    }
}

/// A request that is quick to make, and that nobody has sent.
fn trial(circuit: CircuitId, label: &str) -> Result<Request, Error> {
    Ok(Request { label: label.into(), ..Recipe::smallest(circuit).synthetic_request()? })
}

/// What a server needs of a [`Service`] or a [`Front`]. A method without a comment does what [`Service`]'s does.
#[allow(missing_docs)]
pub trait Proving: Send + Sync + 'static {
    /// Queues a request for which no thread waits.
    fn submit_then(&self, request: Request, reply: Reply) -> Result<JobId, Refused>;
    fn submit(&self, request: Request) -> Result<Ticket, Error> {
        Ticket::of(|reply| self.submit_then(request, reply))
    }
    fn cancel(&self, job: JobId) -> Option<bool>;
    fn preload(&self, circuits: &[CircuitId]) -> Result<(), Error>;
    /// The circuits that have keys, or an error if none has. It does the slow work that their first requests would
    /// otherwise wait for.
    fn prepare(&self) -> Result<Vec<CircuitId>, Error>;
    /// Proves and verifies a constructed request's partition on each device. One that takes no such work now is
    /// [`Error::Unavailable`].
    fn test(&self, circuit: CircuitId) -> Result<Vec<Tested>, Error>;
    /// Drains or resumes the card with this ordinal or UUID. A missing card that is drained is no longer expected.
    fn set_drained(&self, card: &str, is_drained: bool) -> Result<(), Error>;
    /// Writes the cards' counts of faults to the state directory, if they have grown.
    fn record_faults(&self) {}
    fn evict(&self, circuit: CircuitId) -> Result<(), Error>;
    fn status(&self) -> Status;
    fn timeline(&self) -> Vec<Span<CircuitId>>;
}

impl Proving for Service {
    fn submit_then(&self, request: Request, reply: Reply) -> Result<JobId, Refused> {
        jobs::submit(&self.engine, self.job(Goal::Proof(request))?, reply)
    }

    fn cancel(&self, job: JobId) -> Option<bool> {
        self.cancel(job)
    }

    fn preload(&self, circuits: &[CircuitId]) -> Result<(), Error> {
        self.preload(circuits)
    }

    fn prepare(&self) -> Result<Vec<CircuitId>, Error> {
        let config = self.config();
        let circuits = keys::require_any(config, KeyPart::Proving)?;
        for &circuit in &circuits {
            // At 32 GiB, PoRep's circuit takes ten seconds to compile and Snap's a minute.
            let is_slow =
                matches!(circuit.kind, Kind::PoRep | Kind::Snap) && circuit.size > SectorSize::KiB2;
            if is_slow && self.prepared.lock().insert(circuit) {
                compiled_circuit(&config.state_dir, circuit)?;
            }
        }
        Ok(circuits)
    }

    fn test(&self, circuit: CircuitId) -> Result<Vec<Tested>, Error> {
        Ok(self.try_on_each_device(trial(circuit, TEST)?))
    }

    fn set_drained(&self, card: &str, is_drained: bool) -> Result<(), Error> {
        const RESTART: &str = "only a restart of the daemon opens it again";
        let mut missing = self.roster.missing().into_iter();
        if let Some(card) = missing.find(|name| name.eq_ignore_ascii_case(card)) {
            let refusal = || Error::Engine(format!("card {card} is missing, and {RESTART}"));
            return is_drained.then(|| self.roster.forget(&card)).ok_or_else(refusal);
        }
        let device = self.device_named(card)?;
        let outcome =
            if is_drained { self.engine.drain(device) } else { self.engine.resume(device) };
        outcome.map_err(|refusal| {
            let advice = match refusal {
                ServiceRefusal::LastDevice => "drain the host instead",
                _ => RESTART,
            };
            Error::Engine(format!("card {card} stays as it is: {refusal}; {advice}"))
        })
    }

    fn record_faults(&self) {
        for (record, device) in self.faults.iter().zip(self.engine.status().devices) {
            record.update(device.faults);
        }
    }

    fn evict(&self, circuit: CircuitId) -> Result<(), Error> {
        self.evict(circuit)
    }

    fn status(&self) -> Status {
        self.status()
    }

    fn timeline(&self) -> Vec<Span<CircuitId>> {
        self.timeline()
    }
}
