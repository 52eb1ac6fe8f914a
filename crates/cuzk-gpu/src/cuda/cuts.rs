//! Where a batch's columns can be cut into pieces, and which points and elements each piece has.

use std::ops::Range;

use cuzk_synth::Bits;

use super::results::Query;
use super::witness::column_words;
use crate::prover::Source;

/// The most pieces that a section is cut into.
pub(super) const MOST_PIECES: usize = 256;

/// For each cut, the bits that are set before it.
type Ranks = Vec<usize>;

pub(super) struct Cuts {
    words: usize,
    /// The words from one cut to the next.
    step: usize,
    /// Of L, A and B.
    points: [Ranks; 3],
    /// Of each witness.
    elements: Vec<Ranks>,
}

/// A range of columns.
#[derive(Clone)]
pub(super) struct Piece<'a> {
    cuts: &'a Cuts,
    between: Range<usize>,
}

impl Cuts {
    /// The sources are those of one circuit.
    pub(super) fn new(sources: &[Source<'_>]) -> Self {
        let (densities, witness) = (sources[0].densities(), sources[0].witness());
        let (inputs, aux) = (witness.inputs().len(), witness.aux_len());
        let words = column_words(inputs, aux);
        let step = words.div_ceil(MOST_PIECES);
        let ranks = |inputs: &Bits, aux: &Bits| {
            let mut counts =
                inputs.words().iter().chain(aux.words()).map(|word| word.count_ones() as usize);
            let mut ranks = vec![0];
            for cut in 0..MOST_PIECES {
                ranks.push(ranks[cut] + counts.by_ref().take(step).sum::<usize>());
            }
            ranks
        };
        let every_input = Bits::repeat(true, inputs);
        let first_aux = 64 * every_input.words().len();
        let in_l =
            (0..=MOST_PIECES).map(|cut| (64 * step * cut).saturating_sub(first_aux).min(aux));
        Self {
            words,
            step,
            points: [
                in_l.collect(),
                ranks(&every_input, &densities.a_aux),
                ranks(&densities.b_inputs, &densities.b_aux),
            ],
            elements: sources
                .iter()
                .map(|source| ranks(&every_input, source.witness().wide()))
                .collect(),
        }
    }

    /// The columns in at most `count` pieces. That must divide [`MOST_PIECES`].
    pub(super) fn pieces(&self, count: usize) -> impl Iterator<Item = Piece<'_>> + Clone {
        let each = MOST_PIECES / count;
        let firsts = (0..self.words.div_ceil(self.step)).step_by(each);
        firsts.map(move |first| Piece { cuts: self, between: first..first + each })
    }
}

impl Piece<'_> {
    pub(super) fn words(&self) -> Range<usize> {
        let Cuts { words, step, .. } = *self.cuts;
        self.between.start * step..words.min(self.between.end * step)
    }

    /// The points of a query other than H.
    pub(super) fn points(&self, query: Query) -> Range<usize> {
        self.within(&self.cuts.points[query as usize - 1])
    }

    pub(super) fn elements(&self, witness: usize) -> Range<usize> {
        self.within(&self.cuts.elements[witness])
    }

    fn within(&self, ranks: &Ranks) -> Range<usize> {
        ranks[self.between.start]..ranks[self.between.end]
    }
}
