//! The PoSts. The miner sends challenges, and waits. The vanilla proofs come from whichever of its hosts has each sector.

use std::net::IpAddr;
use std::time::Duration;

use cuzk_filecoin::internal::quoted;
use cuzk_rpc::ProofClient;
use cuzk_rpc::proto::SubmitProofRequest;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::membership::DAEMON_PATIENCE;
use super::miner::{Miner, describe};
use super::values::{SectorChallenge, SectorId};
use crate::base::bytes::Base64;
use crate::base::error::Fault;
use crate::proving::reads::{Read, Sector, read_all};
use crate::proving::window::{self, WindowPost};

/// Lotus's bits for a replica and its cache, as sealed and as SnapDeals has updated them.
const SEALED_FILES: u32 = 2 | 4;
const UPDATED_FILES: u32 = 8 | 16;
const LOOKUPS_AT_ONCE: usize = 32;
/// If a host has not answered for this long, the sector's next one is asked too.
const HEAD_START: Duration = Duration::from_secs(3);
/// A WinningPoSt's is the longest, with under 200 kB.
const LONGEST_VANILLA_PROOF: usize = 1 << 20;

/// The parameters that both PoSts' calls have.
pub(super) struct Post {
    pub(super) proof_type: u64,
    pub(super) miner: u64,
    pub(super) sectors: Vec<SectorChallenge>,
    pub(super) randomness: [u8; 32],
}

impl Post {
    fn proof(&self, bytes: Vec<u8>) -> Value {
        json!({"PoStProof": self.proof_type, "ProofBytes": Base64(bytes)})
    }
}

/// A storage path that has files of a sector.
#[derive(Clone, Deserialize)]
struct Storage {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "BaseURLs")]
    urls: Option<Vec<String>>,
}

pub(super) struct Posts {
    miner: Miner,
    daemon: ProofClient,
    read_timeout: Duration,
}

impl Posts {
    pub(super) fn new(miner: Miner, daemon: ProofClient, read_timeout: Duration) -> Self {
        Self { miner, daemon, read_timeout }
    }

    pub(super) async fn window(&self, post: Post, partition: u32) -> Result<Value, Fault> {
        let mut request = SubmitProofRequest::window_post(post.proof_type, post.randomness, vec![]);
        request.request_id = format!("wdpost-{}-{partition}", post.miner);
        (request.miner_id, request.partition_index) = (post.miner, partition);
        let sectors = self.read(&post).await?;
        Ok(match window::prove(&self.daemon, request, sectors, DAEMON_PATIENCE).await? {
            WindowPost::Proved(proof) => json!({"PoStProofs": post.proof(proof), "Skipped": []}),
            WindowPost::Skipped(numbers) => {
                let ids = numbers.into_iter().map(|number| SectorId { miner: post.miner, number });
                json!({"PoStProofs": null, "Skipped": Vec::from_iter(ids)})
            }
        })
    }

    pub(super) async fn winning(&self, post: Post) -> Result<Value, Fault> {
        let count = post.sectors.len();
        if count != 1 {
            return Err(format!("the call has {count} sectors, and a WinningPoSt has one"));
        }
        let (sector, read) = self.read(&post).await?.swap_remove(0);
        let read = read.map_err(|fault| format!("sector {sector}: {fault}"))?;
        let mut request = SubmitProofRequest::winning_post(post.proof_type, post.randomness, read);
        request.request_id = format!("winpost-{}", post.miner);
        request.miner_id = post.miner;
        let proof = self.daemon.prove(request, DAEMON_PATIENCE).await;
        Ok(json!([post.proof(proof.map_err(|failure| failure.message)?)]))
    }

    /// Fails if the miner does not say where a sector is. That is not the sector's fault, so it must not be skipped.
    async fn read(&self, post: &Post) -> Result<Vec<Sector>, Fault> {
        let lookups = Vec::from_iter(post.sectors.iter().map(|sector| self.find(post, sector)));
        let found: Vec<_> = stream::iter(lookups).buffered(LOOKUPS_AT_ONCE).try_collect().await?;
        let mut reads = Vec::new();
        for (sector, storages) in post.sectors.iter().zip(found) {
            let first = storages.first().map_or("", |storage: &Storage| &storage.id);
            let disk = format!("storage {first}");
            let bases = storages.into_iter().flat_map(|storage| storage.urls).flatten().collect();
            let vanilla_proof = self.fetch_from_any(bases, post, sector);
            reads.push(Read { sector: sector.sector_number, disk, vanilla_proof });
        }
        Ok(read_all(reads, self.read_timeout).await)
    }

