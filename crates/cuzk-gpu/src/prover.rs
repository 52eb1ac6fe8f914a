use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bellperson::Circuit;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_synth::{CompiledCircuit, Witness};

use crate::assembly::assemble;
use crate::cpu::Cpu;
use crate::cuda::{Card, CardCircuit};
use crate::timings::timed;
use crate::{Assignment, Backend, Blinding, Error, Key, Options, Pool, Progress, Timings, key};

/// One device, with its kernels and working memory.
///
/// Share it between two threads to keep a card busy: a lock covers the kernels only, so one thread
/// uploads, or assembles its proof, while the other computes. Further threads wait.
pub struct Prover {
    pub(crate) device: Device,
    pub(crate) progress: Progress,
    pool: Pool,
}

pub(crate) enum Device {
    Cpu(Cpu),
    Card(Box<Card>),
}

/// A card, and its memory at the time of asking.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CardInfo {
    /// CUDA's number for it.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// All of its memory.
    pub total_bytes: usize,
    /// The memory that no program uses.
    pub free_bytes: usize,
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
}

/// What a proof is computed from.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Assigned(&'a Assignment),
    Compiled(&'a LoadedCircuit, &'a Witness),
}

impl<'a> Source<'a> {
    pub(crate) fn witness(self) -> &'a Witness {
        match self {
            Self::Assigned(assignment) => &assignment.witness,
            Self::Compiled(_, witness) => witness,
        }
    }
}

impl Prover {
    /// Opens the device, compiling the kernels if they are not in the cache.
    pub fn open(options: Options) -> Result<Self, Error> {
        let ordinal = match options.backend {
            Backend::Auto => crate::cuda::is_present()?.then_some(0),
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
        let pool = Pool::new(context, options.pool_limit);
        Ok(Self { device, progress: options.progress, pool })
    }

    /// The card, or `None` on the CPU.
    pub fn card(&self) -> Option<CardInfo> {
        match &self.device {
            Device::Cpu(_) => None,
            Device::Card(card) => Some(card.context().info()),
        }
    }

    /// The pool of host buffers. Give one to [`Witness::with_buffer`] for a large witness.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Reads a key in bellperson's format, such as one of Filecoin's `.params` files, onto the device.
    /// Every point is checked to be on the curve.
    pub fn load_key(&self, path: &Path) -> Result<Key, Error> {
        key::read(self, path)
    }

    /// Makes a key for `circuit` on the device. **It is insecure**: anyone who knows or guesses `seed`
    /// can forge proofs. The same seed gives the same key on every backend.
    pub fn development_key(&self, circuit: &CompiledCircuit, seed: u64) -> Result<Key, Error> {
        key::generate(self, circuit, seed)
    }

    /// The first half of the assignment route: runs `circuit` into buffers from the pool.
    pub fn assign<C: Circuit<Scalar>>(&self, key: &Key, circuit: C) -> Result<Assignment, Error> {
        Assignment::new(&self.pool, key, circuit)
    }

    /// Proves an assignment. If it does not satisfy its circuit, the proof will not verify.
    pub fn prove(
        &self,
        key: &Key,
        assignment: &Assignment,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        key.check(assignment.shape, &assignment.densities)?;
        self.prove_source(key, Source::Assigned(assignment), blinding)
    }

    /// The first half of the compiled route: puts the matrices on the device, once for all proofs.
    pub fn load_circuit(&self, compiled: Arc<CompiledCircuit>) -> Result<LoadedCircuit, Error> {
        let on_card = match &self.device {
            Device::Cpu(_) => None,
            Device::Card(card) => Some(CardCircuit::new(card.context(), &compiled)?),
        };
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
        key.check_circuit(&circuit.compiled)?;
        circuit.compiled.check_size(witness)?;
        self.prove_source(key, Source::Compiled(circuit, witness), blinding)
    }

    fn prove_source(
        &self,
        key: &Key,
        source: Source<'_>,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        let mut timings = Timings::default();
        let sums = match &self.device {
            Device::Cpu(cpu) => cpu.sums(key, source, &self.progress, &mut timings)?,
            Device::Card(card) => card.sums(key, source, &mut timings)?,
        };
        let proof = timed(&mut timings.assembly, || assemble(key.verifying_key(), &sums, blinding));
        Ok((proof, timings))
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prover").field("card", &self.card()).finish_non_exhaustive()
    }
}
