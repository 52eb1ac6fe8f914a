use std::fs;

use bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use blstrs::{Bls12, G1Projective, G2Projective, Scalar};
use cuzk_gpu::internal::{KeySource, Query};
use cuzk_gpu::{Blinding, Error, Key, Prover};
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
    let sources = [
        KeySource::open(file.path()).unwrap(),
        KeySource::development(&compiled, 1, prover.manager().progress()).unwrap(),
    ];
    let pinned = sources.each_ref().map(|source| prover.manager().pin_key(source, None).unwrap());
    fs::write(&file, &bytes_of(&key)[..2000]).unwrap();
    let load = |source: &KeySource, stop: bool| {
        prover.manager().load_placed(
            source,
            prover.manager().placement(source.layout(), usize::MAX / 2, None),
            &stop.into(),
        )
    };
    for source in pinned {
        assert!(bytes_of(&load(&source, false).unwrap()) == bytes_of(&key));
        assert!(matches!(load(&source, true), Err(Error::Stopped)));
    }
    let cut = prover.manager().pin_key(&sources[0], None).unwrap_err().to_string();
    assert!(cut.contains("cannot be read") && cut.contains(file.path().to_str().unwrap()), "{cut}");
}

pub fn a_section_that_is_left_out_serves_only_proofs_that_do_not_need_it(prover: &Prover) {
    let circuit = Squarings { start: 3, count: 10 };
    let compiled = CompiledCircuit::record(circuit.clone()).unwrap();
    let source = KeySource::development(&compiled, 1, prover.manager().progress()).unwrap();
    let [whole, part] = [source.clone(), source.without(Query::BG1)]
        .map(|source| prover.manager().load_source(&source).unwrap());
    assert_eq!(whole.size_in_bytes() - part.size_in_bytes(), 10 * 96 + 96);

    let prove =
        |key, r: u64| prover.create_proof(circuit.clone(), key, &Blinding::new(r.into(), 5.into()));
    assert_eq!(prove(&part, 0).unwrap(), prove(&whole, 0).unwrap());
    assert!(prove(&part, 1).unwrap_err().to_string().contains("without its b_g1 section"));
    assert!(matches!(part.write(Vec::new()), Err(Error::Write(_))));
}

pub fn an_infinite_delta_is_refused_from_a_file_and_from_memory(prover: &Prover) {
    let circuit = Squarings { start: 3, count: 2 };
    let good =
        groth16::generate_random_parameters::<Bls12, _, _>(circuit, &mut crate::rng()).unwrap();
    let [mut in_g1, mut in_g2] = [good.clone(), good];
    in_g1.vk.delta_g1 = G1Projective::identity().into();
    in_g2.vk.delta_g2 = G2Projective::identity().into();
    for parameters in [in_g1, in_g2] {
        let file = NamedTempFile::new().unwrap();
        parameters.write(file.as_file()).unwrap();
        for key in [prover.import_key(&parameters), prover.load_key(file.path())] {
            assert!(key.unwrap_err().to_string().contains("its δ is the point at infinity"));
        }
    }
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
