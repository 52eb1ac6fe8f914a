//! Restarts and kills under a steady load, from a client that retries as Curio's does.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::Client;
use cuzk_rpc::proto::ProveRequest;
use tokio::runtime::Runtime;
use tonic::Status;

use crate::harness::{Daemon, Home, eventually};
use crate::keys::{keyed, small};

const ROUNDS: usize = 20;

/// Whether the server cannot have seen the call. Go's gRPC sends such a call again, without telling Curio.
pub fn was_never_sent(status: &Status) -> bool {
    let causes = format!("{status:?}");
    ["GoAway", "REFUSED_STREAM", "hyper::Error(Canceled"].iter().any(|cause| causes.contains(cause))
}

/// Calls `Prove` with no pause until there is a valid proof, and returns how many attempts failed.
pub async fn failed_attempts(client: &mut Client, request: &Request) -> usize {
    let mut failures = 0;
    loop {
        match client.prove(ProveRequest { submit: Some(request.clone().into()) }).await {
            Ok(reply) => {
                let result = reply.into_inner().result.unwrap();
                assert!(stock_verify(request, &result.proof).unwrap(), "{}", result.error_message);
                return failures;
            }
            Err(status) if was_never_sent(&status) => {}
            Err(status) => {
                println!("an attempt at {:?} has failed: {status:?}", request.priority);
                failures += 1;
            }
        }
    }
}

/// The most attempts that any sealing job, WindowPoSt and WinningPoSt lost, while `end` ended one daemon after
/// another. A small WindowPoSt at `NORMAL` stands in for sealing.
fn most_lost_attempts(end: fn(Daemon)) -> [usize; 3] {
    let loads = [
        (keyed("wpost-2k", "cpu"), Priority::Normal),
        (keyed("wpost-2k", "cpu"), Priority::High),
        (keyed("winning-2k", "cpu"), Priority::Critical),
    ];
    let (home, socket) = (Home::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = socket.local_addr().unwrap().to_string().parse().unwrap();
    let runtime = Runtime::new().unwrap();
    let client = runtime.block_on(cuzk_rpc::connect(&address)).unwrap();
    let proved = [const { AtomicUsize::new(0) }; 3];
    let is_over = AtomicBool::new(false);
    let call_steadily = |index: usize| {
        let (fixture, priority) = loads[index];
        let mut most = 0;
        for seed in (1 + index as u64..).step_by(3).take_while(|_| !is_over.load(SeqCst)) {
            let mut request = Fixture { seed, sealed: false, ..fixture }.request().unwrap();
            request.priority = priority;
            most = most.max(runtime.block_on(failed_attempts(&mut client.clone(), &request)));
            proved[index].fetch_add(1, SeqCst);
        }
        most
    };
    std::thread::scope(|scope| {
        let callers = [0, 1, 2].map(|index| scope.spawn(move || call_steadily(index)));
        for _ in 0..ROUNDS {
            let daemon = home.start_on(&socket);
            let before = proved.each_ref().map(|count| count.load(SeqCst));
            eventually(|| (0..3).all(|at| proved[at].load(SeqCst) > before[at]).then_some(()));
            end(daemon);
        }
        is_over.store(true, SeqCst);
        let _last = home.start_on(&socket);
        callers.map(|caller| caller.join().unwrap())
    })
}

#[test]
#[ignore = "takes minutes"]
fn long_graceful_restarts_fail_no_post_and_cost_sealing_one_attempt_at_most() {
    let [sealing, window, winning] = most_lost_attempts(|daemon| {
        daemon.terminate();
        assert_eq!(daemon.exit_code(), Some(0));
    });
    assert!(sealing <= 1 && window == 0 && winning == 0, "{sealing}, {window} and {winning}");
}

#[test]
#[ignore = "takes minutes"]
fn long_kills_leave_a_snap_and_a_window_post_an_attempt() {
    let [sealing, window, _] = most_lost_attempts(drop);
    assert!(sealing < 3 && window < 5, "{sealing} and {window}");
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn the_death_of_the_only_emulated_card_costs_a_call_one_attempt() {
    let request = small(1);
    let home = Home::new("");
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string().parse().unwrap();
    let runtime = Runtime::new().unwrap();
    let mut client = runtime.block_on(cuzk_rpc::connect(&address)).unwrap();
    let doomed =
        home.run(home.command_on(&socket, &["--allow-dev-keys"]).env("EMULATED_POISONED", "0"));
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| runtime.block_on(failed_attempts(&mut client, &request)));
        assert_eq!(doomed.exit_code(), Some(1));
        let _next = home.start_on(&socket);
        assert_eq!(caller.join().unwrap(), 1);
    });
}
