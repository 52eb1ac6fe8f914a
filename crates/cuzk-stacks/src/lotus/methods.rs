//! The methods that the miner calls.

use std::num::NonZeroUsize;

use cuzk_filecoin::internal::quoted;
use cuzk_rpc::UpdateCommitments;
use cuzk_rpc::proto::SubmitProofRequest;
use jsonrpsee_types::Request;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::calls::{COMMIT, Calls, UPDATE};
use super::membership::{Membership, Role};
use super::miner::Miner;
use super::posts::{Post, Posts};
use super::values::{Commitment, Randomness, SectorId, SectorRef};
use crate::base::bytes::Base64;
use crate::base::error::Fault;
use crate::proving::sealing;

/// 1.7.0. The miner takes a worker whose first two parts are its own.
const API_VERSION: u32 = 0x01_07_00;
const SEAL_PROOF_TYPES: u64 = 20;
/// Proof types come in runs of this many, one for each sector size.
const SECTOR_SIZES: u64 = 5;

pub(super) struct Worker {
    pub(super) miner: Miner,
    pub(super) membership: Membership,
    pub(super) calls: Calls,
    pub(super) posts: Posts,
    /// The most calls of each sealing task.
    pub(super) concurrent: NonZeroUsize,
}

impl Worker {
    pub(super) async fn answer(&self, role: Role, call: &Request<'_>) -> Result<Value, Fault> {
        match call.method_name().strip_prefix("Filecoin.").unwrap_or_default() {
            "Version" => Ok(json!(API_VERSION)),
            "Session" => Ok(json!(self.membership.session(role))),
            "Info" => Ok(self.info(role)),
            "TaskTypes" => Ok(role.tasks().iter().map(|&task| (task, json!({}))).collect()),
            "Paths" => Ok(json!([])),
            COMMIT => block_in_place(|| self.commit(call)),
            UPDATE => block_in_place(|| self.update(call)),
            "GenerateWindowPoSt" => {
                let (proof_type, miner, sectors, partition, Randomness(randomness)) = params(call)?;
                self.posts.window(Post { proof_type, miner, sectors, randomness }, partition).await
            }
            "GenerateWinningPoSt" => {
                let (proof_type, miner, sectors, Randomness(randomness)) = params(call)?;
                self.posts.winning(Post { proof_type, miner, sectors, randomness }).await
            }
            _ => Err(format!("cuzk's worker has no method `{}`", quoted(call.method_name()))),
        }
    }

    /// The daemon plans memory and cards, so the miner is to set none aside, and only to count the calls. Its table is by
    /// the seal's proof type, also for PoSts. Those have no limit, since a WinningPoSt that meets one fails.
    fn info(&self, role: Role) -> Value {
        let most = if role == Role::Sealing { self.concurrent.get() } else { 0 };
        let limit = |proof_type: u64| (proof_type.to_string(), json!({"MaxConcurrent": most}));
        let limits = Value::from_iter((0..SEAL_PROOF_TYPES).map(limit));
        let table = Value::from_iter(role.tasks().iter().map(|&task| (task, limits.clone())));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        json!({
            "Hostname": format!("cuzk@{host}"),
            "IgnoreResources": true,
            // The miner still divides by these two.
            "Resources": {"MemPhysical": 1 << 30, "CPUs": 1, "GPUs": [], "Resources": table},
        })
    }

    fn commit(&self, call: &Request<'_>) -> Result<Value, Fault> {
        let (SectorRef { id, .. }, Base64(c1)) = params(call)?;
        let request = sealing::porep(id.miner, id.number, &c1);
        Ok(json!(self.calls.accept(COMMIT, id, request)))
    }

    fn update(&self, call: &Request<'_>) -> Result<Value, Fault> {
        type Params = (SectorRef, Commitment, Commitment, Commitment, Vec<Base64>);
        let (sector, old_replica, new_replica, new_data, partitions): Params = params(call)?;
        let commitments = UpdateCommitments {
            comm_r_old: old_replica.bytes,
            comm_r_new: new_replica.bytes,
            comm_d_new: new_data.bytes,
        };
        let partitions = partitions.into_iter().map(|partition| partition.0).collect();
        let SectorId { miner, number } = sector.id;
        let mut request =
            SubmitProofRequest::snap(sector.proof_type % SECTOR_SIZES, commitments, partitions);
        request.request_id = format!("snap-{miner}-{number}");
        (request.miner_id, request.sector_number) = (miner, number);
        Ok(json!(self.calls.accept(UPDATE, sector.id, Ok(request))))
    }
}

fn params<'a, T: Deserialize<'a>>(call: &'a Request<'_>) -> Result<T, Fault> {
    let json = call.params.as_deref().map_or("[]", |params| params.get());
    serde_json::from_str(json).map_err(|error| {
        format!("the parameters of {} are not valid: {}", call.method_name(), quoted(error))
    })
}
