use std::fs;

use bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::{Error, Key, KeyImage, KeySource, Prover};
use cuzk_synth::CompiledCircuit;
use ff::Field;
use group::Group;
use rand::SeedableRng;
use tempfile::NamedTempFile;

use crate::circuits::{Random, Squarings};

pub fn bytes_of(key: &Key) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.write(&mut bytes).unwrap();
    bytes
}

pub fn development_key_equals_the_stock_generators(prover: &Prover) {
    let circuit = Random { seed: 1, rows: 100 };
    let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(9);
    let [tau, alpha, beta, gamma, delta] = [(); 5].map(|()| Scalar::random(&mut rng));
    let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
    let stock = groth16::generate_parameters::<Bls12, _>(
        circuit.clone(),
        g1,
        g2,
        alpha,
        beta,
        gamma,
        delta,
        tau,
    );
    let mut expected = Vec::new();
    stock.unwrap().write(&mut expected).unwrap();

    let key = prover.development_key(&CompiledCircuit::record(circuit).unwrap(), 9).unwrap();
    assert!(bytes_of(&key) == expected);
}

pub fn each_kind_of_bad_file_has_its_own_error(prover: &Prover) {
    let compiled = CompiledCircuit::record(Squarings { start: 0, count: 10 }).unwrap();
    let good = bytes_of(&prover.development_key(&compiled, 1).unwrap());
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("some.params");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        prover.load_key(&path)
    };
    let assert_says = |result: Result<Key, Error>, cause: &str| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains("some.params") && message.contains(cause), "{message}");
    };
    let with = |offset: usize, patch: &[u8]| {
        let mut bytes = good.clone();
        bytes[offset..][..patch.len()].copy_from_slice(patch);
        load(&bytes)
    };
    let (h_count, end) = (868 + 2 * 96, good.len());
    let third_h = h_count + 4 + 2 * 96;

    assert_says(prover.load_key(&path), "is missing");
    assert_says(load(&[]), "is empty");
    assert_says(load(&good[..500]), "its ic section ends at 868");
    assert_says(load(&good[..end - 1]), &format!("its b_g2 section ends at {end}"));
    assert_says(with(h_count, &[0xff; 4]), "its h section ends at");
    assert_says(with(50, &[!good[50]]), "its verifying key is not valid");
    assert_says(with(third_h + 50, &[!good[third_h + 50]]), "point 2 of its h section");
    assert_says(with(third_h, &[0; 96]), "point 2 of its h section");
    assert_says(with(third_h, &[good[third_h] | 0x80]), "point 2 of its h section");
    assert_says(with(third_h, &[&[0x40][..], &[0; 95]].concat()), "point 2 of its h section");
    assert_says(with(end - 1, &[!good[end - 1]]), "point 10 of its b_g2 section");

    let with_trailer = load(&[&good[..], &[7; 612]].concat()).unwrap();
    assert!(bytes_of(&with_trailer) == good);
}

pub fn a_key_loads_from_host_memory_unless_it_is_stopped(prover: &Prover) {
    let compiled = CompiledCircuit::record(Random { seed: 2, rows: 50 }).unwrap();
    let (key, file) =
        (prover.development_key(&compiled, 1).unwrap(), NamedTempFile::new().unwrap());
    fs::write(&file, bytes_of(&key)).unwrap();
    let images = [prover.read_key_image(file.path()), KeyImage::of(prover, &key, file.path())];
    fs::write(&file, &bytes_of(&key)[..2000]).unwrap();
    let load = |image: &KeyImage, stop: bool| {
        prover.load_key_from(KeySource::Image(image), 0, &stop.into())
    };
    for image in images.map(Result::unwrap) {
        assert!(bytes_of(&load(&image, false).unwrap()) == bytes_of(&key));
        assert!(matches!(load(&image, true), Err(Error::Stopped)));
    }
    let cut = load(&prover.read_key_image(file.path()).unwrap(), false).unwrap_err().to_string();
    assert!(cut.contains("is cut short") && cut.contains(file.path().to_str().unwrap()), "{cut}");
}

pub fn an_unconstrained_variable_is_refused(prover: &Prover) {
    struct Loose;
    impl Circuit<Scalar> for Loose {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            cs.alloc(|| "loose", || Ok(Scalar::ONE)).map(drop)
        }
    }
    let key = prover.development_key(&CompiledCircuit::record(Loose).unwrap(), 1);
    assert!(matches!(key, Err(Error::Unconstrained(0))));
}
