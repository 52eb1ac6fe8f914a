//! Launches `cuda/ntt.cuh`.

use blstrs::Scalar;
use ff::Field;

use super::launch::{Agreement, BLOCK};
use crate::Error;
use crate::driver::{Address, Grid, Span, Stream, arguments};
use crate::math::domain::{inverse_power_of_two, quotient_scales, reverse, root_of_unity};

const LOG_TILE: u32 = 9;
/// A table may have as few as `n / FAR_ROOTS` of the `n` roots. The kernel then multiplies to get the others.
pub(super) const FAR_ROOTS: usize = 64;

/// Shorter transforms take about a millisecond, and are not worth a pause.
const PAUSE_FROM: usize = 1 << 23;

const PRODUCT: u32 = 1;
const COSET: u32 = 2;
const QUOTIENT: u32 = 4;
const RAMP: u32 = 8;
const WEIGH: u32 = 16;

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("NTT_LOG_TILE", LOG_TILE as usize),
    ("NTT_FAR_ROOTS", FAR_ROOTS),
    ("NTT_PRODUCT", PRODUCT as usize),
    ("NTT_COSET", COSET as usize),
    ("NTT_QUOTIENT", QUOTIENT as usize),
    ("NTT_RAMP", RAMP as usize),
    ("NTT_WEIGH", WEIGH as usize),
    ("sizeof(NttPass)", size_of::<NttPass>()),
];

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct NttPass {
    far_roots: [Scalar; FAR_ROOTS],
    scale: Scalar,
    minuend_scale: Scalar,
    out: Address,
    input: Address,
    factor: Address,
    minuend: Address,
    addend: Address,
    shift: Address,
    roots: Address,
    shoup_roots: Address,
    log_roots: u32,
    log_n: u32,
    low: u32,
    stages: u32,
    flags: u32,
}

/// As in `cuda/shoup.cuh`.
pub(super) type ShoupFactor = [Scalar; 2];

/// A polynomial's values or coefficients on the card.
pub(crate) type Vector<'a> = Span<'a, Scalar>;

/// What a slope is weighed by as it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Weights<'a> {
    pub(crate) factor: Vector<'a>,
    /// A bit for each value, which is taken from the factor.
    pub(crate) shift: Option<Span<'a, u64>>,
    /// What is added to the product.
    pub(crate) addend: Option<Vector<'a>>,
}

/// What turns the output of [`Ntt::slope`] into the true slope, for `n` values.
pub(crate) fn slope_scale(n: usize) -> Scalar {
    Scalar::from(1 << 32) * inverse_power_of_two(2 * n.ilog2())
}

/// A transform, with what is fused into its first and last pass.
#[derive(Clone, Copy)]
enum Transform<'a> {
    /// From natural to bit-reversed order. It multiplies by `factor` first, and with `minuend` ends in H.
    Forward { input: Vector<'a>, factor: Option<Vector<'a>>, minuend: Option<Vector<'a>> },
    /// From bit-reversed order back to natural, onto the coset.
    OntoCoset,
    /// From bit-reversed order back to natural, with each coefficient times its degree.
    InverseOfRamp(Option<Weights<'a>>),
}

impl<'a> Transform<'a> {
    fn forward(input: Vector<'a>) -> Self {
        Self::Forward { input, factor: None, minuend: None }
    }
}

/// Transforms on one stream.
pub(crate) struct Ntt<'a> {
    pub(super) stream: &'a Stream,
    pub(super) roots: Vector<'a>,
    pub(super) shoup_roots: Span<'a, ShoupFactor>,
    pub(super) has_short_passes: bool,
}

