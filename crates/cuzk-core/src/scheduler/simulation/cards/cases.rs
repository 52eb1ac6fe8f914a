//! Single cases on the simulated host, whose rules hold meanwhile.

use super::model::{Condition, Key};
use super::{CPU, Host};
use crate::{Health, ServiceRefusal};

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
