//! Sealing calls. The miner gets a call's id at once, and then waits for its return without limit, even across its own
//! restart. So a call is on disk from before its id is given out until the miner has its return.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cuzk_rpc::ProofClient;
use cuzk_rpc::proto::SubmitProofRequest;
use cuzk_synth::internal::StoredFile;
use prost::Message;
use serde::Serialize;
use serde_json::json;
use tracing::Instrument;
use uuid::Uuid;

use super::miner::{CallError, Miner};
use super::values::SectorId;
use crate::Error;
use crate::base::bytes::Base64;
use crate::base::error::Fault;
use crate::proving::sealing;

const FORMAT_VERSION: u32 = 1;
const RETURN_INTERVAL: Duration = Duration::from_secs(5);

pub(super) const COMMIT: &str = "SealCommit2";
pub(super) const UPDATE: &str = "ProveReplicaUpdate2";

/// A call, in the form of its id.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Call {
    #[serde(skip)]
    method: &'static str,
    #[serde(rename = "Sector")]
    sector: SectorId,
    #[serde(rename = "ID")]
    id: Uuid,
}

impl Call {
    /// The name alone is enough to return the call, so the miner never waits in vain for one whose file is damaged.
    fn file_name(&self) -> String {
        format!("{}-{}-{}-{}", self.method, self.sector.miner, self.sector.number, self.id)
    }

    fn of_file(name: &str) -> Option<Self> {
        let [method, miner, number, id] = Vec::from_iter(name.splitn(4, '-'))[..] else {
            return None;
        };
        let method = [COMMIT, UPDATE].into_iter().find(|&known| known == method)?;
        let sector = SectorId { miner: miner.parse().ok()?, number: number.parse().ok()? };
        Some(Self { method, sector, id: id.parse().ok()? })
    }
}

#[derive(Clone)]
pub(super) struct Calls {
    dir: PathBuf,
    miner: Miner,
    daemon: ProofClient,
}

impl Calls {
    /// Also returns the calls that earlier workers have left in `state_dir`.
    pub(super) fn open(
        state_dir: &Path,
        miner: Miner,
        daemon: ProofClient,
    ) -> Result<(Self, Vec<Call>), Error> {
        let dir = state_dir.join("lotus-calls");
        let entries = fs::create_dir_all(&dir)
            .and_then(|()| tempfile::tempfile_in(&dir))
            .and_then(|_| fs::read_dir(&dir))
            .map_err(|cause| Error::Calls { path: dir.clone(), cause })?;
        let left_over =
            entries.flatten().filter_map(|entry| Call::of_file(entry.file_name().to_str()?));
        Ok((Self { dir, miner, daemon }, left_over.collect()))
    }

    /// It holds the call's `SubmitProofRequest`, or nothing if the call's input was not valid.
    fn file(&self, call: &Call) -> StoredFile {
        let name = call.file_name();
        StoredFile { path: self.dir.join(&name), version: FORMAT_VERSION, identity: name }
    }

    /// Blocks while the call is written. This cannot fail, and even a bad input's fault goes back in the call's return:
    /// once a call itself has failed, the miner fails every retry of it without asking, and then seals the sector again.
    pub(super) fn accept(
        &self,
        method: &'static str,
        sector: SectorId,
        request: Result<SubmitProofRequest, Fault>,
    ) -> Call {
        let call = Call { method, sector, id: Uuid::new_v4() };
        let file = self.file(&call);
        let bytes = request.as_ref().map(Message::encode_to_vec).unwrap_or_default();
        if let Err(error) = file.write(&bytes) {
            let path = file.path.display();
            tracing::error!(%path, %error, "a call cannot be kept, so a restart before its return would lose it");
        }
        self.start(call, request);
        call
    }

    /// Goes on with those of `calls` that are for the miner with this actor. Others' workers may share the folder.
    pub(super) fn resume(&self, calls: Vec<Call>, actor: u64) {
        let this = self.clone();
        tokio::task::spawn_blocking(move || {
            for call in calls.into_iter().filter(|call| call.sector.miner == actor) {
                let file = this.file(&call);
                let bytes = match file.read() {
                    Some(bytes) => bytes,
                    None if file.is_damaged() => Vec::new(),
                    // It cannot be read now, or is a later release's.
                    None => continue,
                };
                let request = SubmitProofRequest::decode(&bytes[..]).ok();
                let lost = "the call's input was not valid, or the worker's copy of it is damaged";
                this.start(call, request.filter(|_| !bytes.is_empty()).ok_or(lost.into()));
            }
        });
    }

    fn start(&self, call: Call, request: Result<SubmitProofRequest, Fault>) {
        let span = tracing::info_span!("call", id = call.file_name());
        let this = self.clone();
        let work = async move {
            tracing::info!("accepted");
            let outcome = async { sealing::prove(&this.daemon, request?).await }.await;
            this.give_back(call, outcome).await;
            tokio::task::spawn_blocking(move || fs::remove_file(this.file(&call).path));
        };
        tokio::spawn(work.instrument(span));
    }

    /// Returns once the miner has the call's outcome.
    async fn give_back(&self, call: Call, outcome: Result<Vec<u8>, Fault>) {
        let params = match outcome {
            Ok(proof) => json!([call, Base64(proof), null]),
            Err(error) => {
                tracing::warn!(error, "failed");
                json!([call, null, {"Code": 0, "Message": error}])
            }
        };
        let method = format!("Return{}", call.method);
        for attempt in 0.. {
            match self.miner.call::<()>(&method, &params).await {
                Ok(()) => break,
                // An earlier attempt has arrived after all.
                Err(CallError::Refused(cause)) if cause.contains("already") => break,
                Err(error) if attempt == 0 => tracing::warn!("the return waits, since {error}"),
                Err(_) => {}
            }
            tokio::time::sleep(RETURN_INTERVAL).await;
        }
        tracing::info!("returned");
    }
}
