//! The host's side of the keys: their sizes, compiled circuits, and copies in pinned memory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{KeySizes, KeyStore};
use cuzk_gpu::internal::{KeyLayout, KeySource, Placement, Query};
use cuzk_gpu::{Key, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use super::budget::{Budget, Ledger, Reservation, SpareMemory};
use super::card_room::CardRoom;
use super::job::ProofJob;
use super::sizing::{Forecast, Sizing, Streaming, leaves_after_one_batch};
use super::threads::on_own_threads;
use crate::keys::{self, CircuitCache, KeyProvider, derived_path, key_path};
use crate::{CircuitId, Config, Error, Kind};

/// The speed that a key's disk is taken to have when the key is placed, in bytes a second: that of an NVMe drive.
const DISK_SPEED: u64 = 3_000_000_000;
/// The least time between giving up two pinned copies. A copy is freed only once the batches that stream from it have
/// ended, and until then the host looks no less short of memory.
const MIN_UNPIN_INTERVAL: Duration = Duration::from_secs(15);

/// The engine's key store, which a service's jobs and devices share.
pub(super) struct Store {
    pub(super) config: Config,
    pub(super) keys: Box<dyn KeyProvider>,
    pub(super) ledger: Ledger,
    /// The first device's prover. What it pins, every card can use, and if its card is lost another pins for it.
    pub(super) prover: Arc<Prover>,
    pub(super) sizing: Sizing,
    /// Grows while any key is being pinned.
    pub(super) pinned_pieces: AtomicU64,
    /// Held while a key is sized, so that each sees what the others have taken.
    sizing_lock: Mutex<()>,
    spare: SpareMemory,
    /// When a copy was last given up for other programs.
    last_unpinned: Mutex<Option<Instant>>,
    /// The least that each preloaded WindowPoSt needs of a card.
    deadline_bytes: Mutex<BTreeMap<CircuitId, u64>>,
    /// The host memory that is set aside for WinningPoSt's key.
    express_key_budget: u64,
    open: Mutex<BTreeMap<CircuitId, Arc<OpenKey>>>,
}

/// A key that the engine has opened and not yet closed.
pub(super) struct OpenKey {
    pub(super) compiled: Arc<CompiledCircuit>,
    /// The layout that the key was opened and sized with. If a derived key is set aside, the original takes no more.
    pub(super) layout: KeyLayout,
    /// Whether loads take the derived key.
    is_derived: AtomicBool,
    /// Whether the key is in a file, from which it can stream.
    pub(super) has_file: bool,
    pub(super) forecast: Forecast,
    /// Counts the devices that have the key: each holds a clone.
    pub(super) on_devices: Arc<()>,
    /// Each of the key's partitions holds a clone, from the start of its synthesis until it is verified.
    pub(super) partitions: Arc<()>,
    first_load: OnceLock<FirstLoad>,
    copy: Mutex<Option<HostCopy>>,
    /// Held while the key is pinned for streaming, so that two devices share one copy.
    pinning: Mutex<()>,
}

/// What the host keeps of a key from its first load on.
struct FirstLoad {
    vk: VerifyingKey<Bls12>,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
    _reservation: Reservation,
}

impl OpenKey {
    pub(super) fn is_on_a_device(&self) -> bool {
        Arc::strong_count(&self.on_devices) > 1
    }

    fn has_been_loaded(&self) -> bool {
        self.first_load.get().is_some()
    }

    pub(super) fn is_derived(&self) -> bool {
        self.is_derived.load(Ordering::Relaxed)
    }

    /// Whether the key is to stream from pinned memory. It may have no copy there at the moment.
    fn streams_from_memory(&self) -> bool {
        self.forecast.to_pin.is_some()
    }

    /// Whether any of the key is in pinned memory now.
    pub(super) fn has_copy(&self) -> bool {
        self.copy.lock().is_some()
    }

    /// Whether the key streams from pinned memory, and its copy is there now.
    pub(super) fn is_on_host(&self) -> bool {
        self.streams_from_memory() && self.has_copy()
    }

    /// Gives up the key's copy in pinned memory, if it has one.
    fn drop_copy(&self) {
        // Unpinning a copy is slow, so it is dropped outside the lock.
        let copy = self.copy.lock().take();
        drop(copy);
    }
}

/// A key that a device has loaded.
pub(super) struct LoadedKey {
    pub(super) key: Key,
    pub(super) verifier: Arc<PreparedVerifyingKey<Bls12>>,
    pub(super) streaming: Option<Streaming>,
}

/// The device that a key is loaded on.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) prover: &'a Prover,
    /// The device's index among the service's devices.
    pub(super) index: usize,
    /// The card's memory just before the load, or `None` on the CPU.
    pub(super) room: Option<CardRoom>,
}

