//! The figures of a card that launches are sized by.

use blstrs::{G1Affine, G2Affine};

use super::launch::{CURVE_BLOCK, kernel};
use crate::Error;
use crate::driver::Context;
use crate::math::curve::{Curve, GroupId};

/// With slower memory than this, in bytes for each cycle of a multiprocessor, affine additions would wait
/// for it longer than XYZZ ones take. An H100 has 12, and GeForce cards 3 to 7.
const FAST_MEMORY: usize = 10;
/// The products in the base field that a multiprocessor finishes in a cycle, as measured on an H100. Every
/// supported card has its 64 integer multipliers.
const PRODUCTS_PER_CYCLE: f64 = 0.1045;

/// Read once, when the card is opened. After that, working memory can be measured without the card.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    processors: usize,
    /// The bytes that the memory can move for each multiprocessor in one of its cycles.
    bytes_per_cycle: usize,
    /// A multiprocessor's cycles in a second.
    clock: usize,
    g1: ResidentThreads,
    g2: ResidentThreads,
}

/// How many threads of a group's two long kernels the whole card runs at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct ResidentThreads {
    pub(super) accumulate: usize,
    pub(super) add_pairs: usize,
}

impl ResidentThreads {
    fn of<G: Curve>(context: &Context) -> Result<Self, Error> {
        let threads = |name| context.resident_threads(&kernel::<G>(name), CURVE_BLOCK);
        Ok(Self { accumulate: threads("accumulate")?, add_pairs: threads("add_pairs")? })
    }
}

impl Capacity {
    /// The kernels must be loaded.
    pub(crate) fn of(context: &Context) -> Result<Self, Error> {
        Ok(Self {
            processors: context.processors()?,
            bytes_per_cycle: context.bytes_per_cycle()?,
            clock: context.clock()?,
            g1: ResidentThreads::of::<G1Affine>(context)?,
            g2: ResidentThreads::of::<G2Affine>(context)?,
        })
    }

    #[cfg(test)]
    pub(crate) fn of_an_h100() -> Self {
        let threads = |blocks: usize| {
            let threads = 132 * blocks * CURVE_BLOCK;
            ResidentThreads { accumulate: threads, add_pairs: threads }
        };
        Self {
            processors: 132,
            bytes_per_cycle: 12,
            clock: 1_980_000_000,
            g1: threads(4),
            g2: threads(2),
        }
    }

    /// Whether it pays to spend memory traffic on this card: on affine additions, and on shorter passes of a transform.
    pub(crate) fn has_fast_memory(&self) -> bool {
        self.bytes_per_cycle >= FAST_MEMORY
    }

    /// The whole card's products in the base field.
    pub(crate) fn products_per_second(&self) -> f64 {
        PRODUCTS_PER_CYCLE * (self.processors * self.clock) as f64
    }

    pub(super) fn resident_threads<G: Curve>(&self) -> ResidentThreads {
        match G::GROUP {
            GroupId::G1 => self.g1,
            GroupId::G2 => self.g2,
        }
    }
}
