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

use super::budget::{Budget, Ledger, Spare, Use};
use super::card_room::CardRoom;
use super::job::ProofJob;
use super::sizing::{Forecast, Sizing, Streaming};
use super::threads::on_own_threads;
use crate::keys::{self, CircuitCache, KeyProvider, derived_path, key_path};
use crate::{CircuitId, Config, Error, Kind};

/// The speed that a key's disk is taken to have when the key is placed, in bytes a second: that of an NVMe drive.
const DISK_SPEED: u64 = 3_000_000_000;
/// A copy is freed only once the batches that stream from it have ended, so the next one is not given up before.
const TIME_TO_UNPIN: Duration = Duration::from_secs(15);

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
    sizing_turn: Mutex<()>,
    spare: Spare,
    /// When a copy was last given up for other programs.
    last_unpinned: Mutex<Option<Instant>>,
    /// The least that each preloaded WindowPoSt needs of a card.
    deadline_bytes: Mutex<BTreeMap<CircuitId, u64>>,
    for_express_key: u64,
    open: Mutex<BTreeMap<CircuitId, Arc<OpenKey>>>,
}

pub(super) struct OpenKey {
    pub(super) compiled: Arc<CompiledCircuit>,
    /// The layout that it was opened and sized with. If a derived key is set aside, the original takes no more.
    pub(super) layout: KeyLayout,
    /// Whether loads take the derived key.
    is_derived: AtomicBool,
    pub(super) has_file: bool,
    pub(super) forecast: Forecast,
    /// Each device that has the key holds a clone.
    pub(super) on_devices: Arc<()>,
    first_load: OnceLock<FirstLoad>,
    copy: Mutex<Option<HostCopy>>,
    /// Held while the key is pinned for streaming, so that two devices share one copy.
    pinning: Mutex<()>,
}

/// What the host keeps of a key from its first load on.
struct FirstLoad {
    vk: VerifyingKey<Bls12>,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
    _use: Use,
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

    fn is_pinned(&self) -> bool {
        self.forecast.to_pin.is_some()
    }

