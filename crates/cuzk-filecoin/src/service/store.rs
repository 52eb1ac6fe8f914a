//! The host's side of the keys: their sizes, compiled circuits, and copies in pinned memory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{KeySizes, KeyStore};
use cuzk_gpu::internal::{KeyLayout, KeySource, Query};
use cuzk_gpu::{Key, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use super::budget::{Budget, Ledger, Use};
use super::job::ProofJob;
use super::sizing::{Sizing, Streaming};
use crate::keys::{self, CircuitCache, KeyProvider, derived_path, key_path};
use crate::{CircuitId, Config, Error, Kind};

pub(super) struct Store {
    pub(super) config: Config,
    pub(super) keys: Box<dyn KeyProvider>,
    pub(super) ledger: Ledger,
    /// The first device's prover. What it pins, every card can use, and if its card is lost another pins for it.
    pub(super) prover: Arc<Prover>,
    pub(super) sizing: Sizing,
    /// Grows while any key is being pinned.
    pub(super) pinned_pieces: AtomicU64,
    for_express_key: u64,
    open: Mutex<BTreeMap<CircuitId, Arc<OpenKey>>>,
}

pub(super) struct OpenKey {
    pub(super) compiled: Arc<CompiledCircuit>,
    /// The layout that it was opened and sized with. If a derived key is set aside, the original takes no more.
    pub(super) layout: KeyLayout,
    /// Whether loads take the derived key.
    is_derived: AtomicBool,
    pub(super) sizes: KeySizes,
    /// Where the key streams from, as it was foreseen when the key was opened.
    pub(super) streaming: Option<Streaming>,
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
        self.streaming == Some(Streaming::Pinned)
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.is_pinned() && self.copy.try_lock().is_some_and(|copy| copy.is_some())
    }
}

/// A key in pinned memory.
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

    /// Puts an open key on a prover's device, and returns it with its verifier.
    pub(super) fn load(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        keep_free: usize,
        stop: &AtomicBool,
    ) -> Result<(Key, Arc<PreparedVerifyingKey<Bls12>>), Error> {
        let open = self.get(circuit)?;
        let first_use = (!open.has_been_loaded()).then(|| self.ledger.begin_use(open.sizes.host));
        let key = self.falling_back(circuit, || self.read(prover, circuit, &open, keep_free, stop));
        let path = key_path(&self.config.params_dir, circuit)?;
        let refuse = |problem| Error::Key { path, problem };
        let key = match key {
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
        Ok((key, first.verifier.clone()))
    }

    /// Loads a key from its copy, or else from the provider. A key that is to stream from pinned memory gets its
    /// copy here.
    fn read(
        &self,
        prover: &Prover,
        circuit: CircuitId,
        open: &OpenKey,
        keep_free: usize,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        let source = match self.copy_of(prover, circuit, open)? {
            Some(copy) => copy,
            None => self.source(prover, circuit, open)?,
        };
        let key = prover.load_key_from(&source, keep_free, stop)?;
        key.check_circuit(&open.compiled)?;
        Ok(key)
    }

    /// A key's copy in pinned memory, if it has one or is to stream from one.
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
        let source = self.pin(prover, circuit, open)?;
        // These bytes are among the key's own.
        *open.copy.lock() =
            Some(HostCopy { source: source.clone(), _use: self.ledger.begin_use(0) });
        Ok(Some(source))
    }

    fn pin(&self, prover: &Prover, circuit: CircuitId, open: &OpenKey) -> Result<KeySource, Error> {
        let count_piece = || {
            self.pinned_pieces.fetch_add(1, Ordering::Relaxed);
        };
        Ok(prover.pin_key(&self.source(prover, circuit, open)?, &count_piece)?)
    }
}

impl KeyStore<ProofJob> for Store {
    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let offer = self.keys.check(&self.prover, circuit)?;
        let compiled = Arc::new(CircuitCache::new(&self.config.state_dir, circuit)?.get()?);
        let mut layout = KeyLayout::of(&compiled);
        if offer.has_derived {
            layout = layout.derived();
        }
        if !self.has_b_g1() {
            layout = layout.without(Query::BG1);
        }
        let mut open = self.open.lock();
        let taken = open.values().map(|other| other.sizes.host).sum();
        let (mut sizes, streaming) = self.sizing.key(&compiled, &layout, taken, offer.is_in_files);
        let key = OpenKey {
            compiled,
            layout,
            is_derived: offer.has_derived.into(),
            sizes,
            streaming,
            on_devices: Arc::default(),
            first_load: OnceLock::new(),
            copy: Mutex::default(),
            pinning: Mutex::default(),
        };
        open.insert(circuit, Arc::new(key));
        if circuit.kind == Kind::WinningPost {
            // Its memory is set aside, on the cards and, unless the budget is tiny, on the host.
            (sizes.device, sizes.working, sizes.copy) = (0, 0, 0);
            sizes.host = if sizes.host <= self.for_express_key { 0 } else { sizes.host };
        }
        Ok(sizes)
    }

    fn fetch(&self, circuit: CircuitId) -> Result<(), Error> {
        let open = self.get(circuit)?;
        let in_use = self.ledger.begin_use(open.sizes.copy);
        let source = self.falling_back(circuit, || self.pin(&self.prover, circuit, &open))?;
        *open.copy.lock() = Some(HostCopy { source, _use: in_use });
        Ok(())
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
