//! Each set of columns as a bit vector on the card.

use std::collections::BTreeMap;

use cuzk_synth::Densities;

use super::query::Columns;
use crate::Error;
use crate::driver::{Span, Stream};
use crate::kernels::{column_words, upload_columns};

/// A circuit's masks. A query has a point for each set bit of its columns' mask, in order.
pub(crate) struct Masks<'a>(BTreeMap<Columns, Span<'a, u64>>);

impl<'a> Masks<'a> {
    /// The words that all masks of a circuit take.
    pub(crate) fn words(inputs: usize, aux: usize) -> usize {
        Columns::ALL.len() * column_words(inputs, aux)
    }

    /// Divides [`Self::words`] words among the masks.
    pub(crate) fn new(memory: Span<'a, u64>) -> Self {
        let each = memory.len() / Columns::ALL.len();
        let spans = (0..).map(|index| memory.skip(index * each).first(each));
        Self(Columns::ALL.into_iter().zip(spans).collect())
    }

    pub(crate) fn of(&self, columns: Columns) -> Span<'a, u64> {
        self.0[&columns]
    }

    pub(crate) fn upload(&self, stream: &Stream, densities: &Densities) -> Result<(), Error> {
        self.0.iter().try_for_each(|(columns, &mask)| {
            let bits = columns.bits(densities);
            upload_columns(stream, mask, &bits.inputs, &bits.aux)
        })
    }
}
