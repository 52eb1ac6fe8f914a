use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bellperson::Circuit;
use bellperson::groth16::{Parameters, Proof};
use blstrs::{Bls12, Scalar};
use cuzk_synth::{CompiledCircuit, Densities, Witness};

use crate::assembly::assemble;
use crate::cpu::{Cpu, SideMsm};
use crate::cuda::{Card, CardCircuit, CardStep, Context};
use crate::timings::timed;
use crate::{
    Assignment, Backend, Blinding, CardInfo, Error, Key, KeyImage, KeySource, Options, Pool,
    Progress, Timings, key,
};

/// One device, with its kernels and working memory.
///
/// Share it between two threads to keep a card busy: a lock covers the kernels only, so one thread
/// uploads, or assembles its proof, while the other computes. Further threads wait.
pub struct Prover {
    pub(crate) device: Device,
    pub(crate) progress: Progress,
    pool: Pool,
    /// If B's MSM in G2 is left to the CPU.
    pub(crate) side: Option<SideMsm>,
}

pub(crate) enum Device {
    Cpu(Cpu),
    Card(Box<Card>),
}

/// A compiled circuit that is ready on a prover's device.
pub struct LoadedCircuit {
    pub(crate) compiled: Arc<CompiledCircuit>,
    pub(crate) on_card: Option<CardCircuit>,
}

impl LoadedCircuit {
    /// The circuit.
    pub fn compiled(&self) -> &CompiledCircuit {
        &self.compiled
    }

    /// The memory that it takes on the card.
    pub fn card_bytes(&self) -> usize {
        self.on_card.as_ref().map_or(0, CardCircuit::size_in_bytes)
    }

    pub(crate) fn on(&self, context: &Arc<Context>) -> Result<&CardCircuit, Error> {
        let own = self.on_card.as_ref().filter(|circuit| Arc::ptr_eq(circuit.context(), context));
        own.ok_or(Error::ForeignHandle)
    }
}

/// What a proof is computed from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The assignment route.
    Assigned(&'a Assignment),
    /// The compiled route.
    Compiled(&'a LoadedCircuit, &'a Witness),
}

impl<'a> Source<'a> {
    pub(crate) fn witness(self) -> &'a Witness {
        match self {
            Self::Assigned(assignment) => &assignment.witness,
            Self::Compiled(_, witness) => witness,
        }
    }

    pub(crate) fn densities(self) -> &'a Densities {
        match self {
            Self::Assigned(assignment) => &assignment.densities,
            Self::Compiled(circuit, _) => circuit.compiled.densities(),
        }
    }

    fn check(self, key: &Key) -> Result<(), Error> {
        match self {
            Self::Assigned(assignment) => key.check(assignment.shape, &assignment.densities),
            Self::Compiled(circuit, witness) => {
                key.check_circuit(&circuit.compiled)?;
                Ok(circuit.compiled.check_size(witness)?)
            }
        }
    }
}

impl Prover {
    /// Opens the device, compiling the kernels if they are not in the cache.
    pub fn open(options: Options) -> Result<Self, Error> {
        let ordinal = match options.backend {
            Backend::Auto => crate::cards()?.first().map(|card| card.ordinal),
            Backend::Cpu => None,
            Backend::Gpu(ordinal) => Some(ordinal),
        };
        let (device, context) = match ordinal {
            Some(ordinal) => {
                let card = Card::open(ordinal, &options)?;
                let context = card.context().clone();
                (Device::Card(Box::new(card)), Some(context))
            }
            None => (Device::Cpu(Cpu::default()), None),
        };
        let tuning = &options.tuning;
        let side = context
            .as_ref()
            .filter(|_| tuning.b_g2_on_cpu)
            .map(|_| SideMsm::new(tuning))
            .transpose()?;
        let pool = Pool::new(context, options.pool_limit, tuning);
        Ok(Self { device, progress: options.progress, pool, side })
    }

    /// A second prover on the same device, for small proofs that cannot wait. It shares this one's keys,
    /// circuits and pool, and has its own working memory. On a card, this prover's kernels pause for its
    /// proofs. On the CPU it has its own threads.
    pub fn express(&self) -> Result<Self, Error> {
        let device = match &self.device {
            Device::Cpu(_) => Device::Cpu(Cpu::with_own_threads()),
            Device::Card(card) => Device::Card(Box::new(card.express()?)),
        };
        Ok(Self { device, progress: self.progress.clone(), pool: self.pool.clone(), side: None })
    }

    pub(crate) fn context(&self) -> Option<&Arc<Context>> {
        match &self.device {
            Device::Cpu(_) => None,
            Device::Card(card) => Some(card.context()),
        }
    }

    /// The card, or `None` on the CPU.
    pub fn card(&self) -> Option<&CardInfo> {
        self.context().map(|context| &context.info)
    }

    /// The card's memory that no program uses, or `None` on the CPU or if the card has failed.
    pub fn free_card_bytes(&self) -> Option<usize> {
        self.context()?.free_bytes().ok()
    }

    /// The card's memory that a key and its proofs could use now.
    #[doc(hidden)]
    pub fn room(&self) -> Option<usize> {
        let Device::Card(card) = &self.device else { return None };
        card.room().ok()
    }

    /// How much of that is this prover's working memory already.
    #[doc(hidden)]
    pub fn working_bytes(&self) -> usize {
        if let Device::Card(card) = &self.device { card.working_bytes() } else { 0 }
    }

