//! Lets express work have a card to itself.
//!
//! A stream's priority alone is not enough. Express work is some hundred small kernels in a row, and
//! each would wait for a block of the ordinary work to end, which takes milliseconds.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Ordinary work goes on after this long, so that a flood of express work cannot stop it.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Where a card's ordinary streams wait while express work runs.
#[derive(Default)]
pub(crate) struct ExpressGate {
    claims: Mutex<usize>,
    released: Condvar,
}

/// Keeps an [`ExpressGate`] shut until it is dropped.
pub(crate) struct Claim<'a>(&'a ExpressGate);

impl ExpressGate {
    /// Holds ordinary streams at their next pause.
    pub(crate) fn claim(&self) -> Claim<'_> {
        *self.claims.lock() += 1;
        Claim(self)
    }

    pub(super) fn yield_to_express(&self) {
        self.released.wait_while_for(&mut self.claims.lock(), |claims| *claims > 0, LONGEST_PAUSE);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        *self.0.claims.lock() -= 1;
        self.0.released.notify_all();
    }
}
