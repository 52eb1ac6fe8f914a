//! Submitting, joining, awaiting and cancelling.

use std::time::Duration;

use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::{Kind, Priority, Request};
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use cuzk_rpc::proto::{CancelProofRequest, ProveRequest};
use tonic::{Code, Status};

use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::{keyed, small};

pub fn cancel(daemon: &Daemon, job_id: &str) -> Result<bool, Status> {
    let call = CancelProofRequest { job_id: job_id.into() };
    daemon.call(async |client| client.cancel_proof(call).await).map(|reply| reply.was_running)
}

/// Calls `Prove`, and hangs up once the daemon has `jobs`.
fn hang_up(daemon: &Daemon, request: &Request, jobs: u32) {
    let (address, call) =
        (daemon.address.clone(), ProveRequest { submit: Some(request.clone().into()) });
    let caller = daemon
        .runtime
        .spawn(async move { cuzk_rpc::connect(&address).await.unwrap().prove(call).await });
    daemon.await_jobs(jobs);
    caller.abort();
}

#[test]
fn a_retry_joins_the_running_job_or_gets_its_result() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let mut retry = request.clone();
    retry.label = "another id".into();
    hang_up(&daemon, &request, 1);
    let id = daemon.submit(&retry).unwrap();
    assert_eq!(daemon.result(&id, 50).status(), Outcome::Timeout);
    daemon.await_jobs(1);

    daemon.home.release();
    // Each proof has fresh blinding factors, so the same bytes are the same job.
    assert_eq!(daemon.assert_ends_proved(&id, &request), daemon.prove(&retry));
    assert_eq!(daemon.status().total_proofs_completed, 1);
    assert_eq!(daemon.result("no such job", 0).status(), Outcome::Unknown);
    assert_eq!(
        daemon.submit(&Request::new(Kind::Snap, 99)).unwrap_err().code(),
        Code::InvalidArgument
    );
}

#[test]
fn a_job_whose_callers_have_gone_stops_after_the_grace_period_unless_it_was_submitted() {
    let (request, daemon) =
        (small(1), Home::new("daemon.grace_period = '300ms'").hold().start(ON_CPU));
    let kept = daemon.submit(&request).unwrap();
    hang_up(&daemon, &small(2), 2);
    daemon.await_log("stopping a job whose callers have gone");
    daemon.await_jobs(1);
    daemon.home.release();
    daemon.assert_ends_proved(&kept, &request);
    assert!(stock_verify(&small(2), &daemon.prove(&small(2))).unwrap());
}

#[test]
fn cancel_ends_a_waiting_or_running_job_and_frees_its_memory() {
    let slow = Fixture { sealed: false, ..keyed("winning-2k", "cpu") }.request().unwrap();
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let [waiting, running] = [&request, &slow].map(|request| daemon.submit(request).unwrap());
    eventually(|| (daemon.status().queues[3].in_progress == 1).then_some(()));
    assert_eq!(
        [&running, &waiting, &waiting].map(|id| cancel(&daemon, id).unwrap()),
        [true, false, false]
    );
    assert_eq!(
        [&running, &waiting].map(|id| daemon.result(id, 0).status()),
        [Outcome::Cancelled; 2]
    );
    assert_eq!(cancel(&daemon, "no such job").unwrap_err().code(), Code::NotFound);

    daemon.home.release();
    for part in ["requests", "partitions"] {
        eventually(|| {
            (daemon.metric(&format!("cuzk_memory_reserved_bytes{{use=\"{part}\"}}")) == 0.0)
                .then_some(())
        });
    }
    assert_eq!(daemon.metric("cuzk_device_partitions_total{device=\"cpu\"}"), 0.0);
    daemon.assert_ends_proved(&daemon.submit(&request).unwrap(), &request);
    assert_eq!(daemon.status().total_proofs_failed, 0);
}

#[test]
fn overload_refuses_a_submission_at_once_and_never_keeps_out_a_winning_post() {
    let winning = Fixture { sealed: false, ..keyed("winning-2k", "cpu") };
    let (requests, daemon) =
        ([1, 2, 3].map(small), Home::new("scheduler.max_jobs = 2").hold().start(ON_CPU));
    let ids =
        requests.each_ref().map(|request| daemon.submit(request).map_err(|status| status.code()));
    assert!(matches!(ids, [Ok(_), Ok(_), Err(Code::ResourceExhausted)]), "{ids:?}");
    assert_eq!(daemon.submit(&requests[0]).ok(), ids[0].clone().ok());
    let mut sealing = requests[2].clone();
    sealing.priority = Priority::Normal;
    daemon.submit(&sealing).unwrap();
    daemon.assert_proves(winning, 192);
}

