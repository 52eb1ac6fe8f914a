//! Signals, crashes and a disk that takes no more.

use std::fs;
use std::process::Command;

use cuzk_filecoin::fixtures::stock_verify;
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use tonic::Code;

use crate::harness::{Home, ON_CPU};
use crate::keys::small;

#[test]
fn submitted_jobs_and_their_results_survive_kill_9() {
    let (requests, home) = ([1, 2, 3].map(small), Home::new("").hold());
    let first = home.start(ON_CPU);
    let ids = requests.each_ref().map(|request| first.submit(request).unwrap());
    // A second daemon with the same directory leaves them to the first.
    assert_eq!(home.start(ON_CPU).result(&ids[0], 0).status(), Outcome::Unknown);
    drop(first);

    fs::write(home.path(&format!("jobs/{}.request", ids[2])), "damaged").unwrap();
    let half_written = home.path("jobs/.tmp123456");
    fs::File::create(&half_written).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    // The jobs come back although the queue takes only one at a time.
    fs::write(home.path("cuzk.toml"), "scheduler.max_jobs = 1").unwrap();
    let second = home.start(ON_CPU);
    home.release();
    let proofs = [0, 1].map(|index| second.assert_ends_proved(&ids[index], &requests[index]));
    assert!(second.result(&ids[2], 0).error_message.contains("the journal is damaged"));
    assert!(!half_written.exists());
    drop(second);

    let third = home.start(ON_CPU);
    assert_eq!([0, 1].map(|index| third.result(&ids[index], 0).proof), proofs);
    assert_eq!(third.status().total_proofs_completed, 0);
}

#[test]
fn a_disk_that_takes_no_more_refuses_a_submission_and_still_proves_a_call() {
    let (request, home) = (small(1), Home::new(""));
    let (daemon, mut limited) = (home.command(ON_CPU), Command::new("sh"));
    limited
        .args(["-c", r#"trap "" XFSZ; ulimit -f 1; exec "$0" "$@""#])
        .arg(daemon.get_program())
        .args(daemon.get_args());
    let daemon = home.run(&mut limited);
    let refusal = daemon.submit(&request).unwrap_err();
    assert!(
        refusal.code() == Code::ResourceExhausted
            && refusal.message().contains("cannot keep the job")
    );
    daemon.await_jobs(0);
    assert_eq!(fs::read_dir(home.path("jobs")).unwrap().count(), 0);
    assert!(stock_verify(&request, &daemon.prove(&request)).unwrap());
}

#[test]
fn sigterm_finishes_the_accepted_jobs_and_takes_only_critical_ones() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let mut critical: Request = small(2);
    critical.priority = Priority::Critical;
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| daemon.prove(&request));
        daemon.await_jobs(1);
        daemon.terminate();
        daemon.await_log("stopping once");
        assert_eq!(daemon.try_prove(small(3)).unwrap_err().code(), Code::Unavailable);
        daemon.submit(&critical).unwrap();
        daemon.home.release();
        assert!(stock_verify(&request, &caller.join().unwrap()).unwrap());
    });
    let home = daemon.home.clone();
    assert_eq!(daemon.exit_code(), Some(0));
    let files =
        Vec::from_iter(fs::read_dir(home.path("jobs")).unwrap().map(|file| file.unwrap().path()));
    assert!(files.len() == 1 && files[0].extension().unwrap() == "result", "{files:?}");
}

#[test]
fn a_second_signal_stops_at_once() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    daemon.submit(&request).unwrap();
    daemon.terminate();
    daemon.await_log("stopping once");
    daemon.terminate();
    assert_eq!(daemon.exit_code(), Some(1));
}
