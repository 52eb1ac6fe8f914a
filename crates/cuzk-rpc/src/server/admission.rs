//! Which calls may bring their message into memory, and when.
//!
//! Each lane has its own room for messages and its own places for calls, so nothing less urgent holds what a PoSt
//! needs. A call keeps both from its message's first bytes until the service has its job.
//! Where calls wait, only one of each miner's stands in the line, so the miners take turns.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use cuzk_core::Lane;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

use crate::wire::MESSAGE_LIMIT;

/// The most calls of a lane whose jobs have not begun. Each may have sent one call's window ahead.
pub(super) const PLACES: usize = 256;
/// A larger message is no WinningPoSt's, whatever it says.
pub(super) const LARGEST_EXPRESS: usize = 1 << 20;
const EXPRESS_ROOM: usize = 64 * LARGEST_EXPRESS;

pub(crate) struct Admission {
    background: LaneRoom,
    deadline: LaneRoom,
    express: LaneRoom,
    /// Each call for a proof holds a clone, until its first bytes have said its lane.
    unsorted: Arc<()>,
    /// Set while the daemon is about to exit.
    closing: watch::Sender<bool>,
}

struct LaneRoom {
    places: Arc<Semaphore>,
    /// A permit for each byte.
    bytes: Arc<Semaphore>,
    /// Held by the call that is next to get into the service's queue. Waiters get it in their order of arrival.
    line: Mutex<()>,
    before_bytes: MinersLines,
    before_line: MinersLines,
}

/// A lock for each miner that has a call waiting.
#[derive(Default)]
struct MinersLines(parking_lot::Mutex<HashMap<u64, Weak<Mutex<()>>>>);

impl MinersLines {
    fn of(&self, miner: u64) -> Arc<Mutex<()>> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(&miner).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(miner, Arc::downgrade(&line));
        line
    }
}

/// A call's place in its lane, and its message's room.
#[derive(Clone)]
pub(crate) struct Permit {
    _held: Arc<[OwnedSemaphorePermit; 2]>,
}

impl LaneRoom {
    fn new(bytes: usize) -> Self {
        let places = Semaphore::new(PLACES).into();
        Self {
            places,
            bytes: Semaphore::new(bytes).into(),
            line: Mutex::default(),
            before_bytes: MinersLines::default(),
            before_line: MinersLines::default(),
        }
    }

    fn calls(&self) -> usize {
        PLACES - self.places.available_permits()
    }
}

impl Admission {
    pub(crate) fn new() -> Self {
        Self {
            background: LaneRoom::new(MESSAGE_LIMIT),
            deadline: LaneRoom::new(MESSAGE_LIMIT),
            express: LaneRoom::new(EXPRESS_ROOM),
            unsorted: Arc::default(),
            closing: watch::Sender::new(false),
        }
    }

    fn room(&self, lane: Lane) -> &LaneRoom {
        match lane {
            Lane::Background => &self.background,
            Lane::Deadline => &self.deadline,
            Lane::Express => &self.express,
        }
    }

    /// Counts a call that may turn out to be a PoSt's, until the result is dropped.
    pub(super) fn count_unsorted(&self) -> Arc<()> {
        self.unsorted.clone()
    }

    pub(super) fn has_unsorted_calls(&self) -> bool {
        Arc::strong_count(&self.unsorted) > 1
    }

    /// Takes one of a lane's places, unless there is none. The result then waits for room for `len` bytes.
    pub(super) fn enter(
        &self,
        lane: Lane,
        miner: u64,
        len: u32,
    ) -> Option<impl Future<Output = Option<Permit>> + use<>> {
        let room = self.room(lane);
        let place = room.places.clone().try_acquire_owned().ok()?;
        let bytes = room.bytes.clone().acquire_many_owned(len);
        let own_line = room.before_bytes.of(miner);
        Some(async move {
            let _first = own_line.lock().await;
            Some(Permit { _held: Arc::new([place, bytes.await.ok()?]) })
        })
    }

    /// Waits until a call is the first in its lane's line. It stays so until the result is dropped.
    pub(crate) async fn first_in_line(&self, lane: Lane, miner: u64) -> impl Sized + Send {
        let own_line = self.room(lane).before_line.of(miner).lock_owned().await;
        (self.room(lane).line.lock().await, own_line)
    }

    /// Whether any call of a lane waits for the service's queue.
    pub(super) fn has_line(&self, lane: Lane) -> bool {
        self.room(lane).line.try_lock().is_err()
    }

    /// A lane's calls whose jobs have not begun.
    pub(crate) fn calls(&self, lane: Lane) -> usize {
        self.room(lane).calls()
    }

    /// Notes that every connection has sent GOAWAY, which ends the waits and uploads of the background lane.
    pub(crate) fn close(&self) {
        self.closing.send_replace(true);
    }

    /// Notes that a caller's next attempt would come to this daemon after all, so that it has to wait here.
    pub(super) fn reopen(&self) {
        self.closing.send_replace(false);
    }

    /// Is ready once the calls of `lane` are to stop waiting. That never happens to a PoSt.
    pub(crate) async fn closed(&self, lane: Lane) {
        if lane != Lane::Background {
            std::future::pending::<()>().await;
        }
        self.gone_away().await
    }

    /// Is ready once a caller's next attempt would go to the next daemon.
    pub(crate) async fn gone_away(&self) {
        // The sender lives as long as `self`.
        self.closing.subscribe().wait_for(|&closing| closing).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn miners_take_turns_for_room_and_in_the_line() {
        for len in [MESSAGE_LIMIT as u32, 1] {
            let (admission, order) = (&Admission::new(), &parking_lot::Mutex::new(Vec::new()));
            let call = async |miner| {
                let _permit = admission.enter(Lane::Background, miner, len).unwrap().await;
                let _first = admission.first_in_line(Lane::Background, miner).await;
                order.lock().push(miner);
                tokio::task::yield_now().await;
            };
            futures_util::future::join_all([1, 1, 1, 1, 1, 2].map(call)).await;
            assert!(order.lock()[..3].contains(&2), "{order:?}");
        }
    }
}