    async fn find(&self, post: &Post, sector: &SectorChallenge) -> Result<Vec<Storage>, Fault> {
        let id = SectorId { miner: post.miner, number: sector.sector_number };
        let files = if sector.update { UPDATED_FILES } else { SEALED_FILES };
        let found = self.miner.call("StorageFindSector", (id, files, 0, false)).await;
        found.map(Option::unwrap_or_default).map_err(|error| error.to_string())
    }

    async fn fetch_from_any(
        &self,
        bases: Vec<String>,
        post: &Post,
        sector: &SectorChallenge,
    ) -> Result<Vec<u8>, Fault> {
        let (mut bases, mut fetches) = (bases.into_iter(), FuturesUnordered::new());
        let mut faults = Vec::new();
        loop {
            if let Some(base) = bases.next() {
                fetches.push(self.fetch(base, post, sector));
            }
            match timeout(HEAD_START, fetches.next()).await {
                Ok(Some(Ok(vanilla_proof))) => return Ok(vanilla_proof),
                Ok(Some(Err(fault))) => faults.push(fault),
                Ok(None) if faults.is_empty() => return Err("no storage has it".into()),
                Ok(None) => return Err(faults.join("; ")),
                Err(_) => {}
            }
        }
    }

    async fn fetch(
        &self,
        base: String,
        post: &Post,
        sector: &SectorChallenge,
    ) -> Result<Vec<u8>, Fault> {
        let url = vanilla_url(&base, self.miner.url());
        let url = url.ok_or_else(|| format!("`{}` is not a URL", quoted(&base)))?;
        let body = json!({"Miner": post.miner, "Sector": sector, "ProofType": post.proof_type});
        let reply = self.miner.post(url.clone(), body.to_string()).send().await;
        let (mut reply, mut bytes) = (reply.map_err(describe)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(describe)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > LONGEST_VANILLA_PROOF {
                return Err(format!("{url} has sent more than any vanilla proof"));
            }
        }
        // The daemon takes a vanilla proof's word for its sector and its commitment, which come first in it.
        let start = [&sector.sector_number.to_le_bytes()[..], &sector.comm_r.bytes].concat();
        match reply.status() {
            StatusCode::OK if bytes.starts_with(&start) => Ok(bytes),
            StatusCode::OK => Err(format!("{url} has sent no vanilla proof of this sector")),
            status => {
                let cause = quoted(String::from_utf8_lossy(&bytes).trim());
                Err(format!("{url} has answered {status}: {cause}"))
            }
        }
    }
}

/// Where to ask the storage at `base`. The miner names its own by a loopback address unless it is told another, and that
/// means the miner's host, not this one.
fn vanilla_url(base: &str, miner: &Url) -> Option<Url> {
    let is_local = |url: &Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let ip = host.parse::<IpAddr>();
        host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    };
    let mut url = Url::parse(&format!("{}/vanilla/single", base.trim_end_matches('/'))).ok()?;
    if is_local(&url) && !is_local(miner) {
        url.set_host(miner.host_str()).ok()?;
    }
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_on_loopback_is_on_the_miners_host() {
        for (base, miner, host) in [
            ("127.0.0.1", "10.0.0.1", "10.0.0.1"),
            ("0.0.0.0", "miner.example", "miner.example"),
            ("[::1]", "[fd00::1]", "[fd00::1]"),
            ("10.0.0.2", "10.0.0.1", "10.0.0.2"),
            ("127.0.0.2", "127.0.0.1", "127.0.0.2"),
        ] {
            let miner = format!("http://{miner}:2345/rpc/v0").parse().unwrap();
            let url = vanilla_url(&format!("http://{base}:3456/remote"), &miner).unwrap();
            assert_eq!(url.as_str(), format!("http://{host}:3456/remote/vanilla/single"));
        }
    }
}
