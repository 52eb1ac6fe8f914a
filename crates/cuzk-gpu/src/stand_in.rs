//! The calls that stand in for bellperson's.

use bellperson::Circuit;
use bellperson::groth16::{Proof, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, Scalar};
use rayon::prelude::*;

use crate::{Assignment, Blinding, Error, Key, Prover};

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
        let assignment = Assignment::checked(self.pool().take(2 * key.domain())?, circuit)?;
        self.prove_and_verify(key, &assignment, blinding)
    }

    /// Stands in for [`bellperson::groth16::create_random_proof_batch`]. The circuits are synthesised on rayon's
    /// threads, as many at a time as there are threads and as the pool's limit allows.
    pub fn create_random_proof_batch<C: Circuit<Scalar> + Send>(
        &self,
        circuits: Vec<C>,
        key: &Key,
    ) -> Result<Vec<Proof<Bls12>>, Error> {
        let (mut circuits, mut proofs) = (circuits.into_iter().peekable(), Vec::new());
        // Buffers are taken here: one of rayon's threads must not wait for one, or for the device.
        while circuits.peek().is_some() {
            let first = self.pool().take(2 * key.domain())?;
            let more = std::iter::from_fn(|| self.pool().try_take(2 * key.domain()).transpose());
            let mut buffers =
                std::iter::once(Ok(first)).chain(more).take(rayon::current_num_threads());
            let mut wave = Vec::new();
            while circuits.peek().is_some()
                && let Some(buffer) = buffers.next()
            {
                wave.extend(Some(buffer?).zip(circuits.next()));
            }
            let assignments =
                wave.into_par_iter().map(|(buffer, circuit)| Assignment::checked(buffer, circuit));
            for assignment in assignments.collect::<Result<Vec<_>, _>>()? {
                proofs.push(self.prove_and_verify(key, &assignment, &Blinding::random())?);
            }
        }
        Ok(proofs)
    }

    fn prove_and_verify(
        &self,
        key: &Key,
        assignment: &Assignment,
        blinding: &Blinding,
    ) -> Result<Proof<Bls12>, Error> {
        let (proof, _) = self.prove(key, assignment, blinding)?;
        // Preparing runs on rayon's threads, so it must not be done inside the cell's lock.
        let verifier = key.verifier.get().unwrap_or_else(|| {
            let prepared = prepare_verifying_key(key.verifying_key());
            key.verifier.get_or_init(|| prepared)
        });
        match verify_proof(verifier, &proof, &assignment.witness().inputs()[1..]) {
            Ok(true) => Ok(proof),
            Ok(false) | Err(_) => Err(Error::Unverified),
        }
    }
}
