//! When a card's methods are timed: while it is idle, in memory that nothing else has a claim on.

use std::time::{Duration, Instant};

use super::card_room::Site;

/// A card that has been idle for this long is not just between two calls of one job.
const IDLE_FOR: Duration = Duration::from_secs(1);
/// The pause after a trial that could not be finished. It doubles each time, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The trials of one card.
pub(super) struct Trials {
    not_before: Instant,
    pause: Duration,
}

impl Trials {
    pub(super) fn new() -> Self {
        Self { not_before: Instant::now(), pause: FIRST_PAUSE }
    }

    /// Runs a trial if one is due. A call that arrives meanwhile ends it.
    pub(super) fn run_if_due(&mut self, site: &Site) {
        let manager = site.prover.manager();
        if Instant::now() < self.not_before || !manager.wants_timing() {
            return;
        }
        site.activity.while_idle(|idle_for| {
            if idle_for < IDLE_FOR {
                return;
            }
            let outcome = manager.time_methods(site.spare_bytes(), &|| !site.activity.is_awaited());
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot time the card's methods");
            }
            self.not_before = Instant::now() + self.pause;
            self.pause = match outcome {
                Ok(true) => FIRST_PAUSE,
                Ok(false) | Err(_) => (2 * self.pause).min(LONGEST_PAUSE),
            };
        });
    }
}
