//! However a card goes about a proof, it gives the CPU twin's bytes.

use std::path::Path;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_gpu::internal::{CONTEXT_BYTES, HostMemory, KeyLayout, KeySource, ProofInput, Tuning};
use cuzk_gpu::{Backend, Blinding, Error, Key, LoadedCircuit, Prover};
use cuzk_synth::CompiledCircuit;

use crate::circuits::{Mixed, Squarings};
use crate::keys::bytes_of;
use crate::{open, open_with};

fn tuned(change: impl FnOnce(&mut Tuning)) -> Prover {
    open_with(Backend::Gpu(0), |options| change(&mut options.tuning))
}

/// A batch of three with different witnesses, on both routes, with the key from a file.
fn assert_same_batch(name: &str, card: &Prover) {
    assert_same_batch_with(name, card, |file, _| card.load_key(file).unwrap());
}

/// A batch of three on both routes, with a key that `load` makes from the original's file and the circuit.
fn assert_same_batch_with(
    name: &str,
    card: &Prover,
    load: impl Fn(&Path, &CompiledCircuit) -> Key,
) {
    let (twin, file) = (open(Backend::Cpu), tempfile::NamedTempFile::new().unwrap());
    let compiled = Arc::new(CompiledCircuit::record(Mixed(0)).unwrap());
    let twins_key = twin.development_key(&compiled, 1).unwrap();
    std::fs::write(&file, bytes_of(&twins_key)).unwrap();
    let key = load(file.path(), &compiled);
    let circuit = card.load_circuit(compiled).unwrap();
    assert_eq!(circuit.card_bytes(), LoadedCircuit::card_bytes_for(circuit.compiled()));

    let [first, second, third] = [1, 2, 3].map(|seed| card.assign(&key, Mixed(seed)).unwrap());
    let blinding = Blinding::new(Scalar::from(3), -Scalar::from(5));
    let sources = [
        ProofInput::Compiled(&circuit, first.witness()),
        ProofInput::Assigned(&second),
        ProofInput::Compiled(&circuit, third.witness()),
    ];
    let proofs = card.prove_batch(&key, &sources.map(|source| (source, &blinding))).unwrap();
    for (assignment, (proof, timings)) in [&first, &second, &third].into_iter().zip(proofs) {
        assert_eq!(proof, twin.prove(&twins_key, assignment, &blinding).unwrap().0, "{name}");
        assert!(!timings.b_g2.is_zero() && !timings.h_msm.is_zero(), "{name}");
        assert_eq!(timings.key_stream.is_zero(), key.streamed_bytes() == 0, "{name}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_switch_gives_the_same_proofs() {
    type Change = fn(&mut Tuning);
    let switches: [(&str, Change); 12] = [
        ("none", |_| ()),
        ("pageable", |tuning| tuning.memory = HostMemory::Pageable),
        ("registered", |tuning| {
            (tuning.memory, tuning.free_inline) = (HostMemory::Registered, true)
        }),
        ("inside", |tuning| tuning.upload_inside_lock = true),
        ("sync", |tuning| tuning.sync_each_batch = true),
        ("plain", |tuning| (tuning.plain_witness_msms, tuning.fewest_chunks) = (true, 2)),
        ("affine", |tuning| tuning.affine_buckets = Some(true)),
        ("b_g2", |tuning| {
            (tuning.b_g2_on_cpu, tuning.gpu_threads, tuning.throttle_synthesis) = (true, 2, true)
        }),
        ("streamed b_g2", |tuning| (tuning.b_g2_on_cpu, tuning.stream_keys) = (true, true)),
        ("chunks", |tuning| tuning.fewest_chunks = 2),
        ("streamed chunks", |tuning| (tuning.stream_keys, tuning.fewest_chunks) = (true, 4)),
        ("two vectors", |tuning| (tuning.stream_keys, tuning.two_vectors) = (true, true)),
    ];
    for (name, change) in switches {
        assert_same_batch(name, &tuned(change));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_derived_key_gives_the_same_proofs_in_each_plan() {
    let resident = Tuning::default();
    let affine = Tuning { affine_buckets: Some(true), always_b_g1: true, ..Tuning::default() };
    let streamed = Tuning { stream_keys: true, fewest_chunks: 4, ..Tuning::default() };
    let two_vectors = Tuning { stream_keys: true, two_vectors: true, ..Tuning::default() };
    for tuning in [resident, affine, streamed, two_vectors] {
        let name = format!("{tuning:?}");
        let card = tuned(|own| *own = tuning);
        assert_same_batch_with(&name, &card, |original, compiled| {
            let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
            let source = card.derived_development_key(compiled, 1).unwrap();
            card.write_derived_key(&source, compiled, file, &path).unwrap();
            card.load_derived_key(original, compiled, &path).unwrap()
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_section_can_lie_partly_on_the_card() {
    let compiled = CompiledCircuit::record(Mixed(0)).unwrap();
    let layout = KeyLayout::of(&compiled);
    for (percent, fewest_chunks) in [(10, 1), (35, 2), (55, 4), (70, 2), (90, 4)] {
        let working =
            tuned(|tuning| tuning.fewest_chunks = fewest_chunks).footprint(&layout).working;
        let resident = layout.bytes() * percent / 100;
        let card = open_with(Backend::Gpu(0), |options| {
            options.vram_limit = Some(CONTEXT_BYTES + working + resident);
            options.tuning.fewest_chunks = fewest_chunks;
        });
        let key = card.development_key(&compiled, 1).unwrap();
        assert!((resident - 192..=resident).contains(&key.size_in_bytes()), "{percent}%");
        drop(key);
        assert_same_batch(&format!("{percent}%"), &card);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn affine_buckets_handle_the_edge_cases() {
    let prover = tuned(|tuning| tuning.affine_buckets = Some(true));
    crate::steps::g1_msm_handles_edge_cases(&prover);
    crate::steps::g2_msm_handles_edge_cases(&prover);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_streamed_key_is_made_checked_and_imported_like_a_resident_one() {
    let prover = tuned(|tuning| tuning.stream_keys = true);
    crate::keys::development_key_equals_the_stock_generators(&prover);
    crate::keys::each_kind_of_bad_file_has_its_own_error(&prover);
    crate::derived::derived_keys_of_small_circuits_give_bellpersons_proofs(&prover);
    crate::stand_in::proofs_equal_bellpersons_and_mistakes_are_named(&prover);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_limit_makes_a_key_stream_and_below_the_floor_names_both_sizes() {
    let (circuit, twin) = (Squarings { start: 3, count: 2000 }, open(Backend::Cpu));
    let (compiled, blinding) =
        (CompiledCircuit::record(circuit.clone()).unwrap(), Blinding::random());
    let (twins_key, file) =
        (twin.development_key(&compiled, 1).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (expected, least) = (
        twin.create_proof(circuit.clone(), &twins_key, &blinding).unwrap(),
        open(Backend::Gpu(0)).footprint(&KeyLayout::of(&compiled)).least,
    );
    std::fs::write(&file, bytes_of(&twins_key)).unwrap();
    let limited = |bytes| {
        open_with(Backend::Gpu(0), |options| options.vram_limit = Some(CONTEXT_BYTES + bytes))
    };

    let error = limited(least - 1).load_key(file.path()).unwrap_err();
    assert!(
        matches!(error, Error::CardMemory { needed, available } if [needed, available] == [least, least - 1])
    );

    let card = limited(least);
    let pinned = card.pin_key(&KeySource::open(file.path()).unwrap(), &|| ()).unwrap();
    let key = card.load_key_from(&pinned, 0, &false.into()).unwrap();
    drop(pinned);
    assert_eq!((key.size_in_bytes(), key.streamed_bytes()), (0, twins_key.size_in_bytes()));
    assert_eq!(card.create_proof(circuit.clone(), &key, &blinding).unwrap(), expected);

    // Something else takes memory that the key had counted on: here, points.
    let roomy = open_with(Backend::Gpu(0), |options| {
        options.vram_limit = Some(CONTEXT_BYTES + 2 * least);
        options.tuning.stream_keys = true;
    });
    let key = roomy.load_key(file.path()).unwrap();
    let rival = cuzk_gpu::internal::points(&roomy, &vec![expected.a; least / 96]).unwrap();
    assert_eq!(roomy.create_proof(circuit.clone(), &key, &blinding).unwrap(), expected);
    drop(rival);

    let key = card.load_key(file.path()).unwrap();
    file.as_file().set_len(100_000).unwrap();
    assert!(matches!(card.create_proof(circuit, &key, &blinding), Err(Error::KeyFile { .. })));
}