/// A key in pinned memory: what streams of it, or all of it if it is to change places with another.
struct HostCopy {
    source: KeySource,
    _reservation: Reservation,
}

impl Store {
    pub(super) fn new(config: Config, budget: &Budget, provers: &[Arc<Prover>]) -> Self {
        Self {
            keys: keys::provider(&config),
            ledger: Ledger::new(provers[0].pool().clone(), budget),
            prover: provers[0].clone(),
            sizing: Sizing::new(provers, budget, &config),
            sizing_lock: Mutex::default(),
            spare: SpareMemory::new(&config),
            last_unpinned: Mutex::default(),
            deadline_bytes: Mutex::default(),
            express_key_budget: budget.express_bytes(),
            pinned_pieces: AtomicU64::new(0),
            open: Mutex::default(),
            config,
        }
    }

    pub(super) fn get(&self, circuit: CircuitId) -> Result<Arc<OpenKey>, Error> {
        let open = self.open.lock().get(&circuit).cloned();
        open.ok_or_else(|| Error::Internal(format!("the key of {circuit} is not open")))
    }

    /// Makes loads take the original key from now on, until the key is closed.
    pub(super) fn set_derived_aside(&self, circuit: CircuitId, cause: impl Display) {
        let Ok(open) = self.get(circuit) else { return };
        if open.is_derived.swap(false, Ordering::Relaxed) {
            let path = derived_path(&self.config, circuit);
            tracing::warn!(
                %circuit,
                "the derived key {} is set aside, and the original is used: {cause}. \
                 Delete the file, and run `cuzk-daemon derive {circuit}`",
                path.display()
            );
            open.drop_copy();
        }
    }

    /// Sets a circuit's derived key aside if `error` is about it, and says whether it was.
    pub(super) fn blame_derived(&self, circuit: CircuitId, error: &Error) -> bool {
        match error {
            Error::Prover(cuzk_gpu::Error::KeyFile { path, problem })
                if *path == derived_path(&self.config, circuit) =>
            {
                self.set_derived_aside(circuit, format_args!("it {problem}"));
                true
            }
            _ => false,
        }
    }

    /// Runs `attempt`, and once more with the original key if the derived one fails it.
    fn with_fallback_to_original<T>(
        &self,
        circuit: CircuitId,
        attempt: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        match attempt() {
            Err(error) if self.blame_derived(circuit, &error) => attempt(),
            result => result,
        }
    }

    /// Whether B in G1 is loaded. A random blinding does not need it.
    fn has_b_g1(&self) -> bool {
        self.config.tuning.prover.always_b_g1
    }

    /// An open key from the provider, with the sections that its proofs need.
    fn source(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        open: &OpenKey,
    ) -> Result<KeySource, Error> {
        let source = if open.is_derived() {
            self.keys.derived_key(prover, circuit, &open.compiled)?
        } else {
            self.keys.proving_key(prover, circuit, &open.compiled)?
        };
        Ok(if self.has_b_g1() { source } else { source.without(Query::BG1) })
    }

    /// Puts an open key on a device.
    pub(super) fn load(
        &self,
        target: Target<'_>,
        circuit: CircuitId,
        stop: &AtomicBool,
    ) -> Result<LoadedKey, Error> {
        let open = self.get(circuit)?;
        let reservation =
            (!open.has_been_loaded()).then(|| self.ledger.reserve(open.forecast.sizes.host));
        let key =
            self.with_fallback_to_original(circuit, || self.read(target, circuit, &open, stop));
        let path = key_path(&self.config.params_dir, circuit)?;
        let refuse = |problem| Error::Key { path, problem };
        let (key, streaming) = match key {
            Err(Error::Prover(mismatch @ cuzk_gpu::Error::KeyMismatch { .. })) => {
                // The key or the cached circuit is stale, and only the circuit can be made again by the next request.
                CircuitCache::new(&self.config.state_dir, circuit)?.forget();
                return Err(refuse(format!("does not fit {circuit} ({mismatch})")));
            }
            other => other?,
        };
        let first = open.first_load.get_or_init(|| FirstLoad {
            vk: key.verifying_key().clone(),
            verifier: Arc::new(prepare_verifying_key(key.verifying_key())),
            _reservation: reservation.unwrap_or(self.ledger.reserve(0)),
        });
        if first.vk != *key.verifying_key() {
            return Err(refuse("was replaced while it was in use".into()));
        }
        Ok(LoadedKey { key, verifier: first.verifier.clone(), streaming })
    }

