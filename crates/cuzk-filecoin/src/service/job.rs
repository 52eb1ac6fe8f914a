//! A statement as the engine's job, and the prover as its device.

use std::sync::Arc;

use bellperson::groth16::{Proof, verify_proof};
use blstrs::{Bls12, Scalar};
use cuzk_core::{Device, Job, Priority};
use cuzk_gpu::{Assignment, Blinding, Prover, Timings};
use cuzk_synth::Witness;

use crate::keys::Resident;
use crate::statement::Statement;
use crate::{Error, Route};

pub(super) struct ProofJob {
    pub(super) label: String,
    pub(super) statement: Arc<Statement>,
    pub(super) resident: Arc<Resident>,
    pub(super) prover: Arc<Prover>,
    pub(super) route: Route,
    pub(super) priority: Priority,
}

pub(super) enum Work {
    Witness(Witness),
    Assignment(Assignment),
}

impl Job for ProofJob {
    type Work = Work;
    type Output = (Proof<Bls12>, Timings);
    type Error = Error;

    fn partitions(&self) -> usize {
        self.statement.partitions()
    }

    fn partition_bytes(&self) -> u64 {
        let shape = self.resident.circuit.compiled().shape();
        let (elements, bits_each) = match self.route {
            // While a witness is generated, its blocks have their own copies of the two bit vectors.
            Route::Compiled => (self.statement.elements(), 4),
            // A and B, and a growing vector's spare room. Densities and ranks take three more bits.
            Route::Assignment => (2 * shape.domain() + 2 * self.statement.elements(), 5),
        };
        (elements * size_of::<Scalar>() + shape.aux * bits_each / 8) as u64
    }

    fn priority(&self) -> Priority {
        self.priority
    }

    fn synthesize(&self, partition: usize) -> Result<Work, Error> {
        Ok(match self.route {
            Route::Compiled => {
                let mut witness =
                    Witness::with_buffer(self.prover.pool().take(self.statement.elements())?);
                self.statement.witness(partition, &mut witness);
                Work::Witness(witness)
            }
            Route::Assignment => {
                let circuit = self.statement.stock_circuit(partition)?;
                Work::Assignment(self.prover.assign(&self.resident.key, circuit)?)
            }
        })
    }

    fn verify(
        &self,
        partition: usize,
        work: &Work,
        (proof, _): &Self::Output,
    ) -> Result<bool, Error> {
        let inputs = self.statement.public_inputs(partition);
        if verify_proof(&self.resident.verifier, proof, inputs).map_err(Error::internal)? {
            return Ok(true);
        }
        let witness = match work {
            Work::Witness(witness) => witness,
            Work::Assignment(assignment) => assignment.witness(),
        };
        self.statement.blame(partition, self.resident.circuit.compiled(), witness).map(|()| false)
    }
}

pub(super) struct ProverDevice;

impl Device<ProofJob> for ProverDevice {
    fn prove(&self, job: &ProofJob, work: &Work) -> Result<(Proof<Bls12>, Timings), Error> {
        let (Resident { key, circuit, .. }, blinding) = (&*job.resident, Blinding::random());
        Ok(match work {
            Work::Witness(witness) => job.prover.prove_compiled(key, circuit, witness, &blinding),
            Work::Assignment(assignment) => job.prover.prove(key, assignment, &blinding),
        }?)
    }
}
