//! What the prover needs of G1 and G2 beyond the `group` traits, on top of blst.

use std::ptr::null;

use blst::{blst_fp, blst_fp2};
use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use group::Group;
use group::prime::PrimeCurveAffine;

use crate::base::plain::Plain;

/// One of the pairing's two source groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupId {
    /// The curve over the base field.
    G1,
    /// Its twist, over the quadratic extension.
    G2,
}

impl GroupId {
    /// The size of an affine point, in memory and in a key file.
    pub(crate) fn point_bytes(self) -> usize {
        match self {
            Self::G1 => size_of::<G1Affine>(),
            Self::G2 => size_of::<G2Affine>(),
        }
    }
}

/// The affine points of G1 or G2.
///
/// # Safety
///
/// The type and its projective form must have blst's layout, which the kernels share.
pub unsafe trait Curve: PrimeCurveAffine<Scalar = Scalar, Curve: Plain> + Plain {
    /// Which group it is.
    const GROUP: GroupId;

    /// The sum of `points`.
    fn sum(points: &[Self]) -> Self::Curve;
    /// The sum of the products of `points` and `scalars`, on one thread.
    fn pippenger(points: &[Self], scalars: &[Scalar]) -> Self::Curve;
    /// Adds each of `terms` to its place in `sums`, with one inversion for all.
    fn add_each(sums: &mut [Self], terms: &[Self]);
    /// Converts `points` with one inversion. The slices have the same length.
    fn normalize(points: &[Self::Curve], out: &mut [Self]);
    /// Reads a key file's `size_of::<Self>()` bytes. The point must be on the curve, or infinite.
    fn decode(bytes: &[u8]) -> Option<Self>;
    /// Writes what [`Self::decode`] reads.
    fn encode(&self, out: &mut [u8]);
}

/// The chord rule, with Montgomery's simultaneous inversion: 5M + 1S for each pair. Infinity has zero
/// coordinates, as in blst, and no other point has a zero y. The operations are in place, since each is a
/// call into blst, and moving its result stalls.
fn add_each<G: Curve, F: Field>(
    sums: &mut [G],
    terms: &[G],
    split: impl Fn(&G) -> (F, F),
    join: impl Fn(F, F) -> G,
    is_zero: impl Fn(&F) -> bool,
) {
    let (mut product, mut chords) = (F::ONE, Vec::with_capacity(sums.len()));
    for (sum, term) in sums.iter_mut().zip(terms) {
        let ((x1, y1), (mut run, mut rise)) = (split(sum), split(term));
        run -= &x1;
        if is_zero(&y1) {
            *sum = *term;
        } else if is_zero(&rise) {
            continue;
        } else if is_zero(&run) {
            G::normalize(&[sum.to_curve() + term], std::slice::from_mut(sum));
        } else {
            rise -= &y1;
            rise *= &product;
            product *= &run;
            chords.push((sum, term, run, rise));
        }
    }
    // No factor is zero.
    let mut inverse = product.invert().unwrap_or(F::ZERO);
    for (sum, term, run, slope) in chords.iter_mut().rev() {
        let ((x1, y1), (x2, _)) = (split(sum), split(term));
        *slope *= &inverse;
        let (mut x, mut y) = (slope.square(), x1);
        x -= &x1;
        x -= &x2;
        y -= &x;
        y *= &*slope;
        y -= &y1;
        inverse *= &*run;
        **sum = join(x, y);
    }
}

