//! Launches `cuda/ntt.cuh`.

use blstrs::Scalar;
use ff::Field;

use super::launch::{Agreement, BLOCK};
use crate::Error;
use crate::domain::{quotient_scales, reverse, root_of_unity};
use crate::driver::{Address, Buffer, Grid, Span, Stream, arguments};

const LOG_TILE: u32 = 9;
/// A table may lack all but an eighth of the `n` roots. The kernel then multiplies to get the others.
const FAR_ROOTS: usize = 8;

/// Shorter transforms take about a millisecond, and are not worth a pause.
const PAUSE_FROM: usize = 1 << 23;

const PRODUCT: u32 = 1;
const COSET: u32 = 2;
const QUOTIENT: u32 = 4;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("NTT_LOG_TILE", LOG_TILE as usize),
    ("NTT_PRODUCT", PRODUCT as usize),
    ("NTT_COSET", COSET as usize),
    ("NTT_QUOTIENT", QUOTIENT as usize),
    ("sizeof(NttPass)", size_of::<NttPass>()),
];

#[repr(C, align(16))]
struct NttPass {
    far_roots: [Scalar; FAR_ROOTS],
    scale: Scalar,
    minuend_scale: Scalar,
    out: Address,
    input: Address,
    factor: Address,
    minuend: Address,
    roots: Address,
    log_roots: u32,
    log_n: u32,
    low: u32,
    stages: u32,
    flags: u32,
}

/// A polynomial's values or coefficients on the card.
pub(crate) type Vector<'a> = Span<'a, Scalar>;

/// One transform, and what is fused into its first and last pass.
#[derive(Clone, Copy)]
struct Transform<'a> {
    /// Whether it goes from bit-reversed order back to natural, onto the coset.
    onto_coset: bool,
    input: Vector<'a>,
    out: Vector<'a>,
    factor: Option<Vector<'a>>,
    minuend: Option<Vector<'a>>,
}

impl<'a> Transform<'a> {
    fn in_place(values: Vector<'a>) -> Self {
        Self { onto_coset: false, input: values, out: values, factor: None, minuend: None }
    }
}

/// The table of roots, which grows to the largest length asked of it.
#[derive(Default)]
pub(crate) struct Roots(Option<Buffer<Scalar>>);

impl Roots {
    /// The length of the table for `n` values. A short one costs 3% of the transforms' time.
    pub(crate) fn needed(n: usize, is_short: bool) -> usize {
        (n / if is_short { FAR_ROOTS } else { 2 }).max(1)
    }

    /// Transforms on `stream`, with a table of at least `len` roots.
    pub(crate) fn transforms<'a>(
        &'a mut self,
        stream: &'a Stream,
        len: usize,
    ) -> Result<Ntt<'a>, Error> {
        let table = match self.0.take().filter(|table| table.span().len() >= len) {
            Some(table) => table,
            None => build_table(stream, len)?,
        };
        Ok(Ntt { stream, roots: self.0.insert(table).span() })
    }
}

fn build_table(stream: &Stream, len: usize) -> Result<Buffer<Scalar>, Error> {
    let table = Buffer::new(stream.context(), len)?;
    stream.upload(table.span(), &[Scalar::ONE])?;
    for log_count in 0..len.ilog2() {
        let count = 1u32 << log_count;
        let step = root_of_unity(log_count + 2);
        let grid = Grid::covering(count as usize, BLOCK);
        // SAFETY: the kernel writes the entries below 2 `count`, which is at most `len`.
        unsafe {
            stream.launch("ntt_extend_roots", grid, arguments![table.span().address(), count, step])
        }?;
    }
    Ok(table)
}

/// Transforms on one stream.
pub(crate) struct Ntt<'a> {
    stream: &'a Stream,
    roots: Vector<'a>,
}

