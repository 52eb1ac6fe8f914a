//! Bad requests, bad keys, sockets and signals.

use std::fs;
use std::process::Command;

use cuzk_filecoin::{Kind, Request};
use cuzk_gpu::Backend::Cpu;
use cuzk_rpc::proto::SubmitProofRequest;
use filecoin_proofs_api::RegisteredPoStProof::StackedDrgWindow2KiBV1_2;

use crate::harness::{Daemon, command, keyed, params_dir};

fn window_key_name() -> String {
    format!("v28-{}.params", StackedDrgWindow2KiBV1_2.circuit_identifier().unwrap())
}

#[test]
fn bad_requests_are_refused_before_any_key_loads_and_the_daemon_goes_on() {
    let (fixture, daemon) = (keyed("wpost-2k", Cpu), Daemon::on(Cpu, &[]));
    daemon.assert_fails(SubmitProofRequest::default(), "proof_kind 0 is not a kind");
    daemon.assert_fails(Request::new(Kind::Snap, 99), "registered_proof 99 is unknown");
    let mut largest = Request::new(Kind::PoRep, 8);
    largest.vanilla_proof = vec![b'x'; 255 << 20];
    daemon.assert_fails(largest, "not a JSON object");
    let mut wrong = fixture.request().unwrap();
    wrong.randomness[0] ^= 1;
    daemon.assert_fails(wrong, "other nodes than the randomness selects");
    assert_eq!(daemon.status().loaded_srs, []);

    daemon.assert_proves(fixture, 192);
    let status = daemon.status();
    assert_eq!((status.total_proofs_completed, status.total_proofs_failed), (1, 3));
    assert_eq!(
        Vec::from_iter(status.loaded_srs.iter().map(|key| (&*key.circuit_id, key.ref_count))),
        [("wpost-2k", 0)]
    );
    let queues =
        status.queues.iter().map(|queue| (&*queue.proof_kind, queue.pending + queue.in_progress));
    assert_eq!(
        Vec::from_iter(queues),
        [("porep-c2", 0), ("snap-update", 0), ("window-post", 0), ("winning-post", 0)]
    );
}

#[test]
fn a_bad_key_fails_its_request_by_name_and_the_directory_is_left_alone() {
    let (fixture, name, dir) =
        (keyed("wpost-2k", Cpu), window_key_name(), tempfile::tempdir().unwrap());
    let (request, good) = (fixture.request().unwrap(), fs::read(params_dir().join(&name)).unwrap());
    let daemon =
        Daemon::start(dir.path(), &["-l", "127.0.0.1:0", "--device", "cpu", "--allow-dev-keys"]);
    daemon.assert_fails(request.clone(), &format!("{name} is missing"));

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    // The same points under other counts: the first of `a` becomes the last of `l`.
    let mut other_circuit = good.clone();
    let count_at = |at: usize| u32::from_be_bytes(good[at..at + 4].try_into().unwrap());
    let next = |at: usize| at + 4 + 96 * count_at(at) as usize;
    let (l, a) = (next(next(864)), next(next(next(864))));
    other_circuit[l..l + 4].copy_from_slice(&(count_at(l) + 1).to_be_bytes());
    other_circuit[a..a + 4].copy_from_slice(&(count_at(a) - 1).to_be_bytes());
    other_circuit[a..a + 100].rotate_left(4);

    for (content, cause) in [
        (&[][..], "is empty"),
        (&good[..9000], "is cut short"),
        (&flipped, "is damaged"),
        (&other_circuit, "does not fit wpost-2k"),
    ] {
        fs::write(dir.path().join(&name), content).unwrap();
        daemon.assert_fails(request.clone(), &format!("{name} {cause}"));
    }
    fs::write(dir.path().join(&name), good).unwrap();
    daemon.assert_proves(fixture, 192);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_development_key_is_refused_unless_it_is_allowed() {
    let (fixture, dir) = (keyed("wpost-2k", Cpu), tempfile::tempdir().unwrap());
    let (arguments, refusal) = (
        ["-l", "127.0.0.1:0", "--device", "cpu"],
        format!("{} is not Filecoin's", window_key_name()),
    );
    Daemon::start(&params_dir(), &arguments).assert_fails(fixture.request().unwrap(), &refusal);

    let config = dir.path().join("cuzk.toml");
    fs::write(&config, "srs.preload = ['wpost-2k']").unwrap();
    let start = command(&params_dir(), &arguments).arg("-c").arg(config).output().unwrap();
    assert!(!start.status.success() && String::from_utf8_lossy(&start.stderr).contains(&refusal));
}

#[test]
fn a_job_above_the_budget_fails_with_both_sizes() {
    let (fixture, config) = (keyed("wpost-2k", Cpu), tempfile::NamedTempFile::new().unwrap());
    fs::write(&config, "memory.total_budget = '1KiB'").unwrap();
    let daemon = Daemon::on(Cpu, &["-c", config.path().to_str().unwrap()]);
    daemon.assert_fails(fixture.request().unwrap(), "bytes of memory, and the budget is 1024");
}

#[test]
fn a_unix_socket_is_served_kept_from_a_second_daemon_and_reused_after_a_crash() {
    let (fixture, dir) = (keyed("wpost-2k", Cpu), tempfile::tempdir().unwrap());
    let socket = dir.path().join("run/cuzk.sock");
    let arguments =
        ["-l", &format!("unix://{}", socket.display()), "--device", "cpu", "--allow-dev-keys"];
    let first = Daemon::start(&params_dir(), &arguments);
    let second = command(&params_dir(), &arguments).output().unwrap();
    assert!(
        !second.status.success()
            && String::from_utf8_lossy(&second.stderr).contains("cannot listen on")
    );
    first.assert_proves(fixture, 192);
    drop(first);

    let mut third = Daemon::start(&params_dir(), &arguments);
    assert_eq!(third.status().total_proofs_completed, 0);
    assert!(
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill -TERM {}", third.process.id()))
            .status()
            .unwrap()
            .success()
    );
    assert!(third.process.wait().unwrap().success());
    assert!(!socket.exists());
}