// blst takes lists as arrays of pointers, in which a null second pointer means that the first one
// starts a contiguous slice.
macro_rules! curve {
    ($affine:ty, $group:ident, $parts:expr, $add:ident, $mult:ident, $scratch:ident, $to_affine:ident) => {
        // SAFETY: blstrs's points are `repr(transparent)` over blst's.
        unsafe impl Curve for $affine {
            const GROUP: GroupId = GroupId::$group;

            fn sum(points: &[Self]) -> Self::Curve {
                let mut sum = Self::Curve::identity();
                if !points.is_empty() {
                    let list = [points.as_ptr().cast(), null()];
                    // SAFETY: the list describes `points.len()` points of blst's layout.
                    unsafe { blst::$add(sum.as_mut(), list.as_ptr(), points.len()) };
                }
                sum
            }

            fn pippenger(points: &[Self], scalars: &[Scalar]) -> Self::Curve {
                let count = points.len().min(scalars.len());
                // For short lists blst takes another route, which mishandles infinity.
                if count < 32 {
                    return points.iter().zip(scalars).map(|(point, k)| point * k).sum();
                }
                let bytes: Vec<[u8; 32]> = scalars.iter().map(Scalar::to_bytes_le).collect();
                let points = [points.as_ptr().cast(), null()];
                let scalars = [bytes.as_ptr().cast(), null()];
                let mut sum = Self::Curve::identity();
                // SAFETY: both lists have at least `count` items, a 255-bit scalar takes 32 bytes,
                // and the scratch space has the size that blst asks for.
                unsafe {
                    let mut scratch = vec![0; blst::$scratch(count).div_ceil(8)];
                    let (points, scalars) = (points.as_ptr(), scalars.as_ptr());
                    blst::$mult(sum.as_mut(), points, count, scalars, 255, scratch.as_mut_ptr());
                }
                sum
            }

            fn add_each(sums: &mut [Self], terms: &[Self]) {
                add_each(
                    sums,
                    terms,
                    |point| (point.x(), point.y()),
                    |x, y| Self::from_raw_unchecked(x, y, false),
                    // blstrs's `is_zero_vartime` takes constant time, which would be a tenth of an addition.
                    |&value| {
                        $parts(value.into())
                            .iter()
                            .all(|part: &blst_fp| part.l.iter().all(|&limb| limb == 0))
                    },
                );
            }

            fn normalize(points: &[Self::Curve], out: &mut [Self]) {
                // One infinite point would zero the shared inverse.
                if points.iter().any(|point| point.is_identity().into()) {
                    return group::Curve::batch_normalize(points, out);
                }
                let (list, count) = ([points.as_ptr().cast(), null()], points.len().min(out.len()));
                // SAFETY: both slices have at least `count` points of blst's layout.
                unsafe { blst::$to_affine(out.as_mut_ptr().cast(), list.as_ptr(), count) };
            }

            fn decode(bytes: &[u8]) -> Option<Self> {
                let is_compressed = bytes.first()? & 0x80 != 0;
                let point = Self::from_uncompressed_unchecked(bytes.try_into().ok()?);
                Option::from(point).filter(|_| !is_compressed)
            }

            fn encode(&self, out: &mut [u8]) {
                out.copy_from_slice(&self.to_uncompressed());
            }
        }
    };
}

curve!(
    G1Affine,
    G1,
    |x: blst_fp| [x],
    blst_p1s_add,
    blst_p1s_mult_pippenger,
    blst_p1s_mult_pippenger_scratch_sizeof,
    blst_p1s_to_affine
);
curve!(
    G2Affine,
    G2,
    |x: blst_fp2| x.fp,
    blst_p2s_add,
    blst_p2s_mult_pippenger,
    blst_p2s_mult_pippenger_scratch_sizeof,
    blst_p2s_to_affine
);

#[cfg(test)]
mod tests {
    use group::Curve as _;

    use super::*;

    #[test]
    fn add_each_is_complete_for_infinite_equal_and_opposite_points() {
        fn check<G: Curve>() {
            let logs = [Scalar::ZERO, Scalar::ONE, -Scalar::ONE, Scalar::from(5)];
            let point = |log: Scalar| (G::generator() * log).to_affine();
            let pairs = Vec::from_iter(logs.iter().flat_map(|&a| logs.map(|b| (a, b))));
            let (mut sums, terms): (Vec<G>, Vec<G>) =
                pairs.iter().map(|&(a, b)| (point(a), point(b))).unzip();
            G::add_each(&mut sums, &terms);
            assert_eq!(sums, Vec::from_iter(pairs.iter().map(|(a, b)| point(a + b))));
        }
        check::<G1Affine>();
        check::<G2Affine>();
    }
}
