//! The packed witness on the card, and the MSMs over it. `cuda/witness.cuh` explains the columns.

use blstrs::Scalar;
use cuzk_synth::{Bits, Densities, Witness};

use super::context::Context;
use super::memory::{Address, Arena, Span};
use super::msm::{Buckets, Msm, Pairing};
use super::scan::Counts;
use super::stream::{BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::curve::Curve;
use crate::windows::Windows;

/// The column of the first aux variable.
pub(super) fn first_aux_column(inputs: usize) -> usize {
    inputs.next_multiple_of(64)
}

fn column_words(inputs: usize, aux: usize) -> usize {
    (first_aux_column(inputs) + aux).div_ceil(64)
}

fn upload_columns(
    stream: &Stream,
    to: Span<'_, u64>,
    inputs: &Bits,
    aux: &Bits,
) -> Result<(), Error> {
    stream.upload(to, inputs.words())?;
    stream.upload(to.skip(inputs.words().len()), aux.words())
}

/// Sets `places[i]` to the number of bits that `a` and `b` share before word `i`, for `i` up to and
/// including the number of words.
fn count_shared(
    stream: &Stream,
    a: Span<'_, u64>,
    b: Span<'_, u64>,
    places: Counts<'_>,
) -> Result<(), Error> {
    let (words, places) = (a.len(), places.first(a.len() + 1));
    let arguments =
        arguments![a.address(), b.first(words).address(), words as u32, places.values.address()];
    // SAFETY: `first` has checked the lengths.
    unsafe { stream.launch("witness_count", Grid::covering(words + 1, BLOCK), arguments) }?;
    places.scan(stream)
}

#[repr(C)]
struct RankedArguments {
    words: Address,
    ranks: Address,
}

#[repr(C)]
pub(super) struct WitnessArguments {
    ones: Address,
    wide: RankedArguments,
    elements: Address,
}

/// For each query of the key, the columns that have a point in it.
#[derive(Clone, Copy)]
pub(super) struct Masks<'a> {
    pub(super) l: Span<'a, u64>,
    pub(super) a: Span<'a, u64>,
    pub(super) b: Span<'a, u64>,
}

impl<'a> Masks<'a> {
    /// The words that the masks of a circuit with these densities take.
    pub(super) fn words(densities: &Densities) -> usize {
        3 * column_words(densities.b_inputs.len(), densities.b_aux.len())
    }

    pub(super) fn new(words: Span<'a, u64>) -> Self {
        let each = words.len() / 3;
        let [l, a, b] = [0, 1, 2].map(|index| words.skip(index * each).first(each));
        Self { l, a, b }
    }

    pub(super) fn upload(&self, stream: &Stream, densities: &Densities) -> Result<(), Error> {
        let (inputs, aux) = (densities.b_inputs.len(), densities.b_aux.len());
        upload_columns(stream, self.l, &Bits::repeat(false, inputs), &Bits::repeat(true, aux))?;
        upload_columns(stream, self.a, &Bits::repeat(true, inputs), &densities.a_aux)?;
        upload_columns(stream, self.b, &densities.b_inputs, &densities.b_aux)
    }
}

pub(super) struct CardWitness<'a> {
    ones: Span<'a, u64>,
    wide: Span<'a, u64>,
    wide_ranks: Counts<'a>,
    /// The inputs, and then the wide aux variables.
    elements: Span<'a, Scalar>,
}

impl<'a> CardWitness<'a> {
    pub(super) fn new(arena: &mut Arena<'a>, witness: &Witness) -> Self {
        let words = column_words(witness.inputs().len(), witness.aux_len());
        Self {
            ones: arena.take(words),
            wide: arena.take(words),
            wide_ranks: Counts::new(arena, words + 1),
            elements: arena.take(witness.inputs().len() + witness.elements().len()),
        }
    }

