//! Launches `cuda/witness.cuh`, which explains the columns: the packed witness on the card, and how points
//! are matched with its values.

use std::any::Any;
use std::ops::Range;

use blstrs::Scalar;
use cuzk_synth::{Bits, Witness};

use super::launch::{Agreement, BLOCK};
use super::ranked::{RankedArguments, rank};
use super::scan::Counts;
use crate::Error;
use crate::driver::{Address, Arena, Grid, Span, Stream, arguments};

/// The most witnesses whose ones are summed in one pass over the points.
pub const LARGEST_BATCH: usize = 16;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("sizeof(Witness)", size_of::<WitnessArguments>()),
    ("sizeof(Ones)", size_of::<OnesArguments>()),
];

#[repr(C)]
pub(super) struct WitnessArguments {
    ones: Address,
    wide: RankedArguments,
    elements: Address,
}

#[repr(C)]
struct OnesArguments {
    of: [Address; LARGEST_BATCH],
    witnesses: u32,
}

/// The column of the first aux variable.
pub(crate) fn first_aux_column(inputs: usize) -> usize {
    inputs.next_multiple_of(64)
}

/// The length of a vector with a bit for each column.
pub(crate) fn column_words(inputs: usize, aux: usize) -> usize {
    (first_aux_column(inputs) + aux).div_ceil(64)
}

/// Uploads a bit for each column.
pub(crate) fn upload_columns(
    stream: &Stream,
    to: Span<'_, u64>,
    inputs: &Bits,
    aux: &Bits,
) -> Result<(), Error> {
    stream.upload(to, inputs.words())?;
    stream.upload(to.skip(inputs.words().len()), aux.words())
}

/// A packed witness on the card.
pub(crate) struct CardWitness<'a> {
    ones: Span<'a, u64>,
    wide: Span<'a, u64>,
    wide_ranks: Counts<'a>,
    /// The inputs, and then the wide aux variables.
    pub(crate) elements: Span<'a, Scalar>,
}

impl<'a> CardWitness<'a> {
    /// Room for a witness with `words` words of columns, of which `elements` are wide.
    pub(crate) fn new(arena: &mut Arena<'a>, words: usize, elements: usize) -> Self {
        Self {
            ones: arena.take(words),
            wide: arena.take(words),
            wide_ranks: Counts::new(arena, words + 1),
            elements: arena.take(elements),
        }
    }

    pub(crate) fn upload(&self, stream: &Stream, witness: &Witness) -> Result<(), Error> {
        let inputs = witness.inputs();
        self.upload_outline(stream, inputs, witness.wide())?;
        self.upload_part(stream, inputs.len(), witness, 0..self.ones.len(), 0..self.elements.len())
    }

    /// Uploads all but the values of the aux variables.
    pub(crate) fn upload_outline(
        &self,
        stream: &Stream,
        inputs: &[Scalar],
        wide: &Bits,
    ) -> Result<(), Error> {
        stream.upload(self.ones, Bits::repeat(false, inputs.len()).words())?;
        upload_columns(stream, self.wide, &Bits::repeat(true, inputs.len()), wide)?;
        stream.upload(self.elements, inputs)
    }

    /// Uploads the values of the aux variables in some `words` of columns, which have these `elements`. Both ranges
    /// count the circuit's `inputs` too.
    pub(crate) fn upload_part(
        &self,
        stream: &Stream,
        inputs: usize,
        witness: &Witness,
        words: Range<usize>,
        elements: Range<usize>,
    ) -> Result<(), Error> {
        let after = |skipped: usize, range: Range<usize>| {
            range.start.saturating_sub(skipped)..range.end.saturating_sub(skipped)
        };
        let input_words = inputs.div_ceil(64);
        let words = after(input_words, words);
        stream.upload(self.ones.skip(input_words + words.start), &witness.ones().words()[words])?;
        let elements = after(inputs, elements);
        stream.upload(self.elements.skip(inputs + elements.start), &witness.elements()[elements])
    }

    /// Queues the ranks of the wide columns, by which every other kernel finds an element.
    pub(crate) fn rank(&self, stream: &Stream) -> Result<(), Error> {
        rank(stream, self.wide, self.wide_ranks)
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

/// A range of columns, and which of them have a point. The points are numbered from the range's start.
pub(crate) struct RankedMask<'a> {
    stream: &'a Stream,
    words: Range<usize>,
    arguments: RankedArguments,
}

impl<'a> RankedMask<'a> {
    /// Queues the ranking of these `words` of `mask`, into `ranks`.
    pub(crate) fn new(
        stream: &'a Stream,
        mask: Span<'a, u64>,
        words: Range<usize>,
        ranks: Counts<'a>,
    ) -> Result<Self, Error> {
        let mask = mask.slice(words.clone());
        rank(stream, mask, ranks)?;
        let arguments = RankedArguments { words: mask.address(), ranks: ranks.values.address() };
        Ok(Self { stream, words, arguments })
    }

    /// Queues, for each point, the pattern of the `witnesses` in which its variable is one. A pattern of zero is
    /// written as all ones.
    ///
    /// # Safety
    ///
    /// `keys` must have room for a key for each point.
    pub(crate) unsafe fn write_patterns(
        &self,
        witnesses: &[CardWitness<'_>],
        keys: Span<'_, u32>,
    ) -> Result<(), Error> {
        let mut ones = OnesArguments { of: [0; LARGEST_BATCH], witnesses: witnesses.len() as u32 };
        for (index, witness) in witnesses.iter().enumerate() {
            ones.of[index] = witness.ones.slice(self.words.clone()).address();
        }
        // SAFETY: `slice` has checked each witness's length, and the caller vouches for the keys.
        unsafe { self.launch("witness_patterns", ones, keys.address()) }
    }

    /// Queues, for each of the witness's elements in the range, its point or all ones for none.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked and have the range's columns, and `points` must have room for those elements.
    pub(crate) unsafe fn match_elements(
        &self,
        witness: &CardWitness<'_>,
        points: Span<'_, u32>,
    ) -> Result<(), Error> {
        let witness = witness.arguments(self.words.start);
        // SAFETY: the caller vouches for the witness and the output.
        unsafe { self.launch("witness_match_wide", witness, points.address()) }
    }

    /// Queues, for each point, the value of its variable.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked and have the range's columns, and `scalars` must have room for a value for each
    /// point.
    pub(crate) unsafe fn expand(
        &self,
        witness: &CardWitness<'_>,
        scalars: Span<'_, Scalar>,
    ) -> Result<(), Error> {
        let witness = witness.arguments(self.words.start);
        // SAFETY: the caller vouches for the witness and the output.
        unsafe { self.launch("witness_expand", witness, scalars.address()) }
    }

    /// # Safety
    ///
    /// `kernel` must take `input`, a mask, a number of columns and `out`, and stay within both of those.
    unsafe fn launch(&self, kernel: &str, input: impl Any, out: Address) -> Result<(), Error> {
        let columns = 64 * self.words.len();
        let arguments = arguments![input, self.arguments, columns as u32, out];
        // SAFETY: `new` has ranked these columns of the mask, and the caller vouches for the rest.
        unsafe { self.stream.launch(kernel, Grid::covering(columns, BLOCK), arguments) }
    }
}
