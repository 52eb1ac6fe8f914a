//! Whether a card is idle.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

/// Whether any call is using a card's working memory, and since when none has.
pub(super) struct Activity {
    /// Each call holds this for reading, so the card is idle if it can be locked for writing.
    calls: RwLock<()>,
    /// The calls that wait for work on the idle card to end.
    waiting: AtomicUsize,
    /// When the latest call ended.
    last_end: Mutex<Instant>,
}

/// Marks a call as under way until this is dropped.
pub(super) struct Call<'a> {
    activity: &'a Activity,
    _under_way: RwLockReadGuard<'a, ()>,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self { calls: RwLock::default(), waiting: 0.into(), last_end: Instant::now().into() }
    }

    pub(super) fn begin(&self) -> Call<'_> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let under_way = self.calls.read();
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        Call { activity: self, _under_way: under_way }
    }

    /// Whether a call is waiting for the work of [`Self::while_idle`].
    pub(super) fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Unless a call is under way, runs `work` with the time since the last one. Calls wait meanwhile.
    pub(super) fn while_idle(&self, work: impl FnOnce(Duration)) {
        if let Some(_idle) = self.calls.try_write() {
            let idle_for = self.last_end.lock().elapsed();
            work(idle_for);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        *self.activity.last_end.lock() = Instant::now();
    }
}
