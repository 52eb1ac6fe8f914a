//! What all launchers share with `cuda/platform.cuh`.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar};

use crate::math::curve::{Curve, GroupId};

/// Threads in a block, for all but the kernels that add points.
pub(super) const BLOCK: usize = 256;
/// Threads in a block of a kernel that adds points.
pub(super) const CURVE_BLOCK: usize = 128;

/// A constant expression in CUDA, and the value that a launcher relies on. Compiling the kernels asserts it.
pub(super) type Agreement = (&'static str, usize);

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("BLOCK", BLOCK),
    ("CURVE_BLOCK", CURVE_BLOCK),
    ("sizeof(Fr)", size_of::<Scalar>()),
    ("sizeof(Affine<Fp>)", size_of::<G1Affine>()),
    ("sizeof(Affine<Fp2>)", size_of::<G2Affine>()),
    ("sizeof(Jacobian<Fp>)", size_of::<G1Projective>()),
    ("sizeof(Jacobian<Fp2>)", size_of::<G2Projective>()),
    ("sizeof(Point<Fp>)", size_of::<Xyzz<G1Affine>>()),
    ("sizeof(Point<Fp2>)", size_of::<Xyzz<G2Affine>>()),
];

/// Room for a point in XYZZ coordinates, which has twice the size of the affine `G`.
pub(super) type Xyzz<G> = [G; 2];

/// The name of one group's version of a kernel.
pub(super) fn kernel<G: Curve>(name: &str) -> String {
    match G::GROUP {
        GroupId::G1 => format!("g1_{name}"),
        GroupId::G2 => format!("g2_{name}"),
    }
}