impl Ntt<'_> {
    /// The forward transform in place, from natural to bit-reversed order.
    pub(crate) fn forward(&self, values: Vector<'_>) -> Result<(), Error> {
        self.run(Transform::forward(values), values)
    }

    /// Replaces `a` by the coefficients of H in bit-reversed order, as [`crate::math::domain`] derives them.
    /// `b` and `c` are left with garbage.
    pub(crate) fn quotient(
        &self,
        a: Vector<'_>,
        b: Vector<'_>,
        c: Vector<'_>,
    ) -> Result<(), Error> {
        self.run(Transform::Forward { input: a, factor: Some(b), minuend: None }, c)?;
        self.onto_coset(a)?;
        self.onto_coset(b)?;
        self.divide(a, Some(b), c)
    }

    /// From a polynomial's values on the domain to `-n` times those on a coset, at negated indices.
    pub(crate) fn onto_coset(&self, values: Vector<'_>) -> Result<(), Error> {
        self.forward(values)?;
        self.run(Transform::OntoCoset, values)
    }

    /// Replaces `a` on the coset, times any `factor`, by H. `c` is the transform of the products on the domain.
    pub(crate) fn divide(
        &self,
        a: Vector<'_>,
        factor: Option<Vector<'_>>,
        c: Vector<'_>,
    ) -> Result<(), Error> {
        self.run(Transform::Forward { input: a, factor, minuend: Some(c) }, a)
    }

    /// Writes the slope of `values` to `out`, which may be the same vector, weighed by any `weights`. The slope
    /// comes divided by [`slope_scale`].
    pub(crate) fn slope(
        &self,
        values: Vector<'_>,
        weights: Option<Weights<'_>>,
        out: Vector<'_>,
    ) -> Result<(), Error> {
        self.run(Transform::forward(values), out)?;
        self.run(Transform::InverseOfRamp(weights), out)
    }

    /// Fills `out` with the products of `a` and `b`, plus any `addend`. It may be one of them.
    pub(crate) fn multiply(
        &self,
        a: Vector<'_>,
        b: Vector<'_>,
        addend: Option<Vector<'_>>,
        out: Vector<'_>,
    ) -> Result<(), Error> {
        let [a, b, addend] = [Some(a), Some(b), addend].map(|vector| address(vector, out.len()));
        let arguments = arguments![a, b, addend, out.len() as u32, out.address()];
        // SAFETY: `address` has checked the lengths.
        unsafe { self.stream.launch("ntt_multiply", Grid::covering(out.len(), BLOCK), arguments) }
    }

    fn run(&self, transform: Transform<'_>, out: Vector<'_>) -> Result<(), Error> {
        let n = out.len();
        let mut common = self.in_place(out);
        let mut passes = passes(n.ilog2(), self.has_short_passes);
        let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
        let (kernel, input, first_flags, last_flags) = match transform {
            Transform::Forward { input, factor, minuend } => {
                passes.reverse();
                common.factor = address(factor, n);
                common.minuend = address(minuend, n);
                (
                    "ntt_split",
                    input,
                    flag(PRODUCT, factor.is_some()),
                    flag(QUOTIENT, minuend.is_some()),
                )
            }
            Transform::OntoCoset => ("ntt_merge", out, COSET, 0),
            Transform::InverseOfRamp(None) => ("ntt_inverse", out, RAMP, 0),
            Transform::InverseOfRamp(Some(Weights { factor, shift, addend })) => {
                common.factor = address(Some(factor), n);
                common.shift = address(shift, n.div_ceil(64));
                common.addend = address(addend, n);
                ("ntt_inverse", out, RAMP, WEIGH)
            }
        };
        let grid = Grid::covering(n.div_ceil(4), n.min(1 << LOG_TILE).div_ceil(4));
        for (index, &(low, stages)) in passes.iter().enumerate() {
            let pass = NttPass {
                input: address(Some(if index == 0 { input } else { out }), n),
                low,
                stages,
                flags: flag(first_flags, index == 0) | flag(last_flags, index + 1 == passes.len()),
                ..common
            };
            // The stage that pairs across bit `low` has the most blocks, and a root for each.
            let suffix = if n >> (low + 1) <= self.shoup_roots.len() { "_shoup" } else { "" };
            // SAFETY: each vector that a flag selects has `n` values, the blocks' tiles cover exactly
            // those, and the table and the far roots reach root `n - 1`.
            unsafe { self.stream.launch(&format!("{kernel}{suffix}"), grid, arguments![pass]) }?;
        }
        if n >= PAUSE_FROM { self.stream.pause() } else { Ok(()) }
    }

    /// The arguments that all passes over `values` share, with nothing fused.
    fn in_place(&self, values: Vector<'_>) -> NttPass {
        let n = values.len();
        assert!(n.is_power_of_two() && n <= FAR_ROOTS * self.roots.len());
        let log_n = n.ilog2();
        let log_roots = self.roots.len().ilog2();
        let (minuend_scale, scale) = quotient_scales(log_n);
        let g = root_of_unity(log_n + 1);
        let far_bits = log_n.saturating_sub(log_roots);
        NttPass {
            far_roots: std::array::from_fn(|k| match k >> far_bits {
                0 => g.pow_vartime([reverse(k, far_bits) as u64]),
                _ => Scalar::ZERO,
            }),
            scale: -scale,
            minuend_scale,
            out: values.address(),
            input: values.address(),
            roots: self.roots.address(),
            shoup_roots: self.shoup_roots.address(),
            log_roots,
            log_n,
            factor: 0,
            minuend: 0,
            addend: 0,
            shift: 0,
            low: 0,
            stages: 0,
            flags: 0,
        }
    }
}

/// The address of a span that has at least `len` items, or null.
fn address<T>(span: Option<Span<'_, T>>, len: usize) -> Address {
    span.map_or(0, |span| span.first(len).address())
}

/// The lowest bit and the number of stages of each pass, from bit 0 up.
///
/// A tile of nine stages is one column wide, so each of its values comes from another page. Short passes avoid
/// that, for one more trip to memory.
fn passes(log_n: u32, has_short_passes: bool) -> Vec<(u32, u32)> {
    let most_stages = if has_short_passes { LOG_TILE - 1 } else { LOG_TILE };
    let mut low = log_n.min(LOG_TILE);
    let mut passes = vec![(0, low)];
    for remaining in (1..=(log_n - low).div_ceil(most_stages)).rev() {
        let stages = (log_n - low).div_ceil(remaining);
        passes.push((low, stages));
        low += stages;
    }
    passes
}
