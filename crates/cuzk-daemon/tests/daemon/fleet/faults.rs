//! JetStream fails while its server stays connected.

use cuzk_filecoin::fixtures::Fixture;

use super::BEGINS;
use super::nats::Nats;
use crate::harness::eventually;
use crate::keys::{keyed, small};

const STREAMS: [&str; 3] = ["cuzk-work", "OBJ_cuzk-inputs", "KV_cuzk-records"];

#[test]
#[ignore = "needs nats-server"]
fn a_front_whose_streams_host_has_died_is_not_ready_and_ends_its_jobs() {
    let winning = Fixture { sealed: false, ..keyed("winning-2k", "cpu") }.request().unwrap();
    let mut servers = Nats::cluster();
    drop(servers[0].front(""));
    let host = servers[0].stream(STREAMS[0]).cluster.unwrap().leader.unwrap();
    let host = servers.remove(host.parse().unwrap());
    let front = servers[0].front("fleet.worker_wait = '3s'");
    let _worker = servers[0].worker();
    assert_eq!(front.get("/readyz").0, 200);

    drop(host);
    front.assert_fails(winning, "JetStream has not worked for 3s: ");
    eventually(|| {
        (front.get("/readyz") == (503, "JetStream does not work\n".into())).then_some(())
    });
    front.await_log("JetStream does not work");
}

#[test]
#[ignore = "needs nats-server"]
fn streams_that_are_deleted_under_load_are_made_again_and_no_job_is_lost() {
    let (requests, nats) = ([1, 2, 3, 4].map(small), Nats::start(&[]));
    let (front, worker) = (nats.front(""), nats.worker());
    let ids = requests.each_ref().map(|request| front.submit(request).unwrap());
    worker.await_log(BEGINS);
    nats.call(async |jetstream| {
        for name in STREAMS {
            assert!(jetstream.delete_stream(name).await.unwrap().success);
        }
    });
    for (id, request) in ids.iter().zip(&requests) {
        let result = front.result(id, 120_000);
        assert!(!result.proof.is_empty(), "{result:?}");
        front.assert_ends_proved(id, request);
    }
    eventually(|| (front.get("/readyz").0 == 200).then_some(()));
}