    /// Whether calls from two threads do nearly all of their computing one after the other.
    #[doc(hidden)]
    pub fn takes_turns(&self) -> bool {
        self.context().is_some() && self.side.is_none()
    }

    /// What the card has done lately, for this prover and its express one.
    #[doc(hidden)]
    pub fn recent_steps(&self) -> Vec<CardStep> {
        self.context().map_or(Vec::new(), |context| context.recent.steps())
    }

    /// Waits while the CPU computes an MSM for the card, if synthesis is to give way to that.
    #[doc(hidden)]
    pub fn throttle(&self) {
        self.side.iter().for_each(SideMsm::throttle);
    }

    /// Frees the card's working memory, which otherwise stays at the size of the largest proof so far.
    /// It waits for the proofs under way.
    #[doc(hidden)]
    pub fn free_working_memory(&self) {
        if let Device::Card(card) = &self.device {
            card.free_working_memory();
        }
    }

    /// The pool of host buffers. Give one to [`Witness::with_buffer`] for a large witness.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Reads a key in bellperson's format, such as one of Filecoin's `.params` files, onto the device.
    /// Every point is checked to be on the curve. If a card has no room for a section, each proof reads it
    /// from the file, which stays open.
    pub fn load_key(&self, path: &Path) -> Result<Key, Error> {
        self.load_key_from(KeySource::File(path), 0, &AtomicBool::new(false))
    }

    /// The same from either source, leaving `keep_free` bytes of a card for others. It gives up soon after
    /// another thread sets `stop`.
    #[doc(hidden)]
    pub fn load_key_from(
        &self,
        source: KeySource<'_>,
        keep_free: usize,
        stop: &AtomicBool,
    ) -> Result<Key, Error> {
        key::read(self, source, keep_free, stop)
    }

    /// Copies bellperson's parameters onto the device.
    pub fn import_key(&self, parameters: &Parameters<Bls12>) -> Result<Key, Error> {
        key::import(self, parameters)
    }

    /// Reads a key file into host memory, from where it loads at the speed of the card's bus.
    #[doc(hidden)]
    pub fn read_key_image(&self, path: &Path) -> Result<KeyImage, Error> {
        KeyImage::read(self, path)
    }

    /// Makes a key for `circuit` on the device. **It is insecure**: anyone who knows or guesses `seed`
    /// can forge proofs. The same seed gives the same key on every backend.
    pub fn development_key(&self, circuit: &CompiledCircuit, seed: u64) -> Result<Key, Error> {
        self.development_key_leaving(0, circuit, seed)
    }

    /// The same, leaving `keep_free` bytes of a card for others.
    #[doc(hidden)]
    pub fn development_key_leaving(
        &self,
        keep_free: usize,
        circuit: &CompiledCircuit,
        seed: u64,
    ) -> Result<Key, Error> {
        key::generate(self, circuit, seed, keep_free)
    }

    /// The first half of the assignment route: runs `circuit` into buffers from the pool.
    pub fn assign<C: Circuit<Scalar>>(&self, key: &Key, circuit: C) -> Result<Assignment, Error> {
        Assignment::in_buffer(self.pool.take(2 * key.domain())?, circuit)
    }

    /// Proves an assignment. If it does not satisfy its circuit, the proof will not verify.
    pub fn prove(
        &self,
        key: &Key,
        assignment: &Assignment,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        Ok(self.prove_batch(key, &[(Source::Assigned(assignment), blinding)])?.remove(0))
    }

    /// The first half of the compiled route: puts the matrices on the device, once for all proofs.
    pub fn load_circuit(&self, compiled: Arc<CompiledCircuit>) -> Result<LoadedCircuit, Error> {
        let on_card =
            self.context().map(|context| CardCircuit::new(context, &compiled)).transpose()?;
        Ok(LoadedCircuit { compiled, on_card })
    }

    /// Proves a witness. If it does not satisfy `circuit`, the proof will not verify, and
    /// [`CompiledCircuit::check`] says why.
    pub fn prove_compiled(
        &self,
        key: &Key,
        circuit: &LoadedCircuit,
        witness: &Witness,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        Ok(self.prove_batch(key, &[(Source::Compiled(circuit, witness), blinding)])?.remove(0))
    }

    /// Proofs of one circuit. On a card they share their passes over the key, as far as its memory allows.
    #[doc(hidden)]
    pub fn prove_batch(
        &self,
        key: &Key,
        batch: &[(Source<'_>, &Blinding)],
    ) -> Result<Vec<(Proof<Bls12>, Timings)>, Error> {
        let sources = Vec::from_iter(batch.iter().map(|(source, _)| *source));
        sources.iter().try_for_each(|source| source.check(key))?;
        let mut timings = vec![Timings::default(); batch.len()];
        let sums = match (&self.device, &self.side) {
            (Device::Cpu(cpu), _) => {
                let each = sources.iter().zip(&mut timings);
                each.map(|(&source, timings)| cpu.sums(key, source, &self.progress, timings))
                    .collect()
            }
            (Device::Card(card), None) => card.sums(key, &sources, true, &mut timings),
            (Device::Card(card), Some(side)) => {
                side.beside(key, &sources, &mut timings, |timings| {
                    card.sums(key, &sources, false, timings)
                })
            }
        }?;
        let proofs =
            sums.iter().zip(batch).zip(timings).map(|((sums, (_, blinding)), mut timings)| {
                (
                    timed(&mut timings.assembly, || assemble(key.verifying_key(), sums, blinding)),
                    timings,
                )
            });
        Ok(proofs.collect())
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prover").field("card", &self.card()).finish_non_exhaustive()
    }
}
