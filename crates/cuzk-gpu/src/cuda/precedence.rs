//! Lets express proofs have a card to themselves.
//!
//! A stream's priority alone is not enough. An express proof is some hundred small kernels in a row, and
//! each would wait for a block of the other proof to end, which takes milliseconds.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// An ordinary proof goes on after this long, so that a flood of express ones cannot stop it.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Precedence {
    claims: Mutex<usize>,
    released: Condvar,
}

pub(super) struct Claim<'a>(&'a Precedence);

impl Precedence {
    /// Holds ordinary proofs at their next pause, until the claim is dropped.
    pub(super) fn claim(&self) -> Claim<'_> {
        *self.claims.lock() += 1;
        Claim(self)
    }

    pub(super) fn give_way(&self) {
        self.released.wait_while_for(&mut self.claims.lock(), |claims| *claims > 0, LONGEST_PAUSE);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        *self.0.claims.lock() -= 1;
        self.0.released.notify_all();
    }
}
