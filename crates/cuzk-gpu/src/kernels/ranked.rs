//! Launches `cuda/ranked.cuh`.

use super::launch::{Agreement, BLOCK};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Grid, Span, Stream, arguments};

pub(super) const AGREEMENTS: &[Agreement] = &[("sizeof(Ranked)", size_of::<RankedArguments>())];

/// A bit vector and its ranks, as the kernels take them.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RankedArguments {
    pub(super) words: Address,
    pub(super) ranks: Address,
}

/// Sets `ranks[i]` to the number of bits set before word `i`, up to and including the number of words.
pub(super) fn rank(stream: &Stream, words: Span<'_, u64>, ranks: Counts<'_>) -> Result<(), Error> {
    let ranks = ranks.first(words.len() + 1);
    let arguments = arguments![words.address(), words.len() as u32, ranks.values.address()];
    // SAFETY: `first` has checked the length.
    unsafe { stream.launch("ranked_count", Grid::covering(words.len() + 1, BLOCK), arguments) }?;
    ranks.scan(stream)
}