    /// Loads a key from its copy, or else from the provider, and says where it streams from.
    fn read(
        &self,
        Target { prover, index, room }: Target<'_>,
        circuit: CircuitId,
        open: &OpenKey,
        stop: &AtomicBool,
    ) -> Result<(Key, Option<Streaming>), Error> {
        let copy = self.pinned_copy(prover, circuit, open)?;
        let streaming =
            if copy.is_some() || !open.has_file { Streaming::Pinned } else { Streaming::File };
        let mut source = match copy {
            Some(copy) => copy,
            None => self.source(prover, circuit, open)?,
        };
        let layout = source.layout().clone();
        layout.check_circuit(&open.compiled)?;

        let room =
            room.map_or(0, |card| card.for_key(circuit.kind, prover.manager().footprint(&layout)));
        // What is pinned was chosen for the expected room, so a little more is not used.
        let expected = open.forecast.rooms[index];
        let room = if room <= expected + expected / 16 { room.min(expected) } else { room };
        let mut workload = self.sizing.workload(circuit.kind, &open.compiled);
        let mut placement = prover.manager().placement(&layout, room, Some(&workload));
        let streamed = placement.streamed_bytes(&layout) as u64;
        if streamed > 0 && streaming == Streaming::File {
            let tuning = &self.config.tuning;
            let is_direct = tuning.direct_reads.unwrap_or_else(|| streamed > self.spare.bytes());
            if is_direct {
                tracing::info!(%circuit, "the key is read past the page cache");
                source = source.reading_directly();
            }
            workload.disk_speed = tuning.prover.disk_speed.or(is_direct.then_some(DISK_SPEED));
            workload.is_one_batch =
                leaves_after_one_batch(circuit.kind, self.open.lock().keys().map(|open| open.kind));
            if workload.disk_speed.is_some() || workload.is_one_batch {
                placement = prover.manager().placement(&layout, room, Some(&workload));
            }
        }
        let key = prover.manager().load_placed(&source, placement, stop)?;
        let streams = key.streamed_bytes() > 0;
        Ok((key, streams.then_some(streaming)))
    }

    /// A key's copy in pinned memory, if it has one, or is to stream from one and the host can spare that.
    fn pinned_copy(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        open: &OpenKey,
    ) -> Result<Option<KeySource>, Error> {
        let _pinning = open.streams_from_memory().then(|| open.pinning.lock());
        let copied = open.copy.lock().as_ref().map(|copy| copy.source.clone());
        let copied = copied.filter(|source| source.layout().is_derived() == open.is_derived());
        if copied.is_some() || !open.streams_from_memory() {
            return Ok(copied);
        }
        let source = match self.pin(prover, circuit, open, open.forecast.to_pin.as_ref()) {
            Err(Error::Prover(shortage @ cuzk_gpu::Error::HostMemory { .. })) if open.has_file => {
                tracing::warn!(%circuit, "the key is not pinned: {shortage}");
                return Ok(None);
            }
            other => other?,
        };
        // The key's own reservation counts these bytes.
        *open.copy.lock() =
            Some(HostCopy { source: source.clone(), _reservation: self.ledger.reserve(0) });
        Ok(Some(source))
    }

    /// Pins the sections that stream under `placement`, or without one, the whole key. It fails if the host cannot
    /// spare that memory, unless the key streams and has no file to stream from.
    fn pin(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        open: &OpenKey,
        placement: Option<&Placement>,
    ) -> Result<KeySource, Error> {
        let layout = &open.layout;
        let needed = placement.map_or(layout.bytes(), |placement| placement.streamed_bytes(layout));
        if (open.has_file || placement.is_none()) && needed as u64 > self.spare.bytes() {
            return Err(cuzk_gpu::Error::HostMemory { needed }.into());
        }
        let note_progress = || {
            self.pinned_pieces.fetch_add(1, Ordering::Relaxed);
        };
        Ok(prover.manager().pin_key(
            &self.source(prover, circuit, open)?,
            placement,
            &note_progress,
        )?)
    }

