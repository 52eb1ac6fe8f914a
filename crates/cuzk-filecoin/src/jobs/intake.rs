//! What every job does with its request, wherever its partitions are proved.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bellperson::groth16::{PreparedVerifyingKey, Proof, verify_proof};
use blstrs::Bls12;
use cuzk_core::{Lane, Plan, Terms};
use parking_lot::Mutex;

use super::report::PartitionTimes;
use crate::keys::KeyProvider;
use crate::residency::Provenance;
use crate::statement::Statement;
use crate::statement::aggregate::Aggregator;
use crate::{CircuitId, Error, Kind, Request};

/// The terms of the job that proves `request`. Without a request, the job only opens the circuit's key.
pub(super) fn terms(circuit: CircuitId, request: Option<&Request>) -> Terms<CircuitId> {
    let mut terms = Terms::new(circuit);
    match request {
        Some(request) => {
            terms.priority = request.priority;
            terms.express = request.lane() == Lane::Express;
            terms.label = request.label.clone();
            terms.tag = request.tag;
            terms.owner = request.miner_id;
            // The payload, what base64 makes of it, and the parsed value.
            terms.request_bytes = 3 * request.payload_bytes();
        }
        None => {
            terms.priority = circuit.kind.priority();
            terms.express = circuit.kind == Kind::WinningPost;
            terms.label = "preload".into();
        }
    }
    terms
}

/// An estimate of the memory that a request holds once it is parsed.
pub(super) fn parsed_bytes(request: &Request) -> u64 {
    // A parsed PoRep is far smaller than its JSON. Any request is a little larger than its bincode.
    let is_json = request.kind == Kind::PoRep && !request.has_binary_c1();
    request.payload_bytes() / if is_json { 3 } else { 1 } * 5 / 4
}

/// The result of a job's check, for its later steps and its ticket. It is empty until the check has passed.
#[derive(Clone, Default)]
pub(crate) struct Checked(Arc<OnceLock<CheckedRequest>>);

struct CheckedRequest {
    statement: Statement,
    /// The key for aggregating the partitions, if the statement needs that.
    aggregator: Option<Aggregator>,
    /// The aggregate proof, once it is made.
    aggregate: OnceLock<Vec<u8>>,
}

impl Checked {
    /// Keeps `statement`, with the key for aggregating its partitions if it is whole and needs that.
    pub(super) fn set(
        &self,
        statement: Statement,
        keys: &dyn KeyProvider,
    ) -> Result<&Statement, Error> {
        let mut aggregator = None;
        if statement.aggregation_transcript().is_some() {
            let (file, path) = keys.aggregation_key()?;
            aggregator = Some(Aggregator::load(file, &path, statement.partitions())?);
        }
        let checked = self.0.get_or_init(|| CheckedRequest {
            statement,
            aggregator,
            aggregate: OnceLock::new(),
        });
        Ok(&checked.statement)
    }

    fn get(&self) -> Result<&CheckedRequest, Error> {
        self.0.get().ok_or_else(|| Error::internal("the job is not checked"))
    }

    pub(super) fn statement(&self) -> Result<&Statement, Error> {
        Ok(&self.get()?.statement)
    }

    /// Adds the aggregation to `plan`, if the statement needs one. The job then keeps the memory for it.
    pub(super) fn with_aggregation(&self, mut plan: Plan) -> Result<Plan, Error> {
        if let Some(aggregator) = &self.get()?.aggregator {
            plan.combines = true;
            plan.released_bytes = plan.released_bytes.saturating_sub(aggregator.bytes());
        }
        Ok(plan)
    }

    /// Aggregates these verified partitions for [`Self::proof`], if the statement needs that.
    pub(super) fn aggregate(&self, partitions: &[ProvedPartition]) -> Result<(), Error> {
        let CheckedRequest { statement, aggregator, aggregate } = self.get()?;
        if let Some(aggregator) = aggregator
            && let Some(transcript) = statement.aggregation_transcript()
        {
            let proofs = Vec::from_iter(partitions.iter().map(|partition| partition.proof.clone()));
            let bytes =
                aggregator.aggregate(statement, &partitions[0].verifier, &transcript, &proofs)?;
            aggregate.get_or_init(|| bytes);
        }
        Ok(())
    }

    /// What the chain expects of these verified partitions: their aggregate, or else their proofs in order.
    pub(super) fn proof(&self, partitions: &[ProvedPartition]) -> Result<Vec<u8>, Error> {
        if let Some(aggregate) = self.0.get().and_then(|checked| checked.aggregate.get()) {
            return Ok(aggregate.clone());
        }
        let mut bytes = Vec::new();
        for partition in partitions {
            partition.proof.write(&mut bytes).map_err(Error::internal)?;
        }
        Ok(bytes)
    }
}

/// One partition's Groth16 proof, with what is needed to verify it and to report on it.
pub(crate) struct ProvedPartition {
    pub(super) proof: Proof<Bls12>,
    pub(super) times: Mutex<PartitionTimes>,
    /// There if one of this service's own devices has made the proof.
    pub(super) provenance: Option<Provenance>,
    /// Whether the proof is invalid, and its key may be at fault.
    pub(super) is_excused: AtomicBool,
    /// The card or the worker that made the proof, as text for people.
    pub(super) prover: String,
    verifier: Arc<PreparedVerifyingKey<Bls12>>,
}

impl ProvedPartition {
    pub(crate) fn new(
        proof: Proof<Bls12>,
        verifier: Arc<PreparedVerifyingKey<Bls12>>,
        times: PartitionTimes,
        prover: String,
    ) -> Self {
        Self {
            proof,
            times: times.into(),
            provenance: None,
            is_excused: false.into(),
            prover,
            verifier,
        }
    }

    /// Verifies the proof against the partition's public inputs, and records how long that took.
    pub(super) fn is_valid(&self, statement: &Statement, partition: usize) -> Result<bool, Error> {
        let start = Instant::now();
        let is_valid =
            verify_proof(&self.verifier, &self.proof, statement.public_inputs(partition));
        self.times.lock().verification = start.elapsed();
        is_valid.map_err(Error::internal)
    }
}
