//! A daemon that is told to stop answers connections and proves PoSts until it exits, whatever is under way.

use std::io::{Read, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::Address;
use cuzk_rpc::proto::{AwaitProofResponse, ProveRequest};
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use crate::curio::was_never_sent;
use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::jobs::cancel;
use crate::keys::{keyed, small};

type Call = JoinHandle<Result<AwaitProofResponse, Status>>;

fn start_call(daemon: &Daemon, address: Address, request: &Request) -> Call {
    let call = ProveRequest { submit: Some(request.clone().into()) };
    daemon.runtime.spawn(async move {
        let mut client = cuzk_rpc::connect(&address).await.unwrap();
        loop {
            match client.prove(call.clone()).await {
                Err(status) if was_never_sent(&status) => {}
                reply => return Ok(reply?.into_inner().result.unwrap()),
            }
        }
    })
}

#[track_caller]
fn assert_proved(daemon: &Daemon, call: Call, request: &Request) {
    let result = daemon.runtime.block_on(call).unwrap().unwrap();
    assert!(stock_verify(request, &result.proof).unwrap(), "{}", result.error_message);
}

/// An address that leads to `server`. While `is_slow` is set, each client can send 64 KiB a second.
pub fn slow_relay(server: &Address, is_slow: Arc<AtomicBool>) -> Address {
    let (relay, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_string());
    let address = relay.local_addr().unwrap().to_string().parse().unwrap();
    std::thread::spawn(move || {
        for client in relay.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(&server).unwrap());
            let is_slow = is_slow.clone();
            std::thread::spawn(move || pass_on(&client, &server, &is_slow));
        }
    });
    address
}

fn pass_on(mut client: &TcpStream, mut server: &TcpStream, is_slow: &AtomicBool) {
    std::thread::scope(|scope| {
        scope.spawn(move || {
            copy(&mut server, &mut client).ok();
            client.shutdown(Shutdown::Write).ok();
        });
        while copy(&mut client.take(16 << 10), &mut server).is_ok_and(|len| len > 0) {
            if is_slow.load(SeqCst) {
                sleep(Duration::from_millis(250));
            }
        }
        server.shutdown(Shutdown::Write).ok();
    });
}

/// A call whose message takes more than five minutes to arrive, until `is_slow` is cleared.
struct SlowUpload {
    request: Request,
    call: Call,
    is_slow: Arc<AtomicBool>,
}

impl SlowUpload {
    /// Returns once the call has a place in `lane`.
    fn start(daemon: &Daemon, priority: Priority, lane: &str) -> Self {
        let mut request = small(1);
        // A WindowPoSt does not read this field, but it travels.
        (request.comm_d_new, request.priority) = (vec![7; 24 << 20], priority);
        let is_slow = Arc::new(AtomicBool::new(true));
        let address = slow_relay(&daemon.address, is_slow.clone());
        let call = start_call(daemon, address, &request);
        let waiting = format!("cuzk_waiting_calls{{lane=\"{lane}\"}}");
        eventually(|| (daemon.metric(&waiting) == 1.0).then_some(()));
        Self { request, call, is_slow }
    }
}

fn tell_to_stop(daemon: &Daemon) {
    daemon.terminate();
    daemon.await_log("stopping once");
}

#[test]
fn a_slow_sealing_upload_is_ended_and_the_next_daemon_proves_a_post() {
    let (post, home) = (small(2), Home::new(""));
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = home.start_on(&socket);
    let upload = SlowUpload::start(&first, Priority::Low, "background");
    tell_to_stop(&first);
    let refusal = first.runtime.block_on(upload.call).unwrap().unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "the daemon is stopping"));
    assert_eq!(first.exit_code(), Some(0));
    assert!(stock_verify(&post, &home.start_on(&socket).prove(&post)).unwrap());
}

#[test]
fn connections_are_answered_during_a_posts_slow_upload_and_it_is_proved() {
    let daemon = Daemon::with("");
    let upload = SlowUpload::start(&daemon, Priority::High, "deadline");
    tell_to_stop(&daemon);
    let other = small(2);
    assert!(stock_verify(&other, &daemon.prove(&other)).unwrap());
    upload.is_slow.store(false, SeqCst);
    assert_proved(&daemon, upload.call, &upload.request);
    assert_eq!(daemon.exit_code(), Some(0));
}

#[test]
fn a_winning_post_that_does_not_end_keeps_out_no_post_and_costs_sealing_no_more_attempts() {
    let winning = Fixture { sealed: false, ..keyed("winning-2k", "cpu") }.request().unwrap();
    let (post, mut sealing, home) = (small(1), small(2), Home::new(""));
    sealing.priority = Priority::Normal;
    // The compiled circuit is a pipe that nobody writes to.
    mkfifoat(CWD, home.path("circuits/winning-2k.r1cs"), Mode::RWXU).unwrap();
    let daemon = home.start(ON_CPU);
    let id = daemon.submit(&winning).unwrap();
    tell_to_stop(&daemon);
    let sealing = start_call(&daemon, daemon.address.clone(), &sealing);
    daemon.await_log("a call waits: the daemon is stopping");

    let rounds = || daemon.log().matches("accepting connections again").count();
    let before = rounds();
    eventually(|| (rounds() > before).then_some(()));
    assert_proved(&daemon, start_call(&daemon, daemon.address.clone(), &post), &post);
    assert!(!sealing.is_finished());

    std::fs::write(home.path("circuits/winning-2k.r1cs"), "").unwrap();
    // This only saves the proof's time. The daemon may have made it, and gone.
    cancel(&daemon, &id).ok();
    assert_eq!(daemon.runtime.block_on(sealing).unwrap().unwrap_err().code(), Code::Unavailable);
    assert_eq!(daemon.exit_code(), Some(0));
}

#[test]
#[ignore = "takes a minute"]
fn long_connections_are_answered_for_as_long_as_a_window_post_takes() {
    let (requests, daemon) = ([1, 2].map(small), Home::new("").hold().start(ON_CPU));
    let first = start_call(&daemon, daemon.address.clone(), &requests[0]);
    daemon.await_jobs(1);
    tell_to_stop(&daemon);
    for _ in 0..60 {
        sleep(Duration::from_secs(1));
        daemon.await_jobs(1);
    }
    let second = start_call(&daemon, daemon.address.clone(), &requests[1]);
    daemon.await_jobs(2);
    daemon.home.release();
    assert_proved(&daemon, first, &requests[0]);
    assert_proved(&daemon, second, &requests[1]);
    assert_eq!(daemon.exit_code(), Some(0));
}
