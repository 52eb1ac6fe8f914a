//! Launches `cuda/ntt.cuh`.

use blstrs::Scalar;
use ff::Field;

use super::memory::{Address, Buffer, Span};
use super::stream::{BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::domain::{quotient_scales, root_of_unity};

const LOG_TILE: u32 = 10;
/// A strided pass leaves one bit of its tile to columns, so that it reads 64 bytes at a time.
const STRIDED_STAGES: u32 = LOG_TILE - 1;

/// Shorter transforms take about a millisecond, and are not worth a pause.
const PAUSE_FROM: usize = 1 << 23;

const INVERSE: u32 = 1;
const PRODUCT: u32 = 2;
const COSET: u32 = 4;
const QUOTIENT: u32 = 8;

#[repr(C, align(16))]
struct NttPass {
    g: Scalar,
    scale: Scalar,
    minuend_scale: Scalar,
    out: Address,
    input: Address,
    factor: Address,
    minuend: Address,
    roots: Address,
    log_n: u32,
    low: u32,
    stages: u32,
    flags: u32,
}

type Vector<'a> = Span<'a, Scalar>;

/// One transform, and what is fused into its first and last pass.
#[derive(Clone, Copy)]
struct Transform<'a> {
    kernel: &'static str,
    flags: u32,
    input: Vector<'a>,
    out: Vector<'a>,
    factor: Option<Vector<'a>>,
    minuend: Option<Vector<'a>>,
}

const TO_REVERSED: &str = "ntt_split";
const FROM_REVERSED: &str = "ntt_merge";

impl<'a> Transform<'a> {
    fn in_place(kernel: &'static str, flags: u32, values: Vector<'a>) -> Self {
        Self { kernel, flags, input: values, out: values, factor: None, minuend: None }
    }
}

/// The table of roots, which grows to serve the largest domain so far.
#[derive(Default)]
pub(super) struct Roots(Option<Buffer<Scalar>>);

impl Roots {
    /// Transforms of up to `n` values, on `stream`.
    pub(super) fn transforms<'a>(
        &'a mut self,
        stream: &'a Stream,
        n: usize,
    ) -> Result<Ntt<'a>, Error> {
        let len = (n / 2).max(1);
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
        let (count, step) = (1u32 << log_count, root_of_unity(log_count + 2));
        let grid = Grid::covering(count as usize, BLOCK);
        // SAFETY: the kernel writes the entries below 2 `count`, which is at most `len`.
        unsafe {
            stream.launch("ntt_extend_roots", grid, arguments![table.span().address(), count, step])
        }?;
    }
    Ok(table)
}

pub(super) struct Ntt<'a> {
    stream: &'a Stream,
    roots: Vector<'a>,
}

impl Ntt<'_> {
    /// The forward transform in place, from natural to bit-reversed order.
    pub(super) fn forward(&self, values: Vector<'_>) -> Result<(), Error> {
        self.run(Transform::in_place(TO_REVERSED, 0, values))
    }

    /// Replaces `a` by the coefficients of H in bit-reversed order, as [`crate::domain`] derives them.
    /// `b` and `c` are left with garbage.
    pub(super) fn quotient(
        &self,
        a: Vector<'_>,
        b: Vector<'_>,
        c: Vector<'_>,
    ) -> Result<(), Error> {
        let inverse = |values| Transform::in_place(TO_REVERSED, INVERSE, values);
        self.run(Transform { input: a, factor: Some(b), ..inverse(c) })?;
        for values in [a, b] {
            self.run(inverse(values))?;
            self.run(Transform::in_place(FROM_REVERSED, COSET, values))?;
        }
        self.run(Transform { factor: Some(b), minuend: Some(c), ..inverse(a) })
    }

    fn run(&self, transform: Transform<'_>) -> Result<(), Error> {
        let n = transform.out.len();
        assert!(n.is_power_of_two() && n / 2 <= self.roots.len());
        let address =
            |vector: Option<Vector<'_>>| vector.map_or(0, |vector| vector.first(n).address());
        let (minuend_scale, scale) = quotient_scales(n.ilog2());
        let mut passes = passes(n.ilog2());
        if transform.kernel == TO_REVERSED {
            passes.reverse();
        }
        let g = root_of_unity(n.ilog2() + 1);
        for (index, &(low, stages)) in passes.iter().enumerate() {
            let (first, last) = (index == 0, index + 1 == passes.len());
            let flag = |flag, on: bool| if on { flag } else { 0 };
            let pass = NttPass {
                g,
                scale,
                minuend_scale,
                out: transform.out.address(),
                input: address(Some(if first { transform.input } else { transform.out })),
                factor: address(transform.factor),
                minuend: address(transform.minuend),
                roots: self.roots.address(),
                log_n: n.ilog2(),
                low,
                stages,
                flags: transform.flags & (INVERSE | flag(COSET, first))
                    | flag(PRODUCT, first && transform.factor.is_some())
                    | flag(QUOTIENT, last && transform.minuend.is_some()),
            };
            let grid = Grid::covering(n.div_ceil(1 << LOG_TILE) * BLOCK, BLOCK);
            // SAFETY: each vector that a flag selects has `n` values, the blocks' tiles cover exactly
            // those, and the table has `n / 2` roots.
            unsafe { self.stream.launch(transform.kernel, grid, arguments![pass]) }?;
        }
        if n >= PAUSE_FROM { self.stream.pause() } else { Ok(()) }
    }
}

/// The lowest bit and the number of stages of each pass, from bit 0 up.
fn passes(log_n: u32) -> Vec<(u32, u32)> {
    let mut low = log_n.min(LOG_TILE);
    let mut passes = vec![(0, low)];
    for remaining in (1..=(log_n - low).div_ceil(STRIDED_STAGES)).rev() {
        let stages = (log_n - low).div_ceil(remaining);
        passes.push((low, stages));
        low += stages;
    }
    passes
}
