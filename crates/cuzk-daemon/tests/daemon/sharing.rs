//! A card and a host that other programs use too.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cuzk_filecoin::fixtures::stock_verify;
use cuzk_filecoin::internal::Streaming;
use cuzk_filecoin::{CircuitId, Config, Service};

use crate::emulated::start;
use crate::harness::{Daemon, Home, eventually};
use crate::keys::{STATE_DIR, keyed, params_dir, small};

const CARD: u64 = 8 << 30;

fn circuit(name: &str) -> CircuitId {
    keyed(name, "cpu").circuit
}

/// A daemon on one card, of which `free` bytes are free and [`leave`] can change that.
fn on_shared_card(config: &str, free: u64) -> Daemon {
    let home = Home::new(config);
    let rival = home.path("rival").display().to_string();
    start(&home, &[("FREE_BYTES", &free.to_string()), ("RIVAL", &rival)])
}

/// Has another program take all that it can of the card but `bytes`.
fn leave(daemon: &Daemon, bytes: u64) {
    let path = daemon.home.path("rival");
    fs::write(&path, format!("{}\n", CARD - bytes)).unwrap();
    eventually(|| (!path.exists()).then_some(()));
}

fn metric(daemon: &Daemon, name: &str) -> u64 {
    daemon.metric(&format!("cuzk_device_{name}{{device=\"0\"}}")) as u64
}

/// The value of a field in the last line of the log that has it.
fn logged(daemon: &Daemon, field: &str) -> u64 {
    let log = daemon.log();
    let rest = log.rsplit_once(&format!(" {field}=")).unwrap().1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn an_idle_emulated_card_gives_memory_back_and_its_key_shrinks_and_grows_as_that_is_taken_and_left()
{
    const FREE: u64 = 200_000_000;
    let daemon = on_shared_card("gpus.release_after = '1s'", FREE);
    daemon.prove(&small(1));
    let key = logged(&daemon, "bytes");
    // The circuit stays too.
    let held = eventually(|| {
        Some(FREE - metric(&daemon, "free_bytes")).filter(|&held| held < key + 2_000_000)
    });

    leave(&daemon, held + 7_500_000);
    daemon.assert_ends_proved(&daemon.submit(&small(2)).unwrap(), &small(2));
    daemon.await_log("the key streams from pinned memory");
    assert_eq!(metric(&daemon, "faults_total"), 0);

    leave(&daemon, CARD);
    eventually(|| (daemon.log().matches("the key is on the device").count() == 2).then_some(()));
    assert_eq!(logged(&daemon, "bytes"), key);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_preloaded_window_post_is_proved_on_an_emulated_card_that_another_program_has_filled() {
    const FREE: u64 = 200_000_000;
    let request = small(1);
    let config = "srs.preload = ['wpost-2k']\ngpus.release_after = '0s'\ngpus.memory_wait = '1s'";
    let daemon = on_shared_card(config, FREE);
    daemon.await_log("ready");
    let key = logged(&daemon, "bytes");
    eventually(|| (FREE - metric(&daemon, "free_bytes") < key + 18_000_000).then_some(()));
    leave(&daemon, 0);
    daemon.assert_ends_proved(&daemon.submit(&request).unwrap(), &request);
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn the_headroom_of_an_emulated_card_is_left_free_and_only_what_streams_is_pinned() {
    const FREE: u64 = 54_000_000;
    let pinned = |config: &str| {
        let daemon = on_shared_card(config, FREE);
        let id = daemon.submit(&small(1)).unwrap();
        daemon.await_log(" the key ");
        let reserved = daemon.metric("cuzk_memory_reserved_bytes{use=\"keys\"}") as u64;
        (daemon, id, reserved)
    };
    let (roomy, _, without_copy) = pinned("gpus.headroom = '0'");
    roomy.await_log("the key is on the device");
    let whole = logged(&roomy, "bytes");
    drop(roomy);

    let (daemon, id, with_copy) = pinned("gpus.headroom = '18MB'");
    daemon.await_log("the key streams from pinned memory");
    let streamed = logged(&daemon, "streamed");
    assert!((1..whole).contains(&streamed), "{streamed} of {whole}");
    assert_eq!(with_copy - without_copy, streamed);
    assert!(daemon.status().pinned_memory_bytes >= streamed);
    daemon.assert_ends_proved(&id, &small(1));
    assert!(metric(&daemon, "free_bytes") >= 18_000_000);
    // The piece in which the card's points end is read for the copy too.
    assert!((whole..whole * 51 / 50).contains(&metric(&daemon, "disk_bytes_total")));
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn eight_emulated_cards_share_one_copy_and_are_charged_nothing_more() {
    let reserved = |cards| {
        let daemon = start(&Home::new(""), &[("CARDS", cards), ("FREE_BYTES", "36000000")]);
        daemon.submit(&small(1)).unwrap();
        daemon.await_log("the key streams from pinned memory");
        daemon.metric("cuzk_memory_reserved_bytes{use=\"keys\"}")
    };
    assert_eq!(reserved("8"), reserved("1"));
}

/// A service in this process, all of whose keys stream.
fn streaming_service(change: impl FnOnce(&mut Config)) -> Service {
    let mut config = Config::default();
    config.params_dir = params_dir();
    config.state_dir = STATE_DIR.clone();
    config.allow_dev_keys = true;
    config.tuning.prover.stream_keys = true;
    change(&mut config);
    Service::start(config).unwrap()
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn of_two_keys_for_an_emulated_card_the_first_is_pinned_if_only_one_fits() {
    let [one, other] = ["wpost-2k", "wpost-8m"].map(circuit);
    for order in [[one, other], [other, one]] {
        let service = streaming_service(|config| config.memory_budget = Some(49_600_000));
        service.open(&order).unwrap();
        let sources = order.map(|circuit| service.rehearse(circuit).unwrap().streaming);
        assert_eq!(sources, [Some(Streaming::Pinned), Some(Streaming::File)]);
    }
}

#[test]
#[ignore = "needs cuda/emulator/run"]
fn a_key_for_an_emulated_card_is_pinned_whenever_the_host_can_spare_that() {
    const MARGIN: u64 = 1 << 30;
    let available = Arc::new(AtomicU64::new(MARGIN + 1_000_000));
    let service = streaming_service(|config| {
        config.safety_margin = Some(MARGIN);
        config.tuning.available_memory = Some(available.clone());
    });
    let wpost = circuit("wpost-2k");
    assert_eq!(service.rehearse(wpost).unwrap().streaming, Some(Streaming::File));
    service.evict(wpost).unwrap();

    available.store(2 * MARGIN, SeqCst);
    let traffic = || service.status().cards[0].traffic;
    let prove = |seed| {
        let before = traffic();
        let proof = service.prove(small(seed)).unwrap().proof;
        assert!(stock_verify(&small(seed), &proof).unwrap());
        (traffic().link_bytes - before.link_bytes, traffic().disk_bytes - before.disk_bytes)
    };
    // The load takes nothing of a key that streams over the link, so the key crosses once.
    let (over_link, key) = prove(1);
    assert!((key..key * 3 / 2).contains(&over_link), "{over_link} for {key}");

    available.store(MARGIN / 4, SeqCst);
    let await_source = |source| {
        eventually(|| (service.status().places[0].streaming == Some(source)).then_some(()))
    };
    await_source(Streaming::File);
    assert_eq!(prove(2).1, key);

    available.store(2 * MARGIN, SeqCst);
    await_source(Streaming::Pinned);
    assert_eq!(prove(3).1, 0);
}
