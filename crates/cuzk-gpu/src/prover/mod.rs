//! A prover: its device, and the calls that prove.

pub(crate) mod arithmetic;
pub(crate) mod cases;
pub(crate) mod loading;
mod stand_in;
pub(crate) mod steps;
mod verified;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bellperson::Circuit;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_synth::{CompiledCircuit, Witness};

use crate::Error;
use crate::base::compute_threads::ComputeThreads;
use crate::base::options::{Backend, Options, Progress};
use crate::base::threads::Stop;
use crate::base::timings::{Timings, timed};
use crate::base::tuning::Tuning;
use crate::cpu::{Cpu, SideMsm};
use crate::driver::pool::Pool;
use crate::driver::{CardInfo, cards};
use crate::groth16::{Card, CardStep};
use crate::key::{Key, Query};
use crate::proof::assembly::{Blinding, Sums, assemble};
use crate::proof::assignment::Assignment;
use crate::proof::inputs::{LoadedCircuit, ProofInput};
use crate::proof::pending::PendingWitness;

/// One device, with its kernels and working memory.
///
/// Share it between two threads to keep a card busy: a lock covers the kernels only, so one thread
/// uploads, or assembles its proof, while the other computes. Further threads wait. Its calls block, and may
/// be made from rayon's threads too: it computes on threads of its own.
pub struct Prover {
    device: Device,
    pub(crate) progress: Progress,
    pub(crate) tuning: Tuning,
    pool: Pool,
    pub(crate) threads: ComputeThreads,
}

enum Device {
    Cpu(Cpu),
    /// `side` is there if B's MSM in G2 is left to the CPU.
    Card {
        card: Box<Card>,
        side: Option<SideMsm>,
    },
}

impl Device {
    fn card(card: Card, tuning: &Tuning) -> Result<Self, Error> {
        let side = tuning.b_g2_on_cpu.then(|| SideMsm::new(tuning)).transpose()?;
        Ok(Self::Card { card: Box::new(card), side })
    }
}

impl Prover {
    /// Opens the device, compiling the kernels if they are not in the cache.
    pub fn open(options: Options) -> Result<Self, Error> {
        let ordinal = match options.backend {
            Backend::Auto => cards()?.first().map(|card| card.ordinal),
            Backend::Cpu => None,
            Backend::Gpu(ordinal) => Some(ordinal),
        };
        let card = ordinal.map(|ordinal| Card::open(ordinal, &options)).transpose()?;
        let Options { pool_limit, progress, tuning, .. } = options;
        let pool = Pool::new(card.as_ref().map(|card| card.context().clone()), pool_limit, &tuning);
        let device = match card {
            Some(card) => Device::card(card, &tuning)?,
            None => Device::Cpu(Cpu::default()),
        };
        Ok(Self { device, progress, tuning, pool, threads: ComputeThreads::default() })
    }

    /// A second prover on the same device, for small proofs that cannot wait. It shares this one's keys,
    /// circuits and pool, and has its own working memory. On a card, this prover's kernels pause for its
    /// proofs. On the CPU it has its own threads.
    pub fn express(&self) -> Result<Self, Error> {
        let device = match &self.device {
            Device::Cpu(_) => Device::Cpu(Cpu::default()),
            Device::Card { card, .. } => Device::card(card.express()?, &self.tuning)?,
        };
        Ok(Self {
            device,
            progress: self.progress.clone(),
            tuning: self.tuning.clone(),
            pool: self.pool.clone(),
            threads: ComputeThreads::default(),
        })
    }

    pub(crate) fn on_card(&self) -> Option<&Card> {
        match &self.device {
            Device::Cpu(_) => None,
            Device::Card { card, .. } => Some(card),
        }
    }

    /// The card, or `None` on the CPU.
    pub fn card(&self) -> Option<&CardInfo> {
        self.on_card().map(|card| &card.context().info)
    }

