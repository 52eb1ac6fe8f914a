//! The state directory's disk stalls.

use std::time::Duration;

use cuzk_filecoin::Priority;
use cuzk_filecoin::fixtures::stock_verify;
use cuzk_rpc::proto::SubmitProofRequest;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::disks::{FOR_EVER, delay_reads, on_slow_disk};
use crate::harness::{Home, ON_CPU};
use crate::keys::small;

#[test]
fn submissions_that_are_retried_at_a_stalled_disk_leave_threads_for_a_post() {
    let ([mut sealing, post], home) = ([1, 2].map(small), Home::new("srs.preload = ['wpost-2k']"));
    sealing.priority = Priority::Normal;
    let daemon = home.run(on_slow_disk(&home, ON_CPU).env("SLOW_SYNC", "1"));
    daemon.await_log("ready");
    delay_reads(&home, FOR_EVER);
    daemon.runtime.block_on(async {
        // Tokio has 512 blocking threads.
        for _ in 0..6 {
            let client = cuzk_rpc::connect(&daemon.address).await.unwrap();
            let calls = JoinSet::from_iter((0..100).map(|_| {
                let (mut client, wire) =
                    (client.clone(), SubmitProofRequest::from(sealing.clone()));
                timeout(Duration::from_millis(700), async move { client.submit_proof(wire).await })
            }));
            assert!(!calls.join_all().await.iter().any(|call| matches!(call, Ok(Ok(_)))));
        }
    });
    let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap();
    let is_waiting = |thread: &std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("comm"))
            .is_ok_and(|name| name.starts_with("tokio"))
    };
    assert!(threads.flatten().filter(is_waiting).count() < 400);
    assert!(stock_verify(&post, &daemon.prove(&post)).unwrap());

    delay_reads(&home, Duration::ZERO);
    daemon.assert_ends_proved(&daemon.submit(&sealing).unwrap(), &sealing);
}
