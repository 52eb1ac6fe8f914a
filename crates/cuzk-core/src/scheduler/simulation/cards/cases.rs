//! Single cases on the simulated host, whose rules hold meanwhile.

use std::time::Duration;

use super::model::{Condition, Key};
use super::{CPU, Call, Host};
use crate::scheduler::state::{Step, Turn};
use crate::{Health, Lane, ServiceRefusal};

impl Host {
    /// Sound cards, which no rule takes to be so.
    fn with_cards(count: u64) -> Self {
        let mut host = Self { spared: None, ..Self::new(count - 1) };
        host.scheduler.config.max_jobs = 64;
        host
    }

    fn tick_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..4000 {
            if is_done(self) {
                return;
            }
            self.tick();
        }
        panic!("it never happened");
    }

    fn prove(&mut self, keys: &[Key]) {
        keys.iter().for_each(|&key| assert!(self.submit(key)));
        self.tick_until(|host| host.unfinished.is_empty());
    }

    fn proved(&self) -> Vec<u64> {
        self.scheduler.devices.iter().map(|state| state.proved).collect()
    }

    /// Starts a WindowPoSt that takes its card this many ticks. A load takes eight.
    fn start_window(&mut self, ticks: u32) {
        self.submit(Key::Window);
        self.tick_until(|host| host.calls.iter().any(|call| call.lane().is_some()));
        self.calls[0].ticks = ticks;
    }
}

#[test]
fn a_second_window_post_has_an_idle_card_load_its_key_only_if_that_is_sooner() {
    for (ticks, proved) in [(40, [2, 1, 0]), (6, [3, 0, 0])] {
        let mut host = Host::with_cards(3);
        host.start_window(ticks);
        host.prove(&[]);
        host.start_window(ticks);
        host.prove(&[Key::Window]);
        assert_eq!(host.proved(), proved);
        let keys = host.scheduler.status().keys;
        assert_eq!(keys[0].devices.len(), 1 + proved[1] as usize);
    }
}

#[test]
fn a_batch_is_not_taken_to_be_about_to_end_if_it_has_not_begun_or_none_as_large_was_measured() {
    for (measured, recalls) in [(4, [false, true]), (1, [true, false])] {
        let mut host = Host::with_cards(1);
        host.prove(&[Key::Window, Key::Sealing]);
        let turn = Turn { partitions: measured, length: Duration::from_millis(1250) };
        host.scheduler.update_key(Key::Sealing, |key| _ = key.turns.insert(0, turn));
        (0..8).for_each(|_| _ = host.submit(Key::Sealing));
        host.tick_until(|host| host.calls.len() == 2);
        // The first batch is a whole one, however many partitions were ready for it.
        let leader =
            host.scheduler.in_flight.values_mut().find(|partition| partition.leads_batch());
        if let Some(Step::Proving { batch_len, .. }) = leader.map(|leader| &mut leader.step) {
            *batch_len = Some(4);
        }
        host.tick();
        host.submit(Key::Window);
        host.tick();
        assert_eq!(Vec::from_iter(host.calls.iter().map(Call::is_recalled)), recalls);
    }
}

#[test]
fn the_cpu_proves_a_winning_post_that_the_only_card_does_not_and_no_other() {
    for condition in Condition::ALL {
        let mut host = Host { has_standby: true, ..Host::with_cards(1) };
        host.cards[0].lock().condition = condition;
        host.submit(Key::Winning);
        host.tick_until(|host| {
            host.unfinished.is_empty() || host.calls.iter().any(|call| call.card == CPU)
        });
        assert_eq!(host.unfinished.is_empty(), condition == Condition::Sound);
        host.prove(&[]);
        assert_eq!(host.endings["proved"], 1);
    }
}

#[test]
fn a_winning_post_for_which_the_cpu_is_too_late_fails_with_the_cards_fault() {
    let mut host = Host { has_standby: true, ..Host::with_cards(1) };
    host.cards[0].lock().condition = Condition::Lying;
    (0..10).for_each(|_| _ = host.submit(Key::Winning));
    // The jobs have their plans, and the rule for blocks is lifted.
    host.has_standby = false;
    host.prove(&[]);
    assert_eq!((host.endings["proved"], host.endings["no sound card"]), (7, 3));
}

#[test]
fn a_deadline_has_its_own_slot_on_a_fleet_that_sealing_has_filled() {
    let mut host = Host::with_cards(1);
    let fleet = &mut host.scheduler.devices[0];
    (fleet.takes_turns, fleet.deadline_workers) = (false, 1);
    (0..8).for_each(|_| _ = host.submit(Key::Sealing));
    host.tick_until(|host| host.calls.iter().filter_map(Call::lane).count() == 2);
    host.calls.iter_mut().for_each(|call| call.ticks = 10_000);
    host.submit(Key::Window);
    host.tick_until(|host| host.has_call(0, Lane::Deadline));
    assert_eq!(host.calls.len(), 3);
}

#[test]
fn one_owners_backlog_holds_anothers_jobs_up_by_one_each() {
    let mut host = Host::with_cards(1);
    (0..30).for_each(|_| _ = host.submit(Key::Sealing));
    host.owner = 1;
    (0..2).for_each(|_| _ = host.submit(Key::Sealing));
    let jobs = host.scheduler.status().jobs;
    assert_eq!(Vec::from_iter(jobs[..6].iter().map(|job| job.terms.owner)), [0, 1, 0, 1, 0, 0]);
    host.tick_until(|host| host.unfinished.iter().all(|job| job.proof.terms.owner == 0));
    assert!(host.unfinished.len() >= 26);
}

#[test]
fn a_kept_card_seals_and_a_drained_one_proves_only_once_no_other_is_left() {
    let mut host = Host::with_cards(3);
    host.scheduler.keep_for_deadlines(0).unwrap();
    host.prove(&[Key::Sealing; 6]);
    host.scheduler.drain(2).unwrap();
    let before = host.proved();
    host.prove(&[Key::Sealing; 6]);
    assert_eq!((host.proved()[0], host.proved()[2]), (0, before[2]));
    assert!(before[2] > 0 && host.scheduler.devices[2].keys.is_empty());

    host.scheduler.drain(1).unwrap();
    assert_eq!(host.scheduler.drain(0), Err(ServiceRefusal::LastDevice));
    host.prove(&[Key::Sealing]);
    assert!(host.proved()[0] > 0);
    host.cards[0].lock().condition = Condition::Hung;
    host.prove(&[Key::Window]);
    assert_eq!(host.endings["proved"], 14);
}

#[test]
fn a_hung_card_is_taken_back_once_it_has_answered() {
    let mut host = Host::with_cards(2);
    host.cards[0].lock().condition = Condition::Hung;
    host.prove(&[Key::Window]);
    host.tick_until(|host| host.scheduler.devices[0].is_lost());
    assert_eq!(host.scheduler.resume(0), Err(ServiceRefusal::StillHung));
    let mut card = host.cards[0].lock();
    (card.condition, card.silence) = Default::default();
    drop(card);
    std::mem::take(&mut host.calls).into_iter().for_each(|call| host.run(call.task));
    host.poll();
    host.scheduler.resume(0).unwrap();
    host.prove(&[Key::Window; 4]);
    assert!(host.proved()[0] > 0 && host.scheduler.devices[0].health() == Health::InService);
}
