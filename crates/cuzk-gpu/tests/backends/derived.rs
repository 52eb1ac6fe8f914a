//! Derived keys: their proofs, their file, and a derivation's interruptions.

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bellperson::Circuit;
use bellperson::groth16::{self, Parameters};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::internal::{DiskNeeds, KeySource};
use cuzk_gpu::{Backend, Blinding, Error, Key, KeyProblem, Progress, Prover};
use cuzk_synth::CompiledCircuit;
use ff::Field;
use group::Group;
use parking_lot::Mutex;
use rand::SeedableRng;
use tempfile::TempDir;

use crate::circuits::{Degenerate, Preimage, Random, Squarings, Unpacking};
use crate::{open, open_with};

const SEED: u64 = 4;

/// A circuit, with a key from bellperson's generator in a file. Its trapdoor is that of the development key
/// from [`SEED`].
struct Case {
    compiled: Arc<CompiledCircuit>,
    parameters: Parameters<Bls12>,
    key: PathBuf,
    derived: PathBuf,
    dir: TempDir,
}

impl Case {
    fn new(circuit: impl Circuit<Scalar> + Clone) -> Self {
        let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(SEED);
        let [tau, alpha, beta, gamma, delta] = [(); 5].map(|()| Scalar::random(&mut rng));
        let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
        let parameters =
            groth16::generate_parameters(circuit.clone(), g1, g2, alpha, beta, gamma, delta, tau)
                .unwrap();
        let dir = TempDir::new().unwrap();
        let key = dir.path().join("key.params");
        parameters.write(std::io::BufWriter::new(File::create(&key).unwrap())).unwrap();
        let compiled = CompiledCircuit::record(circuit).unwrap().into();
        Self { compiled, parameters, key, derived: dir.path().join("key.derived"), dir }
    }

    fn derive(&self, prover: &Prover) -> Result<(), Error> {
        prover.derive_key(&self.key, &self.compiled, &self.derived)
    }

    fn load(&self, prover: &Prover) -> Result<Key, Error> {
        prover.load_derived_key(&self.key, &self.compiled, &self.derived)
    }

    fn file_from_trapdoor(&self, prover: &Prover) -> Vec<u8> {
        let path = self.dir.path().join("from-trapdoor");
        let source = prover.manager().derived_development_key(&self.compiled, SEED).unwrap();
        prover
            .manager()
            .write_derived_key(&source, &self.compiled, File::create(&path).unwrap(), &path)
            .unwrap();
        fs::read(path).unwrap()
    }

    fn partial(&self) -> PathBuf {
        self.dir.path().join("key.derived.partial")
    }

    /// Both routes give bellperson's bytes with the derived file, and a random blinding verifies.
    fn assert_proves(&self, prover: &Prover, circuit: impl Circuit<Scalar> + Clone + Send) {
        let key = self.load(prover).unwrap();
        let [r, s] = [3, 5].map(|k| Scalar::random(crate::rng()).pow_vartime([k]));
        let expected = groth16::create_proof(circuit.clone(), &self.parameters, r, s).unwrap();
        let blinding = Blinding::new(r, s);
        let assignment = prover.assign(&key, circuit.clone()).unwrap();
        assert_eq!(prover.prove(&key, &assignment, &blinding).unwrap().0, expected);
        let loaded = prover.load_circuit(self.compiled.clone()).unwrap();
        assert_eq!(
            prover.prove_compiled(&key, &loaded, assignment.witness(), &blinding).unwrap().0,
            expected
        );
    }
}

fn assert_derives(prover: &Prover, circuit: impl Circuit<Scalar> + Clone + Send) {
    let case = Case::new(circuit.clone());
    case.derive(prover).unwrap();
    assert!(fs::read(&case.derived).unwrap() == case.file_from_trapdoor(prover));
    assert!(!case.partial().exists());
    case.assert_proves(prover, circuit);
}

fn backend_of(prover: &Prover) -> Backend {
    prover.card().map_or(Backend::Cpu, |card| Backend::Gpu(card.ordinal))
}

pub fn derived_keys_of_small_circuits_give_bellpersons_proofs(prover: &Prover) {
    for (seed, rows) in (0..).zip([0, 1, 2, 6, 13, 40]) {
        assert_derives(prover, Random { seed, rows });
    }
    assert_derives(prover, Degenerate::NoAux);
    assert_derives(prover, Degenerate::NoB);
    let full = Squarings { start: 3, count: 29 };
    assert_eq!(CompiledCircuit::record(full.clone()).unwrap().shape().rows, 32);
    assert_derives(prover, full);
}

