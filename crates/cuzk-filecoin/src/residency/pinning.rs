//! Which keys get pinned memory, and how much.
//!
//! A key gets all that it wants or, in a first round, nothing. What is then left goes to a part of a key that streams,
//! beside the partitions that hide the reading of the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Residency;
use super::batching::{BATCH_SIZE_FOR_A_DISK, Costs};
use super::state::{KeyState, OpenKey};
use crate::Kind;

/// The least time between giving up two pinned copies. A copy is freed only once the batches that stream from it have
/// ended, and until then the host looks no less short of memory.
const MIN_UNPIN_INTERVAL: Duration = Duration::from_secs(15);

/// The bytes that are left for copies.
#[derive(Clone, Copy)]
struct Left {
    /// Of the scheduler's budget.
    budget: u64,
    /// Of the host, which other programs use too, beside the copies that are there.
    spare: u64,
}

/// What a key's partial copy is sized by, in bytes.
#[derive(Clone, Copy)]
struct Part {
    /// What it has been given so far.
    present: u64,
    /// All that streams of the key.
    streamed: u64,
    /// What streams of H. That is read for every partition, so it is worth more than a longer batch.
    of_h: u64,
    /// What it leaves for partitions in any case.
    least_for_partitions: u64,
    /// What it leaves for them once H is pinned.
    for_partitions: u64,
}

impl Part {
    /// The size that it would be given afresh, out of `room`.
    fn within(self, room: u64) -> u64 {
        let h = self.of_h.min(room.saturating_sub(self.least_for_partitions));
        let size = room.saturating_sub(self.for_partitions).min(self.streamed);
        if size < h + self.step() { h } else { size }
    }

    /// A change of size costs a new copy and a load on every card, so less than this is not worth one.
    fn step(self) -> u64 {
        self.streamed / 16
    }

    /// Its size from now on. It grows only if `may_grow`, so that it does not follow a disk's speed up and down.
    fn resized(self, left: Left, may_grow: bool) -> u64 {
        let by_budget = self.within(left.budget);
        let fresh = by_budget.min(self.within(left.spare.saturating_add(self.present)));
        let has_to_shrink = self.present > by_budget + self.step()
            || self.present > left.budget.saturating_sub(self.least_for_partitions);
        let is_worth_more = may_grow && fresh > self.present + self.step();
        if self.present == 0 || has_to_shrink || is_worth_more { fresh } else { self.present }
    }
}

impl Residency {
    /// Decides which keys may be pinned, in the order in which they were opened. Once other programs have taken half of
    /// the margin, one loses its copy, and WindowPoSt's goes last.
    pub(super) fn share_out_pinning(&self) {
        let (host, keys) = (&self.host, self.keys());
        let mut last_unpinned = host.last_unpinned.lock();
        let is_over = |time| last_unpinned.is_none_or(|at| at.elapsed() >= time);
        let (available, is_settled) = (host.available(), is_over(self.config.release_after));
        let spare = if is_settled { available.saturating_sub(host.margin) } else { 0 };
        let is_optional = |key: &&Arc<OpenKey>| key.has_file && key.state.lock().pinned.is_some();
        let least_urgent =
            keys.iter().filter(is_optional).min_by_key(|key| key.circuit.kind == Kind::WindowPost);
        if let Some(key) =
            least_urgent.filter(|_| available < host.margin / 2 && is_over(MIN_UNPIN_INTERVAL))
        {
            tracing::warn!(circuit = %key.circuit, "the host is short of memory, so the key is unpinned, and is read from its file");
            let mut state = key.state.lock();
            (state.may_pin, state.partial_copy) = (false, 0);
            *last_unpinned = Some(Instant::now());
        }

        let mut left = Left { budget: host.work_bytes, spare };
        for key in &keys {
            self.share_out_whole(key, &mut left);
        }
        // Sealing reads its key all day, and a WindowPoSt only twice in an hour.
        let lacks_a_copy = |key: &&Arc<OpenKey>| {
            let state = key.state.lock();
            state.forecast.sizes.streams && !state.may_pin && !self.config.tuning.keys_from_file
        };
        let lacking = keys.iter().filter(lacks_a_copy);
        let chosen = lacking.min_by_key(|key| key.circuit.kind == Kind::WindowPost);
        let needs =
            keys.iter().map(|key| self.partition_needs(key.circuit.kind, &key.state.lock()));
        let needs = needs.fold((0, 0), |most, own| (own.0.max(most.0), own.1.max(most.1)));
        for key in &keys {
            let is_chosen = chosen.is_some_and(|chosen| Arc::ptr_eq(chosen, key));
            let is_idle = Arc::strong_count(&key.partitions) == 1;
            let mut state = key.state.lock();
            let part = is_chosen.then(|| part_of(&state, needs));
            state.partial_copy = part.map_or(0, |part| part.resized(left, is_idle));
        }
    }

