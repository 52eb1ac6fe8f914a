//! From a proof's MSMs and its blinding factors to the proof.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use ff::Field;
use group::{Curve, Group};

use crate::key::Query;

/// The secret scalars that make a proof zero-knowledge. Never use them twice.
#[derive(Clone)]
pub struct Blinding {
    r: Scalar,
    s: Scalar,
    /// The finished proof's A is divided by this, and its B multiplied.
    t: Scalar,
}

impl Blinding {
    /// Fresh factors from the operating system. The proof is distributed as bellperson's is, and needs no MSM
    /// over B in G1.
    pub fn random() -> Self {
        let random = || Scalar::random(rand::rngs::OsRng);
        let t = std::iter::repeat_with(random).find(|t| !t.is_zero_vartime());
        Self::rescaling(random(), t.unwrap_or(Scalar::ONE))
    }

    /// The factors that [`random`](Self::random) draws. `t` must not be zero.
    ///
    /// B in G1 enters a proof only times `r`, which is zero here. `t` blinds A in its place: A and B are then uniform
    /// and independent, and C is the one value that verifies. This is the re-randomisation of Baghery, Kohlweiss,
    /// Siim and Volkhov (2020). With `r` zero and no `t`, a proof would not be zero-knowledge.
    #[doc(hidden)]
    pub fn rescaling(s: Scalar, t: Scalar) -> Self {
        Self { r: Scalar::ZERO, s, t }
    }

    /// The `r` and `s` of [`bellperson::groth16::create_proof`], which gives the same proof with them.
    pub fn new(r: Scalar, s: Scalar) -> Self {
        Self { r, s, t: Scalar::ONE }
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
#[derive(Default)]
pub(crate) struct Sums {
    pub(crate) g1: BTreeMap<Query, G1Projective>,
    pub(crate) g2: BTreeMap<Query, G2Projective>,
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        fn add<P: Group>(totals: &mut BTreeMap<Query, P>, terms: BTreeMap<Query, P>) {
            for (query, term) in terms {
                *totals.entry(query).or_insert_with(P::identity) += term;
            }
        }
        add(&mut self.g1, other.g1);
        add(&mut self.g2, other.g2);
    }
}

/// The prover's last step, in the notation of Groth (2016), section 3.2.
pub(crate) fn assemble(vk: &VerifyingKey<Bls12>, sums: &Sums, blinding: &Blinding) -> Proof<Bls12> {
    let Blinding { r, s, t } = blinding;
    let a = sums.g1[&Query::A] + vk.alpha_g1 + vk.delta_g1 * r;
    let b = sums.g2[&Query::BG2] + vk.beta_g2 + vk.delta_g2 * s;
    let mut c = sums.g1[&Query::L] + sums.g1[&Query::H] + a * s;
    if blinding.needs(Query::BG1) {
        // In s·A + r·B - r·s·δ, the last term cancels the s·δ of B.
        c += (sums.g1[&Query::BG1] + vk.beta_g1) * r;
    }
    let over_t = t.invert().unwrap_or(Scalar::ZERO);
    Proof { a: (a * over_t).to_affine(), b: (b * t).to_affine(), c: c.to_affine() }
}