pub fn a_derivation_in_tiles_gives_the_trapdoors_file(prover: &Prover) {
    for tile in [8, 16] {
        let tiled =
            open_with(backend_of(prover), |options| options.tuning.derivation_tile = Some(tile));
        assert_derives(&tiled, Unpacking { value: 0x1234_5678_9abc, bits: 50 });
    }
}

/// Each of these would take minutes on the CPU of a small machine, or on the emulated card.
pub fn derive_large_circuits(prover: &Prover) {
    let tiled =
        open_with(backend_of(prover), |options| options.tuning.derivation_tile = Some(1 << 12));
    assert_derives(&tiled, Preimage(*b"cuzk"));
    assert_derives(prover, Squarings { start: 3, count: 2100 });
}

pub fn a_bad_derived_file_is_named_with_its_fault(prover: &Prover) {
    let case = Case::new(Unpacking { value: 5, bits: 10 });
    let good = case.file_from_trapdoor(prover);
    assert_eq!(good.len() as u64, DiskNeeds::of(&case.compiled, &case.derived).result);
    let assert_says = |result: Result<Key, Error>, cause: &str| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains("key.derived") && message.contains(cause), "{message}");
    };
    let load = |bytes: &[u8]| {
        fs::write(&case.derived, bytes).unwrap();
        case.load(prover)
    };
    let flipped = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 2;
        load(&bytes)
    };
    assert_says(case.load(prover), "is missing");
    assert_says(load(&[]), "is empty");
    assert_says(load(&good[..50]), "its header section ends at 112");
    assert_says(load(&good[..good.len() - 1]), "is cut short");
    assert_says(load(&fs::read(&case.key).unwrap()), "does not start as a derived key");
    assert_says(flipped(16), "its format is version 3");
    assert_says(flipped(30), "its header is not valid");
    assert_says(flipped(112), "block 0 of its shift section");
    assert_says(flipped(200), "block 0 of its h section");
    assert_says(flipped(good.len() - 1), "block 0 of its l section");
    (0..good.len()).step_by(97).for_each(|at| assert_says(flipped(at), ""));

    let key = load(&good).unwrap();
    assert!(matches!(key.write(Vec::new()), Err(Error::Write(_))));
    let other_key =
        KeySource::development(&case.compiled, SEED + 1, prover.manager().progress()).unwrap();
    let foreign = other_key.with_derived(&case.derived, &case.compiled).unwrap_err();
    assert!(foreign.to_string().contains("derived from another key"), "{foreign}");
}

#[test]
fn a_derived_file_is_refused_for_another_circuit_of_the_same_size() {
    let prover = open(Backend::Cpu);
    let case = Case::new(Degenerate::Scaled(2));
    case.derive(&prover).unwrap();
    let other = CompiledCircuit::record(Degenerate::Scaled(3)).unwrap();
    let refusal = prover.load_derived_key(&case.key, &other, &case.derived);
    assert!(matches!(refusal, Err(Error::KeyFile { problem: KeyProblem::Foreign(_), .. })));
    let longer = CompiledCircuit::record(Squarings { start: 0, count: 9 }).unwrap();
    assert!(matches!(
        prover.derive_key(&case.key, &longer, &case.derived),
        Err(Error::KeyMismatch { .. })
    ));
}

/// Users keep these files for good. The digest is of what the format's first version writes.
#[test]
fn the_file_format_is_stable() {
    use sha2::Digest;
    let file = Case::new(Unpacking { value: 5, bits: 10 }).file_from_trapdoor(&open(Backend::Cpu));
    assert_eq!(
        format!("{:x}", sha2::Sha256::digest(file)),
        "0da7918c766d4b649093e9a1f7ccf86678c1313cdc65c6e7a9efe72ee844a2c7"
    );
}

/// Derives in small tiles, and calls `at_step` with each share of the work that is reported.
fn derive_watched(case: &Case, at_step: impl Fn(f64) + Send + Sync + 'static) -> Result<(), Error> {
    let prover = open_with(Backend::Cpu, |options| {
        options.tuning.derivation_tile = Some(8);
        options.progress = Progress::new(move |_, share| at_step(share));
    });
    case.derive(&prover)
}

