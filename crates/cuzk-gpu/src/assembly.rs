//! From a proof's MSMs and its blinding factors to the proof.

use std::collections::BTreeMap;
use std::fmt;

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use ff::Field;
use group::Curve;

use crate::key::Query;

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

    /// Whether a proof with this blinding depends on the MSM over `query`.
    pub(crate) fn needs(&self, query: Query) -> bool {
        query != Query::BG1 || !self.r.is_zero_vartime()
    }
}

impl fmt::Debug for Blinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blinding").finish_non_exhaustive()
    }
}

/// A proof's MSMs, over the queries that its blinding needs.
pub(crate) struct Sums {
    pub(crate) g1: BTreeMap<Query, G1Projective>,
    pub(crate) g2: BTreeMap<Query, G2Projective>,
}

/// The prover's last step, in the notation of Groth (2016), section 3.2.
pub(crate) fn assemble(vk: &VerifyingKey<Bls12>, sums: &Sums, blinding: &Blinding) -> Proof<Bls12> {
    let Blinding { r, s } = blinding;
    let a = sums.g1[&Query::A] + vk.alpha_g1 + vk.delta_g1 * r;
    let b = sums.g2[&Query::BG2] + vk.beta_g2 + vk.delta_g2 * s;
    let mut c = sums.g1[&Query::L] + sums.g1[&Query::H] + a * s;
    if blinding.needs(Query::BG1) {
        // In s·A + r·B - r·s·δ, the last term cancels the s·δ of B.
        c += (sums.g1[&Query::BG1] + vk.beta_g1) * r;
    }
    Proof { a: a.to_affine(), b: b.to_affine(), c: c.to_affine() }
}
