//! A real front, and a worker whose prover the test holds.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::{CircuitId, Error, Priority, Request};
use cuzk_gpu::Timings;
use cuzk_rpc::FleetConfig;
use cuzk_rpc::internal::{Heartbeat, Prover, Worker};
use parking_lot::Mutex;

use super::nats::Nats;
use crate::harness::{Daemon, eventually};
use crate::jobs::cancel;
use crate::keys::{keyed, small};

/// More than the starts that end a job.
const HAND_BACKS: usize = 5;

/// It has room for one partition in each lane, and never ends one unless its label says how.
#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<Vec<Priority>>>, Arc<AtomicUsize>);

struct UnderWay<'a>(&'a Scripted, Priority);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|priority| *priority != self.1);
    }
}

impl Prover for Scripted {
    fn circuits(&self) -> Vec<CircuitId> {
        ["wpost-2k", "winning-2k"].map(|name| name.parse().unwrap()).into()
    }

    async fn open(&self, _: CircuitId) -> Result<(), Error> {
        Ok(())
    }

    fn describe(&self) -> Result<Heartbeat, cuzk_rpc::Error> {
        Ok(Heartbeat::default())
    }

    async fn prove(&self, share: Request, _: usize) -> Result<(Vec<u8>, Timings), Error> {
        if share.label.ends_with("fails") {
            return Err(Error::Engine("the card is on fire".into()));
        } else if share.label.ends_with("busy") && self.1.fetch_add(1, SeqCst) < HAND_BACKS {
            return Err(Error::Overloaded("the budget is in use".into()));
        } else if share.label.ends_with("busy") {
            return Err(Error::Input("it was begun at last".into()));
        } else if share.label.ends_with("garbage") {
            return Ok((vec![1; 192], Timings::default()));
        }
        self.0.lock().push(share.priority);
        let _under_way = UnderWay(self, share.priority);
        pending().await
    }
}

fn start_worker(front: &Daemon, url: String) -> Scripted {
    let prover = Scripted::default();
    let worker = front.runtime.block_on(Worker::connect(prover.clone(), FleetConfig::new(url)));
    front.runtime.spawn(worker.unwrap().run(pending()));
    prover
}

#[test]
#[ignore = "needs nats-server"]
fn priorities_and_cancels_reach_the_workers() {
    let (request, nats) = (small(1), Nats::start(&[]));
    let front = nats.front("");
    let submit = |priority| {
        let mut request = request.clone();
        request.priority = priority;
        front.submit(&request).unwrap()
    };
    let [low, normal] = [Priority::Low, Priority::Normal].map(submit);
    eventually(|| (nats.stored().0 == 2).then_some(()));
    let prover = start_worker(&front, nats.url());
    let await_under_way =
        |expected: &[Priority]| eventually(|| (*prover.0.lock() == expected).then_some(()));
    await_under_way(&[Priority::Normal]);
    let critical = submit(Priority::Critical);
    await_under_way(&[Priority::Normal, Priority::Critical]);

    cancel(&front, &normal).unwrap();
    await_under_way(&[Priority::Critical, Priority::Low]);
    [low, critical].iter().for_each(|id| assert!(cancel(&front, id).unwrap()));
    await_under_way(&[]);
    eventually(|| (nats.stored() == (0, 0)).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn a_winning_post_does_not_wait_for_a_slot_that_another_critical_job_has() {
    let winning = Fixture { sealed: false, ..keyed("winning-2k", "cpu") }.request().unwrap();
    let (mut window, nats) = (small(1), Nats::start(&[]));
    window.priority = Priority::Critical;
    let front = nats.front("");
    let prover = start_worker(&front, nats.url());
    for (request, under_way) in [(window, 1), (winning, 2)] {
        front.submit(&request).unwrap();
        eventually(|| (prover.0.lock().len() == under_way).then_some(()));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_partition_that_keeps_failing_ends_its_job_with_the_cause() {
    let (requests, nats) = ([1, 2, 3].map(small), Nats::start(&[]));
    let front = nats.front("");
    start_worker(&front, nats.url());
    for (mut request, (label, cause)) in requests.into_iter().zip([
        ("fails", "the card is on fire"),
        ("garbage", "is not a proof"),
        ("busy", "it was begun at last"),
    ]) {
        request.label = label.into();
        front.assert_fails(request, cause);
    }
    assert_eq!(front.metric("cuzk_device_faults_total{device=\"fleet\"}"), 6.0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_partition_that_four_workers_have_died_on_ends_its_job() {
    let (request, nats) = (small(1), Nats::start(&[]));
    let front = nats.front("");
    let id = front.submit(&request).unwrap();
    let task = nats.first_task();
    nats.call(async |jetstream| {
        let record = r#"{"format":1,"worker":"dead","state":"running","starts":4}"#;
        let records = jetstream.get_key_value("cuzk-records").await.unwrap();
        records.put(task["name"].as_str().unwrap(), record.into()).await.unwrap();
    });
    start_worker(&front, nats.url());
    let cause = front.result(&id, 0).error_message;
    assert!(cause.contains("4 workers began it and never answered"), "{cause}");
}
