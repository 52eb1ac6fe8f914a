//! The blocking threads that calls may take.
//!
//! A thread that waits for a stalled disk stays, even once its caller has gone. Tokio has only so many, and a PoSt needs
//! one too. So work that may meet a disk first waits for a turn, without a thread.

use std::sync::Arc;

use cuzk_core::Lane;
use tokio::sync::Semaphore;
use tonic::Status;

/// The turns for each disk, and for the journal in each lane.
const TURNS: usize = 16;

/// What blocking work may have to wait for.
#[derive(Clone, Copy)]
pub(crate) enum Disk {
    Journal(Lane),
    Keys,
}

pub(crate) struct Threads([Arc<Semaphore>; 4]);

impl Threads {
    pub(super) fn new() -> Self {
        Self([(); 4].map(|()| Semaphore::new(TURNS).into()))
    }

    /// Runs `work`, which may meet this `disk`, beside tokio's workers.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        disk: Option<Disk>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        let turn = match disk {
            Some(Disk::Journal(lane)) => self.0[lane as usize].clone().acquire_owned().await.ok(),
            Some(Disk::Keys) => self.0[3].clone().acquire_owned().await.ok(),
            None => None,
        };
        blocking(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}

/// Runs work that meets no disk beside tokio's workers.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}
