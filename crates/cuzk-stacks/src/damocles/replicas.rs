//! Vanilla proofs from sectors' files, by the Filecoin crates.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cuzk_filecoin::cuzk_core::panic_message;
use cuzk_filecoin::filecoin_proofs_api::post::{
    generate_fallback_sector_challenges, generate_single_vanilla_proof,
};
use cuzk_filecoin::filecoin_proofs_api::{PrivateReplicaInfo, RegisteredPoStProof, SectorId};
use cuzk_filecoin::internal::quoted;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Semaphore, oneshot};

use crate::base::error::Fault;
use crate::proving::reads::{Read, Sector, read_all};

/// A read of a dead disk cannot be called back, and keeps its thread. Once a folder has this many, its other sectors wait
/// for one to end, so that a disk that stays dead cannot use up the threads that other disks need.
const MOST_READS_OF_A_FOLDER: usize = 1024;
/// A WindowPoSt's sector gets one thread, and a WinningPoSt's, which is alone and urgent, seven.
const CHALLENGES_OF_A_THREAD: usize = 10;
const THREAD_NAME: &str = "sector-read";

/// The task of either PoSt.
#[derive(Deserialize)]
pub(super) struct Post {
    pub(super) miner_id: u64,
    pub(super) proof_type: RegisteredPoStProof,
    pub(super) seed: [u8; 32],
    pub(super) replicas: Vec<Replica>,
}

#[derive(Deserialize)]
pub(super) struct Replica {
    pub(super) sector_id: u64,
    comm_r: [u8; 32],
    cache_dir: PathBuf,
    sealed_file: PathBuf,
}

impl Replica {
    /// Each of Damocles's stores keeps its replicas in one folder.
    fn folder(&self) -> String {
        self.sealed_file.parent().unwrap_or(&self.sealed_file).display().to_string()
    }
}

/// Reads the sectors of all of a processor's tasks.
pub(super) struct Replicas {
    limit: Duration,
    /// For each folder, the reads that may still begin.
    folders: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Replicas {
    pub(super) fn new(limit: Duration) -> Self {
        // The Filecoin crates panic on some damaged files. That is reported as the sector's fault, and need not be printed.
        let usual_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if std::thread::current().name() != Some(THREAD_NAME) {
                usual_hook(panic);
            }
        }));
        Self { limit, folders: Mutex::default() }
    }

    /// The outcome for each of a PoSt's replicas, in order.
    pub(super) async fn read(&self, post: &Post) -> Result<Vec<Sector>, Fault> {
        let ids = Vec::from_iter(post.replicas.iter().map(|replica| replica.sector_id.into()));
        // No challenge depends on the prover's id.
        let challenges =
            generate_fallback_sector_challenges(post.proof_type, &post.seed, &ids, [0; 32])
                .map_err(|error| format!("there are no challenges: {error:#}"))?;
        let reads =
            post.replicas.iter().zip(challenges.into_values()).map(|(replica, leaves)| Read {
                sector: replica.sector_id,
                disk: replica.folder(),
                vanilla_proof: self.vanilla_proof(post.proof_type, replica, leaves),
            });
        Ok(read_all(reads.collect(), self.limit).await)
    }

    async fn vanilla_proof(
        &self,
        proof_type: RegisteredPoStProof,
        replica: &Replica,
        leaves: Vec<u64>,
    ) -> Result<Vec<u8>, Fault> {
        let unused = || Arc::new(Semaphore::new(MOST_READS_OF_A_FOLDER));
        let folder = self.folders.lock().entry(replica.folder()).or_insert_with(unused).clone();
        let place = folder.acquire_owned().await;
        // The Filecoin crates read through rayon. In a pool that sectors shared, a dead disk would hold every thread.
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(leaves.len().div_ceil(CHALLENGES_OF_A_THREAD))
            .thread_name(|_| THREAD_NAME.into())
            .build()
            .map_err(|error| format!("no thread can be started to read it: {error}"))?;

        let Replica { sector_id, comm_r, cache_dir, sealed_file } = replica;
        let id = SectorId::from(*sector_id);
        let files =
            PrivateReplicaInfo::new(proof_type, *comm_r, cache_dir.into(), sealed_file.into());
        let (sender, outcome) = oneshot::channel();
        threads.spawn(move || {
            let read = || generate_single_vanilla_proof(proof_type, id, &files, &leaves);
            let read = match catch_unwind(AssertUnwindSafe(read)) {
                Ok(read) => read.map_err(|error| format!("{error:#}")),
                Err(panic) => Err(format!("its files are damaged: {}", panic_message(&*panic))),
            };
            drop(place);
            sender.send(read).ok();
        });
        let read = outcome.await.unwrap_or_else(|error| Err(error.to_string()));
        read.map_err(|fault| format!("{}: {}", sealed_file.display(), quoted(fault)))
    }
}