/// Ends a derivation abruptly once it has got to `stop`. Returns the share that it began from.
fn derive_until(case: &Case, stop: f64) -> f64 {
    let shares = Arc::new(Mutex::new(Vec::new()));
    let seen = shares.clone();
    let watch = move |share| {
        seen.lock().push(share);
        if share >= stop {
            std::panic::resume_unwind(Box::new("stopped"));
        }
    };
    assert!(catch_unwind(AssertUnwindSafe(|| derive_watched(case, watch))).is_err());
    assert!(!case.derived.exists());
    shares.lock()[1]
}

fn tiled_case() -> (Case, Vec<u8>) {
    let case = Case::new(Unpacking { value: 0x1234_5678_9abc, bits: 50 });
    let prover = open_with(Backend::Cpu, |options| options.tuning.derivation_tile = Some(8));
    let expected = case.file_from_trapdoor(&prover);
    (case, expected)
}

#[test]
fn an_interrupted_derivation_goes_on_where_it_was() {
    let (case, expected) = tiled_case();
    let mut reached = 0.0;
    for stop in (1..=8).map(|tenths| f64::from(tenths) / 10.0) {
        assert!(derive_until(&case, stop) >= reached, "it began again before {reached}");
        assert!(fs::read_dir(case.partial()).unwrap().count() <= 5);
        reached = stop;
    }
    derive_watched(&case, drop).unwrap();
    assert!(fs::read(&case.derived).unwrap() == expected);
}

#[test]
fn damaged_work_is_discarded_and_the_next_derivation_succeeds() {
    let (case, expected) = tiled_case();
    derive_until(&case, 0.5);
    File::create(case.partial().join("for-c")).unwrap().set_len(1 << 20).unwrap();
    let message = derive_watched(&case, drop).unwrap_err().to_string();
    assert!(message.contains("for-c") && message.contains("was discarded"), "{message}");
    derive_watched(&case, drop).unwrap();
    assert!(fs::read(&case.derived).unwrap() == expected);
}

/// A point that changes in the key file, after it has been read, is what a faulty device would look like.
#[test]
fn one_wrong_point_fails_the_check_and_nothing_is_kept() {
    let (case, _) = tiled_case();
    let good = fs::read(&case.key).unwrap();
    let first_h = 868 + case.parameters.vk.ic.len() * 96 + 4;
    let first_l = first_h + case.parameters.h.len() * 96 + 4;
    for point in [first_h, first_l - 4 - 96, first_l, first_l + 49 * 96] {
        let mut wrong = good.clone();
        wrong.copy_within(..96, point);
        fs::write(&case.key, wrong).unwrap();
        derive_until(&case, 0.92);
        fs::write(&case.key, &good).unwrap();
        assert!(matches!(derive_watched(&case, drop), Err(Error::Underived)));
        assert!(!case.derived.exists() && !case.partial().exists());
    }
}

/// Over NFS, only a lock on a plain file that is open for writing reaches other hosts.
#[test]
fn a_second_derivation_waits_for_the_first_and_takes_its_result() {
    let (case, expected) = tiled_case();
    let first = File::create(case.derived.with_added_extension("lock")).unwrap();
    first.lock().unwrap();
    std::thread::scope(|scope| {
        let second =
            scope.spawn(|| derive_watched(&case, |_| panic!("it has derived the key again")));
        std::thread::sleep(Duration::from_millis(500));
        assert!(!second.is_finished() && !case.partial().exists());
        fs::write(&case.derived, &expected).unwrap();
        drop(first);
        second.join().unwrap().unwrap();
    });
    assert!(!case.derived.with_added_extension("lock").exists());
}

#[test]
fn a_derivation_begins_no_tile_while_it_is_in_the_way() {
    let (case, expected) = tiled_case();
    let (is_in_the_way, share) = (AtomicBool::new(true), Arc::new(Mutex::new(0.0)));
    let prover = open_with(Backend::Cpu, |options| {
        let share = share.clone();
        options.tuning.derivation_tile = Some(8);
        options.progress = Progress::new(move |_, done| *share.lock() = done);
    });
    let is_asked = std::sync::Barrier::new(2);
    let first = std::sync::Once::new();
    let ask = || {
        first.call_once(|| _ = is_asked.wait());
        is_in_the_way.load(SeqCst)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            prover.manager().derive_key(&case.key, &case.compiled, &case.derived, &ask).unwrap()
        });
        is_asked.wait();
        std::thread::sleep(Duration::from_millis(300));
        let done = *share.lock();
        is_in_the_way.store(false, SeqCst);
        assert_eq!(done, 0.0);
    });
    assert!(fs::read(&case.derived).unwrap() == expected);
}
