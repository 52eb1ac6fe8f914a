//! Each stage's task, under Damocles's names for its fields, and its output.

use std::time::Duration;

use cuzk_filecoin::filecoin_proofs_api::{PoStType, RegisteredUpdateProof};
use cuzk_filecoin::internal::{EPOCH, post_number, quoted, update_number};
use cuzk_rpc::proto::SubmitProofRequest;
use cuzk_rpc::{ProofClient, UpdateCommitments};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Stage;
use super::replicas::{Post, Replicas};
use crate::base::bytes::Base64;
use crate::base::error::Fault;
use crate::proving::window::WindowPost;
use crate::proving::{sealing, window};

/// A WindowPoSt waits for a daemon that is away as long as its proof could be of use. A WinningPoSt waits an [`EPOCH`].
const DEADLINE: Duration = Duration::from_secs(30 * 60);

/// Its `prover_id` is not read, since that follows from the miner.
#[derive(Deserialize)]
struct C2<'a> {
    #[serde(borrow)]
    c1out: &'a RawValue,
    sector_id: u64,
    miner_id: u64,
}

#[derive(Deserialize)]
struct SnapProve {
    registered_proof: RegisteredUpdateProof,
    #[serde(rename = "vannilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

pub(super) enum Task {
    C2(SubmitProofRequest),
    SnapProve(SubmitProofRequest),
    WindowPost(Post),
    WinningPost(Post),
}

impl Task {
    pub(super) fn parse(stage: Stage, line: &[u8]) -> Result<Self, Fault> {
        Ok(match stage {
            Stage::C2 => {
                let C2 { c1out, sector_id, miner_id } = task_in(stage, line)?;
                Self::C2(sealing::porep(miner_id, sector_id, c1out.get().as_bytes())?)
            }
            Stage::SnapProve => {
                let SnapProve {
                    registered_proof,
                    vanilla_proofs,
                    comm_r_old,
                    comm_r_new,
                    comm_d_new,
                } = task_in(stage, line)?;
                let proof_type = update_number(registered_proof);
                let commitments = UpdateCommitments { comm_r_old, comm_r_new, comm_d_new };
                let request = SubmitProofRequest::snap(proof_type, commitments, vanilla_proofs);
                Self::SnapProve(SubmitProofRequest { request_id: "snap".into(), ..request })
            }
            Stage::WindowPost => Self::WindowPost(post_in(stage, line, PoStType::Window)?),
            Stage::WinningPost => Self::WinningPost(post_in(stage, line, PoStType::Winning)?),
        })
    }

    pub(super) async fn run(
        self,
        daemon: &ProofClient,
        replicas: &Replicas,
    ) -> Result<Value, Fault> {
        match self {
            Self::C2(request) => Ok(json!({"proof": sealing::prove(daemon, request).await?})),
            Self::SnapProve(request) => Ok(json!(sealing::prove(daemon, request).await?)),
            Self::WindowPost(post) => {
                let proof_type = post_number(post.proof_type);
                let mut request = SubmitProofRequest::window_post(proof_type, post.seed, vec![]);
                request.request_id = format!("wdpost-{}", post.miner_id);
                request.miner_id = post.miner_id;
                let sectors = replicas.read(&post).await?;
                Ok(match window::prove(daemon, request, sectors, DEADLINE).await? {
                    WindowPost::Proved(proof) => json!({"proofs": [Base64(proof)], "faults": []}),
                    WindowPost::Skipped(faults) => json!({"proofs": [], "faults": faults}),
                })
            }
            Self::WinningPost(post) => {
                let (sector, read) = replicas.read(&post).await?.swap_remove(0);
                let read = read.map_err(|fault| format!("sector {sector}: {fault}"))?;
                let proof_type = post_number(post.proof_type);
                let mut request = SubmitProofRequest::winning_post(proof_type, post.seed, read);
                request.request_id = format!("winpost-{}", post.miner_id);
                request.miner_id = post.miner_id;
                let proof =
                    daemon.prove(request, EPOCH).await.map_err(|failure| failure.message)?;
                Ok(json!({"proofs": [Base64(proof)]}))
            }
        }
    }
}

fn task_in<'a, T: Deserialize<'a>>(stage: Stage, line: &'a [u8]) -> Result<T, Fault> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with an id and a task")]
    struct Envelope<T> {
        #[serde(rename = "id")]
        _id: u64,
        task: T,
    }
    let envelope: Envelope<T> = serde_json::from_slice(line)
        .map_err(|error| format!("the line is not a {stage} task: {}", quoted(error)))?;
    Ok(envelope.task)
}

/// A PoSt as the chain verifies it: with a masked seed, and at least one sector, each once and in ascending order.
fn post_in(stage: Stage, line: &[u8], kind: PoStType) -> Result<Post, Fault> {
    let mut post: Post = task_in(stage, line)?;
    post.seed[31] &= 0x3f;
    post.replicas.sort_by_key(|replica| replica.sector_id);
    post.replicas.dedup_by_key(|replica| replica.sector_id);
    match post.replicas.len() {
        _ if post.proof_type.typ() != kind => {
            Err(format!("{:?} is not a proof type of {stage}", post.proof_type))
        }
        0 => Err("the task has no replicas".into()),
        count @ 2.. if kind == PoStType::Winning => {
            Err(format!("the task has {count} sectors, and a WinningPoSt has one"))
        }
        _ => Ok(post),
    }
}
