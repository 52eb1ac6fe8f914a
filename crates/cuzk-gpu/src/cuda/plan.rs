//! Fits a batch of proofs into the working memory that its key leaves.
//!
//! It gives up, in this order: whole sections for pieces of them, proofs of the batch, and the third vector
//! of the quotient. Each candidate is measured by laying it out.

use std::sync::Arc;

use blstrs::Scalar;

use super::context::Context;
use super::cuts::{Cuts, MOST_PIECES, Piece};
use super::memory::Arena;
use super::ntt::Roots;
use super::proof::{Staged, Work};
use crate::prover::Source;
use crate::{Error, Key};

/// The most proofs that share a pass over a key.
pub const LARGEST_BATCH: usize = 16;
/// Smaller pieces would cost a batch more than its last proof gains.
const MOST_PIECES_OF_A_BATCH: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) key: &'a Key,
    /// The first of those that it was asked for.
    pub(super) sources: &'a [Source<'a>],
    pub(super) with_b_g2: bool,
    cuts: &'a Cuts,
    /// How many pieces each section is cut into: a power of two.
    pub(super) pieces: usize,
    /// Whether inputs are uploaded under the lock, into the shared memory, and the quotient has two vectors.
    pub(super) is_tight: bool,
}

/// The memory that a plan takes, or that a card holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Needs {
    pub(super) slot_bytes: usize,
    pub(super) shared_bytes: usize,
    pub(super) roots: usize,
}

impl Needs {
    pub(super) fn bytes(self) -> usize {
        self.slot_bytes + self.shared_bytes + self.roots * size_of::<Scalar>()
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            slot_bytes: self.slot_bytes.max(other.slot_bytes),
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
            roots: self.roots.max(other.roots),
        }
    }
}

impl<'a> Plan<'a> {
    /// The plan that wants nothing of the memory. `cuts` are those of `sources`.
    pub(super) fn ideal(
        key: &'a Key,
        sources: &'a [Source<'a>],
        cuts: &'a Cuts,
        with_b_g2: bool,
    ) -> Self {
        Self {
            key,
            sources: &sources[..sources.len().min(LARGEST_BATCH)],
            with_b_g2,
            cuts,
            pieces: 1,
            is_tight: false,
        }
    }

    /// The best plan like this one that takes at most `room` bytes.
    pub(super) fn within(
        self,
        context: &Arc<Context>,
        room: usize,
    ) -> Result<(Self, Needs), Error> {
        let (tuning, mut needed) = (&context.tuning, usize::MAX);
        let roots = Roots::needed(self.key.domain(), room < self.key.footprint().working);
        for is_tight in [false, true].into_iter().skip(tuning.two_vectors.into()) {
            for count in (1..=self.sources.len()).rev() {
                let most = if count == 1 { MOST_PIECES } else { MOST_PIECES_OF_A_BATCH };
                for log_pieces in tuning.fewest_pieces.clamp(1, most).ilog2()..=most.ilog2() {
                    let plan = Self {
                        sources: &self.sources[..count],
                        pieces: 1 << log_pieces,
                        is_tight,
                        ..self
                    };
                    let (mut slot, mut shared) = (Arena::measuring(), Arena::measuring());
                    Work::new(context, &mut shared, &Staged::new(context, &mut slot, &plan)?)?;
                    let needs =
                        Needs { slot_bytes: slot.used(), shared_bytes: shared.used(), roots };
                    if needs.bytes() <= room {
                        tracing::debug!(
                            count,
                            plan.pieces,
                            is_tight,
                            ?needs,
                            room,
                            "planned a batch"
                        );
                        return Ok((plan, needs));
                    }
                    needed = needed.min(needs.bytes());
                }
            }
        }
        Err(Error::CardMemory { needed, available: room })
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = Piece<'a>> + Clone + use<'a> {
        self.cuts.pieces(self.pieces)
    }

    /// The scalars in a piece of H.
    pub(super) fn h_piece(&self) -> usize {
        self.key.domain().div_ceil(self.pieces)
    }
}
