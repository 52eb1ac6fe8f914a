//! What a card does between calls: it gives memory back to other programs, and holds what a WindowPoSt needs.

use std::sync::{Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::Error;

/// The time between two rounds of a card's upkeep.
const INTERVAL: Duration = Duration::from_millis(200);

/// Calls `upkeep` at every [`INTERVAL`] on a thread of its own, until the returned sender or the subject is
/// dropped.
pub(super) fn start<T: Send + Sync + 'static>(
    subject: Weak<T>,
    upkeep: fn(&T),
) -> Result<mpsc::Sender<()>, Error> {
    let (running, stopped) = mpsc::channel();
    let repeat = move || {
        while stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            let Some(subject) = subject.upgrade() else { return };
            upkeep(&subject);
        }
    };
    thread::Builder::new().name("cuzk-upkeep".into()).spawn(repeat).map_err(Error::internal)?;
    Ok(running)
}

/// Whether any call is using a card's working memory, and since when none has.
pub(super) struct Activity {
    /// Each call holds this for reading, so the card is idle if it can be locked for writing.
    calls: RwLock<()>,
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
        Self { calls: RwLock::default(), last_end: Instant::now().into() }
    }

    pub(super) fn begin(&self) -> Call<'_> {
        Call { activity: self, _under_way: self.calls.read() }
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
