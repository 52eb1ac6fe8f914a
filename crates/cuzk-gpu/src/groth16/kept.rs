//! The sums that a proof has so far. A batch that is stopped leaves them, and the next one goes on from there.

use std::collections::BTreeSet;
use std::fmt;

use super::plan::StepId;
use crate::base::timings::Timings;
use crate::key::Query;
use crate::proof::assembly::Sums;

/// What is finished of one proof's MSMs. Start from the default, and use it with one witness and one form of its key.
#[derive(Default)]
pub struct KeptSums {
    /// H's is there once it is whole. The others are over `steps`.
    sums: Sums,
    /// The steps over the witness that are done.
    pub(super) steps: BTreeSet<StepId>,
    pub(super) is_whole: bool,
    pub(super) timings: Timings,
}

impl KeptSums {
    /// Whether no sum is finished.
    pub fn is_empty(&self) -> bool {
        !self.has_h() && self.steps.is_empty()
    }

    pub(super) fn has_h(&self) -> bool {
        self.sums.g1.contains_key(&Query::H)
    }

    /// Adds the `sums` over more `steps`. They may have some of H, which counts only if `is_h_whole`.
    pub(super) fn add(&mut self, mut sums: Sums, steps: &[StepId], is_h_whole: bool) {
        sums.g1.retain(|&query, _| is_h_whole || query != Query::H);
        self.sums += sums;
        self.steps.extend(steps);
    }

    /// Gives up the sums over the witness.
    pub(super) fn forget_steps(&mut self) {
        self.sums.g1.retain(|&query, _| query == Query::H);
        self.sums.g2.clear();
        self.steps.clear();
    }

    /// The sums, whose times it adds to `total`. It is then as new, since a proof that fails must start afresh.
    pub(super) fn take(&mut self, total: &mut Timings) -> Sums {
        let Self { sums, timings, .. } = std::mem::take(self);
        *total += timings;
        sums
    }
}

/// Shows no sum, since those depend on the witness.
impl fmt::Debug for KeptSums {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("KeptSums");
        shown.field("has_h", &self.has_h()).field("steps", &self.steps.len()).finish()
    }
}
