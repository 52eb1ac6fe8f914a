//! Keeps room in the store of inputs: each lane may fill only its part, and inputs without a task are swept up.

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
const POLL: Duration = Duration::from_millis(100);
/// Longer than an upload that is alive can go without a step.
const SWEEP_INTERVAL: Duration = Duration::from_secs(12);

/// Admits one front's uploads. Fronts do not see what the others are about to upload, so together they can pass a
/// lane's part by that much; the stream's own limit holds whatever they do.
#[derive(Default)]
pub(super) struct Room {
    /// A lane's uploads get room in the order in which they asked.
    turns: [Mutex<()>; 3],
    reserved_bytes: AtomicU64,
}

/// Room that no other upload of this front takes, until this is dropped.
pub(super) struct Reservation<'a> {
    room: &'a Room,
    bytes: u64,
}

pub(super) enum Admission<'a> {
    Granted(Reservation<'a>),
    /// The lane's part of the store is only this many bytes.
    TooLarge(u64),
}

/// How much of the store may be in use once a lane's input is in it.
fn part_of(capacity: u64, lane: Lane) -> u64 {
    match lane {
        Lane::Background => capacity / 2,
        Lane::Deadline => capacity - capacity / 16,
        Lane::Express => capacity,
    }
}

impl Room {
    /// Waits until the store has `bytes` for `lane`.
    pub(super) async fn reserve(
        &self,
        broker: &Broker,
        lane: Lane,
        bytes: u64,
    ) -> Result<Admission<'_>> {
        let _turn = self.turns[lane as usize].lock().await;
        loop {
            // This comes first, or an upload that ends between the two would be in neither.
            let reserved = self.reserved_bytes.load(Ordering::SeqCst);
            let Usage { used, capacity } =
                broker.stores().await?.inputs.usage(&broker.config).await?;
            let part = part_of(capacity, lane);
            if bytes > part {
                return Ok(Admission::TooLarge(part));
            } else if used + reserved + bytes <= part {
                self.reserved_bytes.fetch_add(bytes, Ordering::SeqCst);
                return Ok(Admission::Granted(Reservation { room: self, bytes }));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.room.reserved_bytes.fetch_sub(self.bytes, Ordering::SeqCst);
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
    // The chunks of an earlier release do not name their task, and are left to expire.
    inputs.retain(|input, _| Task::name_of_input(input).is_some_and(|task| !tasks.contains(task)));
    Ok(inputs)
}
