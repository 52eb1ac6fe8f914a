//! The calls that stand in for bellperson's.

use bellperson::Circuit;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use rayon::prelude::*;

use crate::{Assignment, Blinding, Error, Key, PooledBuffer, ProofInput, Prover};

impl Prover {
    /// Stands in for [`bellperson::groth16::create_random_proof`], with blinding factors from the operating system.
    ///
    /// It returns only a proof that verifies. A circuit that is not satisfied gives
    /// [`cuzk_synth::Error::Unsatisfied`], and a key for another gives [`Error::KeyMismatch`] or
    /// [`Error::Unverified`].
    pub fn create_random_proof<C: Circuit<Scalar>>(
        &self,
        circuit: C,
        key: &Key,
    ) -> Result<Proof<Bls12>, Error> {
        self.create_proof(circuit, key, &Blinding::random())
    }

    /// Stands in for [`bellperson::groth16::create_proof`], whose bytes it gives for the same blinding factors.
    /// It returns only a proof that verifies.
    pub fn create_proof<C: Circuit<Scalar>>(
        &self,
        circuit: C,
        key: &Key,
        blinding: &Blinding,
    ) -> Result<Proof<Bls12>, Error> {
        let rows = self.pool().take_for_proof(2 * key.domain())?;
        let assignment = Assignment::checked(rows, circuit, &self.threads)?;
        Ok(self.prove(key, &assignment, blinding)?.0)
    }

    /// Stands in for [`bellperson::groth16::create_random_proof_batch`], and so fails if any proof does. It
    /// synthesises as many circuits at a time as there are cores and as the pool's limit allows, and proves those as
    /// one [batch](Self::prove_batch).
    pub fn create_random_proof_batch<C: Circuit<Scalar> + Send>(
        &self,
        circuits: Vec<C>,
        key: &Key,
    ) -> Result<Vec<Proof<Bls12>>, Error> {
        let mut circuits = circuits.into_iter();
        let mut proofs = Vec::new();
        while circuits.len() > 0 {
            let buffers = self.take_rows(key, circuits.len().min(self.threads.count()))?;
            let wave = Vec::from_iter(buffers.into_iter().zip(&mut circuits));
            let synthesize = |(rows, circuit)| Assignment::checked(rows, circuit, &self.threads);
            let assignments: Vec<_> = self
                .threads
                .run(|| wave.into_par_iter().map(synthesize).collect::<Result<_, _>>())??;
            let blindings = Vec::from_iter(assignments.iter().map(|_| Blinding::random()));
            let batch =
                Vec::from_iter(assignments.iter().map(ProofInput::Assigned).zip(&blindings));
            for outcome in self.prove_batch(key, &batch)? {
                proofs.push(outcome?);
            }
        }
        Ok(proofs)
    }

    /// Buffers for the rows of up to `most` circuits. It waits for the first only.
    fn take_rows(&self, key: &Key, most: usize) -> Result<Vec<PooledBuffer>, Error> {
        let len = 2 * key.domain();
        let mut buffers = vec![self.pool().take_for_proof(len)?];
        while buffers.len() < most
            && let Some(buffer) = self.pool().try_take(len)?
        {
            buffers.push(buffer);
        }
        Ok(buffers)
    }
}
