//! What four cards of 24 GB read from their one disk, at full size. The cards are dry, so these tests count bytes and
//! show nothing about times or proofs.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cuzk_core::Stage;
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::{Streaming, compiled_circuit, derived_path, key_path};
use cuzk_filecoin::{CircuitId, Config, Kind, Request, Service};
use tempfile::TempDir;

use crate::{fixture, hollow, state_dir};

const GIB: u64 = 1 << 30;

struct Host {
    service: Service,
    _keys: TempDir,
}

impl Host {
    /// It has the keys of `circuits`, and unless `change` says otherwise, no memory to spare for pinning them.
    fn start(circuits: &[CircuitId], budget: u64, change: impl FnOnce(&mut Config)) -> Self {
        assert!(std::env::var_os("EMULATED_DRY").is_some(), "this needs the emulator's dry mode");
        let keys = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut config = Config::default();
        (config.params_dir, config.state_dir) = (keys.path().into(), state_dir());
        (config.derived_dir, config.allow_dev_keys) = (Some(keys.path().join("derived")), true);
        fs::create_dir(keys.path().join("derived")).unwrap();
        for &circuit in circuits {
            let compiled = compiled_circuit(&state_dir(), circuit).unwrap();
            let create = |path| File::create(path).unwrap();
            hollow::write_key(&create(key_path(keys.path(), circuit).unwrap()), &compiled);
            if circuit.kind == Kind::PoRep {
                hollow::write_derived_key(&create(derived_path(&config, circuit)), &compiled);
            }
        }
        (config.vram_limit, config.memory_budget) = (Some(23 * GIB), Some(budget));
        config.safety_margin = Some(0);
        let tuning = &mut config.tuning;
        (tuning.plays_cards, tuning.available_memory) =
            (NonZeroUsize::new(2), Some(Arc::new(AtomicU64::new(0))));
        (tuning.prover.link_speed, tuning.prover.disk_speed) =
            (Some(12_000_000_000), Some(3_000_000_000));
        change(&mut config);
        let service = Service::start(config).unwrap();
        assert_eq!((service.status().cards.len(), service.status().budget.bytes), (4, budget));
        Self { service, _keys: keys }
    }

    /// The GiB that are read during some `work`.
    fn gib_read(&self, name: &str, work: impl FnOnce(&Service)) -> f64 {
        let read = || -> u64 {
            self.service.status().cards.iter().map(|card| card.traffic.disk_bytes).sum()
        };
        let before = read();
        work(&self.service);
        let gib = (read() - before) as f64 / GIB as f64;
        println!("{name}: {gib:.1} GiB");
        gib
    }

    /// The GiB that are read for `count` copies of a request that come together.
    fn gib_to_prove(&self, request: &Request, count: usize) -> f64 {
        let copies = vec![request.clone(); count];
        self.gib_read(&format!("{count} of {}", request.circuit().unwrap()), |service| {
            let tickets = Vec::from_iter(copies.into_iter().map(|copy| service.submit(copy)));
            tickets.into_iter().for_each(|ticket| drop(ticket.unwrap().wait().unwrap()));
        })
    }

    /// How many cards have proved anything among the latest `partitions`.
    fn cards_used(&self, partitions: usize) -> usize {
        let spans = self.service.timeline().into_iter().rev();
        let latest = spans.filter(|span| span.stage == Stage::Prove).take(partitions);
        std::collections::BTreeSet::from_iter(latest.map(|span| span.device)).len()
    }
}

fn request(circuit: &str) -> Request {
    Fixture { sealed: false, sectors: Some(1), ..fixture(circuit) }.request().unwrap()
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, with two cards, and 16 GiB of RAM"]
fn dry_four_cards_read_once_at_a_start_and_for_a_lone_porep_and_once_for_a_queue() {
    let circuits = ["wpost-32g", "porep-32g"].map(|name| name.parse().unwrap());
    let host = Host::start(&circuits, 20 * GIB, |_| ());
    assert!(host.gib_read("a start", |service| service.preload(&circuits).unwrap()) <= 100.0);

    let porep = request("porep-32g");
    assert!(host.gib_to_prove(&porep, 1) <= 35.0);
    assert_eq!(host.cards_used(10), 1);
    assert!(host.gib_to_prove(&porep, 12) <= 12.0 * 5.0);
    assert_eq!(host.cards_used(120), 4);
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, with two cards, and 22 GiB of RAM"]
fn long_dry_four_window_posts_that_come_together_share_their_reads() {
    let host = Host::start(&["wpost-32g".parse().unwrap()], 225 * GIB / 10, |_| ());
    assert!(host.gib_to_prove(&request("wpost-32g"), 4) <= 55.0);
    assert_eq!(host.cards_used(4), 4);
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, with two cards, and 20 GiB of RAM"]
fn long_dry_memory_that_long_batches_leave_holds_a_part_of_the_key() {
    let circuit = "porep-32g".parse().unwrap();
    let host = Host::start(&[circuit], 22 * GIB, |config| {
        config.tuning.available_memory = Some(Arc::new(AtomicU64::new(22 * GIB)));
        // A busy host reads more slowly, and longer batches would then take the copy's memory.
        config.max_batch_size = NonZeroUsize::new(30);
    });
    let place = host.service.rehearse(circuit).unwrap();
    assert_eq!(place.streaming, Some(Streaming::File));
    let pinned = place.pinned_bytes as f64 / GIB as f64;
    assert!((2.0..5.0).contains(&pinned), "{pinned}");

    host.service.preload(&[circuit]).unwrap();
    let loaded = host.service.status().places.remove(0);
    assert_eq!(loaded.pinned_bytes, place.pinned_bytes);
    let streamed = (loaded.bytes - loaded.on_devices[0].1) as f64 / GIB as f64;
    let read = host.gib_to_prove(&request("porep-32g"), 1);
    assert!((0.0..1.0).contains(&(read + pinned - streamed)), "{read} of {streamed}");
}
