//! The host's side of the keys: their sizes, compiled circuits, and copies in pinned memory.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{KeySizes, KeyStore};
use cuzk_gpu::internal::{KeyLayout, KeySource};
use cuzk_gpu::{Key, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use super::budget::{Budget, Ledger, Use};
use super::job::ProofJob;
use super::sizing::{Sizing, Streaming};
use crate::keys::{self, CircuitCache, KeyProvider, key_path};
use crate::{CircuitId, Config, Error, Kind};

pub(super) struct Store {
    pub(super) config: Config,
    pub(super) keys: Box<dyn KeyProvider>,
    pub(super) ledger: Ledger,
    /// The first device's prover. What it pins, every card can use.
    pub(super) prover: Arc<Prover>,
    pub(super) sizing: Sizing,
    for_express_key: u64,
    open: Mutex<BTreeMap<CircuitId, Arc<OpenKey>>>,
}

pub(super) struct OpenKey {
    pub(super) compiled: Arc<CompiledCircuit>,
    pub(super) layout: KeyLayout,
    pub(super) sizes: KeySizes,
    /// Where the key streams from, as it was foreseen when the key was opened.
    pub(super) streaming: Option<Streaming>,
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
    pub(super) fn has_been_loaded(&self) -> bool {
        self.first_load.get().is_some()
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
            open: Mutex::default(),
            config,
        }
    }

    pub(super) fn get(&self, circuit: CircuitId) -> Result<Arc<OpenKey>, Error> {
        let open = self.open.lock().get(&circuit).cloned();
        open.ok_or_else(|| Error::Internal(format!("the key of {circuit} is not open")))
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
        let key = self.read(prover, circuit, &open, keep_free, stop)?;
        let path = key_path(&self.config.params_dir, circuit)?;
        let refuse = |problem| Error::Key { path, problem };
        if let Err(mismatch) = key.check_circuit(&open.compiled) {
            // Either is stale, and the circuit is the one that the next request can make again.
            CircuitCache::new(&self.config.state_dir, circuit)?.forget();
            return Err(refuse(format!("does not fit {circuit} ({mismatch})")));
        }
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
        let load = |source: &KeySource| Ok(prover.load_key_from(source, keep_free, stop)?);
        let _pinning = open.is_pinned().then(|| open.pinning.lock());
        let copied = open.copy.lock().as_ref().map(|copy| copy.source.clone());
        if let Some(source) = copied {
            return load(&source);
        } else if !open.is_pinned() {
            return load(&self.keys.proving_key(prover, circuit, &open.compiled)?);
        }
        let source = prover.pin_key(&self.keys.proving_key(prover, circuit, &open.compiled)?)?;
        let key = load(&source)?;
        // These bytes are among the key's own.
        *open.copy.lock() = Some(HostCopy { source, _use: self.ledger.begin_use(0) });
        Ok(key)
    }
}

impl KeyStore<ProofJob> for Store {
    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let has_file = self.keys.check(circuit)?;
        let compiled = Arc::new(CircuitCache::new(&self.config.state_dir, circuit)?.get()?);
        let layout = KeyLayout::of(&compiled);
        let mut open = self.open.lock();
        let taken = open.values().map(|other| other.sizes.host).sum();
        let (mut sizes, streaming) = self.sizing.key(&compiled, &layout, taken, has_file);
        let key = OpenKey {
            compiled,
            layout,
            sizes,
            streaming,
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
        let source = self.keys.proving_key(&self.prover, circuit, &open.compiled)?;
        let source = self.prover.pin_key(&source)?;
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
