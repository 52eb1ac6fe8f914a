//! Where each key lies: original or derived, and what of it is on each card, in pinned memory and in its file.
//!
//! An open key has one [state](state::KeyState), which only this module can reach. `sizing`, `pinning` and `batching` work out
//! where the key should lie, and `upkeep` has them do so again as other programs and derived keys come and go. The state
//! reports the difference to the scheduler, which keeps the one budget and orders the `moves`: pin and unpin, place and
//! lift. The provers are private too, so the rest of the crate proves through a [`Lease`] and can move nothing.

mod activity;
mod batching;
mod card_room;
mod device;
mod form;
mod host_memory;
mod moves;
mod pinning;
mod sizing;
mod standby;
mod state;
mod timing;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use cuzk_core::{Device, Engine};
use cuzk_gpu::internal::{CardStep, ReadRing, Traffic};
use cuzk_gpu::{Backend, CardInfo, PooledBuffer};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use crate::keys::{self, KeyProvider};
use crate::{CircuitId, Config, Error, Kind};
pub use card_room::FOR_EXPRESS;
use card_room::Site;
pub(crate) use device::{KeyedJob, Lease, Unfinished};
pub(crate) use form::Provenance;
pub use host_memory::Budget;
use host_memory::HostMemory;
pub(crate) use sizing::{PartitionSize, verifier_bytes};
use state::OpenKey;
pub use state::{KeyPlace, Streaming};

/// A service's devices, and its keys on them.
pub(crate) struct Residency {
    config: Config,
    provider: Box<dyn KeyProvider>,
    /// What the first one pins, every card can use. If its card is lost, another pins for it.
    sites: Vec<Site>,
    host: HostMemory,
    /// Every card reads key files through this.
    ring: ReadRing,
    /// In the order in which they were opened, which is that in which they get pinned memory.
    open: Mutex<Vec<Arc<OpenKey>>>,
    /// The least that each preloaded WindowPoSt needs of a card.
    deadline_bytes: Mutex<BTreeMap<CircuitId, u64>>,
    /// Each job of the deadline lane holds a clone.
    deadlines: Arc<()>,
    /// Dropping these ends the upkeep's threads.
    upkeep: OnceLock<Vec<mpsc::Sender<()>>>,
}

/// A card in use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Card {
    /// What it is.
    pub info: CardInfo,
    /// The memory that no program used a moment ago.
    pub free_bytes: u64,
    /// What has moved for it since the start.
    #[doc(hidden)]
    pub traffic: Traffic,
    /// The bytes that its link moved in a second, at the start.
    #[doc(hidden)]
    pub link_speed: u64,
    /// Its faults under earlier processes with this state directory.
    #[doc(hidden)]
    pub earlier_faults: u64,
}

/// What a job may know of its key.
pub(crate) struct KeyFacts {
    pub(crate) compiled: Arc<CompiledCircuit>,
    pub(crate) is_on_a_device: bool,
    /// Each of the key's partitions holds a clone, from the start of its synthesis until it is verified.
    pub(crate) partitions: Arc<()>,
}