    /// If other programs are running the host out of memory, gives up one key's copy. WindowPoSt's goes last.
    pub(super) fn yield_to_other_programs(&self) {
        let mut last_unpinned = self.last_unpinned.lock();
        let is_optional = |open: &OpenKey| open.has_file && open.has_copy();
        let mut copies = Vec::from_iter(self.open.lock().clone());
        copies.retain(|(_, open)| is_optional(open));
        let least_urgent = copies.into_iter().min_by_key(|(id, _)| id.kind == Kind::WindowPost);
        if let Some((circuit, open)) = least_urgent
            && last_unpinned.is_none_or(|at| at.elapsed() >= MIN_UNPIN_INTERVAL)
            && self.spare.is_running_out()
        {
            tracing::warn!(%circuit, "the host is short of memory, so the key is unpinned, and is read from its file");
            *last_unpinned = Some(Instant::now());
            open.drop_copy();
        }
    }

    /// Has each card hold the least memory that an open circuit needs, if it is a WindowPoSt.
    pub(super) fn keep_memory_for(&self, circuit: CircuitId) {
        if circuit.kind == Kind::WindowPost
            && let Ok(open) = self.get(circuit)
        {
            self.deadline_bytes.lock().insert(circuit, open.forecast.sizes.least);
        }
    }

    /// Stops the cards from holding memory for a circuit.
    pub(super) fn keep_no_memory_for(&self, circuit: CircuitId) {
        self.deadline_bytes.lock().remove(&circuit);
    }

    /// Each preloaded WindowPoSt, with the least that it needs of a card.
    pub(super) fn deadlines(&self) -> BTreeMap<CircuitId, u64> {
        self.deadline_bytes.lock().clone()
    }
}

impl Store {
    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    fn open_key(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let offer = self.keys.check(&self.prover, circuit)?;
        let compiled = Arc::new(CircuitCache::new(&self.config.state_dir, circuit)?.get()?);
        let mut layout = KeyLayout::of(&compiled);
        if offer.has_derived {
            layout = layout.derived();
        }
        if !self.has_b_g1() {
            layout = layout.without(Query::BG1);
        }
        let _sizing = self.sizing_lock.lock();
        let other_keys_bytes =
            self.open.lock().values().map(|other| other.forecast.sizes.host).sum();
        let forecast = self.sizing.forecast(
            circuit.kind,
            &compiled,
            &layout,
            offer.is_in_files,
            other_keys_bytes,
            &self.spare,
        );
        let mut sizes = forecast.sizes;
        let key = OpenKey {
            compiled,
            layout,
            is_derived: offer.has_derived.into(),
            has_file: offer.is_in_files,
            forecast,
            on_devices: Arc::default(),
            partitions: Arc::default(),
            first_load: OnceLock::new(),
            copy: Mutex::default(),
            pinning: Mutex::default(),
        };
        self.open.lock().insert(circuit, Arc::new(key));
        if circuit.kind == Kind::WinningPost {
            // Its memory is set aside, on the cards and, unless the budget is tiny, on the host.
            sizes.device = 0;
            sizes.working = 0;
            sizes.copy = 0;
            if sizes.host <= self.express_key_budget {
                sizes.host = 0;
            }
        }
        Ok(sizes)
    }

    fn pin_copy(&self, circuit: CircuitId) -> Result<(), Error> {
        let open = self.get(circuit)?;
        let reservation = self.ledger.reserve(open.forecast.sizes.copy);
        let source = self
            .with_fallback_to_original(circuit, || self.pin(&self.prover, circuit, &open, None))?;
        *open.copy.lock() = Some(HostCopy { source, _reservation: reservation });
        Ok(())
    }
}

impl KeyStore<ProofJob> for Store {
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        on_own_threads(|| self.open_key(circuit))
    }

    fn fetch(&self, circuit: CircuitId) -> Result<(), Error> {
        on_own_threads(|| self.pin_copy(circuit))
    }

    fn discard(&self, circuit: CircuitId) {
        if let Ok(open) = self.get(circuit) {
            open.drop_copy();
        }
    }

    fn close(&self, circuit: CircuitId) {
        // Unpinning a copy is slow, so it is dropped outside the lock.
        let closed = self.open.lock().remove(&circuit);
        drop(closed);
    }
}
