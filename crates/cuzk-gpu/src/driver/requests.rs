//! The calls that a card's driver has yet to answer, by which a hung card is told from a slow one or a slow host.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What has been asked of one card. Its lock is never held during a call to the driver.
#[derive(Default)]
pub(crate) struct Requests(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    made: u64,
    /// The launches and waits that have been answered.
    work_done: u64,
    /// When each unanswered request was made, by its number.
    open: BTreeMap<u64, Instant>,
}

impl Requests {
    /// Counts a request as open while `call` runs.
    pub(super) fn watch<T>(&self, call: impl FnOnce() -> T) -> T {
        let mut ledger = self.0.lock();
        let number = ledger.made;
        ledger.made += 1;
        ledger.open.insert(number, Instant::now());
        drop(ledger);
        let answer = call();
        self.0.lock().open.remove(&number);
        answer
    }

    /// Watches a launch or a wait. Only these show that a proof gets on, since an idle card is asked for other things.
    pub(super) fn watch_work<T>(&self, call: impl FnOnce() -> T) -> T {
        let answer = self.watch(call);
        self.0.lock().work_done += 1;
        answer
    }

    /// How many launches and waits have been answered.
    pub(crate) fn answered(&self) -> u64 {
        self.0.lock().work_done
    }

    /// The age of the oldest open request, or zero if there is none.
    pub(crate) fn silence(&self) -> Duration {
        self.0.lock().open.values().next().map_or(Duration::ZERO, Instant::elapsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_to_later_requests_do_not_hide_an_open_one() {
        let (requests, wait) = (Requests::default(), Duration::from_millis(5));
        requests.watch(|| {
            std::thread::sleep(wait);
            requests.watch_work(|| ());
            assert!(requests.silence() >= wait && requests.answered() == 1);
        });
        assert_eq!((requests.silence(), requests.answered()), (Duration::ZERO, 1));
    }
}
