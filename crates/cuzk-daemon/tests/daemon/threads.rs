//! Other programs of the daemon's user take all the threads that it may have.

use std::fs;
use std::process::Command;

use crate::harness::{Home, ON_CPU};
use crate::keys::small;

#[test]
fn a_first_job_that_gets_no_thread_fails_with_that_cause_and_the_next_is_proved() {
    let (request, home) = (small(1), Home::new(""));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/no_threads.c");
    let (library, limit) = (home.path("no_threads.so"), home.path("limit"));
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library);
    assert!(compiler.status().unwrap().success());
    let daemon =
        home.run(home.command(ON_CPU).env("LD_PRELOAD", library).env("NO_THREADS", &limit));
    // Its refusal shows that the daemon has started, and opens no key.
    let mut empty = request.clone();
    empty.vanilla_proofs.clear();
    assert!(daemon.try_prove(empty).ok().is_none_or(|result| result.proof.is_empty()));

    fs::write(&limit, "").unwrap();
    daemon.assert_fails(request.clone(), "Resource temporarily unavailable");
    fs::remove_file(&limit).unwrap();
    daemon.assert_ends_proved(&daemon.submit(&request).unwrap(), &request);
}
