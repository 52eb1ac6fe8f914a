//! Keeps room in the store of inputs: each lane may fill only its quota, and inputs without a task are swept up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cuzk_core::Lane;
use tokio::sync::Mutex;
use tokio_stream::StreamExt;

use super::Result;
use super::broker::Broker;
use super::inputs::Usage;
use super::messages::Task;

/// How often a lane that is full looks for room.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The time between two sweeps. It is longer than a live upload can go without storing a chunk.
const SWEEP_INTERVAL: Duration = Duration::from_secs(12);

/// Admits one front's uploads. Fronts do not see what the others are about to upload, so together they can pass a
/// lane's quota by that much; the stream's own limit holds whatever they do.
#[derive(Default)]
pub(super) struct InputQuota {
    background_queue: Mutex<()>,
    deadline_queue: Mutex<()>,
    express_queue: Mutex<()>,
    /// The total of the [`Reservation`]s.
    reserved_bytes: AtomicU64,
}

/// Room in the store that no other upload of this front takes, until this is dropped.
pub(super) struct Reservation<'a> {
    quota: &'a InputQuota,
    bytes: u64,
}

pub(super) enum Admission<'a> {
    Granted(Reservation<'a>),
    /// The input can never fit, since the lane may fill only `limit` bytes of the store.
    TooLarge {
        limit: u64,
    },
}

/// How much of the store may be in use once a lane's input is in it.
fn lane_limit(capacity: u64, lane: Lane) -> u64 {
    match lane {
        Lane::Background => capacity / 2,
        Lane::Deadline => capacity - capacity / 16,
        Lane::Express => capacity,
    }
}

impl InputQuota {
    /// A lane's lock. It is fair, so the lane's uploads get room in the order in which they asked.
    fn queue_of(&self, lane: Lane) -> &Mutex<()> {
        match lane {
            Lane::Background => &self.background_queue,
            Lane::Deadline => &self.deadline_queue,
            Lane::Express => &self.express_queue,
        }
    }

    /// Waits until the store has `bytes` for `lane`.
    pub(super) async fn reserve(
        &self,
        broker: &Broker,
        lane: Lane,
        bytes: u64,
    ) -> Result<Admission<'_>> {
        let _first_in_lane = self.queue_of(lane).lock().await;
        loop {
            // Read before the usage, or an upload that ends between the two reads would count in neither.
            let reserved = self.reserved_bytes.load(Ordering::SeqCst);
            let Usage { used, capacity } =
                broker.stores().await?.inputs.usage(&broker.config).await?;
            let limit = lane_limit(capacity, lane);
            if bytes > limit {
                return Ok(Admission::TooLarge { limit });
            }
            if used + reserved + bytes <= limit {
                self.reserved_bytes.fetch_add(bytes, Ordering::SeqCst);
                return Ok(Admission::Granted(Reservation { quota: self, bytes }));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.quota.reserved_bytes.fetch_sub(self.bytes, Ordering::SeqCst);
    }
}

/// Removes, for ever, the inputs that have no task and have stopped growing. A front that dies leaves such inputs.
pub(super) async fn sweep(broker: &Broker) {
    let mut earlier = BTreeMap::new();
    loop {
        let found = inputs_without_a_task(broker).await.unwrap_or_default();
        for (name, chunks) in &found {
            if earlier.get(name) == Some(chunks)
                && let Ok(stores) = broker.stores().await
            {
                tracing::info!(input = name, "removing an input that has no task");
                stores.inputs.delete(name).await;
            }
        }
        earlier = found;
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

/// The number of chunks in each input whose task is in no queue.
async fn inputs_without_a_task(broker: &Broker) -> Result<BTreeMap<String, usize>> {
    let stores = broker.stores().await?;
    let mut inputs = stores.inputs.chunk_counts().await?;
    let mut subjects = stores.work.info_with_subjects(">").await?;
    let mut tasks = BTreeSet::new();
    while let Some((subject, _)) = subjects.try_next().await? {
        tasks.insert(subject.rsplit('.').next().unwrap_or_default().to_owned());
    }
    // Chunks with a random id, as the client library writes them, name no task and are left to expire.
    inputs.retain(|input, _| Task::name_of_input(input).is_some_and(|task| !tasks.contains(task)));
    Ok(inputs)
}