#[test]
fn a_call_waits_for_a_place_in_a_full_lane() {
    let daemon = Home::new("scheduler.max_jobs = 1").hold().start(ON_CPU);
    daemon.submit(&small(1)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| daemon.assert_proves(keyed("wpost-2k", "cpu"), 192));
        daemon.await_log("a call waits");
        assert_eq!(daemon.metric("cuzk_waiting_calls{lane=\"deadline\"}"), 1.0);
        daemon.home.release();
    });
}

#[test]
fn a_miner_that_fills_a_lane_does_not_keep_anothers_submission_out() {
    let daemon = Home::new("scheduler.max_jobs = 1").hold().start(ON_CPU);
    let [first, second, mut others] = [1, 2, 3].map(small);
    others.miner_id += 1;
    daemon.submit(&first).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| daemon.assert_ends_proved(&daemon.submit(&others).unwrap(), &others));
        daemon.await_log("a call waits");
        assert_eq!(daemon.submit(&second).unwrap_err().code(), Code::ResourceExhausted);
        daemon.home.release();
    });
}

#[test]
fn too_many_vanilla_proofs_are_refused_before_they_are_decoded() {
    let mut request = small(1);
    request.vanilla_proofs = vec![Vec::new(); 100_000];
    let refusal = Daemon::with("").try_prove(request).unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfRange);
    assert_eq!(refusal.message(), "the request has 100000 vanilla proofs, and the limit is 4096");
}

#[test]
fn an_error_quotes_little_of_a_request() {
    let mut request = Request::new(Kind::PoRep, 5);
    request.vanilla_proof = format!("\"{}\"", "x".repeat(10 << 20)).into();
    let result = Daemon::with("").try_prove(request).unwrap();
    assert!(result.status() == Outcome::Failed && result.error_message.len() < 1000);
}

#[test]
fn results_are_bounded_in_number_and_in_age() {
    let bad = |number| {
        let mut request = Request::new(Kind::PoRep, 5);
        request.sector_number = number;
        request
    };
    let is_gone = |daemon: &Daemon, id: &str| {
        (daemon.result(id, 0).status() == Outcome::Unknown).then_some(())
    };
    let daemon = Daemon::with("daemon.max_results = 2");
    let ids = [1, 2, 3].map(|number| {
        let id = daemon.submit(&bad(number)).unwrap();
        assert_eq!(daemon.result(&id, 0).status(), Outcome::Failed);
        std::thread::sleep(Duration::from_millis(5));
        id
    });
    eventually(|| is_gone(&daemon, &ids[0]));
    assert_eq!(daemon.result(&ids[1], 0).status(), Outcome::Failed);
    assert_eq!(std::fs::read_dir(daemon.home.path("jobs")).unwrap().count(), 2);

    let daemon = Daemon::with("daemon.result_lifetime = '100ms'");
    let id = daemon.submit(&bad(1)).unwrap();
    eventually(|| is_gone(&daemon, &id));
}

#[test]
fn failures_never_displace_a_proof() {
    let (request, home) = (small(1), Home::new("daemon.max_results = 2"));
    let daemon = home.start(ON_CPU);
    let id = daemon.submit(&request).unwrap();
    let proof = daemon.assert_ends_proved(&id, &request);
    let failed = [1, 2, 3].map(|number| {
        let mut bad = Request::new(Kind::PoRep, 5);
        bad.sector_number = number;
        let result = daemon.try_prove(bad).unwrap();
        assert_eq!(result.status(), Outcome::Failed);
        result.job_id
    });
    eventually(|| (daemon.result(&failed[0], 0).status() == Outcome::Unknown).then_some(()));
    assert_eq!(daemon.result(&failed[2], 0).status(), Outcome::Failed);
    assert_eq!(daemon.result(&id, 0).proof, proof);
    drop(daemon);
    assert_eq!(home.start(ON_CPU).result(&id, 0).proof, proof);
}

#[test]
fn more_large_requests_than_may_arrive_at_once_are_all_answered_on_one_connection() {
    let daemon = Daemon::with("");
    let messages = daemon.runtime.block_on(async {
        let client = cuzk_rpc::connect(&daemon.address).await.unwrap();
        let calls = (0..3).map(|_| {
            let (mut client, mut request) = (client.clone(), Request::new(Kind::PoRep, 99));
            request.vanilla_proof = vec![0; 180 << 20];
            async move { client.prove(ProveRequest { submit: Some(request.into()) }).await }
        });
        tokio::task::JoinSet::from_iter(calls).join_all().await
    });
    for reply in messages {
        assert!(
            reply.unwrap().into_inner().result.unwrap().error_message.contains("99 is unknown")
        );
    }
}
