//! The figures of a card that launches are sized by.

use blstrs::{G1Affine, G2Affine};

use super::launch::{CURVE_BLOCK, kernel};
use crate::Error;
use crate::driver::Context;
use crate::math::curve::{Curve, GroupId};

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
    /// The most shared memory that a block of a sort can ask for.
    shared_bytes: usize,
    g1: ResidentThreads,
    g2: ResidentThreads,
}

/// How many threads of a group's two long kernels the whole card runs at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct ResidentThreads {
    pub(super) accumulate: usize,
    pub(super) sum_pieces: usize,
}

impl ResidentThreads {
    fn of<G: Curve>(context: &Context) -> Result<Self, Error> {
        let threads = |name| context.resident_threads(&kernel::<G>(name), CURVE_BLOCK);
        Ok(Self { accumulate: threads("accumulate")?, sum_pieces: threads("sum_pieces")? })
    }
}

impl Capacity {
    /// The kernels must be loaded.
    pub(crate) fn of(context: &Context) -> Result<Self, Error> {
        Ok(Self {
            processors: context.processors()?,
            bytes_per_cycle: context.bytes_per_cycle()?,
            clock: context.clock()?,
            shared_bytes: context
                .allow_most_shared_memory(&["sort_scatter_coarse", "sort_scatter_fine"])?,
            g1: ResidentThreads::of::<G1Affine>(context)?,
            g2: ResidentThreads::of::<G2Affine>(context)?,
        })
    }

    #[cfg(test)]
    pub(crate) fn of_an_h100() -> Self {
        let threads = |blocks: usize| {
            let threads = 132 * blocks * CURVE_BLOCK;
            ResidentThreads { accumulate: threads, sum_pieces: threads }
        };
        Self {
            processors: 132,
            bytes_per_cycle: 12,
            clock: 1_980_000_000,
            shared_bytes: 226 << 10,
            g1: threads(3),
            g2: threads(2),
        }
    }

    pub(super) fn bytes_per_cycle(&self) -> usize {
        self.bytes_per_cycle
    }

    /// The bytes that the memory can move in a second.
    pub(crate) fn bandwidth(&self) -> usize {
        self.bytes_per_cycle * self.processors * self.clock
    }

    /// The whole card's products in the base field.
    pub(crate) fn products_per_second(&self) -> f64 {
        PRODUCTS_PER_CYCLE * (self.processors * self.clock) as f64
    }

    pub(super) fn processors(&self) -> usize {
        self.processors
    }

    pub(super) fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    pub(super) fn resident_threads<G: Curve>(&self) -> ResidentThreads {
        match G::GROUP {
            GroupId::G1 => self.g1,
            GroupId::G2 => self.g2,
        }
    }
}
