//! Tests `cuda/field.cuh`, `fp2.cuh`, `inverse.cuh`, `slopes.cuh` and `curve.cuh` against blstrs, through the kernels
//! of `cuda/probes.cu`.

use std::sync::{Arc, LazyLock};

use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use group::prime::PrimeCurveAffine;
use group::{Curve as _, Group};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::launch::{CURVE_BLOCK, kernel};
use super::source::{HEADERS, options};
use crate::driver::{Buffer, Context, Grid, Nvrtc, Stream, arguments, driver_version};
use crate::math::curve::Curve;
use crate::math::domain::inverse_power_of_two;

static CONTEXT: LazyLock<Arc<Context>> = LazyLock::new(|| {
    let mut context = Context::open(0, None, None).unwrap();
    let nvrtc = Nvrtc::load(&context.info.arch, driver_version().unwrap()).unwrap();
    let source = include_str!("../../kernels/probes.cu");
    let cubin = nvrtc.cubin(source, HEADERS, &options(&context.info.arch)).unwrap();
    // SAFETY: the image is NVRTC's output.
    unsafe { context.load_module(&cubin) }.unwrap();
    context.into()
});

/// Runs a probe on every ordered pair of `values`, and compares its `N` results with `expected`.
fn assert_probe<T: Copy, R: Copy + PartialEq, const N: usize>(
    name: &str,
    values: &[T],
    expected: impl Fn(T, T) -> [R; N],
) {
    let pairs = Vec::from_iter(values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])));
    let input = Buffer::from_slice(&CONTEXT, &pairs).unwrap();
    let out = Buffer::<u8>::new(&CONTEXT, pairs.len() * size_of::<[R; N]>()).unwrap();
    let stream = Stream::new(&CONTEXT).unwrap();
    let arguments = arguments![input.span().address(), pairs.len() as u32, out.span().address()];
    // SAFETY: each probe reads a pair and writes `N` results for each thread below the count.
    unsafe { stream.launch(name, Grid::covering(pairs.len(), CURVE_BLOCK), arguments) }.unwrap();
    let bytes = stream.fetch(out.span()).unwrap();
    for (index, bytes) in bytes.chunks(size_of::<[R; N]>()).enumerate() {
        // SAFETY: the results are field elements or points, of which any bytes are a value.
        let found: [R; N] = unsafe { bytes.as_ptr().cast::<[R; N]>().read_unaligned() };
        let expected = expected(pairs[index][0], pairs[index][1]);
        let wrong = (0..N).find(|&operation| found[operation] != expected[operation]);
        assert_eq!(wrong, None, "{name}, pair {index}");
    }
}

/// Small values, values whose Montgomery limbs are all ones or all zeros, their negatives and random ones.
/// `bits` is the size of those limbs, and `unit` spreads the values over an extension field.
fn edge_cases<F: Field>(bits: u64, unit: F) -> Vec<F> {
    let two = F::ONE.double();
    let lowest_limb_bit = two.pow_vartime([bits]).invert().unwrap();
    let mut values = vec![F::ZERO, F::ONE, two, two.invert().unwrap(), unit];
    for power in [0, 31, 32, 64, 224, 254] {
        let one_bit = lowest_limb_bit * two.pow_vartime([power]);
        values.extend([one_bit, one_bit - lowest_limb_bit, one_bit * unit]);
    }
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    values.extend((0..8).map(|_| F::random(&mut rng)));
    values.iter().flat_map(|&value| [value, -value]).collect()
}

fn assert_coordinate_field<F: Field>(name: &str, unit: F) {
    assert_probe(name, &edge_cases(384, unit), |a, b| {
        let inverse = a.invert().unwrap_or(F::ZERO);
        let slope = (a + b) * b.invert().unwrap_or(F::ZERO);
        [a + b, a - b, -a, a * b, a.square(), a * b - b * b, inverse, slope, a * b]
    });
}

fn assert_curve<G: Curve>() {
    let random = Scalar::random(ChaCha8Rng::seed_from_u64(1));
    let logs = [0, 1, 2, 4].map(Scalar::from).into_iter().chain([random, random.double()]);
    let points = logs.flat_map(|log| [log, -log]).map(|log| (G::generator() * log).to_affine());
    assert_probe(&kernel::<G>("probe"), &Vec::from_iter(points), |p, q| {
        let doubled = p.to_curve().double();
        [p.to_curve() + q, doubled, doubled + q, doubled + q.to_curve().double(), doubled + q + q]
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_fields_agree_with_blstrs() {
    assert_probe("fr_probe", &edge_cases(256, Scalar::ONE), |a, b| {
        let word = Scalar::from(u64::from(blst::blst_fr::from(b).l[0] as u32));
        let (half, by_word) = (a * inverse_power_of_two(1), a * word * inverse_power_of_two(32));
        [a + b, a - b, -a, a * b, half, by_word, a * b]
    });
    assert_coordinate_field("fp_probe", G1Affine::generator().x());
    assert_coordinate_field("fp2_probe", G2Affine::generator().x());
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn point_additions_agree_with_blstrs_for_infinite_equal_and_opposite_points() {
    assert_curve::<G1Affine>();
    assert_curve::<G2Affine>();
}
