//! Signals, crashes and a disk that takes no more.

use std::fs;
use std::net::TcpListener;

use cuzk_filecoin::fixtures::stock_verify;
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::proto::ProveRequest;
use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use rustix::process::{Pid, Signal, kill_process};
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
    let half_written = home.path("jobs/.tmp-cuzk-123456");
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
fn a_resumed_post_does_not_wait_for_resumed_sealing() {
    let (mut requests, home) = ([1, 2, 3].map(small), Home::new("").hold());
    requests[..2].iter_mut().for_each(|sealing| sealing.priority = Priority::Normal);
    let first = home.start(ON_CPU);
    let ids = requests.each_ref().map(|request| first.submit(request).unwrap());
    drop(first);

    fs::write(home.path("cuzk.toml"), "scheduler.max_jobs = 1").unwrap();
    let second = home.start(ON_CPU);
    // No job can end yet, and each lane takes one.
    second.await_jobs(2);
    second.await_log("accepted");
    let log = second.log();
    assert!(log.lines().find(|line| line.contains("accepted")).unwrap().contains(&ids[2]));
    home.release();
    second.assert_ends_proved(&ids[2], &requests[2]);
}

#[test]
fn a_disk_that_takes_no_more_refuses_a_submission_and_still_proves_a_call() {
    let (request, home) = (small(1), Home::new(""));
    let daemon = home.run(&mut home.command_after(r#"trap "" XFSZ; ulimit -f 1"#, ON_CPU));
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
fn sigterm_finishes_the_accepted_jobs_and_takes_only_urgent_ones() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let mut sealing: Request = small(3);
    sealing.priority = Priority::Normal;
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| daemon.prove(&request));
        daemon.await_jobs(1);
        daemon.terminate();
        daemon.await_log("stopping once");
        assert_eq!(daemon.submit(&sealing).unwrap_err().code(), Code::Unavailable);
        daemon.submit(&small(2)).unwrap();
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

#[test]
#[ignore = "needs cuda/emulator/run"]
fn signals_reach_the_daemon_while_it_compiles_an_emulated_cards_kernels() {
    let home = Home::new("");
    fs::remove_file(home.path("kernels")).unwrap();
    // NVRTC has handlers of its own in place early in a compile, with which the first signal would end the process.
    for delay_ms in [50, 100, 200, 400] {
        let daemon = home.start(&["--allow-dev-keys"]);
        daemon.await_log("compiling the kernels");
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        daemon.terminate();
        kill_process(Pid::from_child(&daemon.process), Signal::INT).unwrap();
        let (code, log) = daemon.end();
        assert!(code == Some(1) && log.contains("stopping at once"), "{code:?}: {log}");
    }
}

#[test]
fn a_socket_that_the_parent_holds_keeps_calls_from_one_daemon_to_the_next() {
    let (home, socket) = (Home::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap().to_string().parse().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut client = runtime.block_on(cuzk_rpc::connect(&address)).unwrap();
    for seed in 1..=3 {
        let request = small(seed);
        let call = ProveRequest { submit: Some(request.clone().into()) };
        std::thread::scope(|scope| {
            // No daemon runs yet, and the client is the same each time.
            let caller = scope.spawn(|| runtime.block_on(client.prove(call)));
            let daemon = home.start_on(&socket);
            let result = caller.join().unwrap().unwrap().into_inner().result.unwrap();
            assert!(stock_verify(&request, &result.proof).unwrap());
            daemon.terminate();
            assert_eq!(daemon.exit_code(), Some(0));
        });
    }
}
