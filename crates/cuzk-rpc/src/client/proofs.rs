//! Whole proofs from a daemon that may restart.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use prost::Message;

use super::channel::{Client, ClientTls, connect_lazily};
use super::failure::{Failure, proof_of};
use crate::proto::{ErrorCode, GetStatusRequest, ProofKind, ProveRequest, SubmitProofRequest};
use crate::wire::MESSAGE_LIMIT;
use crate::{Address, Error};

/// The sectors in a partition of a WindowPoSt. Proof types come in runs of five sector sizes.
const PARTITION_SECTORS: [usize; 5] = [2, 2, 2, 2349, 2300];
/// At most this many partitions of one WindowPoSt are with the daemon.
const PARTITIONS_AT_ONCE: usize = 32;
/// The pause before a call is made again doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Gets proofs from a daemon. Clones share one connection.
///
/// ```no_run
/// use std::time::Duration;
///
/// use cuzk_rpc::proto::SubmitProofRequest;
/// use cuzk_rpc::{Address, ProofClient};
///
/// # async fn example(randomness: [u8; 32], sectors: Vec<Vec<u8>>) -> Result<(), cuzk_rpc::Error> {
/// let client = ProofClient::new(&Address::default(), None)?;
/// let request = SubmitProofRequest::window_post(13, randomness, sectors);
/// match client.prove(request, Duration::from_secs(600)).await {
///     Ok(proof) => println!("{} bytes", proof.len()),
///     Err(failure) => println!("{failure}; try without {:?}", failure.faulty_sectors),
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ProofClient {
    client: Client,
    address: Address,
}

impl ProofClient {
    /// A client of the daemon at `address`, which need not run yet. Call it within a tokio runtime.
    pub fn new(address: &Address, tls: Option<&ClientTls>) -> Result<Self, Error> {
        Ok(Self { client: connect_lazily(address, tls)?, address: address.clone() })
    }

    /// Succeeds if the daemon answers. It waits while one starts.
    pub async fn check(&self) -> Result<(), Failure> {
        let reply = self.client.clone().get_status(GetStatusRequest {}).await;
        reply.map(drop).map_err(|status| Failure::of_status(status, &self.address))
    }

    /// The verified proof, as the chain takes it. A WindowPoSt may have any number of sectors: each partition is a job,
    /// and their proofs are joined.
    ///
    /// While the daemon is away, full or stopping, the request is sent again, until `patience` has passed since the first
    /// refusal. A daemon that still has the job goes on with it. Dropping the future hangs up.
    pub async fn prove(
        &self,
        request: impl Into<SubmitProofRequest>,
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let calls = jobs_of(request.into())?.into_iter().map(|job| self.prove_job(job, patience));
        let outcomes: Vec<_> = stream::iter(calls).buffered(PARTITIONS_AT_ONCE).collect().await;
        let (mut proof, mut failures) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok(part) => proof.extend(part),
                Err(failure) => failures.push(failure),
            }
        }
        Failure::of_partitions(failures).map_or(Ok(proof), Err)
    }

    async fn prove_job(
        &self,
        job: SubmitProofRequest,
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let call = ProveRequest { submit: Some(job) };
        let bytes = call.encoded_len();
        if bytes > MESSAGE_LIMIT {
            let cause = format!("it has {bytes} bytes, and a message may have {MESSAGE_LIMIT}");
            return Err(Failure::invalid(cause));
        }
        let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
        loop {
            let outcome = match self.client.clone().prove(call.clone()).await {
                Ok(reply) => proof_of(reply.into_inner().result.unwrap_or_default()),
                Err(status) => Err(Failure::of_status(status, &self.address)),
            };
            let failure = match outcome {
                Err(failure) if failure.code == ErrorCode::Unavailable => failure,
                ended => return ended,
            };
            let since = *first_failure.get_or_insert_with(|| {
                tracing::warn!("a call waits: {failure}");
                Instant::now()
            });
            if since.elapsed() >= patience {
                return Err(failure);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

/// The partitions of a WindowPoSt that has several, and otherwise the request itself.
fn jobs_of(mut request: SubmitProofRequest) -> Result<Vec<SubmitProofRequest>, Failure> {
    let capacity = PARTITION_SECTORS[(request.registered_proof % 5) as usize];
    let is_window_post = request.proof_kind() == ProofKind::WindowPostPartition;
    if !is_window_post || request.vanilla_proofs.len() <= capacity {
        return Ok(vec![request]);
    }
    let mut sectors = std::mem::take(&mut request.vanilla_proofs);
    // A vanilla proof starts with its sector's number. The daemon sees the order only within a partition.
    let numbers = sectors.iter().filter_map(|proof| proof.first_chunk().copied());
    let numbers = Vec::from_iter(numbers.map(u64::from_le_bytes));
    if let Some([before, after]) = numbers.array_windows().find(|[before, after]| before >= after) {
        let cause = format!("sectors must ascend, but sector {after} follows sector {before}");
        return Err(Failure::invalid(cause));
    }
    let partition = |(sectors, index): (&mut [Vec<u8>], u32)| SubmitProofRequest {
        vanilla_proofs: sectors.iter_mut().map(std::mem::take).collect(),
        partition_index: request.partition_index.saturating_add(index),
        ..request.clone()
    };
    Ok(sectors.chunks_mut(capacity).zip(0..).map(partition).collect())
}

#[cfg(test)]
mod tests {
    use filecoin_proofs_api::RegisteredPoStProof::*;

    use super::*;

    fn window_post(proof_type: u64, sectors: impl Iterator<Item = u64>) -> SubmitProofRequest {
        let sectors = sectors.map(|number| number.to_le_bytes().into());
        SubmitProofRequest::window_post(proof_type, [0; 32], sectors.collect())
    }

    #[test]
    fn a_window_post_is_split_as_the_verifier_splits_it() {
        let proof_types = [
            StackedDrgWindow2KiBV1_2,
            StackedDrgWindow8MiBV1_2,
            StackedDrgWindow512MiBV1_2,
            StackedDrgWindow32GiBV1_2,
            StackedDrgWindow64GiBV1_2,
        ];
        for (number, capacity) in (10..).zip(proof_types.map(|known| known.sector_count())) {
            let whole = window_post(number, 0..2 * capacity as u64 + 1);
            let jobs = jobs_of(whole.clone()).unwrap();
            let shape = jobs.iter().map(|job| (job.partition_index, job.vanilla_proofs.len()));
            assert_eq!(Vec::from_iter(shape), [(0, capacity), (1, capacity), (2, 1)]);
            assert!(jobs.iter().flat_map(|job| &job.vanilla_proofs).eq(&whole.vanilla_proofs));
        }
    }

    #[test]
    fn sectors_must_ascend_across_partitions() {
        let failure = jobs_of(window_post(10, [1, 5, 5].into_iter())).unwrap_err();
        assert_eq!(failure.code, ErrorCode::InvalidRequest);
        assert!(failure.message.ends_with("sector 5 follows sector 5"), "{failure}");
    }
}
