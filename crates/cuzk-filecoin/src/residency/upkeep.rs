//! What happens between calls: keys follow what other programs take and leave, derived keys are noticed, and an idle card
//! gives its working memory back. Each card and the disk have a thread of their own, since any of them may hang.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::Residency;
use super::form::DerivedKey;
use super::timing::Trials;
use crate::keys::{DeadlineFlag, derived_version};
use crate::{CircuitId, Error, Kind};

/// The time between two rounds.
const INTERVAL: Duration = Duration::from_millis(200);

/// Starts the threads. Each ends once its sender or the residency is dropped.
pub(super) fn start(residency: &Arc<Residency>) -> Result<Vec<mpsc::Sender<()>>, Error> {
    let (flag, mut raised) = (DeadlineFlag::new(&residency.config), None);
    let mut last_seen = BTreeMap::new();
    let mut threads = vec![
        repeat(residency, Residency::look_after_keys)?,
        repeat(residency, |this| this.ring.free_if_idle_for(this.config.release_after))?,
        repeat(residency, move |this| {
            let has_deadlines = Arc::strong_count(&this.deadlines) > 1;
            raised = has_deadlines.then(|| raised.take().or_else(|| flag.raise())).flatten();
        })?,
        repeat(residency, move |this| {
            for key in this.keys().iter().filter(|key| key.has_file) {
                let Ok(version) = derived_version(&this.config, key.circuit) else { continue };
                // A file that is still being copied differs from one round to the next.
                let is_at_rest = last_seen.insert(key.circuit, version) == Some(version);
                let is_due = |known: &DerivedKey| known.version != version || known.is_pause_over();
                if is_at_rest && is_due(&key.state.lock().derived) {
                    this.adopt(key, version);
                }
            }
        })?,
    ];
    for index in (0..residency.sites.len()).filter(|_| residency.has_cards()) {
        let mut trials = Trials::new();
        threads.push(repeat(residency, move |this| this.look_after_card(index, &mut trials))?);
    }
    Ok(threads)
}

fn repeat(
    residency: &Arc<Residency>,
    mut round: impl FnMut(&Residency) + Send + 'static,
) -> Result<mpsc::Sender<()>, Error> {
    let (running, stopped) = mpsc::channel();
    let residency = Arc::downgrade(residency);
    let repeat = move || {
        while stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            let Some(residency) = residency.upgrade() else { return };
            round(&residency);
        }
    };
    thread::Builder::new().name("cuzk-upkeep".into()).spawn(repeat).map_err(Error::internal)?;
    Ok(running)
}

impl Residency {
    fn look_after_keys(&self) {
        let keys = self.keys();
        for key in &keys {
            self.reconsider(key, None);
            let seats = key.state.lock().seats.clone();
            for (index, seat) in seats {
                let batching = self.batching(key, index, &seat.key);
                *seat.batching.lock() = batching;
            }
        }
        if self.has_cards() && !keys.is_empty() {
            self.share_out_pinning();
        }
    }

    fn look_after_card(&self, index: usize, trials: &mut Trials) {
        let site = &self.sites[index];
        let manager = site.prover.manager();
        if site.is_lost.load(Ordering::Relaxed) {
            // The scheduler has forgotten its keys, and they may hold copies that it counts as freed.
            for key in self.keys() {
                let seat = key.state.lock().seats.remove(&index);
                drop(seat);
            }
            return;
        }
        trials.run_if_due(site);
        site.activity.while_idle(|idle_for| {
            let (wanted, working) = (self.held_for_deadlines(index), manager.working_bytes());
            if working < wanted || (working > wanted && idle_for >= self.config.release_after) {
                // If another program is quicker, the next round takes what is left.
                manager.hold_only(wanted).ok();
            }
        });
        site.sample(&self.config);
        let available = manager.room().unwrap_or(0);
        for key in self.keys() {
            let state = key.state.lock();
            let Some(seat) = state.seats.get(&index).cloned() else { continue };
            let wanted = state.forecast.sites[index].needs.useful(seat.room);
            drop(state);
            let has_room_again = seat.is_cramped && available + seat.key.size_in_bytes() >= wanted;
            let will_stay = seat.is_one_batch && !self.leaves_after_one_batch(key.circuit.kind);
            seat.is_outgrown.store(has_room_again || will_stay, Ordering::Relaxed);
        }
    }

    /// The working memory that a card holds even when idle. With the keys that could make way, it is what any
    /// preloaded WindowPoSt needs, as far as the card has that.
    pub(super) fn held_for_deadlines(&self, index: usize) -> usize {
        let (site, seats) = (&self.sites[index], self.seats_on(index));
        let lacking = |(deadline, least): (CircuitId, u64)| {
            let others = seats.iter().filter(|(id, _)| id.kind != Kind::WinningPost);
            let usable = others.map(|(id, seat)| {
                seat.circuit.card_bytes()
                    + if *id == deadline { 0 } else { seat.key.size_in_bytes() }
            });
            (least as usize).saturating_sub(usable.sum())
        };
        let deadlines = self.deadline_bytes.lock().clone().into_iter();
        let feasible = deadlines.filter(|&(_, least)| least <= site.total_room(&self.config));
        let is_drained = site.is_drained.load(Ordering::Relaxed);
        let wanted = feasible.map(lacking).max().filter(|_| !is_drained).unwrap_or(0);
        let (manager, working) = (site.prover.manager(), site.prover.manager().working_bytes());
        // The driver cannot hand out the very last of a card's memory.
        let attainable = || manager.room().unwrap_or(0).saturating_sub(wanted / 1024);
        if wanted <= working { wanted } else { wanted.min(attainable()).max(working) }
    }
}
