//! The transforms' table of roots, in the order that `cuda/ntt.cuh` describes.

use blstrs::Scalar;
use ff::Field;

use super::launch::BLOCK;
use super::ntt::{FAR_ROOTS, Ntt, ShoupFactor, Vector};
use crate::Error;
use crate::driver::{Buffer, Grid, Span, Stream, arguments};
use crate::math::domain::root_of_unity;

/// This many roots are also kept as factors for Shoup's product, at twice the size. They serve all passes of a
/// transform of 2^27 values but the one over the lowest bits.
const SHOUP_ROOTS: usize = 1 << 17;

/// The table of roots, which grows to the largest length asked of it.
#[derive(Default)]
pub(crate) struct Roots(Option<Table>);

impl Roots {
    /// The memory that a table of `len` roots takes.
    pub(crate) fn bytes(len: usize) -> usize {
        (len + 2 * len.min(SHOUP_ROOTS)) * size_of::<Scalar>()
    }

    /// The length of the table with which transforms of `n` values run at full speed.
    pub(crate) fn full_len(n: usize) -> usize {
        (n / 2).max(1)
    }

    /// The length of the shortest table for `n` values. At full size it saves 2 GiB, and a transform takes longer.
    pub(crate) fn shortest(n: usize) -> usize {
        (n / FAR_ROOTS).max(1)
    }

    /// Transforms on `stream`, with a table of at least `len` roots.
    pub(crate) fn transforms<'a>(
        &'a mut self,
        stream: &'a Stream,
        has_short_passes: bool,
        len: usize,
    ) -> Result<Ntt<'a>, Error> {
        let table = self.grow(stream, len)?;
        Ok(Ntt { stream, roots: table.roots(), shoup_roots: table.shoup_roots(), has_short_passes })
    }

    /// Makes the table at least `len` roots long.
    pub(crate) fn grow(&mut self, stream: &Stream, len: usize) -> Result<&Table, Error> {
        let table = match self.0.take().filter(|table| table.len >= len) {
            Some(table) => table,
            None => Table::build(stream, len)?,
        };
        Ok(self.0.insert(table))
    }
}

/// Queues the filling of `out` with the first roots. Its length must be a power of two.
pub(crate) fn fill_with_roots(stream: &Stream, out: Vector<'_>) -> Result<(), Error> {
    stream.upload(out, &[Scalar::ONE])?;
    for log_count in 0..out.len().ilog2() {
        let count = 1u32 << log_count;
        let arguments = arguments![out.address(), count, root_of_unity(log_count + 2)];
        let grid = Grid::covering(count as usize, BLOCK);
        // SAFETY: the kernel writes the entries below 2 `count`, which is at most the length.
        unsafe { stream.launch("ntt_extend_roots", grid, arguments) }?;
    }
    Ok(())
}

/// `len` roots, and after them the first few as factors for Shoup's product.
pub(crate) struct Table {
    memory: Buffer<Scalar>,
    len: usize,
}

impl Table {
    fn build(stream: &Stream, len: usize) -> Result<Self, Error> {
        let memory = Buffer::new(stream.context(), Roots::bytes(len) / size_of::<Scalar>())?;
        let table = Self { memory, len };
        let roots = table.roots().address();
        fill_with_roots(stream, table.roots())?;
        let factors = table.shoup_roots();
        let arguments = arguments![roots, factors.len() as u32, factors.address()];
        // SAFETY: there are no more factors than roots.
        unsafe {
            stream.launch("ntt_shoup_roots", Grid::covering(factors.len(), BLOCK), arguments)
        }?;
        Ok(table)
    }

    fn roots(&self) -> Vector<'_> {
        self.memory.span().first(self.len)
    }

    fn shoup_roots(&self) -> Span<'_, ShoupFactor> {
        self.memory.span().skip(self.len).bytes().items(self.len.min(SHOUP_ROOTS))
    }
}
