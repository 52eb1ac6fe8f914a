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

/// The most witnesses whose ones are summed together. Each pattern of their bits has a bucket.
pub(crate) const LARGEST_GROUP: usize = 16;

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
    of: [Address; LARGEST_GROUP],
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
#[derive(Clone, Copy)]
pub(crate) struct CardWitness<'a> {
    ones: Span<'a, u64>,
    wide: Span<'a, u64>,
    wide_ranks: Counts<'a>,
    /// The inputs, and then the wide aux variables.
    elements: Span<'a, Scalar>,
}

/// A range of a [`CardWitness`]'s columns, in whole words.
pub(crate) struct WitnessSlice<'a> {
    ones: Span<'a, u64>,
    wide: Span<'a, u64>,
    wide_ranks: Span<'a, u32>,
    /// The elements that the ranks count.
    all_elements: Span<'a, Scalar>,
    /// The values of this range's wide columns.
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

    /// Some `words` of its columns, which have these `elements`.
    pub(crate) fn slice(&self, words: Range<usize>, elements: Range<usize>) -> WitnessSlice<'a> {
        WitnessSlice {
            ones: self.ones.slice(words.clone()),
            wide: self.wide.slice(words.clone()),
            wide_ranks: self.wide_ranks.values.slice(words),
            all_elements: self.elements,
            elements: self.elements.slice(elements),
        }
    }

    /// Uploads a witness, which may have fewer elements than there is room for.
    pub(crate) fn upload(&self, stream: &Stream, witness: &Witness) -> Result<(), Error> {
        let elements = witness.inputs().len() + witness.elements().len();
        self.slice(0..self.ones.len(), 0..elements).upload(stream, witness, 0, 0)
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
        self.rank_first(stream, self.wide.len())
    }

    /// Queues the ranks in its first `words` only.
    pub(crate) fn rank_first(&self, stream: &Stream, words: usize) -> Result<(), Error> {
        rank(stream, self.wide.first(words), self.wide_ranks)
    }

    pub(super) fn arguments(&self) -> WitnessArguments {
        self.slice(0..self.ones.len(), 0..0).arguments()
    }
}

impl WitnessSlice<'_> {
    /// Fills it with a witness's columns from word `first_word` on, whose first element is `first_element`.
    pub(crate) fn upload(
        &self,
        stream: &Stream,
        witness: &Witness,
        first_word: usize,
        first_element: usize,
    ) -> Result<(), Error> {
        /// Fills `to` from item `first` on of `inputs` followed by `aux`.
        fn joined<T>(
            stream: &Stream,
            to: Span<'_, T>,
            first: usize,
            (inputs, aux): (&[T], &[T]),
        ) -> Result<(), Error> {
            let (split, end) = (inputs.len(), first + to.len());
            let of_inputs = &inputs[first.min(split)..end.min(split)];
            stream.upload(to, of_inputs)?;
            let of_aux = &aux[first.saturating_sub(split)..end.saturating_sub(split)];
            stream.upload(to.skip(of_inputs.len()), of_aux)
        }
        let inputs = witness.inputs();
        let [none, all] = [false, true].map(|bit| Bits::repeat(bit, inputs.len()));
        joined(stream, self.ones, first_word, (none.words(), witness.ones().words()))?;
        joined(stream, self.wide, first_word, (all.words(), witness.wide().words()))?;
        joined(stream, self.elements, first_element, (inputs, witness.elements()))
    }

    fn arguments(&self) -> WitnessArguments {
        WitnessArguments {
            ones: self.ones.address(),
            wide: RankedArguments { words: self.wide.address(), ranks: self.wide_ranks.address() },
            elements: self.all_elements.address(),
        }
    }
}

/// A range of columns, and which of them have a point. The points are numbered from the range's start.
pub(crate) struct RankedMask<'a> {
    stream: &'a Stream,
    words: usize,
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
        let mask = mask.slice(words);
        rank(stream, mask, ranks)?;
        let arguments = RankedArguments { words: mask.address(), ranks: ranks.values.address() };
        Ok(Self { stream, words: mask.len(), arguments })
    }

    /// Queues, for each point, the pattern of the `witnesses` in which its variable is one. A pattern of zero is
    /// written as all ones.
    ///
    /// # Safety
    ///
    /// `keys` must have room for a key for each point.
    pub(crate) unsafe fn write_patterns(
        &self,
        witnesses: &[WitnessSlice<'_>],
        keys: Span<'_, u32>,
    ) -> Result<(), Error> {
        let mut ones = OnesArguments { of: [0; LARGEST_GROUP], witnesses: witnesses.len() as u32 };
        for (index, witness) in witnesses.iter().enumerate() {
            ones.of[index] = witness.ones.first(self.words).address();
        }
        // SAFETY: `first` has checked each slice's length, and the caller vouches for the keys.
        unsafe { self.launch("witness_patterns", ones, keys.address()) }
    }

    /// Queues, for each of the witness's elements in the range, its point or all ones for none.
    ///
    /// # Safety
    ///
    /// `witness` must be ranked and have the range's columns, and `points` must have room for those elements.
    pub(crate) unsafe fn match_elements(
        &self,
        witness: &WitnessSlice<'_>,
        points: Span<'_, u32>,
    ) -> Result<(), Error> {
        let witness = witness.arguments();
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
        witness: &WitnessSlice<'_>,
        scalars: Span<'_, Scalar>,
    ) -> Result<(), Error> {
        let witness = witness.arguments();
        // SAFETY: the caller vouches for the witness and the output.
        unsafe { self.launch("witness_expand", witness, scalars.address()) }
    }

    /// # Safety
    ///
    /// `kernel` must take `input`, a mask, a number of columns and `out`, and stay within both of those.
    unsafe fn launch(&self, kernel: &str, input: impl Any, out: Address) -> Result<(), Error> {
        let columns = 64 * self.words;
        let arguments = arguments![input, self.arguments, columns as u32, out];
        // SAFETY: `new` has ranked these columns of the mask, and the caller vouches for the rest.
        unsafe { self.stream.launch(kernel, Grid::covering(columns, BLOCK), arguments) }
    }
}
