//! A request becomes a [`Statement`] only if all of its partitions satisfy their circuit.

pub(crate) mod aggregate;
mod witness;

use std::ops::Range;

use blstrs::Scalar;
use cuzk_synth::{CompiledCircuit, Witness};
use rayon::prelude::*;

use crate::base::error::{InputError, require, without_panics};
use crate::kinds::porep::{Commit, PoRep};
use crate::kinds::{self, Fault, Partitions};
use crate::stock::StockCircuit;
use crate::{CircuitId, Error, Kind, Request};

/// A request that has passed every check.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct Statement {
    circuit: CircuitId,
    kind: Box<dyn Partitions>,
    /// The partitions that are there.
    present: Range<usize>,
    public_inputs: Vec<Vec<Scalar>>,
    sizes: Sizes,
}

/// What a check counts in a partition's witness.
#[derive(Clone, Copy, Default)]
struct Sizes {
    elements: usize,
    aux: usize,
    /// The aux variables in each block.
    block_aux: usize,
}

/// What is wrong with one challenge or sector.
struct BlockFault {
    partition: usize,
    block: usize,
    cause: Fault,
}

impl Statement {
    /// Parses and checks `request`, without a key or a device.
    pub fn new(request: &Request) -> Result<Self, Error> {
        Self::of(request, None)
    }

    /// Parses and checks `request`, or `only` one of its partitions. The others may then be empty.
    pub fn of(request: &Request, only: Option<usize>) -> Result<Self, Error> {
        Self::sampled(request, only, usize::MAX)
    }

    /// Checks as [`Self::of`] does, but may stop after `blocks` good blocks of each partition.
    /// [`Self::checked_witness`] then finds any other fault, in the run of the generators that a proof needs anyway.
    pub(crate) fn sampled(
        request: &Request,
        only: Option<usize>,
        blocks: usize,
    ) -> Result<Self, Error> {
        Self::checked(request, only, blocks).map_err(|error| match Self::lacks_mask(request) {
            true => Error::input(
                "the randomness is not masked: clear the top two bits of its last byte".into(),
            ),
            false => error,
        })
    }

    /// Whether a PoSt's vanilla proofs are for its randomness only once that is masked, as the chain masks it.
    fn lacks_mask(request: &Request) -> bool {
        let is_post = request.kind.is_post();
        let Some(&last) = request.randomness.get(31).filter(|&&last| is_post && last > 0x3f) else {
            return false;
        };
        let mut masked = request.clone();
        masked.randomness[31] = last & 0x3f;
        Self::checked(&masked, None, 1).is_ok()
    }

    /// Checks a C1 output as [`Self::sampled`] checks a request.
    pub(crate) fn of_commit(commit: Commit, blocks: usize) -> Result<Self, Error> {
        let circuit = commit.circuit;
        without_panics(|| {
            Self::around(circuit, Box::new(PoRep::new(commit, None)?), None)?.with_sizes(blocks)
        })
    }

    fn checked(request: &Request, only: Option<usize>, blocks: usize) -> Result<Self, Error> {
        without_panics(|| Self::parse(request, only)?.with_sizes(blocks))
    }

    /// If one of the first `blocks` blocks has a fault, this checks all, so that the error names every one.
    fn with_sizes(self, blocks: usize) -> Result<Self, Error> {
        let sizes = match self.check(blocks) {
            Err(_) if blocks < self.kind.distinct_blocks() => self.check(usize::MAX),
            outcome => outcome,
        }?;
        Ok(Self { sizes, ..self })
    }

    /// Only parses `request`.
    pub fn unchecked(request: &Request) -> Result<Self, Error> {
        Self::parse(request, None)
    }

    fn parse(request: &Request, only: Option<usize>) -> Result<Self, Error> {
        Self::around(request.circuit()?, kinds::parse(request, only)?, only)
    }

    fn around(
        circuit: CircuitId,
        kind: Box<dyn Partitions>,
        only: Option<usize>,
    ) -> Result<Self, Error> {
        let present = only.map_or(0..kind.count(), |k| k..k.saturating_add(1));
        require!(present.end <= kind.count(), "there is no partition {}", present.start);
        let inputs = |k| if present.contains(&k) { kind.public_inputs(k) } else { Ok(Vec::new()) };
        let public_inputs =
            (0..kind.count()).into_par_iter().map(inputs).collect::<Result<_, _>>()?;
        Ok(Self { circuit, kind, present, public_inputs, sizes: Sizes::default() })
    }