    pub(super) fn upload(&self, stream: &Stream, witness: &Witness) -> Result<(), Error> {
        let inputs = witness.inputs().len();
        upload_columns(stream, self.ones, &Bits::repeat(false, inputs), witness.ones())?;
        upload_columns(stream, self.wide, &Bits::repeat(true, inputs), witness.wide())?;
        stream.upload(self.elements, witness.inputs())?;
        stream.upload(self.elements.skip(inputs), witness.elements())
    }

    /// Queues what every other use of the witness needs first.
    pub(super) fn rank(&self, stream: &Stream) -> Result<(), Error> {
        count_shared(stream, self.wide, self.wide, self.wide_ranks)
    }

    pub(super) fn arguments(&self) -> WitnessArguments {
        WitnessArguments {
            ones: self.ones.address(),
            wide: RankedArguments {
                words: self.wide.address(),
                ranks: self.wide_ranks.values.address(),
            },
            elements: self.elements.address(),
        }
    }
}

/// The working memory of one query's MSM, split three ways: zeros are skipped, ones are summed as a
/// single bucket, and the wide variables go through Pippenger's method.
pub(super) struct WitnessMsm<'a, G> {
    points: Span<'a, G>,
    mask_ranks: Counts<'a>,
    places: Counts<'a>,
    ones: Buckets<'a, G>,
    wide_points: Span<'a, u32>,
    wide: Msm<'a, G>,
}

impl<'a, G: Curve> WitnessMsm<'a, G> {
    /// Also returns how far into the arena it reaches.
    pub(super) fn new(
        context: &Context,
        mut arena: Arena<'a>,
        witness: &CardWitness<'_>,
        points: Span<'a, G>,
    ) -> Result<(Self, usize), Error> {
        let (words, elements) = (witness.ones.len(), witness.elements.len());
        let mask_ranks = Counts::new(&mut arena, words + 1);
        // The ones are done with before the wide variables start, so they share their memory.
        let mut for_ones = arena;
        let this = Self {
            points,
            mask_ranks,
            places: Counts::new(&mut for_ones, words + 1),
            ones: Buckets::new(context, &mut for_ones, points.len().min(64 * words - elements), 1)?,
            wide_points: arena.take(elements),
            wide: Msm::new(context, &mut arena, elements, elements.min(points.len()))?,
        };
        Ok((this, arena.used().max(for_ones.used())))
    }

    pub(super) fn windows(&self) -> Windows {
        self.wide.windows()
    }

    /// Queues the MSM. Its value is `out[0]` plus [`Windows::combine`] of the rest.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked, and be the one given to `new`. `mask` must have a bit set for each point.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        witness: &CardWitness<'_>,
        mask: Span<'_, u64>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let words = witness.ones.len();
        let (grid, columns) = (Grid::covering(64 * words, BLOCK), 64 * words as u32);
        count_shared(stream, mask.first(words), mask, self.mask_ranks)?;
        count_shared(stream, witness.ones, mask, self.places)?;
        let (values, places) = (witness.arguments(), self.places.values);
        let mask =
            RankedArguments { words: mask.address(), ranks: self.mask_ranks.values.address() };
        // SAFETY: a column's rank in the mask is the index of a point. No wide column is among the ones,
        // so those fit their entries, and the last place is their count. There is an element for each
        // wide column, and no two of them get the same point.
        unsafe {
            let entries = self.ones.entries.address();
            stream.launch(
                "witness_list_ones",
                grid,
                arguments![values, mask, places.address(), columns, entries],
            )?;
            self.ones.sum(stream, self.points, places.skip(words))?;
            self.ones.gather_first(stream, out)?;

            stream.launch(
                "witness_match_wide",
                grid,
                arguments![values, mask, columns, self.wide_points.address()],
            )?;
            self.wide.run(
                stream,
                self.points,
                witness.elements,
                Pairing::Listed(self.wide_points),
                out.skip(1),
            )
        }
    }
}
