use std::fmt;

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use ff::Field;
use group::Curve;

/// The two secret scalars that make a proof zero-knowledge. Never use a pair twice.
#[derive(Clone)]
pub struct Blinding {
    r: Scalar,
    s: Scalar,
}

impl Blinding {
    /// Fresh factors from the operating system.
    pub fn random() -> Self {
        Self::new(Scalar::random(rand::rngs::OsRng), Scalar::random(rand::rngs::OsRng))
    }

    /// The `r` and `s` of [`bellperson::groth16::create_proof`], which gives the same proof with them.
    pub fn new(r: Scalar, s: Scalar) -> Self {
        Self { r, s }
    }
}

impl fmt::Debug for Blinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blinding").finish_non_exhaustive()
    }
}

/// The five MSMs of a proof.
pub(crate) struct Sums {
    pub(crate) h: G1Projective,
    pub(crate) l: G1Projective,
    pub(crate) a: G1Projective,
    pub(crate) b_g1: G1Projective,
    pub(crate) b_g2: G2Projective,
}

/// The prover's last step, in the notation of Groth (2016), section 3.2.
pub(crate) fn assemble(vk: &VerifyingKey<Bls12>, sums: &Sums, blinding: &Blinding) -> Proof<Bls12> {
    let Blinding { r, s } = blinding;
    let a = sums.a + vk.alpha_g1 + vk.delta_g1 * r;
    let b = sums.b_g2 + vk.beta_g2 + vk.delta_g2 * s;
    // In s·A + r·B - r·s·δ, the last term cancels the s·δ of B.
    let c = sums.l + sums.h + a * s + (sums.b_g1 + vk.beta_g1) * r;
    Proof { a: a.to_affine(), b: b.to_affine(), c: c.to_affine() }
}