    /// The card's memory that no program uses, or `None` on the CPU or if the card has failed.
    pub fn free_card_bytes(&self) -> Option<usize> {
        self.on_card()?.context().free_bytes().ok()
    }

    /// The card's memory that a key and its proofs could use now.
    #[doc(hidden)]
    pub fn room(&self) -> Option<usize> {
        self.on_card()?.room().ok()
    }

    /// The working memory that this prover holds on the card.
    #[doc(hidden)]
    pub fn working_bytes(&self) -> usize {
        self.on_card().map_or(0, Card::working_bytes)
    }

    /// Whether calls from two threads do nearly all of their computing one after the other.
    #[doc(hidden)]
    pub fn takes_turns(&self) -> bool {
        matches!(self.device, Device::Card { side: None, .. })
    }

    /// What the card has done lately, for this prover and its express one.
    #[doc(hidden)]
    pub fn recent_steps(&self) -> Vec<CardStep> {
        self.on_card().map_or(Vec::new(), Card::recent_steps)
    }

    /// Waits while the CPU computes an MSM for the card, if synthesis is to give way to that.
    #[doc(hidden)]
    pub fn throttle(&self) {
        if let Device::Card { side: Some(side), .. } = &self.device {
            side.throttle();
        }
    }

    /// Gives back the card's working memory and the pool's idle buffers, which otherwise stay at the size of the
    /// largest proof so far. It waits for the proofs under way. Keys, circuits and bases stay until they are dropped.
    pub fn free_memory(&self) {
        self.free_working_memory();
        self.pool.shrink_idle_to(0);
    }

    /// Frees the card's working memory, which otherwise stays at the size of the largest proof so far.
    /// It waits for the proofs under way.
    #[doc(hidden)]
    pub fn free_working_memory(&self) {
        if let Some(card) = self.on_card() {
            card.free_working_memory();
        }
    }

    /// Frees the card's working memory, and takes `bytes` of the card in its place. This prover's keys and proofs
    /// can use those, and other programs cannot.
    #[doc(hidden)]
    pub fn hold_only(&self, bytes: usize) -> Result<(), Error> {
        self.on_card().map_or(Ok(()), |card| card.hold_only(bytes))
    }

    /// Tells it that its card has hung or is poisoned. Its pool, and the keys that it pins, then go through another
    /// card that this process has open.
    #[doc(hidden)]
    pub fn give_up_card(&self) {
        if let Some(card) = self.on_card() {
            card.context().give_up();
        }
    }

    /// The listener that it was opened with.
    #[doc(hidden)]
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The pool of host buffers. Give one to [`Witness::with_buffer`] for a large witness.
    pub fn pool(&self) -> &Pool {
        &self.pool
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
        Ok(self.prove_unverified(key, &[(ProofInput::Assigned(assignment), blinding)])?.remove(0))
    }

    /// The first half of the compiled route: puts the matrices on the device, once for all proofs.
    pub fn load_circuit(&self, compiled: Arc<CompiledCircuit>) -> Result<LoadedCircuit, Error> {
        LoadedCircuit::new(self.on_card().map(Card::context), compiled)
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
        Ok(self
            .prove_unverified(key, &[(ProofInput::Compiled(circuit, witness), blinding)])?
            .remove(0))
    }

    /// Proofs of one circuit, which nothing verifies. On a card they share their passes over the key, as far as its
    /// memory allows.
    #[doc(hidden)]
    pub fn prove_unverified(
        &self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
    ) -> Result<Vec<(Proof<Bls12>, Timings)>, Error> {
        self.prove_batch_unless(key, batch, &AtomicBool::new(false))
    }

