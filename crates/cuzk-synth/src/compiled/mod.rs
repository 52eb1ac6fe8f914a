mod booleans;
mod entries;
mod evaluate;
mod fingerprint;
mod layout;
mod record;
mod repeat;
mod transpose;

use std::path::Path;

use bellperson::Circuit;
use blstrs::Scalar;

use crate::store::StoredFile;
use crate::{Densities, Error, Shape};
pub use entries::Entry;
pub use layout::{Instance, Layout, MINUS_ONE, ONE, Sparse, Template, Term};
use record::Recorder;

/// Raise this when [`Layout`] or its encoding changes.
const FORMAT_VERSION: u32 = 1;

/// One of the three constraint matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// The left factors.
    A,
    /// The right factors.
    B,
    /// The products.
    C,
}

/// A circuit's constraint matrices, recorded once for use with any number of witnesses.
///
/// Coefficients are interned. Rows are cut into blocks along the circuit's namespaces, and blocks
/// that differ only in which variables they use are stored once.
#[derive(Debug)]
pub struct CompiledCircuit {
    layout: Layout,
    densities: Densities,
}

impl CompiledCircuit {
    /// Records `circuit`. Its values are never asked for, so it may be blank.
    pub fn record<C: Circuit<Scalar>>(circuit: C) -> Result<Self, Error> {
        let (layout, _) = Recorder::run(circuit, None)?;
        Self::finish(layout)
    }

    /// Records a circuit that ends in `count` blocks of the same structure, from a `sample` that
    /// has two. This takes the time of two blocks.
    ///
    /// The blocks are the last two namespaces at nesting `depth`, where the outermost is 1. Each
    /// variable that a block uses must advance by a fixed step from one block to the next.
    pub fn record_repeated<C: Circuit<Scalar>>(
        sample: C,
        depth: usize,
        count: usize,
    ) -> Result<Self, Error> {
        let (mut layout, sections) = Recorder::run(sample, Some(depth))?;
        repeat::extend(&mut layout, &sections, count)?;
        Self::finish(layout)
    }

    fn finish(mut layout: Layout) -> Result<Self, Error> {
        layout.append_input_rows()?;
        Ok(Self::from_layout(layout))
    }

    fn from_layout(layout: Layout) -> Self {
        let densities = layout.densities();
        Self { layout, densities }
    }

    /// Reads what [`save`](Self::save) wrote under the same `identity`. Returns `None` if the file
    /// is missing, damaged or outdated: record the circuit again.
    pub fn load(path: &Path, identity: &str) -> Option<Self> {
        let payload = stored(path, identity).read()?;
        bincode::deserialize(&payload).ok().map(Self::from_layout)
    }

    /// Writes the circuit to `path`, atomically. `identity` must change when the circuit does.
    pub fn save(&self, path: &Path, identity: &str) -> std::io::Result<()> {
        let payload = bincode::serialize(&self.layout).map_err(std::io::Error::other)?;
        stored(path, identity).write_shared(&payload)
    }

    /// The circuit's size.
    pub fn shape(&self) -> Shape {
        self.layout.shape
    }

    /// Which variables A and B use.
    pub fn densities(&self) -> &Densities {
        &self.densities
    }

    /// About how much memory it takes.
    pub fn size_in_bytes(&self) -> usize {
        let Layout { coefficients, templates, instances, shape, .. } = &self.layout;
        let matrices = templates.iter().flat_map(|template| &template.matrices);
        let terms = matrices.map(|one| size_of_val(&one.starts[..]) + size_of_val(&one.terms[..]));
        let uses = instances.iter().map(|one| size_of_val(one) + size_of_val(&one.imports[..]));
        terms.chain(uses).sum::<usize>() + size_of_val(&coefficients[..]) + shape.aux / 4
    }

    /// Which of the blocks of [`record_repeated`](Self::record_repeated) holds `row`, if any.
    pub fn block_of(&self, row: usize) -> Option<usize> {
        let blocks = &self.layout.blocks;
        blocks.iter().position(|rows| rows.contains(&row))
    }

    #[doc(hidden)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

fn stored(path: &Path, identity: &str) -> StoredFile {
    StoredFile {
        path: path.into(),
        version: FORMAT_VERSION,
        identity: format!("compiled circuit {identity}"),
    }
}
