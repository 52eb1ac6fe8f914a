//! The calls that return only proofs that verify.

use bellperson::groth16::{Proof, prepare_verifying_key, verify_proof};
use blstrs::Bls12;
use cuzk_synth::Witness;

use crate::{Assignment, Blinding, Error, Key, LoadedCircuit, ProofInput, Prover, Timings};

/// A proof that verifies and its times, or why its input has none.
type Outcome = Result<(Proof<Bls12>, Timings), Error>;

impl Prover {
    /// Proves an assignment, and verifies the proof. It is a [batch](Self::prove_batch) of one.
    pub fn prove(
        &self,
        key: &Key,
        assignment: &Assignment,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        self.verified(key, &[(ProofInput::Assigned(assignment), blinding)])?.remove(0)
    }

    /// Proves a witness, and verifies the proof. It is a [batch](Self::prove_batch) of one.
    pub fn prove_compiled(
        &self,
        key: &Key,
        circuit: &LoadedCircuit,
        witness: &Witness,
        blinding: &Blinding,
    ) -> Result<(Proof<Bls12>, Timings), Error> {
        self.verified(key, &[(ProofInput::Compiled(circuit, witness), blinding)])?.remove(0)
    }

    /// Proves inputs of one circuit, on either route and with any key. On a card, up to 16 of them at a time share
    /// their passes over the key, as far as its memory allows.
    ///
    /// Each input gets a proof that verifies, or its own error, in order. A witness that breaks a constraint gives
    /// [`cuzk_synth::Error::Unsatisfied`]. An [`Assignment`] that does gives [`Error::Unverified`],
    /// since it lacks the rows of C. The outer error is a failure of the device or of the key's file.
    pub fn prove_batch(
        &self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
    ) -> Result<Vec<Result<Proof<Bls12>, Error>>, Error> {
        let outcomes = self.verified(key, batch)?.into_iter();
        Ok(outcomes.map(|outcome| outcome.map(|(proof, _)| proof)).collect())
    }

    fn verified(
        &self,
        key: &Key,
        batch: &[(ProofInput<'_>, &Blinding)],
    ) -> Result<Vec<Outcome>, Error> {
        let checks = Vec::from_iter(batch.iter().map(|(input, _)| self.check_input(key, *input)));
        let fitting = batch.iter().zip(&checks).filter(|(_, check)| check.is_ok());
        let fitting = Vec::from_iter(fitting.map(|(entry, _)| *entry));
        let mut proofs = self.manager().prove_unverified(key, &fitting, &false.into())?.into_iter();

        let mut outcomes = Vec::new();
        for (&(input, blinding), check) in batch.iter().zip(checks) {
            let outcome = match check.map(|()| proofs.next()) {
                Ok(Some((proof, timings))) => {
                    self.judge(key, input, &proof)?.map(|()| (proof, timings))
                }
                Ok(None) => unreachable!("each input that fits has a proof"),
                Err(misfit) => Err(misfit),
            };
            outcomes.push(match outcome {
                // A card takes the first input's densities for all, and that input may be of another circuit.
                Err(Error::Unverified) if input.densities() != fitting[0].0.densities() => {
                    self.verified(key, &[(input, blinding)])?.remove(0)
                }
                other => other,
            });
        }
        Ok(outcomes)
    }

    /// Verifies `proof`, and if that fails looks for the cause.
    fn judge(
        &self,
        key: &Key,
        input: ProofInput<'_>,
        proof: &Proof<Bls12>,
    ) -> Result<Result<(), Error>, Error> {
        self.threads.run(|| {
            // Preparing is parallel, so in the cell's lock this thread could take up a task that wants the cell too.
            let verifier = key.verifier.get().unwrap_or_else(|| {
                let prepared = prepare_verifying_key(key.verifying_key());
                key.verifier.get_or_init(|| prepared)
            });
            if verify_proof(verifier, proof, &input.witness().inputs()[1..]).unwrap_or(false) {
                return Ok(());
            }
            if let ProofInput::Compiled(circuit, witness) = input {
                circuit.compiled().check(witness)?;
            }
            Err(Error::Unverified)
        })
    }
}