    pub(super) fn has_copy(&self) -> bool {
        self.copy.lock().is_some()
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.is_pinned() && self.has_copy()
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
    /// Its place among the service's devices.
    pub(super) index: usize,
    /// `None` on the CPU.
    pub(super) room: Option<CardRoom>,
}

/// A key in pinned memory: what streams of it, or all of it if it is to change places with another.
struct HostCopy {
    source: KeySource,
    _use: Use,
}

impl Store {
    pub(super) fn new(config: Config, budget: &Budget, provers: &[Arc<Prover>]) -> Self {
        Self {
            keys: keys::provider(&config),
            ledger: Ledger::new(provers[0].pool().clone(), budget),
            prover: provers[0].clone(),
            sizing: Sizing::new(provers, budget, &config),
            sizing_turn: Mutex::default(),
            spare: Spare::new(&config),
            last_unpinned: Mutex::default(),
            deadline_bytes: Mutex::default(),
            for_express_key: budget.for_express(),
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
            // Unpinning a copy is slow, so it is dropped outside the lock.
            let copy = open.copy.lock().take();
            drop(copy);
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
    fn falling_back<T>(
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
        let source = match open.is_derived() {
            true => self.keys.derived_key(prover, circuit, &open.compiled),
            false => self.keys.proving_key(prover, circuit, &open.compiled),
        }?;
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
        let first_use =
            (!open.has_been_loaded()).then(|| self.ledger.begin_use(open.forecast.sizes.host));
        let key = self.falling_back(circuit, || self.read(target, circuit, &open, stop));
        let path = key_path(&self.config.params_dir, circuit)?;
        let refuse = |problem| Error::Key { path, problem };
        let (key, streaming) = match key {
            Err(Error::Prover(mismatch @ cuzk_gpu::Error::KeyMismatch { .. })) => {
                // Either is stale, and the circuit is the one that the next request can make again.
                CircuitCache::new(&self.config.state_dir, circuit)?.forget();
                return Err(refuse(format!("does not fit {circuit} ({mismatch})")));
            }
            other => other?,
        };
        let first = open.first_load.get_or_init(|| FirstLoad {
            vk: key.verifying_key().clone(),
            verifier: Arc::new(prepare_verifying_key(key.verifying_key())),
            _use: first_use.unwrap_or(self.ledger.begin_use(0)),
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
        let copy = self.copy_of(prover, circuit, open)?;
        let streaming =
            if copy.is_some() || !open.has_file { Streaming::Pinned } else { Streaming::File };
        let mut source = copy.map_or_else(|| self.source(prover, circuit, open), Ok)?;
        let layout = source.layout().clone();
        layout.check_circuit(&open.compiled)?;

        let room = room.map_or(0, |card| card.for_key(circuit.kind, prover.footprint(&layout)));
        // What is pinned was chosen for the expected room, so a little more is not used.
        let expected = open.forecast.rooms[index];
        let room = if room <= expected + expected / 16 { room.min(expected) } else { room };
        let mut workload = self.sizing.workload(circuit.kind, &open.compiled);
        let mut placement = prover.placement(&layout, room, Some(&workload));
        let streamed = placement.streamed_bytes(&layout) as u64;
        if streamed > 0 && streaming == Streaming::File {
            let tuning = &self.config.tuning;
            let is_direct = tuning.direct_reads.unwrap_or_else(|| streamed > self.spare.bytes());
            if is_direct {
                tracing::info!(%circuit, "the key is read past the page cache");
                source = source.reading_directly();
            }
            workload.disk_speed = tuning.prover.disk_speed.or(is_direct.then_some(DISK_SPEED));
            if workload.disk_speed.is_some() {
                placement = prover.placement(&layout, room, Some(&workload));
            }
        }
        let key = prover.load_placed(&source, placement, stop)?;
        let streams = key.streamed_bytes() > 0;
        Ok((key, streams.then_some(streaming)))
    }

    /// A key's copy in pinned memory, if it has one, or is to stream from one and the host can spare that.
    fn copy_of(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        open: &OpenKey,
    ) -> Result<Option<KeySource>, Error> {
        let _pinning = open.is_pinned().then(|| open.pinning.lock());
        let copied = open.copy.lock().as_ref().map(|copy| copy.source.clone());
        let copied = copied.filter(|source| source.layout().is_derived() == open.is_derived());
        if copied.is_some() || !open.is_pinned() {
            return Ok(copied);
        }
        let source = match self.pin(prover, circuit, open, open.forecast.to_pin.as_ref()) {
            Err(Error::Prover(shortage @ cuzk_gpu::Error::HostMemory { .. })) if open.has_file => {
                tracing::warn!(%circuit, "the key is not pinned: {shortage}");
                return Ok(None);
            }
            other => other?,
        };
        // These bytes are among the key's own.
        *open.copy.lock() =
            Some(HostCopy { source: source.clone(), _use: self.ledger.begin_use(0) });
        Ok(Some(source))
    }

    /// Pins what streams with a `placement`, or else the whole key. If the key has a file, the host must be able to
    /// spare that.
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
        let count_piece = || {
            self.pinned_pieces.fetch_add(1, Ordering::Relaxed);
        };
        Ok(prover.pin_key(&self.source(prover, circuit, open)?, placement, &count_piece)?)
    }

    /// If other programs are running the host out of memory, gives up one key's copy. WindowPoSt's goes last.
    pub(super) fn yield_to_other_programs(&self) {
        let mut last_unpinned = self.last_unpinned.lock();
        let is_optional = |open: &OpenKey| open.has_file && open.has_copy();
        let mut copies = Vec::from_iter(self.open.lock().clone());
        copies.retain(|(_, open)| is_optional(open));
        let least_urgent = copies.into_iter().min_by_key(|(id, _)| id.kind == Kind::WindowPost);
        if let Some((circuit, open)) = least_urgent
            && last_unpinned.is_none_or(|at| at.elapsed() >= TIME_TO_UNPIN)
            && self.spare.is_running_out()
        {
            tracing::warn!(%circuit, "the host is short of memory, so the key is unpinned, and is read from its file");
            *last_unpinned = Some(Instant::now());
            let copy = open.copy.lock().take();
            drop(copy);
        }
    }

    /// Has each card hold the least memory that an open circuit needs, if it is a WindowPoSt.
    pub(super) fn keep_memory_for(&self, circuit: CircuitId) {
        if let (Kind::WindowPost, Ok(open)) = (circuit.kind, self.get(circuit)) {
            self.deadline_bytes.lock().insert(circuit, open.forecast.sizes.least);
        }
    }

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
        let _sizing = self.sizing_turn.lock();
        let taken = self.open.lock().values().map(|other| other.forecast.sizes.host).sum();
        let forecast = self.sizing.key(
            (circuit.kind, &compiled),
            &layout,
            offer.is_in_files,
            (taken, &self.spare),
        );
        let mut sizes = forecast.sizes;
        let key = OpenKey {
            compiled,
            layout,
            is_derived: offer.has_derived.into(),
            has_file: offer.is_in_files,
            forecast,
            on_devices: Arc::default(),
            first_load: OnceLock::new(),
            copy: Mutex::default(),
            pinning: Mutex::default(),
        };
        self.open.lock().insert(circuit, Arc::new(key));
        if circuit.kind == Kind::WinningPost {
            // Its memory is set aside, on the cards and, unless the budget is tiny, on the host.
            (sizes.device, sizes.working, sizes.copy) = (0, 0, 0);
            sizes.host = if sizes.host <= self.for_express_key { 0 } else { sizes.host };
        }
        Ok(sizes)
    }

    fn pin_copy(&self, circuit: CircuitId) -> Result<(), Error> {
        let open = self.get(circuit)?;
        let in_use = self.ledger.begin_use(open.forecast.sizes.copy);
        let source = self.falling_back(circuit, || self.pin(&self.prover, circuit, &open, None))?;
        *open.copy.lock() = Some(HostCopy { source, _use: in_use });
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
        drop(self.get(circuit).map(|open| open.copy.lock().take()));
    }

    fn close(&self, circuit: CircuitId) {
        // Unpinning a copy is slow, so it is dropped outside the lock.
        let closed = self.open.lock().remove(&circuit);
        drop(closed);
    }
}
