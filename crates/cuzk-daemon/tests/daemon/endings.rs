//! A job's last ending is final, also across restarts.

use std::fs;

use cuzk_rpc::proto::CancelProofRequest;
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::small;

fn cancel(daemon: &Daemon, job_id: &str) {
    let call = CancelProofRequest { job_id: job_id.into() };
    daemon.call(async |client| client.cancel_proof(call).await).unwrap();
}

#[test]
fn cancelling_a_second_run_leaves_the_first_ones_proof() {
    let (request, home) = (small(1), Home::new(""));
    let first = home.start(ON_CPU);
    let id = first.submit(&request).unwrap();
    let proof = first.assert_ends_proved(&id, &request);
    drop(first);

    fs::remove_file(home.path("circuits/wpost-2k.r1cs")).unwrap();
    let home = home.hold();
    let second = home.start(ON_CPU);
    assert_eq!(second.submit(&request).unwrap(), id);
    cancel(&second, &id);
    assert_eq!(second.result(&id, 0).proof, proof);
    drop(second);
    assert_eq!(home.start(ON_CPU).result(&id, 0).proof, proof);
}

#[test]
fn a_proof_after_a_cancellation_is_what_a_restart_finds() {
    let (request, home) = (small(1), Home::new("").hold());
    let first = home.start(ON_CPU);
    let id = first.submit(&request).unwrap();
    cancel(&first, &id);
    assert_eq!(first.result(&id, 0).status(), Outcome::Cancelled);
    let proof = std::thread::scope(|scope| {
        let caller = scope.spawn(|| first.prove(&request));
        home.release();
        caller.join().unwrap()
    });
    drop(first);
    assert_eq!(home.start(ON_CPU).result(&id, 0).proof, proof);
}

#[test]
fn a_job_that_ends_on_a_full_disk_does_not_come_back() {
    let home = Home::new("").hold();
    let first = home.run(&mut home.command_after(r#"trap "" XFSZ"#, ON_CPU));
    let id = first.submit(&small(1)).unwrap();
    let no_bytes = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Some(Pid::from_child(&first.process)), Resource::Fsize, no_bytes).unwrap();
    cancel(&first, &id);
    assert_eq!(first.result(&id, 0).status(), Outcome::Cancelled);
    first.await_log("cannot keep the result");
    drop(first);

    let second = home.start(ON_CPU);
    assert_eq!(second.result(&id, 0).status(), Outcome::Unknown);
    assert_eq!(fs::read_dir(home.path("jobs")).unwrap().count(), 0);
}

#[test]
fn a_damaged_result_is_removed() {
    let home = Home::new("");
    let first = home.start(ON_CPU);
    let id = first.submit(&small(1)).unwrap();
    assert_eq!(first.result(&id, 0).status(), Outcome::Completed);
    drop(first);
    let path = home.path(&format!("jobs/{id}.result"));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(home.start(ON_CPU).result(&id, 0).status(), Outcome::Unknown);
    assert!(!path.exists());
}
