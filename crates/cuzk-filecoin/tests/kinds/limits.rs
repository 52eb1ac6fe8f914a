//! The full-size circuits on small cards. The emulated card only keeps the books here, so these tests show that
//! every plan fits and runs to its end, and nothing about the proofs.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::internal::{FOR_EXPRESS, Statement, compiled_circuit, key_path};
use cuzk_filecoin::{CircuitId, Config, Kind, Service};
use cuzk_gpu::internal::{CONTEXT_BYTES, KeyLayout, Outline, PendingWitness};
use cuzk_gpu::{Backend, Blinding, Key, LoadedCircuit, Options, ProofInput, Prover};
use cuzk_synth::Witness;

use crate::{fixture, hollow, state_dir};

const GIB: usize = 1 << 30;
/// The least card memory that cuzk promises to prove every kind in. A 10 GB RTX 3080 shows 9.64 GiB.
const FLOOR: usize = 96 * GIB / 10;

/// Runs a batch with each of the limits that `limits` gives for the least that the circuit is said to need.
fn assert_fits(name: &str, limits: impl FnOnce(usize) -> Vec<usize>) {
    assert!(std::env::var_os("EMULATED_DRY").is_some(), "this needs the emulator's dry mode");
    let id: CircuitId = name.parse().unwrap();
    let (compiled, mut witness) =
        (Arc::new(compiled_circuit(&state_dir(), id).unwrap()), Witness::new());
    let request = Fixture { sealed: false, sectors: Some(1), ..fixture(name) }.request().unwrap();
    Statement::of(&request, Some(0)).unwrap().witness(0, &mut witness);
    // There, reading a hole takes no memory.
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    hollow::write_key(file.as_file(), &compiled);

    let open = |vram_limit| {
        let mut options = Options::default();
        options.backend = Backend::Gpu(0);
        options.vram_limit = vram_limit;
        options.cache_dir = Some(state_dir().join("kernels"));
        Prover::open(options).unwrap()
    };
    let matrices = LoadedCircuit::card_bytes_for(&compiled);
    let least =
        CONTEXT_BYTES + open(None).manager().footprint(&KeyLayout::of(&compiled)).least + matrices;
    for limit in limits(least) {
        let prover = open(Some(limit));
        let blinding = Blinding::random();
        let (circuit, key) =
            (prover.load_circuit(compiled.clone()).unwrap(), prover.load_key(file.path()).unwrap());
        assert_eq!(circuit.card_bytes(), matrices);
        let count = if matches!(id.kind, Kind::PoRep | Kind::Snap) { 10 } else { 1 };
        let batch = vec![(ProofInput::Compiled(&circuit, &witness), &blinding); count];
        let proofs = prover
            .manager()
            .prove_unverified(&key, &batch, &false.into())
            .unwrap_or_else(|error| panic!("{name} in {limit}: {error}"));
        assert_eq!((proofs.len(), key.streamed_bytes() > 0), (count, id.kind != Kind::WinningPost));
        if id.kind == Kind::WindowPost {
            let overlaps = overlaps_as_a_full_partition(&prover, &key, &circuit, &witness);
            assert!(overlaps || limit < 20 * GIB, "{name} in {limit}");
        }
    }
}

/// Proves a copy of `short` as a pending witness. Returns whether the card began
/// before all of it was asked for.
fn overlaps_as_a_full_partition(
    prover: &Prover,
    key: &Key,
    circuit: &LoadedCircuit,
    short: &Witness,
) -> bool {
    let outline = Outline { inputs: short.inputs().into(), wide: short.wide().clone() };
    let mut first_asked = 0;
    let extend = &mut |witness: &mut Witness, aux: usize| {
        first_asked = aux;
        witness.push_repeats(short, 1);
        true
    };
    let pending = PendingWitness { outline: &outline, witness: &mut Witness::new(), extend };
    prover
        .manager()
        .prove_pending_unverified(key, circuit, pending, &Blinding::random(), &false.into())
        .unwrap();
    first_asked < short.aux_len()
}

fn assert_fit_the_floor(names: [&str; 3]) {
    for name in names {
        assert_fits(name, |least| {
            assert!(least + FOR_EXPRESS <= FLOOR, "{name} needs {}", least + FOR_EXPRESS);
            vec![least]
        });
    }
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, and takes minutes"]
fn dry_every_circuit_of_32_gib_fits_the_floor() {
    assert_fit_the_floor(["porep-32g", "snap-32g", "wpost-32g"]);
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, and takes minutes"]
fn long_dry_every_circuit_of_64_gib_fits_the_floor() {
    assert_fit_the_floor(["porep-64g", "snap-64g", "wpost-64g"]);
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, and takes minutes"]
fn dry_window_post_fits_the_usual_cards() {
    assert_fits("wpost-32g", |_| [11, 16, 24, 48].map(|gib| gib * GIB - FOR_EXPRESS).into());
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode"]
fn dry_winning_post_stays_within_what_is_set_aside_for_it() {
    for name in ["winning-32g", "winning-64g"] {
        assert_fits(name, |_| vec![CONTEXT_BYTES + FOR_EXPRESS]);
    }
}

#[test]
#[ignore = "needs cuda/emulator/run in its dry mode, with two cards"]
fn dry_two_cards_that_stream_from_a_file_pin_no_more_than_the_budget() {
    let id: CircuitId = "porep-32g".parse().unwrap();
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let key = File::create(key_path(dir.path(), id).unwrap()).unwrap();
    hollow::write_key(&key, &compiled_circuit(&state_dir(), id).unwrap());
    let mut config = Config::default();
    (config.params_dir, config.state_dir, config.allow_dev_keys) =
        (dir.path().into(), state_dir(), true);
    (config.vram_limit, config.memory_budget) = (Some(24 << 30), Some(4 << 30));
    // At these speeds the quickest plan keeps a vector of 4 GiB on the host.
    (config.tuning.prover.link_speed, config.tuning.direct_reads) =
        (Some(25_000_000_000), Some(true));
    let service = Service::start(config).unwrap();
    assert_eq!(service.status().cards.len(), 2);

    let ticket = service
        .submit(Fixture { sealed: false, ..fixture("porep-32g") }.request().unwrap())
        .unwrap();
    while !ticket.has_ended() {
        let pinned = service.status().pinned_bytes;
        assert!(pinned <= 4 << 30, "{pinned}");
        std::thread::sleep(Duration::from_millis(10));
    }
    ticket.wait().unwrap();
}
