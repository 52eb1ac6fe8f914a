//! `doctor` and readiness, for fronts and workers.

use cuzk_filecoin::internal::key_path;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::nats::Nats;
use crate::doctor::own_keys;
use crate::harness::{Home, eventually, outcome};
use crate::keys::small;

#[test]
#[ignore = "needs nats-server"]
fn a_front_is_ready_and_proves_only_once_a_worker_takes_its_circuits() {
    let (_keys, nats) = (small(1), Nats::start(&[]));
    let home = nats.front_home("srs.preload = ['wpost-2k']");
    let front = home.start(&["--allow-dev-keys", "--http", "127.0.0.1:0"]);
    eventually(|| {
        (front.get("/readyz") == (503, "no worker takes wpost-2k\n".into())).then_some(())
    });
    let doctor = |more: &[&str]| {
        outcome(&mut home.command(&[&["doctor", "--allow-dev-keys"], more].concat()))
    };
    let (passed, text) = doctor(&[]);
    assert!(passed && text.contains("checked as a fleet's front"), "{text}");
    assert!(!doctor(&["--prove"]).0);

    let mut workers_home = Home::new("");
    own_keys(&mut workers_home);
    let _worker = nats.worker_in(workers_home);
    front.await_log("ready");
    let (passed, text) = doctor(&["--prove"]);
    assert!(passed && text.contains("proved on the fleet"), "{text}");
    front.prove(&small(1));
    front.await_log(&format!("on=\"{}:", rustix::system::uname().nodename().to_str().unwrap()));
}

#[test]
#[ignore = "needs nats-server"]
fn a_sealing_key_that_no_worker_has_is_named_and_stops_no_post() {
    let (request, nats) = (small(1), Nats::start(&[]));
    let config = "srs.preload = ['snap-64g', 'wpost-2k']";
    let worker = nats.worker_in(Home::new(config));
    worker.await_log("ready");
    let front = nats.front(config);
    assert_eq!(front.metric("cuzk_key_unusable{circuit=\"snap-64g\"}"), 1.0);
    assert_eq!(front.prove(&request).len(), 192);
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_proves_posts_while_it_preloads_a_sealing_key() {
    let (request, nats) = (small(1), Nats::start(&[]));
    let mut home = Home::new("srs.preload = ['snap-2k']");
    // Any key will do, since the preload never gets past the circuit: a pipe that nobody writes to.
    let any_key = own_keys(&mut home);
    std::fs::copy(any_key, key_path(&home.params, "snap-2k".parse().unwrap()).unwrap()).unwrap();
    mkfifoat(CWD, home.path("circuits/snap-2k.r1cs"), Mode::RWXU).unwrap();
    let (front, worker) = (nats.front(""), nats.worker_in(home));
    assert_eq!(front.prove(&request).len(), 192);
    assert!(!worker.log().contains("ready"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_whose_post_key_cannot_be_preloaded_exits_with_the_cause() {
    let nats = Nats::start(&[]);
    let (code, log) = nats.worker_in(Home::new("srs.preload = ['winning-64g']")).end();
    assert!(
        code == Some(1) && log.contains("cannot preload") && log.contains("is missing"),
        "{log}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn doctor_fails_a_worker_whose_password_is_wrong() {
    let nats = Nats::start(&["--user", "u", "--pass", "p"]);
    let mut home =
        Home::new(&format!("fleet = {{ url = '{}', user = 'u', password = 'q' }}", nats.url()));
    own_keys(&mut home);
    let (passed, text) =
        outcome(&mut home.command(&["doctor", "--allow-dev-keys", "--device", "cpu"]));
    assert!(
        !passed && text.contains("fleet's worker") && text.contains("authorization violation"),
        "{text}"
    );
}
