//! Where a batch's columns can be cut into chunks, and which points and elements each chunk has.

use std::collections::BTreeMap;
use std::ops::Range;

use cuzk_synth::internal::NotedRanks;
use cuzk_synth::{Bits, Densities};

use crate::kernels::column_words;
use crate::key::{Columns, KeyLayout, Workload};
use crate::proof::inputs::{LoadedCircuit, ProofInput};

/// The most chunks that a query is cut into.
pub(super) const MOST_CHUNKS: usize = 256;

/// For each of the `MOST_CHUNKS + 1` cuts, the number of a set's columns before it.
type Ranks = Vec<usize>;

/// The finest cuts through the columns of a batch.
pub(super) struct ColumnCuts {
    words: usize,
    /// The words from one cut to the next.
    step: usize,
    /// The ranks of each set of columns that has points.
    points: BTreeMap<Columns, Ranks>,
    /// The ranks of each witness's wide columns.
    elements: Vec<Ranks>,
}

/// A range of columns.
#[derive(Clone, Copy)]
pub(super) struct ColumnChunk<'a> {
    cuts: &'a ColumnCuts,
    first_cut: usize,
    last_cut: usize,
}

impl ColumnCuts {
    fn empty(layout: &KeyLayout) -> Self {
        let words = column_words(layout.inputs, layout.aux);
        let step = words.div_ceil(MOST_CHUNKS);
        Self { words, step, points: BTreeMap::new(), elements: vec![] }
    }

    /// The ranks of the columns that have a bit in `inputs` or `aux`. `noted` is for the latter.
    fn ranks(&self, inputs: &Bits, aux: &Bits, noted: &NotedRanks) -> Ranks {
        let cuts = (0..=MOST_CHUNKS).map(|cut| cut * self.step);
        let of_inputs = NotedRanks::default().before(inputs, cuts.clone());
        let of_aux = noted.before(aux, cuts.map(|word| word.saturating_sub(inputs.words().len())));
        of_inputs.into_iter().zip(of_aux).map(|(inputs, aux)| inputs + aux).collect()
    }

    /// The ranks of every set of a circuit's columns. Counting them takes tens of milliseconds at full size.
    fn count_points(&self, densities: &Densities) -> BTreeMap<Columns, Ranks> {
        let count = |columns: Columns| {
            let bits = columns.bits(densities);
            (columns, self.ranks(&bits.inputs, &bits.aux, &NotedRanks::default()))
        };
        Columns::ALL.map(count).into()
    }

    /// The cuts through a circuit's points, for no proofs yet. The circuit keeps what this counts.
    pub(super) fn of_circuit(circuit: &LoadedCircuit) -> Self {
        let empty = Self::empty(&circuit.layout);
        let points =
            circuit.ranks.get_or_init(|| empty.count_points(circuit.compiled().densities()));
        Self { points: points.clone(), ..empty }
    }

    /// The cuts for `inputs`, which must be of one circuit and fit `layout`.
    pub(super) fn new(layout: &KeyLayout, inputs: &[ProofInput<'_>]) -> Self {
        let cuts = inputs[0].circuit().map(Self::of_circuit).unwrap_or_else(|| {
            let empty = Self::empty(layout);
            Self { points: empty.count_points(inputs[0].densities()), ..empty }
        });
        let witnesses = inputs.iter().map(|input| input.witness());
        cuts.with_witnesses(
            layout,
            &Vec::from_iter(witnesses.map(|own| (own.wide(), own.wide_ranks()))),
        )
    }

    /// Adds witnesses that have these `wide` aux variables, with their noted ranks. They must fit `layout`.
    pub(super) fn with_witnesses(self, layout: &KeyLayout, wide: &[(&Bits, &NotedRanks)]) -> Self {
        let every_input = Bits::repeat(true, layout.inputs);
        let elements =
            Vec::from_iter(wide.iter().map(|(aux, noted)| self.ranks(&every_input, aux, noted)));
        Self { elements, ..self }
    }

    /// The cuts for `proofs` proofs of a workload, if their wide variables are spread evenly.
    pub(super) fn expected(layout: &KeyLayout, workload: &Workload<'_>, proofs: usize) -> Self {
        let empty = Self::empty(layout);
        let evenly = |count: usize| {
            let rank = |cut: usize| count * empty.words.min(cut * empty.step) / empty.words;
            Ranks::from_iter((0..=MOST_CHUNKS).map(rank))
        };
        let points = match workload.densities {
            Some(densities) => empty.count_points(densities),
            None => {
                let of_query = |(query, count)| Some((layout.columns(query)?, evenly(count)));
                layout.counts().filter_map(of_query).collect()
            }
        };
        let elements = vec![evenly(layout.inputs + workload.wide_variables); proofs];
        Self { points, elements, ..empty }
    }

    /// The cuts for one proof that takes the most memory: every variable is wide, and each query's points
    /// crowd into its first columns.
    pub(super) fn densest(layout: &KeyLayout) -> Self {
        let mut cuts = Self::empty(layout);
        let step = cuts.step;
        let ranks =
            |count: usize| (0..=MOST_CHUNKS).map(|cut| count.min(64 * step * cut)).collect();
        for (query, count) in layout.counts() {
            cuts.points.extend(layout.columns(query).map(|columns| (columns, ranks(count))));
        }
        cuts.elements.push(ranks(layout.inputs + layout.aux));
        cuts
    }

    /// All columns as one chunk.
    pub(super) fn whole(&self) -> ColumnChunk<'_> {
        ColumnChunk { cuts: self, first_cut: 0, last_cut: MOST_CHUNKS }
    }

    /// The columns in at most `count` chunks. That must divide [`MOST_CHUNKS`].
    pub(super) fn chunks(&self, count: usize) -> impl Iterator<Item = ColumnChunk<'_>> {
        let each = MOST_CHUNKS / count;
        let firsts = (0..self.words.div_ceil(self.step)).step_by(each);
        firsts.map(move |first_cut| ColumnChunk {
            cuts: self,
            first_cut,
            last_cut: first_cut + each,
        })
    }
}

impl ColumnChunk<'_> {
    /// The chunk's words of a vector with a bit for each column.
    pub(super) fn words(self) -> Range<usize> {
        let ColumnCuts { words, step, .. } = *self.cuts;
        self.first_cut * step..words.min(self.last_cut * step)
    }

    /// The chunk's points of a query over `columns`.
    pub(super) fn points(self, columns: Columns) -> Range<usize> {
        self.within(&self.cuts.points[&columns])
    }

    /// The chunk's elements of a proof's witness.
    pub(super) fn elements(self, proof: usize) -> Range<usize> {
        self.within(&self.cuts.elements[proof])
    }

    fn within(self, ranks: &Ranks) -> Range<usize> {
        ranks[self.first_cut]..ranks[self.last_cut]
    }
}
