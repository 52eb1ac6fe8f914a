//! What every job does with its request, wherever its partitions are proved.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bellperson::groth16::{PreparedVerifyingKey, Proof, verify_proof};
use blstrs::Bls12;
use cuzk_core::{Lane, Plan, Terms};
use parking_lot::Mutex;

use super::report::PartitionTimes;
use crate::aggregate::Aggregator;
use crate::keys::KeyProvider;
use crate::statement::Statement;
use crate::{CircuitId, Error, Kind, Request};

/// The terms of a request, or without one, of a job that only opens its key.
pub(super) fn terms(circuit: CircuitId, request: Option<&Request>) -> Terms<CircuitId> {
    let mut terms = Terms::new(circuit);
    terms.priority = request.map_or(circuit.kind.priority(), |own| own.priority);
    terms.express =
        request.map_or(circuit.kind == Kind::WinningPost, |own| own.lane() == Lane::Express);
    terms.label = request.map_or("preload".into(), |own| own.label.clone());
    // The bytes, what base64 makes of them, and the parsed value.
    terms.request_bytes = request.map_or(0, |own| 3 * own.payload_bytes());
    terms
}

/// A parsed PoRep is far smaller than its JSON. The other kinds are a little larger than their bincode.
pub(super) fn parsed_bytes(request: &Request) -> u64 {
    request.payload_bytes() / if request.kind == Kind::PoRep { 3 } else { 1 } * 5 / 4
}

/// What a job's check leaves, for its later steps and its ticket.
#[derive(Clone, Default)]
pub(super) struct Checked(Arc<OnceLock<Parts>>);

struct Parts {
    statement: Statement,
    aggregator: Option<Aggregator>,
    aggregate: OnceLock<Vec<u8>>,
}

impl Checked {
    /// Keeps `statement`, with the key for aggregating its partitions if it is whole and needs that.
    pub(super) fn set(
        &self,
        statement: Statement,
        keys: &dyn KeyProvider,
    ) -> Result<&Statement, Error> {
        let load = |_| {
            let (file, path) = keys.aggregation_key()?;
            Aggregator::load(file, &path, statement.partitions())
        };
        let aggregator = statement.aggregation_transcript().map(load);
        let aggregator = aggregator.transpose()?;
        Ok(&self
            .0
            .get_or_init(|| Parts { statement, aggregator, aggregate: OnceLock::new() })
            .statement)
    }

    fn parts(&self) -> Result<&Parts, Error> {
        self.0.get().ok_or_else(|| Error::internal("the job is not checked"))
    }

    pub(super) fn statement(&self) -> Result<&Statement, Error> {
        Ok(&self.parts()?.statement)
    }

    /// Adds the aggregation to `plan`, if the statement needs one. The job then keeps the memory for it.
    pub(super) fn with_aggregation(&self, mut plan: Plan) -> Result<Plan, Error> {
        if let Some(aggregator) = &self.parts()?.aggregator {
            plan.combines = true;
            plan.released_bytes = plan.released_bytes.saturating_sub(aggregator.bytes());
        }
        Ok(plan)
    }

    /// Aggregates these verified partitions for [`Self::proof`], if the statement needs that.
    pub(super) fn aggregate(&self, partitions: &[ProvedPartition]) -> Result<(), Error> {
        let Parts { statement, aggregator, aggregate } = self.parts()?;
        if let Some((aggregator, transcript)) =
            aggregator.as_ref().zip(statement.aggregation_transcript())
        {
            let proofs = Vec::from_iter(partitions.iter().map(|partition| partition.proof.clone()));
            let bytes =
                aggregator.aggregate(statement, &partitions[0].verifier, &transcript, &proofs)?;
            aggregate.get_or_init(|| bytes);
        }
        Ok(())
    }

    /// What the chain expects of these verified partitions: their aggregate, or else each in turn.
    pub(super) fn proof(&self, partitions: &[ProvedPartition]) -> Result<Vec<u8>, Error> {
        if let Some(aggregate) = self.0.get().and_then(|parts| parts.aggregate.get()) {
            return Ok(aggregate.clone());
        }
        let mut bytes = Vec::new();
        partitions
            .iter()
            .try_for_each(|partition| partition.proof.write(&mut bytes))
            .map_err(Error::internal)?;
        Ok(bytes)
    }
}

pub(super) struct ProvedPartition {
    pub(super) proof: Proof<Bls12>,
    pub(super) times: Mutex<PartitionTimes>,
    /// Whether it was made with a derived key.
    pub(super) is_derived: bool,
    /// The card or the worker that made it, for people.
    pub(super) prover: String,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

impl ProvedPartition {
    pub(super) fn new(
        proof: Proof<Bls12>,
        verifier: Arc<PreparedVerifyingKey<Bls12>>,
        times: PartitionTimes,
        prover: String,
    ) -> Self {
        Self { proof, times: times.into(), is_derived: false, prover, verifier }
    }

    pub(super) fn is_valid(&self, statement: &Statement, partition: usize) -> Result<bool, Error> {
        let start = Instant::now();
        let is_valid =
            verify_proof(&self.verifier, &self.proof, statement.public_inputs(partition));
        self.times.lock().verification = start.elapsed();
        is_valid.map_err(Error::internal)
    }
}
