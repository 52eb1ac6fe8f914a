//! A prover: its device, and the calls that load and prove.

pub(crate) mod arithmetic;
pub(crate) mod cases;
mod loading;
pub(crate) mod manager;
mod stand_in;
pub(crate) mod steps;
mod unverified;
mod verified;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bellperson::Circuit;
use blstrs::Scalar;
use cuzk_synth::CompiledCircuit;

use crate::Error;
use crate::base::compute_threads::ComputeThreads;
use crate::base::options::{Backend, Options, Progress};
use crate::base::tuning::Tuning;
use crate::cpu::{Cpu, SideMsm};
use crate::driver::pool::Pool;
use crate::driver::{CardInfo, cards};
use crate::groth16::Card;
use crate::key::{Key, ReadRing};
use crate::proof::assignment::Assignment;
use crate::proof::inputs::LoadedCircuit;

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

/// A prover as a service drives it. It places keys, holds and frees the card's memory, and leaves the verifying of
/// proofs to its caller.
#[derive(Clone, Copy, Debug)]
pub struct Manager<'a>(pub(crate) &'a Prover);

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
        Self::open_sharing(options, None)
    }

    /// Opens a device that shares its reads of key files with the others that have this `ring`.
    #[doc(hidden)]
    pub fn open_sharing(options: Options, ring: Option<ReadRing>) -> Result<Self, Error> {
        let ordinal = match options.backend {
            Backend::Auto => cards()?.first().map(|card| card.ordinal),
            Backend::Cpu => None,
            Backend::Gpu(ordinal) => Some(ordinal),
        };
        let card = ordinal.map(|ordinal| Card::open(ordinal, &options, ring)).transpose()?;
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

    /// Finds out which kernels are the quicker ones on this card, and keeps that in [`Options::cache_dir`]. Until then
    /// a rule of thumb chooses. It takes a few seconds at most and about 4 GiB of the card, or nothing if the card has
    /// been timed in the last week.
    ///
    /// It returns `false` if a proof, another program or a lack of memory was in the way. A proof that arrives
    /// meanwhile waits for about a tenth of a second.
    pub fn time_methods(&self) -> Result<bool, Error> {
        self.on_card().map_or(Ok(true), |card| card.time_methods(card.room()?, &|| true))
    }

    /// What cuzk's own service does with the device.
    #[doc(hidden)]
    pub fn manager(&self) -> Manager<'_> {
        Manager(self)
    }

    /// Gives back the card's working memory and the pool's idle buffers, which otherwise stay at the size of the
    /// largest proof so far. It waits for the proofs under way. Keys, circuits and bases stay until they are dropped.
    pub fn free_memory(&self) {
        self.manager().free_working_memory();
        self.pool.shrink_idle_to(0);
        self.free_read_buffers();
    }

    fn free_read_buffers(&self) {
        self.on_card().inspect(|card| card.keys.ring.free_if_idle_for(Duration::ZERO));
    }

    /// The pool of host buffers. Give one to [`Witness::with_buffer`](cuzk_synth::Witness::with_buffer) for a large witness.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The first half of the assignment route: runs `circuit` into buffers from the pool.
    pub fn assign<C: Circuit<Scalar>>(&self, key: &Key, circuit: C) -> Result<Assignment, Error> {
        Assignment::in_buffer(self.pool.take(2 * key.domain())?, circuit)
    }

    /// The first half of the compiled route: puts the matrices on the device, once for all proofs.
    pub fn load_circuit(&self, compiled: Arc<CompiledCircuit>) -> Result<LoadedCircuit, Error> {
        match self.on_card() {
            Some(card) => card.load_circuit(compiled),
            None => LoadedCircuit::new(None, compiled),
        }
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prover").field("card", &self.card()).finish_non_exhaustive()
    }
}
