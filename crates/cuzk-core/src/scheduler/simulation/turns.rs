//! A device that computes one call at a time, under a backlog.

use std::time::{Duration, Instant};

use super::Simulation;
use crate::{Plan, Priority, Terms};

/// How long the card computes for each partition.
const PARTITION: Duration = Duration::from_secs(3);
/// A call stages its partitions for this long, and can do so during another's turn.
const STAGING: Duration = Duration::from_millis(500);
/// The batch size of key 3, which these tests' background jobs use.
const BATCH: u32 = 3;

/// The clock of a card that computes one call at a time.
pub(super) struct TimedCard {
    busy_until: Instant,
    idle: Duration,
}

impl TimedCard {
    /// How long a call that is made now takes.
    pub(super) fn call(&mut self, partitions: usize, now: Instant) -> Duration {
        let start = self.busy_until.max(now + STAGING);
        self.idle += start - self.busy_until;
        self.busy_until = start + PARTITION * partitions as u32;
        self.busy_until - now
    }
}

fn submit(simulation: &mut Simulation, device: usize, priority: Priority, partitions: usize) {
    let terms = Terms { priority, device: Some(device), ..Terms::new(3) };
    assert!(simulation.offer(0, terms, Plan::new(partitions, 1)));
}

fn timed() -> Simulation {
    let mut simulation = Simulation::new(6, 1000);
    simulation.world.lock().is_fault_free = true;
    simulation.card = Some(TimedCard { busy_until: simulation.now, idle: Duration::ZERO });
    simulation
}

/// One long job on `device`, a few turns after its start.
fn with_long_job(device: usize) -> Simulation {
    let mut simulation = timed();
    submit(&mut simulation, device, Priority::Normal, 1000);
    backlogs(&mut simulation, 4 * BATCH * PARTITION);
    simulation.card.as_mut().unwrap().idle = Duration::ZERO;
    simulation
}

/// The work that the device has been given and has not done, in turns, after each tick of the engine's clock.
fn backlogs(simulation: &mut Simulation, time: Duration) -> Vec<f64> {
    let tick = Duration::from_millis(50);
    Vec::from_iter((0..time.div_duration_f64(tick) as usize).map(|_| {
        simulation.run_for(tick);
        (simulation.card.as_ref().unwrap().busy_until - simulation.now)
            .div_duration_f64(BATCH * PARTITION)
    }))
}

#[test]
fn a_device_that_takes_turns_has_little_more_than_one_batch_and_is_never_idle() {
    // Device 0 takes turns, and device 2 does not.
    for (device, longest) in [(0, 1.0..1.35), (2, 1.9..2.0)] {
        let mut simulation = with_long_job(device);
        let most = backlogs(&mut simulation, 100 * PARTITION).into_iter().fold(0.0, f64::max);
        assert!(longest.contains(&most), "device {device} had {most} turns of work");
        assert_eq!(simulation.card.unwrap().idle, Duration::ZERO, "device {device}");
    }
}

#[test]
fn a_key_that_comes_back_is_paced_from_its_first_batch() {
    let mut simulation = with_long_job(0);
    let rival = Terms { priority: Priority::High, device: Some(0), ..Terms::new(2) };
    assert!(simulation.offer(0, rival, Plan::new(1, 1)));
    let has_key = |simulation: &Simulation| simulation.world.lock().loaded(0).any(|key| key == 3);
    for is_there in [false, true] {
        let mut ticks = 0;
        while has_key(&simulation) != is_there {
            ticks += 1;
            assert!(ticks <= 1000, "the key stays where it is");
            simulation.run_for(Duration::from_millis(50));
        }
    }
    let most = backlogs(&mut simulation, 10 * PARTITION).into_iter().fold(0.0, f64::max);
    assert!((1.0..1.35).contains(&most), "the device had {most} turns of work");
}

#[test]
fn a_job_with_a_deadline_is_not_held_back() {
    let mut simulation = with_long_job(0);
    // Until the call before has returned, and the next batch is held.
    while !(0.85..0.9).contains(&backlogs(&mut simulation, Duration::from_millis(50))[0]) {}
    submit(&mut simulation, 0, Priority::High, 1);
    simulation.run_for(Duration::from_secs(2));
    assert_eq!(
        simulation.scheduler.status().devices[0].jobs.last(),
        Some(&simulation.accepted[1].id)
    );
}

#[test]
fn a_batch_is_called_back_for_a_deadline_unless_it_is_about_to_end() {
    // Key 3 is the batch's own, and key 2 needs its memory.
    for (key, backlog, recalls) in [(3, 0.85..0.9, 1), (2, 0.85..0.9, 1), (2, 1.05..1.1, 1)] {
        let mut simulation = with_long_job(0);
        while !backlog.contains(&backlogs(&mut simulation, Duration::from_millis(50))[0]) {}
        let terms = Terms { priority: Priority::High, device: Some(0), ..Terms::new(key) };
        assert!(simulation.offer(0, terms, Plan::new(1, 1)));
        simulation.run_for(10 * PARTITION);
        assert_eq!(simulation.world.lock().recalls, recalls, "key {key}, {backlog:?}");
        assert_eq!(simulation.scheduler.status().devices[0].faults, 0);
    }
}

#[test]
fn a_lone_partition_is_called_back_too() {
    let mut simulation = timed();
    submit(&mut simulation, 0, Priority::Normal, 1);
    while simulation.scheduler.status().devices[0].jobs.is_empty() {
        simulation.run_for(Duration::from_millis(50));
    }
    // Key 2 needs the memory of the partition's key, and has no copy to wait for.
    simulation.world.lock().weather.is_host_short = true;
    let terms = Terms { priority: Priority::High, device: Some(0), ..Terms::new(2) };
    assert!(simulation.offer(0, terms, Plan::new(1, 1)));
    simulation.run_until_idle();
    assert_eq!(simulation.world.lock().recalls, 1);
    assert!(simulation.accepted.iter().all(|job| job.outcome.try_recv().unwrap().is_ok()));
}
