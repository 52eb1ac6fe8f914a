//! How a batch of proofs is carried out. A plan holds sizes only, so its memory can be measured before there
//! is a key or a witness.

use std::collections::{BTreeMap, BTreeSet};

use super::chunks::{ColumnChunk, ColumnCuts};
use crate::base::tuning::PlanChoices;
pub(super) use crate::base::tuning::{ThirdVector, WitnessPass};
use crate::driver::Arena;
use crate::kernels::{CardWitness, MsmSettings, Roots};
use crate::key::{Columns, KeyLayout, Query};

/// Where a proof's rows of A and B come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rows {
    /// The host has evaluated them.
    Uploaded,
    /// The card multiplies the circuit's matrices by the witness.
    Evaluated,
}

/// Names a step over the witnesses in any plan: its query, and the first and the last word of its columns.
pub(super) type StepId = (Query, usize, usize);

/// The most proofs that share a pass over a key.
pub const LARGEST_BATCH: usize = 256;

/// The fewest chunks that a pending witness arrives in. The card waits for the first, and the more there are, the more
/// windows each MSM needs.
pub(super) const PENDING_CHUNKS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) layout: &'a KeyLayout,
    /// The queries that the batch sums, each with the number of its leading points that are on the card.
    pub(super) resident: &'a BTreeMap<Query, usize>,
    /// One for each proof of the batch.
    pub(super) proofs: &'a [Rows],
    pub(super) cuts: &'a ColumnCuts,
    /// How many chunks each query is cut into: a power of two.
    pub(super) chunk_count: usize,
    /// Whether the resident points of H are cut into such chunks too. They need no buffer, so they can be in one.
    pub(super) cuts_resident_h: bool,
    /// How many steps share the windows of the MSM over H's resident points. More than one need a derived key, and
    /// those points in one chunk. Shares save memory as chunks do, but add no windows.
    pub(super) h_shares: u32,
    /// How many proofs share a pass over H.
    pub(super) round_len: usize,
    pub(super) third_vector: ThirdVector,
    pub(super) witness_pass: WitnessPass,
    /// Whether the streamer's buffers lie apart from the quotient's memory, and so fill while the transforms run.
    pub(super) prefetches: bool,
    /// The length of the transforms' table.
    pub(super) roots: usize,
    pub(super) msm: MsmSettings,
    /// Whether zeros and ones go through Pippenger's method like any other variable.
    pub(super) plain_witness_msms: bool,
    /// Whether the points of equal wide variables are summed first. `None` leaves it to each step's size and memory.
    pub(super) sums_repeats: Option<bool>,
    /// Whether the batch is one proof whose witness the host has yet to generate.
    pub(super) is_witness_pending: bool,
    /// How many of its last proofs have their sum over H from a batch that was stopped.
    pub(super) kept_h: usize,
    /// The steps over the witnesses that all of its proofs have from such a batch.
    pub(super) kept_steps: &'a BTreeSet<StepId>,
}

impl<'a> Plan<'a> {
    /// The queries that are summed over the witness, with their columns.
    pub(super) fn witness_queries(self) -> impl Iterator<Item = (Query, Columns)> {
        self.resident.keys().filter_map(|&query| Some((query, self.layout.columns(query)?)))
    }

    pub(super) fn column_chunks(self) -> impl Iterator<Item = ColumnChunk<'a>> {
        self.cuts.chunks(self.chunk_count)
    }

    /// Whether the first MSMs run while the host generates the witness. Any other order of steps needs all of it first.
    pub(super) fn overlaps_generation(self) -> bool {
        self.is_witness_pending && self.witness_pass == WitnessPass::First
    }

    /// How many witnesses lie whole in the worker's slot. Any later ones take their places, round by round.
    pub(super) fn staged_witnesses(self) -> usize {
        match self.witness_pass {
            WitnessPass::First => self.proofs.len(),
            WitnessPass::Spread => self.round_len.min(self.proofs.len()),
            WitnessPass::Unstaged => 0,
        }
    }

    /// Whether each step over the witnesses gets its slices of them from the host. The card's memory then hardly depends
    /// on the length of the batch.
    pub(super) fn slices_witnesses(self) -> bool {
        self.staged_witnesses() < self.proofs.len()
    }

    /// The elements that all witnesses together have in a chunk.
    pub(super) fn elements_in(self, chunk: ColumnChunk<'_>) -> usize {
        (0..self.proofs.len()).map(|proof| chunk.elements(proof).len()).sum()
    }

    /// How many of its first proofs need a quotient.
    pub(super) fn quotients(self) -> usize {
        self.proofs.len() - self.kept_h
    }

    /// Whether any points come from the host.
    pub(super) fn streams(self) -> bool {
        self.resident.iter().any(|(&query, &resident)| resident < self.layout.count(query))
    }

    /// What sets it apart from the other plans for its batch.
    pub(super) fn choices(self) -> PlanChoices {
        PlanChoices {
            chunk_count: Some(self.chunk_count),
            cuts_resident_h: Some(self.cuts_resident_h),
            h_shares: Some(self.h_shares),
            round_len: Some(self.round_len),
            third_vector: Some(self.third_vector),
            witness_pass: Some(self.witness_pass),
            prefetches: Some(self.prefetches),
            affine_buckets: Some(self.msm.affine_buckets),
        }
    }

    /// Room for the witness of any one of `proofs`.
    pub(super) fn witness<'b>(
        self,
        arena: &mut Arena<'b>,
        proofs: impl Iterator<Item = usize>,
    ) -> CardWitness<'b> {
        let whole = self.cuts.whole();
        let elements = proofs.map(|proof| whole.elements(proof).len()).max().unwrap_or(0);
        CardWitness::new(arena, whole.words().len(), elements)
    }
}

/// The memory that a plan takes, or that a card holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct MemoryRequirement {
    /// A worker's own, for its inputs and results.
    pub(super) slot_bytes: usize,
    /// What the kernels work in, under the lock.
    pub(super) shared_bytes: usize,
    /// The length of the transforms' table.
    pub(super) roots: usize,
}

impl MemoryRequirement {
    pub(super) fn bytes(self) -> usize {
        self.slot_bytes + self.shared_bytes + Roots::bytes(self.roots)
    }

    /// Enlarges the slot of `plan`'s requirement to hold a batch of `proofs` proofs, if the requirement then fits `room`
    /// with two slots. Growing a slot later would stall its batch, since freeing memory waits for the kernels under way.
    pub(super) fn with_slots_for(self, proofs: usize, plan: Plan<'_>, room: usize) -> Self {
        let proofs = if plan.witness_pass == WitnessPass::First { proofs } else { 0 };
        let slot_bytes = self.slot_bytes.max(self.slot_bytes * proofs / plan.proofs.len());
        let roomy = Self { slot_bytes, ..self };
        if roomy.bytes() + slot_bytes <= room { roomy } else { self }
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            slot_bytes: self.slot_bytes.max(other.slot_bytes),
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
            roots: self.roots.max(other.roots),
        }
    }
}