    /// Proves a batch, unless another thread sets `stop`. A card then gives it up within one MSM.
    #[doc(hidden)]
    pub fn prove_batch_unless(
        &self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
        stop: &AtomicBool,
    ) -> Result<Vec<(Proof<Bls12>, Timings)>, Error> {
        let inputs = Vec::from_iter(batch.iter().map(|(input, _)| *input));
        inputs.iter().try_for_each(|input| self.check_input(key, *input))?;
        let queries =
            self.queries(key, &Vec::from_iter(batch.iter().map(|(_, blinding)| *blinding)))?;

        let mut timings = vec![Timings::default(); batch.len()];
        let sums = self.sums(key, &queries, &inputs, &mut timings, Stop(stop))?;
        let mut proofs = Vec::new();
        for ((sums, (_, blinding)), mut timings) in sums.iter().zip(batch).zip(timings) {
            let proof =
                timed(&mut timings.assembly, || assemble(key.verifying_key(), sums, blinding));
            proofs.push((proof, timings));
        }
        Ok(proofs)
    }

    /// Proves on the compiled route, and generates the witness meanwhile as far as the device allows. It gives up
    /// soon after another thread sets `stop`. After a success the witness is whole.
    #[doc(hidden)]
    pub fn prove_pending(
        &self,
        key: &Key,
        circuit: &LoadedCircuit,
        mut pending: PendingWitness<'_>,
        blinding: &Blinding,
        stop: &AtomicBool,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        let shape = circuit.compiled().shape();
        let inputs = pending.outline.inputs.len();
        let aux = pending.outline.wide.len();
        if (inputs, aux) != (shape.inputs, shape.aux) {
            return Err(cuzk_synth::Error::WitnessMismatch { shape, inputs, aux }.into());
        }
        circuit.check_key(key)?;
        let queries = self.queries(key, &[blinding])?;
        let mut timings = Timings::default();
        if let Device::Card { card, side: None } = &self.device
            && let Some(sums) = card.sums_of_pending(
                key,
                &queries,
                circuit,
                &mut pending,
                &mut timings,
                Stop(stop),
            )?
        {
            let proof =
                timed(&mut timings.assembly, || assemble(key.verifying_key(), &sums, blinding));
            return Ok((proof, timings));
        }
        let input = ProofInput::Compiled(circuit, pending.generate(aux)?);
        Ok(self.prove_batch_unless(key, &[(input, blinding)], stop)?.remove(0))
    }

    /// The queries that proofs with these `blindings` sum. It fails if `key` lacks one.
    fn queries(&self, key: &Key, blindings: &[&Blinding]) -> Result<Vec<Query>, Error> {
        let is_needed = |&query: &Query| {
            self.tuning.always_b_g1 || blindings.iter().any(|blinding| blinding.needs(query))
        };
        let queries = Vec::from_iter(Query::ALL.into_iter().filter(is_needed));
        key.layout.require(&queries)?;
        Ok(queries)
    }

    /// Checks that an input fits `key`, and that its circuit is on this prover's card if it has one.
    pub(crate) fn check_input(&self, key: &Key, input: ProofInput<'_>) -> Result<(), Error> {
        input.check(key)?;
        if let (ProofInput::Compiled(circuit, _), Some(card)) = (input, self.on_card()) {
            circuit.on(card.context())?;
        }
        Ok(())
    }

    /// Each input's MSMs over `queries`. The caller has checked that the key has those and fits the inputs.
    fn sums(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        timings: &mut [Timings],
        stop: Stop<'_>,
    ) -> Result<Vec<Sums>, Error> {
        match &self.device {
            Device::Cpu(cpu) => {
                let each = inputs.iter().zip(timings);
                each.map(|(&input, timings)| {
                    cpu.sums(&self.threads, key, queries, input, &self.progress, timings)
                })
                .collect()
            }
            Device::Card { card, side: None } => card.sums(key, queries, inputs, timings, stop),
            Device::Card { card, side: Some(side) } => {
                let on_card =
                    |timings: &mut [Timings]| card.sums(key, queries, inputs, timings, stop);
                side.beside(key, queries, inputs, timings, on_card)
            }
        }
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prover").field("card", &self.card()).finish_non_exhaustive()
    }
}
