//! The host's side of the keys: trusted files, compiled circuits, and copies in pinned memory.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bellperson::groth16::{PreparedVerifyingKey, VerifyingKey, prepare_verifying_key};
use blstrs::Bls12;
use cuzk_core::{KeySizes, KeyStore};
use cuzk_gpu::{Key, KeyImage, KeySource, Prover};
use cuzk_synth::CompiledCircuit;
use parking_lot::Mutex;

use super::budget::{Budget, Ledger, Use};
use super::job::ProofJob;
use super::sizing::{Sizing, Streaming};
use crate::keys::{CircuitCache, KeyFiles, check_key_file, development};
use crate::{CircuitId, Config, Error, Kind};

/// Development keys above this size are made again and not cached: a card is faster than a disk.
const LARGEST_CACHED_KEY: usize = 4 << 30;

pub(super) struct Store {
    pub(super) config: Config,
    pub(super) ledger: Ledger,
    /// The first device's. What it pins, every card can use.
    pub(super) prover: Arc<Prover>,
    pub(super) sizing: Sizing,
    for_express_key: u64,
    open: Mutex<BTreeMap<CircuitId, Arc<OpenKey>>>,
}

pub(super) struct OpenKey {
    pub(super) compiled: Arc<CompiledCircuit>,
    pub(super) sizes: KeySizes,
    /// As it was foreseen when the key was opened.
    pub(super) streaming: Option<Streaming>,
    files: KeyFiles,
    /// From the first load on.
    loaded: OnceLock<(VerifyingKey<Bls12>, Arc<PreparedVerifyingKey<Bls12>>, Use)>,
    copy: Mutex<Option<Arc<HostCopy>>>,
    /// Devices load in turn where they would pin the same file, or with a development seed write it.
    making: Mutex<()>,
}

impl OpenKey {
    pub(super) fn has_been_loaded(&self) -> bool {
        self.loaded.get().is_some()
    }

    fn is_pinned(&self) -> bool {
        self.streaming == Some(Streaming::Pinned)
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.is_pinned() && self.copy.try_lock().is_some_and(|copy| copy.is_some())
    }
}

struct HostCopy {
    /// A development key with no file has none until a device has made the key.
    image: OnceLock<KeyImage>,
    _use: Use,
}

impl Store {
    pub(super) fn new(config: Config, budget: &Budget, provers: &[Arc<Prover>]) -> Self {
        Self {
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

    /// The seed to make a key from, or else `None` if its file can be trusted.
    fn seed_or_trust(&self, files: &KeyFiles) -> Result<Option<u64>, Error> {
        match self.config.development_seed.filter(|_| !files.params.exists()) {
            None => check_key_file(&files.params, &self.config).map(|()| None),
            seed => Ok(seed),
        }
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
        let OpenKey { files, compiled, .. } = &*open;
        let _turn = (open.is_pinned() || self.config.development_seed.is_some())
            .then(|| open.making.lock());
        let first_use = open.loaded.get().is_none().then(|| self.ledger.begin_use(open.sizes.host));
        let key = self.read_or_make(prover, &open, keep_free, stop)?;
        let refuse = |problem| Error::Key { path: files.params.clone(), problem };
        if let Err(mismatch) = key.check_circuit(compiled) {
            // Either is stale, and the circuit is the one that the next request can make again.
            CircuitCache::new(&self.config.state_dir, circuit)?.forget();
            return Err(refuse(format!("does not fit {circuit} ({mismatch})")));
        }
        let (first, verifier, _) = open.loaded.get_or_init(|| {
            let verifier = Arc::new(prepare_verifying_key(key.verifying_key()));
            (key.verifying_key().clone(), verifier, first_use.unwrap_or(self.ledger.begin_use(0)))
        });
        if first != key.verifying_key() {
            return Err(refuse("was replaced while it was in use".into()));
        }
        if let Some(seed) = self.config.development_seed {
            development::write_verifier_files(files, circuit, &key, seed)?;
        }
        Ok((key, verifier.clone()))
    }

    fn read_or_make(
        &self,
        prover: &Prover,
        open: &OpenKey,
        keep_free: usize,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        let (copy, path) = (open.copy.lock().clone(), &open.files.params);
        let load =
            |source: KeySource<'_>| Ok::<_, Error>(prover.load_key_from(source, keep_free, stop)?);
        if let Some(image) = copy.as_ref().and_then(|copy| copy.image.get()) {
            return load(KeySource::Image(image));
        }
        let Some(seed) = self.seed_or_trust(&open.files)? else {
            if !open.is_pinned() {
                return load(KeySource::File(path));
            }
            let image = prover.read_key_image(path)?;
            let key = load(KeySource::Image(&image))?;
            *open.copy.lock() =
                Some(Arc::new(HostCopy { image: image.into(), _use: self.ledger.begin_use(0) }));
            return Ok(key);
        };
        let key = prover.development_key_leaving(keep_free, &open.compiled, seed)?;
        if key.size_in_bytes() + key.streamed_bytes() <= LARGEST_CACHED_KEY {
            development::write_params(&open.files, &key)?;
        }
        if let Some(copy) = copy {
            copy.image.set(KeyImage::of(prover, &key, path)?).ok();
        }
        Ok(key)
    }
}

impl KeyStore<ProofJob> for Store {
    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let files = KeyFiles::new(&self.config.params_dir, circuit)?;
        let has_file = self.seed_or_trust(&files)?.is_none();
        let compiled = Arc::new(CircuitCache::new(&self.config.state_dir, circuit)?.get()?);
        let mut open = self.open.lock();
        let taken = open.values().map(|other| other.sizes.host).sum();
        let (mut sizes, streaming) = self.sizing.key(&compiled, taken, has_file);
        let (loaded, copy, making) = Default::default();
        open.insert(
            circuit,
            Arc::new(OpenKey { compiled, sizes, streaming, files, loaded, copy, making }),
        );
        if circuit.kind == Kind::WinningPost {
            // Its memory is set aside, on the cards and, unless the budget is tiny, on the host.
            (sizes.device, sizes.working, sizes.copy) = (0, 0, 0);
            sizes.host = if sizes.host <= self.for_express_key { 0 } else { sizes.host };
        }
        Ok(sizes)
    }

    fn fetch(&self, circuit: CircuitId) -> Result<(), Error> {
        let open = self.get(circuit)?;
        let mut copy =
            HostCopy { image: OnceLock::new(), _use: self.ledger.begin_use(open.sizes.copy) };
        if self.seed_or_trust(&open.files)?.is_none() {
            copy.image = self.prover.read_key_image(&open.files.params)?.into();
        }
        *open.copy.lock() = Some(Arc::new(copy));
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