    /// Runs the generators of up to `blocks` blocks of each partition into scratch memory, and counts the field
    /// elements and the aux variables in a partition's witness.
    fn check(&self, blocks: usize) -> Result<Sizes, Error> {
        let prefixes: Vec<_> = self
            .present
            .clone()
            .into_par_iter()
            .map(|k| {
                let mut witness = Witness::new();
                let outcome = self.kind.prefix(k, &mut witness);
                outcome
                    .map(|()| witness)
                    .map_err(|fault| Error::input(format!("partition {k}: {fault}")))
            })
            .collect();
        let prefix = prefixes.into_iter().collect::<Result<Vec<_>, _>>()?.swap_remove(0);

        let distinct = self.kind.distinct_blocks().min(blocks);
        let blocks: Vec<Result<_, BlockFault>> = (self.present.start * distinct
            ..self.present.end * distinct)
            .into_par_iter()
            .map_init(Witness::new, |scratch, index| {
                let (k, block) = (index / distinct, index % distinct);
                let outcome = self.check_block(k, block, prefix.inputs().len() - 1, scratch);
                outcome
                    .map(|()| (scratch.elements().len(), scratch.aux_len()))
                    .map_err(|cause| BlockFault { partition: k, block, cause })
            })
            .collect();
        match &blocks[0] {
            Ok((elements, aux)) if blocks.iter().all(Result::is_ok) => {
                let count = self.kind.blocks();
                Ok(Sizes {
                    elements: prefix.elements().len() + count * elements,
                    aux: prefix.aux_len() + count * aux,
                    block_aux: *aux,
                })
            }
            _ => Err(self.report(blocks.into_iter().filter_map(Result::err).collect())),
        }
    }

    fn check_block(
        &self,
        k: usize,
        block: usize,
        prefix_inputs: usize,
        scratch: &mut Witness,
    ) -> Result<(), Fault> {
        scratch.clear();
        self.kind.block(k, block, scratch)?;
        let opened = &scratch.inputs()[1..];
        let selected = self.public_inputs[k].iter().skip(prefix_inputs + block * opened.len());
        if opened.iter().eq(selected.take(opened.len())) {
            return Ok(());
        }
        let source = if self.circuit.kind == Kind::PoRep { "seed" } else { "randomness" };
        Err(format!("it opens other nodes than the {source} selects"))
    }

    /// A WindowPoSt's error names every faulty sector, since the caller can leave those out and try again.
    /// Other kinds name the first fault.
    fn report(&self, mut faults: Vec<BlockFault>) -> Error {
        if self.circuit.kind != Kind::WindowPost {
            faults.truncate(1);
        }
        faults.sort_by(|one, other| one.cause.cmp(&other.cause));
        let mut error = InputError::default();
        for alike in faults.chunk_by(|one, other| one.cause == other.cause) {
            let sector = |fault: &BlockFault| self.kind.sector_of(fault.block);
            let places = Vec::from_iter(alike.iter().map(|fault| match sector(fault) {
                Some(sector) => format!("sector {sector}"),
                None => format!("partition {}, challenge {}", fault.partition, fault.block),
            }));
            let cause = format!("{}: {}", places.join(", "), alike[0].cause);
            error.push(&cause, alike.iter().filter_map(sector));
        }
        Error::Input(error)
    }

    /// The partitions that are there: all of them, or the one that was asked for.
    pub(crate) fn present(&self) -> Range<usize> {
        self.present.clone()
    }

    /// The circuit that proves it.
    pub fn circuit(&self) -> CircuitId {
        self.circuit
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.public_inputs.len()
    }

    /// A partition's public inputs, without the constant one.
    pub fn public_inputs(&self, partition: usize) -> &[Scalar] {
        &self.public_inputs[partition]
    }

    /// The number of field elements in a partition's native witness.
    pub fn elements(&self) -> usize {
        self.sizes.elements
    }

    /// The number of aux variables in a partition.
    pub fn aux(&self) -> usize {
        self.sizes.aux
    }

    /// A partition as the Filecoin crates would prove it.
    pub fn stock_circuit(&self, partition: usize) -> Result<StockCircuit, Error> {
        self.kind.stock_circuit(partition)
    }

    pub(crate) fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        self.kind.aggregation_transcript().filter(|_| self.present.len() == self.partitions())
    }

    /// `request` with no more than [`Self::of`] needs for one partition. Its `vanilla_proof` is not read.
    pub fn share(&self, request: &Request, partition: usize) -> Result<Request, Error> {
        self.kind.share(request.clone(), partition)
    }

    /// After a proof has failed verification: an input error if no device could have proved `witness`.
    pub fn blame(
        &self,
        partition: usize,
        circuit: &CompiledCircuit,
        witness: &Witness,
    ) -> Result<(), Error> {
        match circuit.check(witness) {
            Err(cuzk_synth::Error::Unsatisfied { row }) => {
                let cause = format!("the witness does not satisfy constraint {row}");
                Err(match circuit.block_of(row) {
                    Some(block) => self.report(vec![BlockFault { partition, block, cause }]),
                    None => Error::input(format!("partition {partition}: {cause}")),
                })
            }
            Err(other) => Err(Error::internal(other)),
            Ok(()) if witness.inputs()[1..] == self.public_inputs[partition] => Ok(()),
            Ok(()) => Err(Error::input(format!(
                "partition {partition}: the witness is for other public inputs"
            ))),
        }
    }
}
