//! The card's memory, and what the card has done.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Device, Manager};
use crate::Error;
use crate::base::options::Progress;
use crate::driver::CardUse;
use crate::groth16::{Card, CardStep};
use crate::kernels::Methods;

/// The bytes that have moved for a card since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Over its link, in both directions.
    pub link_bytes: u64,
    /// From key files, whether the disk or the page cache had them. A read that several cards share counts for one.
    pub disk_bytes: u64,
}

impl<'a> Manager<'a> {
    /// Who has the card's memory, or `None` on the CPU or if the card has failed.
    pub fn usage(self) -> Option<CardUse> {
        self.0.on_card()?.context().usage().ok()
    }

    /// The card's memory that a key and its proofs could use now.
    pub fn room(self) -> Option<usize> {
        self.0.on_card()?.room().ok()
    }

    /// The working memory that the prover holds on the card.
    pub fn working_bytes(self) -> usize {
        self.0.on_card().map_or(0, Card::working_bytes)
    }

    /// The pinned memory that the prover holds beside its pool and its ring: a quotient's vector.
    pub fn staging_bytes(self) -> usize {
        self.0.on_card().map_or(0, |card| card.keys.staging.allocated_bytes())
    }

    /// Frees what is idle of the [staging memory](Self::staging_bytes).
    pub fn free_staging(self) {
        self.0.on_card().inspect(|card| card.keys.staging.shrink_idle_to(0));
    }

    /// Frees the card's working memory, which otherwise stays at the size of the largest proof so far.
    /// It waits for the proofs under way.
    pub fn free_working_memory(self) {
        self.0.on_card().inspect(|card| card.free_working_memory());
    }

    /// Frees the card's working memory, and takes `bytes` of the card in its place. The prover's keys and proofs
    /// can use those, and other programs cannot.
    pub fn hold_only(self, bytes: usize) -> Result<(), Error> {
        self.0.on_card().map_or(Ok(()), |card| card.hold_only(bytes))
    }

    /// Notes whether the card is hung or poisoned. The pool, and the keys that the prover pins, then go through
    /// another card that this process has open.
    pub fn set_given_up(self, is_given_up: bool) {
        self.0.on_card().inspect(|card| card.context().set_given_up(is_given_up));
    }

    /// Whether calls from two threads do nearly all of their computing one after the other.
    pub fn takes_turns(self) -> bool {
        matches!(self.0.device, Device::Card { side: None, .. })
    }

    /// Waits while the CPU computes an MSM for the card, if synthesis is to give way to that.
    pub fn throttle(self) {
        if let Device::Card { side: Some(side), .. } = &self.0.device {
            side.throttle();
        }
    }

    /// What the card has done lately, for the prover and its express one.
    pub fn recent_steps(self) -> Vec<CardStep> {
        self.0.on_card().map_or(Vec::new(), Card::recent_steps)
    }

    /// What has moved for the card, in loads and in proofs. On the CPU nothing is counted.
    pub fn traffic(self) -> Traffic {
        self.0.on_card().map_or_else(Traffic::default, |card| Traffic {
            link_bytes: card.context().link_bytes(),
            disk_bytes: card.keys.disk_bytes.load(Ordering::Relaxed),
        })
    }

    /// How many launches and waits the card has answered, or 0 on the CPU. It never waits for the card.
    pub fn answers(self) -> u64 {
        self.0.on_card().map_or(0, |card| card.context().requests.answered())
    }

    /// How long the card has left its oldest call to the driver unanswered, or `None` on the CPU. A proof waits after every
    /// few kernels, so this stays short however long the proof is. It never waits for the card.
    pub fn silence(self) -> Option<Duration> {
        self.0.on_card().map(|card| card.context().requests.silence())
    }

    /// The bytes that the card's link moved in a second when it was opened, or `None` on the CPU.
    pub fn link_speed(self) -> Option<u64> {
        self.0.on_card().map(Card::link_speed)
    }

    /// The methods that suit the card, or `None` on the CPU.
    pub fn methods(self) -> Option<Methods> {
        self.0.on_card().map(Card::methods)
    }

    /// Whether [timing the methods](Self::time_methods) would tell anything new.
    pub fn wants_timing(self) -> bool {
        self.0.on_card().is_some_and(Card::wants_timing)
    }

    /// [`Prover::time_methods`](crate::Prover::time_methods), with at most `room` bytes of working memory. It gives up
    /// within one sample once `may_go_on` is false.
    pub fn time_methods(self, room: usize, may_go_on: &dyn Fn() -> bool) -> Result<bool, Error> {
        self.0.on_card().map_or(Ok(true), |card| card.time_methods(room, may_go_on))
    }

    /// The listener that the prover was opened with.
    pub fn progress(self) -> &'a Progress {
        &self.0.progress
    }
}