impl Residency {
    /// Opens the devices, and starts an engine over them. Only that engine can order a key's moves.
    pub(crate) fn start<J: KeyedJob>(
        config: Config,
        scheduler: cuzk_core::Config,
    ) -> Result<(Arc<Self>, Engine<J>), Error> {
        start_global_threads()?;
        let cards = config.backends()?.iter().filter(|&&backend| backend != Backend::Cpu).count();
        let host = HostMemory::new(&config, cards);
        let ring = host.budget.ring_bytes(cards) as usize;
        let ring = ReadRing::new(ring, config.tuning.prover.disk_speed);
        let provers = config.open_provers(usize::MAX, Some(&ring))?;
        let sites = provers.into_iter().map(|prover| Site::new(prover, &config));
        let this = Arc::new(Self {
            provider: keys::provider(&config),
            sites: sites.collect::<Result<_, _>>()?,
            host,
            ring,
            open: Mutex::default(),
            deadline_bytes: Mutex::default(),
            deadlines: Arc::default(),
            upkeep: OnceLock::new(),
            config,
        });
        this.upkeep.set(upkeep::start(&this)?).ok();
        let device =
            |index| Arc::new(device::SiteDevice(this.clone(), index)) as Arc<dyn Device<J>>;
        let devices = (0..this.sites.len()).map(device).collect();
        let store = Arc::new(device::Store(this.clone()));
        let engine = Engine::start(this.host.budget.apply(scheduler, cards), store, devices);
        Ok((this, engine.map_err(Error::internal)?))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn provider(&self) -> &dyn KeyProvider {
        &*self.provider
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.host.budget
    }

    pub(crate) fn has_cards(&self) -> bool {
        self.sites[0].prover.card().is_some()
    }

    fn keys(&self) -> Vec<Arc<OpenKey>> {
        self.open.lock().clone()
    }

    fn key(&self, circuit: CircuitId) -> Result<Arc<OpenKey>, Error> {
        let key = self.open.lock().iter().find(|key| key.circuit == circuit).cloned();
        key.ok_or_else(|| Error::Internal(format!("the key of {circuit} is not open")))
    }

    pub(crate) fn facts(&self, circuit: CircuitId) -> Result<KeyFacts, Error> {
        let key = self.key(circuit)?;
        let is_on_a_device = !key.state.lock().seats.is_empty();
        Ok(KeyFacts {
            compiled: key.compiled.clone(),
            is_on_a_device,
            partitions: key.partitions.clone(),
        })
    }

    /// A buffer of `len` scalars for a partition that the budget holds. The pool's idle buffers keep to what is left.
    pub(crate) fn take_buffer(&self, len: usize) -> Result<PooledBuffer, Error> {
        let prover = &self.sites[0].prover;
        let idle = prover.pool().take_idle(len);
        self.trim_pool();
        let buffer = idle.map_or_else(|| prover.pool().take(len), Ok)?;
        prover.manager().throttle();
        Ok(buffer)
    }

    /// Frees the idle buffers that the budget has no room for. Call it before taking what the budget has reserved.
    fn trim_pool(&self) {
        let unreserved = self.host.unreserved.load(Ordering::Relaxed);
        self.sites[0].prover.pool().shrink_idle_to(unreserved as usize);
    }

    /// Derivations beside this service pause for as long as the result is kept.
    pub(crate) fn announce_deadline(&self) -> Arc<()> {
        self.deadlines.clone()
    }

    /// Has each card hold the least memory that an open circuit needs, if it is a WindowPoSt.
    pub(crate) fn keep_memory_for(&self, circuit: CircuitId) {
        if let (Kind::WindowPost, Ok(key)) = (circuit.kind, self.key(circuit)) {
            let least = key.state.lock().forecast.sizes.least;
            self.deadline_bytes.lock().insert(circuit, least);
        }
    }

    /// Stops the cards from holding memory for a circuit.
    pub(crate) fn keep_no_memory_for(&self, circuit: CircuitId) {
        self.deadline_bytes.lock().remove(&circuit);
    }

    /// Where each open key lies. Like the methods below, it never waits for a move or a device.
    pub(crate) fn places(&self) -> Vec<KeyPlace> {
        self.keys().iter().map(|key| key.state.lock().place(key.circuit)).collect()
    }

    /// Where an open key would lie once it had made all of its moves.
    pub(crate) fn forecast(&self, circuit: CircuitId) -> Result<KeyPlace, Error> {
        Ok(self.key(circuit)?.state.lock().forecast_place(circuit))
    }

    /// Whether an open key will be read from its file by the card that needs it, and will then leave that card again.
    pub(crate) fn only_passes_through(&self, circuit: CircuitId) -> bool {
        self.leaves_after_one_batch(circuit.kind)
            && self.forecast(circuit).is_ok_and(|place| place.streaming == Some(Streaming::File))
    }

    /// How long the disk reads for each partition of a full queue, if the cards that have a key read any of it. Their
    /// batches share one pass.
    pub(crate) fn reading_time(&self, circuit: CircuitId) -> Option<Duration> {
        let seats = self.key(circuit).ok()?.state.lock().seats.clone();
        let batches = Vec::from_iter(seats.values().map(|seat| seat.batching.lock().clone()));
        let partitions: usize = batches.iter().map(|own| own.sizes.end()).sum();
        Some(batches.iter().filter_map(|own| own.reading).max()? / partitions as u32)
    }

    /// The cards, without their earlier faults.
    pub(crate) fn cards(&self) -> Vec<Card> {
        let card = |site: &Site| {
            Some(Card {
                info: site.prover.card()?.clone(),
                free_bytes: site.free_bytes.load(Ordering::Relaxed),
                traffic: site.prover.manager().traffic(),
                link_speed: site.prover.manager().link_speed()?,
                earlier_faults: 0,
            })
        };
        self.sites.iter().filter_map(card).collect()
    }

    /// For each device, how many partitions it works on at once.
    pub(crate) fn slots(&self) -> Vec<usize> {
        let largest_batch = |site| {
            self.seats_on(site).iter().map(|(_, seat)| *seat.batching.lock().sizes.end()).max()
        };
        let slots = |site| self.config.workers_per_device * largest_batch(site).unwrap_or(1);
        (0..self.sites.len()).map(slots).collect()
    }

    pub(crate) fn pool_bytes(&self) -> u64 {
        self.sites[0].prover.pool().allocated_bytes() as u64
    }

    /// All pinned memory: the pool, the keys' copies, the ring that reads them, and each card's vector.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        let copies: u64 = self.places().iter().map(|place| place.pinned_bytes).sum();
        let provers = self.sites.iter().flat_map(|site| [&site.prover, &site.express]);
        let staging: usize = provers.map(|prover| prover.manager().staging_bytes()).sum();
        let buffers = (staging + self.ring.allocated_bytes()) as u64;
        if self.has_cards() { self.pool_bytes() + copies + buffers } else { 0 }
    }

    /// What each device has done lately, by its card's own clock.
    pub(crate) fn card_steps(&self) -> Vec<Vec<CardStep>> {
        self.sites.iter().map(|site| site.prover.manager().recent_steps()).collect()
    }
}

/// Starts rayon's global threads, unless they are running. Rayon tries that once only, so if it were left to a job and
/// the system refused a thread just then, every later job would fail too.
fn start_global_threads() -> Result<(), Error> {
    match rayon::ThreadPoolBuilder::new().build_global() {
        // The error for threads that are running has no source.
        Err(error) if std::error::Error::source(&error).is_some() => Err(Error::internal(error)),
        _ => Ok(()),
    }
}
