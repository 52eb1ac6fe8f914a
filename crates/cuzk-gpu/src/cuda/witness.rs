//! The packed witness on the card. `cuda/witness.cuh` explains the columns.

use blstrs::Scalar;
use cuzk_synth::{Bits, Densities, Witness};

use super::memory::{Address, Arena, Span};
use super::scan::Counts;
use super::stream::{BLOCK, Grid, Stream, arguments};
use crate::Error;

/// The column of the first aux variable.
pub(super) fn first_aux_column(inputs: usize) -> usize {
    inputs.next_multiple_of(64)
}

pub(super) fn column_words(inputs: usize, aux: usize) -> usize {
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

/// Sets `ranks[i]` to the number of bits set before word `i`, up to and including the number of words.
pub(super) fn rank(
    stream: &Stream,
    words: Span<'_, u64>,
    ranks: Counts<'_>,
) -> Result<RankedArguments, Error> {
    let (count, ranks) = (words.len(), ranks.first(words.len() + 1));
    let arguments = arguments![words.address(), count as u32, ranks.values.address()];
    // SAFETY: `first` has checked the length.
    unsafe { stream.launch("witness_count", Grid::covering(count + 1, BLOCK), arguments) }?;
    ranks.scan(stream, 1)?;
    Ok(RankedArguments { words: words.address(), ranks: ranks.values.address() })
}

#[repr(C)]
pub(super) struct RankedArguments {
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
    pub(super) ones: Span<'a, u64>,
    wide: Span<'a, u64>,
    wide_ranks: Counts<'a>,
    /// The inputs, and then the wide aux variables.
    pub(super) elements: Span<'a, Scalar>,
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
        rank(stream, self.wide, self.wide_ranks).map(drop)
    }

    /// The columns from word `first_word` on.
    pub(super) fn arguments(&self, first_word: usize) -> WitnessArguments {
        WitnessArguments {
            ones: self.ones.skip(first_word).address(),
            wide: RankedArguments {
                words: self.wide.skip(first_word).address(),
                ranks: self.wide_ranks.values.skip(first_word).address(),
            },
            elements: self.elements.address(),
        }
    }
}