    /// Decides whether a key may have all of its copy, and takes that from what is `left`.
    fn share_out_whole(&self, key: &OpenKey, left: &mut Left) {
        let mut state = key.state.lock();
        let sizes = state.forecast.sizes;
        left.budget = left.budget.saturating_sub(state.host_bytes());
        let keeps_its_copy = state.may_pin || state.partial_copy > 0;
        let more = sizes.copy.saturating_sub(if keeps_its_copy { state.reserved.copy } else { 0 });
        // A copy for switching keys is the scheduler's to fit into the budget.
        let may_stream = sizes.copy + state.forecast.largest_partition <= left.budget
            && !self.config.tuning.keys_from_file;
        state.may_pin = (sizes.streams && !key.has_file)
            || (more <= left.spare && (may_stream || !sizes.streams));
        if state.may_pin && sizes.streams {
            left.budget = left.budget.saturating_sub(sizes.copy);
            left.spare = left.spare.saturating_sub(more);
        }
    }

    /// The bytes that a key's partitions need at least, and those that they want if all that streams is read from a disk.
    fn partition_needs(&self, kind: Kind, state: &KeyState) -> (u64, u64) {
        let (forecast, cards) = (&state.forecast, self.sites.len());
        let bytes = |partitions: usize| partitions as u64 * forecast.usual_partition;
        let least = bytes(self.batch_size(kind));
        let Some(all) = forecast.to_pin.as_ref().filter(|_| !state.may_pin) else {
            return (least, least);
        };
        if kind == Kind::WindowPost {
            // The partitions of a deadline share their reads only if they run together.
            return (least, bytes(cards));
        }
        let others =
            all.streamed_bytes(&forecast.layout) - all.streamed_bytes_of_h(&forecast.layout);
        let reading_others = others as f64 / self.disk_speed() as f64;
        let costs =
            Costs { computing: all.computing().as_secs_f64(), reading_h: 0.0, reading_others };
        let fewest = self.fixed_batch_size(kind).unwrap_or(BATCH_SIZE_FOR_A_DISK);
        (least, bytes(self.wanted_batch_size(kind, costs).max(fewest) * (cards + 1)))
    }
}

fn part_of(state: &KeyState, (least_for_partitions, for_partitions): (u64, u64)) -> Part {
    let forecast = &state.forecast;
    let of_h = forecast.to_pin.as_ref().map_or(0, |all| all.streamed_bytes_of_h(&forecast.layout));
    let (present, streamed) = (state.partial_copy, forecast.sizes.copy);
    Part { present, streamed, of_h: of_h as u64, least_for_partitions, for_partitions }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PART: Part = Part {
        present: 0,
        streamed: 3200,
        of_h: 100,
        least_for_partitions: 100,
        for_partitions: 500,
    };

    #[test]
    fn memory_goes_to_the_fewest_partitions_then_to_h_then_to_long_batches_and_then_to_the_rest() {
        assert_eq!(
            [90, 150, 700, 1500, 9000].map(|room| PART.within(room)),
            [0, 50, 100, 1000, 3200]
        );
    }

    #[test]
    fn a_part_changes_only_by_much_and_grows_only_when_it_may() {
        let resized = |budget, spare, may_grow| {
            Part { present: 1000, ..PART }.resized(Left { budget, spare }, may_grow)
        };
        assert_eq!([1400, 1600, 1200].map(|budget| resized(budget, 9000, true)), [1000, 1000, 700]);
        assert_eq!([false, true].map(|may_grow| resized(2500, 9000, may_grow)), [1000, 2000]);
        // Partitions have taken what the host had to spare, and other programs only a part of it.
        assert_eq!([0, 1000].map(|spare| resized(2500, spare, true)), [1000, 1500]);
    }
}
