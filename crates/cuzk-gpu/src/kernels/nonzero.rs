//! Launches `cuda/nonzero.cuh`: an MSM that spends nothing on scalars that are zero, and can be taken a few windows
//! at a time.

use std::ops::Range;

use blstrs::Scalar;

use super::digits::{KeyRows, Pairing};
use super::launch::{Agreement, BLOCK};
use super::pippenger::{Msm, MsmSettings};
use super::ranked::{RankedArguments, rank};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// The scalars whose digits one thread writes.
const ITEMS: usize = 4;

pub(super) const AGREEMENTS: &[Agreement] =
    &[("NONZERO_ITEMS", ITEMS), ("sizeof(Packed)", size_of::<PackedArguments>())];

#[derive(Clone, Copy)]
#[repr(C)]
struct PackedArguments {
    scalars: Address,
    nonzero: RankedArguments,
    count: u32,
}

/// Which of a vector's scalars are not zero.
#[derive(Clone, Copy)]
pub(crate) struct NonzeroMask<'a> {
    words: Span<'a, u64>,
    ranks: Counts<'a>,
}

impl<'a> NonzeroMask<'a> {
    /// For a vector of `len` scalars.
    pub(crate) fn new(arena: &mut Arena<'a>, len: usize) -> Self {
        let words = len.next_multiple_of(BLOCK) / 64;
        Self { words: arena.take(words), ranks: Counts::new(arena, words + 1) }
    }
}

/// A vector of scalars with its mask.
#[derive(Clone, Copy)]
pub(crate) struct PackedScalars<'a> {
    scalars: Span<'a, Scalar>,
    mask: NonzeroMask<'a>,
}

impl<'a> PackedScalars<'a> {
    pub(crate) fn new(scalars: Span<'a, Scalar>, mask: NonzeroMask<'a>) -> Self {
        assert!(mask.words.len() >= scalars.len().next_multiple_of(BLOCK) / 64);
        Self { scalars, mask }
    }

    fn arguments(self) -> PackedArguments {
        let NonzeroMask { words, ranks } = self.mask;
        PackedArguments {
            scalars: self.scalars.address(),
            nonzero: RankedArguments { words: words.address(), ranks: ranks.values.address() },
            count: self.scalars.len() as u32,
        }
    }

    /// Queues the packing, after which the vector is of use to a [`NonzeroMsm`] only.
    pub(crate) fn pack(self, stream: &Stream) -> Result<(), Error> {
        let NonzeroMask { words, ranks } = self.mask;
        let grid = Grid::covering(self.scalars.len(), BLOCK);
        // SAFETY: `new` has checked that the mask has a bit for each thread.
        unsafe {
            stream.launch("nonzero_pack", grid, arguments![self.arguments(), words.address()])
        }?;
        rank(stream, words, ranks)
    }

    /// How many of the scalars in `range` are not zero. It waits for the stream.
    pub(crate) fn count_nonzero(
        self,
        stream: &Stream,
        range: Range<usize>,
    ) -> Result<usize, Error> {
        let before = |index: usize| {
            let ranks = stream.fetch(self.mask.ranks.values.skip(index / 64).first(1))?;
            let words = match index % 64 {
                0 => vec![0],
                _ => stream.fetch(self.mask.words.skip(index / 64).first(1))?,
            };
            let in_word = (words[0] & ((1 << (index % 64)) - 1)).count_ones();
            Ok::<_, Error>(i64::from(ranks[0]) + i64::from(in_word))
        };
        let count = before(range.end)? - before(range.start)?;
        usize::try_from(count).ok().filter(|&count| count <= range.len()).ok_or_else(|| {
            let code = format!("the card has found {count} among {}", range.len());
            Error::Cuda { action: "count the scalars that are not zero", code }
        })
    }
}

/// The scalars of one MSM: a `range` of a packed vector, in which `count` are not zero.
#[derive(Clone)]
pub(crate) struct NonzeroScalars<'a> {
    pub(crate) packed: PackedScalars<'a>,
    pub(crate) range: Range<usize>,
    pub(crate) count: usize,
}

/// The working memory of an MSM over packed scalars.
pub(crate) struct NonzeroMsm<'a, G> {
    msm: Msm<'a, G>,
    /// The point of each scalar that is not zero. Each group of windows writes it again, for its sort.
    list: Span<'a, u32>,
}

impl<'a, G: Curve> NonzeroMsm<'a, G> {
    /// For up to `count` scalars that are not zero.
    pub(crate) fn new(settings: &MsmSettings, arena: &mut Arena<'a>, count: usize) -> Self {
        let msm = Msm::new(settings, arena, count, count);
        let mut beside_sort = msm.beside_sort;
        let list = beside_sort.take(count);
        arena.cover(beside_sort);
        Self { msm, list }
    }

    pub(crate) fn windows(&self) -> Windows {
        self.msm.windows
    }

    /// As [`Msm::products`] counts them.
    pub(crate) fn products(&self) -> f64 {
        self.msm.products
    }

    /// Queues the windows of one `share`, and leaves the other windows' sums in `out` as they are.
    ///
    /// # Safety
    ///
    /// The scalars must be packed, and their count must be the one that [`PackedScalars::count_nonzero`] gives.
    pub(crate) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        scalars: NonzeroScalars<'_>,
        share: u32,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let NonzeroScalars { packed, range, count } = scalars;
        assert!(range.end <= packed.scalars.len() && range.len() <= points.len());
        let list = self.list.first(count);
        let grid = Grid::covering(range.len().div_ceil(ITEMS), BLOCK);
        for group in self.msm.groups(share) {
            let rows = KeyRows::new(self.msm.keys(), count, group.clone(), 1);
            let (first, end) = (range.start as u32, range.end as u32);
            let arguments =
                arguments![packed.arguments(), first, end, self.windows(), rows, list.address()];
            // SAFETY: the rows and the list have room for `count`, for which the caller vouches. A digit's magnitude
            // is at most its window's number of buckets, and the list gets places in the range.
            unsafe {
                stream.launch("nonzero_digits", grid, arguments)?;
                self.msm.sum_keys(
                    stream,
                    group,
                    points.into(),
                    count,
                    Pairing::Listed(list),
                    out,
                )?;
            }
        }
        Ok(())
    }
}