impl Ntt<'_> {
    /// The forward transform in place, from natural to bit-reversed order.
    pub(crate) fn forward(&self, values: Vector<'_>) -> Result<(), Error> {
        self.run(Transform::in_place(values))
    }

    /// Replaces `a` by the coefficients of H in bit-reversed order, as [`crate::domain`] derives them.
    /// `b` and `c` are left with garbage.
    pub(crate) fn quotient(
        &self,
        a: Vector<'_>,
        b: Vector<'_>,
        c: Vector<'_>,
    ) -> Result<(), Error> {
        self.run(Transform { input: a, factor: Some(b), ..Transform::in_place(c) })?;
        self.onto_coset(a)?;
        self.onto_coset(b)?;
        self.divide(a, Some(b), c)
    }

    /// From a polynomial's values on the domain to `-n` times those on a coset, at negated indices.
    pub(crate) fn onto_coset(&self, values: Vector<'_>) -> Result<(), Error> {
        self.forward(values)?;
        self.run(Transform { onto_coset: true, ..Transform::in_place(values) })
    }

    /// Replaces `a` on the coset, times any `factor`, by H. `c` is the transform of the products on the domain.
    pub(crate) fn divide(
        &self,
        a: Vector<'_>,
        factor: Option<Vector<'_>>,
        c: Vector<'_>,
    ) -> Result<(), Error> {
        self.run(Transform { factor, minuend: Some(c), ..Transform::in_place(a) })
    }

    /// Fills `out` with the products of `a` and `b`. It may be one of them.
    pub(crate) fn multiply(
        &self,
        a: Vector<'_>,
        b: Vector<'_>,
        out: Vector<'_>,
    ) -> Result<(), Error> {
        let [a, b] = [a, b].map(|vector| vector.first(out.len()).address());
        let arguments = arguments![a, b, out.len() as u32, out.address()];
        // SAFETY: `first` has checked the lengths.
        unsafe { self.stream.launch("ntt_multiply", Grid::covering(out.len(), BLOCK), arguments) }
    }

    fn run(&self, transform: Transform<'_>) -> Result<(), Error> {
        let n = transform.out.len();
        assert!(n.is_power_of_two() && n <= FAR_ROOTS * self.roots.len());
        let log_n = n.ilog2();
        let log_roots = self.roots.len().ilog2();
        let address =
            |vector: Option<Vector<'_>>| vector.map_or(0, |vector| vector.first(n).address());
        let (minuend_scale, scale) = quotient_scales(log_n);
        let g = root_of_unity(log_n + 1);
        let far_bits = log_n.saturating_sub(log_roots);
        let far_roots = std::array::from_fn(|k| g.pow_vartime([reverse(k, far_bits) as u64]));
        let kernel = if transform.onto_coset { "ntt_merge" } else { "ntt_split" };
        let mut passes = passes(log_n);
        if !transform.onto_coset {
            passes.reverse();
        }
        for (index, &(low, stages)) in passes.iter().enumerate() {
            let first = index == 0;
            let last = index + 1 == passes.len();
            let flag = |flag, on: bool| if on { flag } else { 0 };
            let pass = NttPass {
                far_roots,
                scale: -scale,
                minuend_scale,
                out: transform.out.address(),
                input: address(Some(if first { transform.input } else { transform.out })),
                factor: address(transform.factor),
                minuend: address(transform.minuend),
                roots: self.roots.address(),
                log_roots,
                log_n,
                low,
                stages,
                flags: flag(COSET, first && transform.onto_coset)
                    | flag(PRODUCT, first && transform.factor.is_some())
                    | flag(QUOTIENT, last && transform.minuend.is_some()),
            };
            let grid = Grid::covering(n.div_ceil(4), n.min(1 << LOG_TILE).div_ceil(4));
            // SAFETY: each vector that a flag selects has `n` values, the blocks' tiles cover exactly
            // those, and the table and the far roots reach root `n - 1`.
            unsafe { self.stream.launch(kernel, grid, arguments![pass]) }?;
        }
        if n >= PAUSE_FROM { self.stream.pause() } else { Ok(()) }
    }
}

/// The lowest bit and the number of stages of each pass, from bit 0 up.
fn passes(log_n: u32) -> Vec<(u32, u32)> {
    let mut low = log_n.min(LOG_TILE);
    let mut passes = vec![(0, low)];
    for remaining in (1..=(log_n - low).div_ceil(LOG_TILE)).rev() {
        let stages = (log_n - low).div_ceil(remaining);
        passes.push((low, stages));
        low += stages;
    }
    passes
}
