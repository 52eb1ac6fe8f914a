//! Really sealed sectors through a real daemon, judged by the stock verifier.

mod access;
mod bounds;
mod cards;
mod contention;
mod control;
mod curio;
mod derived;
mod disks;
mod doctor;
mod drain;
mod drivers;
mod emulated;
mod endings;
mod first_day;
mod fleet;
mod harness;
mod jobs;
mod keys;
mod missing;
mod monitoring;
mod moves;
mod refusals;
mod released;
mod reloads;
mod restarts;
mod setup;
mod sharing;
mod soak;
mod stacks;
mod state_disk;
mod threads;

use cuzk_filecoin::fixtures::{Fixture, stock_verify, stock_verify_window};

use harness::{Daemon, Home};
use keys::keyed;

fn proves(circuit: &str) {
    let fixture = keyed(circuit, "cpu");
    Daemon::with("").assert_proves(fixture, 192);
}

fn on_card(config: &str) -> Daemon {
    Home::new(config).start(&["--device", "0", "--allow-dev-keys"])
}

#[test]
fn porep() {
    proves("porep-2k");
}

#[test]
fn snap() {
    proves("snap-2k");
}

#[test]
fn winning_post() {
    proves("winning-2k");
}

#[test]
fn window_post_in_both_versions_full_and_short_on_both_routes() {
    let usual = keyed("wpost-2k", "cpu");
    let [compiled, assignment] = ["compiled", "assignment"]
        .map(|route| Daemon::with(&format!("synthesis.route = '{route}'")));
    for (registered_proof, sectors, daemon) in
        [(5, 1, &compiled), (5, 2, &assignment), (10, 1, &assignment), (10, 2, &compiled)]
    {
        daemon.assert_proves(Fixture { registered_proof, sectors: Some(sectors), ..usual }, 192);
    }
}

#[test]
fn later_partitions_of_the_older_window_post_verify_as_part_of_the_whole() {
    let (usual, daemon) = (keyed("wpost-2k", "cpu"), Daemon::with(""));
    let partition = |partition_index, sectors| {
        Fixture { registered_proof: 5, partition_index, sectors, ..usual }.request().unwrap()
    };
    let requests = [&partition(0, None), &partition(1, None), &partition(2, Some(1))];
    assert!(
        stock_verify_window(&requests, &requests.map(|request| daemon.prove(request)).concat())
            .unwrap()
    );
}

#[test]
fn partitions_sent_at_once_under_one_id_each_get_their_own_proof() {
    let (usual, daemon) = (keyed("wpost-2k", "cpu"), Daemon::with(""));
    let requests = [0, 1, 2].map(|partition_index| {
        let mut request = Fixture { partition_index, ..usual }.request().unwrap();
        (request.label, request.partition_index) = ("wdpost-1000-0-[12 0 255 7 1 2 3 4]".into(), 0);
        request
    });
    let proofs = std::thread::scope(|scope| {
        requests
            .each_ref()
            .map(|request| scope.spawn(|| daemon.prove(request)))
            .map(|call| call.join().unwrap())
    });
    for (own, request) in requests.iter().enumerate() {
        let accepted = proofs.each_ref().map(|proof| stock_verify(request, proof).unwrap());
        assert_eq!(accepted, [0, 1, 2].map(|index| index == own));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_every_kind_on_both_routes() {
    let fixtures =
        ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"].map(|circuit| keyed(circuit, "0"));
    for route in ["compiled", "assignment"] {
        let daemon = on_card(&format!("synthesis.route = '{route}'"));
        fixtures.iter().for_each(|&fixture| daemon.assert_proves(fixture, 192));
        let status = daemon.status();
        assert_eq!((status.gpus.len(), status.loaded_srs.len()), (1, 4));
        assert!(status.pinned_memory_bytes > 0);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_first_synthetic_and_non_interactive_porep() {
    let (usual, daemon) = (keyed("porep-2k", "0"), on_card(""));
    for (registered_proof, proof_len) in [(0, 192), (10, 192), (15, 14164)] {
        daemon.assert_proves(Fixture { registered_proof, ..usual }, proof_len);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_sealed_8mib_porep_and_four_partition_snap() {
    let (porep, snap, daemon) = (keyed("porep-8m", "0"), keyed("snap-8m", "0"), on_card(""));
    daemon.assert_proves(porep, 192);
    daemon.assert_proves(snap, 768);
}
