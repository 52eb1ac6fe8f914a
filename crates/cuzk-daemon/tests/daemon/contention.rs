//! Nothing less urgent holds what a PoSt needs: upload room, threads, descriptors or the log.

use std::io::{BufRead, BufReader, Read, copy};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::{Kind, Priority, Request};
use cuzk_rpc::Address;
use cuzk_rpc::proto::{GetMetricsRequest, ProveRequest};

use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::{keyed, small};

fn unsealed(circuit: &str) -> Fixture {
    Fixture { sealed: false, ..keyed(circuit, "cpu") }
}

/// A relay for one connection to `daemon`, which passes on only the first 100 kB that the client sends.
fn stalling_relay(daemon: &Daemon) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    let server = TcpStream::connect(daemon.address.to_string()).unwrap();
    std::thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| copy(&mut (&client).take(100_000), &mut &server));
            copy(&mut &server, &mut &client).ok();
        });
    });
    address
}

#[test]
fn stalled_sealing_uploads_keep_no_post_waiting_and_are_ended() {
    let (post, daemon) = (unsealed("wpost-2k"), Daemon::with(""));
    // Three of these are more than a lane's room.
    for _ in 0..3 {
        let relay = stalling_relay(&daemon);
        let mut request = Request::new(Kind::PoRep, 5);
        request.vanilla_proof = vec![0; 100 << 20];
        daemon.runtime.spawn(async move {
            let mut client = cuzk_rpc::connect(&relay).await.unwrap();
            client.prove(ProveRequest { submit: Some(request.into()) }).await
        });
    }
    eventually(|| (daemon.metric("cuzk_waiting_calls{lane=\"background\"}") == 3.0).then_some(()));
    daemon.assert_proves(post, 192);
    let stalled = "cuzk_refusals_total{proof_kind=\"porep_c2\",reason=\"stalled\"}";
    eventually(|| (daemon.metric(stalled) == 3.0).then_some(()));
    daemon.await_log("the upload has stalled");
}

#[test]
fn more_sealing_jobs_than_there_are_blocking_threads_keep_out_no_winning_post() {
    let winning = unsealed("winning-2k");
    let daemon = Home::new("scheduler.max_jobs = 1000").hold().start(ON_CPU);
    let mut request = small(1);
    request.priority = Priority::Low;
    for miner_id in 0..560 {
        request.miner_id = miner_id;
        daemon.submit(&request).unwrap();
    }
    daemon.await_jobs(560);
    daemon.assert_proves(winning, 192);
}

#[test]
fn silent_connections_leave_descriptors_for_callers_and_keys() {
    let (post, home) = (unsealed("wpost-2k"), Home::new(""));
    let daemon = home.run(&mut home.command_after("ulimit -n 256", ON_CPU));
    let connect = |_| TcpStream::connect(daemon.address.to_string()).unwrap();
    let silent = Vec::from_iter((0..270).map(connect));
    daemon.assert_proves(post, 192);
    // This returns once the daemon has closed the newest of them.
    copy(&mut &silent[269], &mut std::io::sink()).unwrap();
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_holds_up_no_job() {
    let mut home = Home::new("");
    home.listen = format!("unix://{}", home.path("socket").display());
    let mut process = home.command(ON_CPU).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
    log.find(|line| line.as_ref().unwrap().contains("listening on")).unwrap().unwrap();
    let daemon = Daemon::unread(process, home);
    let metrics = daemon.runtime.block_on(async {
        let mut client = cuzk_rpc::connect(&daemon.address).await.unwrap();
        // Each is refused with a line in the log. Together they fill the pipe and the log's queue.
        for _ in 0..6000 {
            let submit = Some(Request::new(Kind::PoRep, 99).into());
            client.prove(ProveRequest { submit }).await.unwrap();
        }
        client.get_metrics(GetMetricsRequest {}).await.unwrap().into_inner().prometheus_text
    });
    assert!(daemon.metric("cuzk_log_lines_dropped_total") > 0.0, "{metrics}");
    daemon.assert_proves(unsealed("wpost-2k"), 192);
}
