//! Oversize input is refused quickly, and within the memory that the manual states.

use std::io::{Read, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::{Kind, Request};
use cuzk_rpc::proto::ProveRequest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::Code;

use crate::harness::{Daemon, eventually};

const MIB: usize = 1 << 20;
const BUDGET: &str = "memory.total_budget = '512MiB'";

/// The daemon's greatest resident size so far, in MiB.
fn peak_mib(daemon: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

/// Runs `calls`, which must take less than a minute and make the daemon grow by less than `most_mib`.
#[track_caller]
fn assert_bounded(daemon: &Daemon, most_mib: usize, calls: impl FnOnce()) {
    daemon.await_log("ready");
    let (idle, start) = (peak_mib(daemon), Instant::now());
    calls();
    let (grown, took) = (peak_mib(daemon) - idle, start.elapsed());
    println!("the daemon grew by {grown} MiB in {took:?}");
    assert!(grown < most_mib && took < Duration::from_secs(60), "{grown} MiB in {took:?}");
}

fn porep(vanilla_proof: impl Into<Vec<u8>>) -> Request {
    let mut request = Request::new(Kind::PoRep, 8);
    request.vanilla_proof = vanilla_proof.into();
    request
}

#[test]
fn sixty_huge_strings_are_quoted_briefly() {
    let daemon = Daemon::with(BUDGET);
    let request = porep(format!(r#"{{"SectorNum":"\n{}"}}"#, "x".repeat(10 * MIB)));
    let call = |sector_number| {
        let mut request = request.clone();
        request.sector_number = sector_number;
        daemon.try_prove(request).unwrap().error_message
    };
    // The lane's part of the budget, its room for messages twice, and a window for each call.
    assert_bounded(&daemon, 48 + 2 * 256 + 60, || {
        std::thread::scope(|scope| {
            for caller in Vec::from_iter((0..60).map(|sector| scope.spawn(move || call(sector)))) {
                let cause = caller.join().unwrap();
                assert!((1..1000).contains(&cause.len()) && !cause.contains('\n'), "{cause:.1000}");
            }
        });
    });
    assert!(daemon.log().len() < 100_000);
}

#[test]
fn empty_vanilla_proofs_are_counted_before_they_are_decoded() {
    let daemon = Daemon::with(BUDGET);
    let mut request = Request::new(Kind::WindowPost, 13);
    request.vanilla_proofs = vec![Vec::new(); 25 * MIB / 2];
    assert_bounded(&daemon, 3 * 25, || {
        assert_eq!(daemon.try_prove(request).unwrap_err().code(), Code::OutOfRange);
    });
}

#[test]
fn a_porep_of_empty_lists_is_refused_before_it_is_all_parsed() {
    let daemon = Daemon::with("memory.total_budget = '2GiB'");
    let lists = "[],".repeat(50 * MIB / 4);
    let output = BASE64_STANDARD
        .encode(format!(r#"{{"vanilla_proofs":{{"StackedDrg32GiBV1":[{lists}[]]}}}}"#));
    let request =
        porep(format!(r#"{{"SectorNum":0,"SectorSize":34359738368,"Phase1Out":"{output}"}}"#));
    // Its charge is three times its size, and the margin has its message twice.
    assert_bounded(&daemon, (3 + 2) * 50, || daemon.assert_fails(request, "over 126 partitions"));
}

/// The first `len` bytes that a client sends `daemon` to have `request` proved.
fn start_of_call(daemon: &Daemon, request: Request, len: usize) -> Vec<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    daemon.runtime.spawn(async move {
        let mut client = cuzk_rpc::connect(&address).await.unwrap();
        client.prove(ProveRequest { submit: Some(request.into()) }).await
    });
    let (mut client, _) = listener.accept().unwrap();
    let mut server = TcpStream::connect(daemon.address.to_string()).unwrap();
    let mut replies = (server.try_clone().unwrap(), client.try_clone().unwrap());
    std::thread::spawn(move || copy(&mut replies.0, &mut replies.1));
    let (mut sent, mut piece) = (Vec::new(), [0; 4096]);
    while sent.len() < len {
        let count = client.read(&mut piece).unwrap();
        server.write_all(&piece[..count]).unwrap();
        sent.extend(&piece[..count]);
    }
    sent
}

#[test]
fn a_thousand_stalled_messages_take_one_lanes_room() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let daemon = Daemon::with(BUDGET);
    let start = start_of_call(&daemon, porep(vec![0; MIB]), MIB - 50_000);
    // The rest may only follow once the daemon has sent its settings.
    let (preface, rest) = start.split_at(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len());
    let greet = |_| {
        let mut connection = TcpStream::connect(daemon.address.to_string()).unwrap();
        connection.write_all(preface).unwrap();
        connection.read_exact(&mut [0]).unwrap();
        connection
    };
    let refusals = |reason| {
        daemon
            .metric(&format!("cuzk_refusals_total{{proof_kind=\"porep_c2\",reason=\"{reason}\"}}"))
    };
    // The lane's room for messages, a window for each of its places, and on a busy host the windows of some calls that
    // are yet to be refused. All of the messages together have 950 MiB.
    assert_bounded(&daemon, 256 + 256 + 192, || {
        let connections = Vec::from_iter((0..1000).map(greet));
        connections.iter().for_each(|mut connection| connection.write_all(rest).unwrap());
        eventually(|| (refusals("too_many_calls") + refusals("stalled") == 1001.0).then_some(()));
    });
    assert!(refusals("stalled") >= 256.0);
}
