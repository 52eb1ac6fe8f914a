//! However a card goes about a proof, it gives the CPU twin's bytes.

use std::path::Path;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_gpu::internal::{
    CONTEXT_BYTES, HostMemory, KeyLayout, KeySource, Outline, PendingWitness, PlanChoices,
    ThirdVector, Tuning, WitnessPass,
};
use cuzk_gpu::{Backend, Blinding, Error, Key, LoadedCircuit, ProofInput, Prover};
use cuzk_synth::{CompiledCircuit, Witness};

use crate::circuits::{Blocks, Mixed, Squarings, witness_of};
use crate::keys::bytes_of;
use crate::{open, open_with};

fn tuned(change: impl FnOnce(&mut Tuning)) -> Prover {
    open_with(Backend::Gpu(0), |options| change(&mut options.tuning))
}

/// A batch of three with different witnesses, on both routes, with the key from a file.
fn assert_same_batch(name: &str, card: &Prover) {
    assert_same_batch_with(name, card, false, |file, _| card.load_key(file).unwrap());
}

/// A batch of three, on both routes unless it `is_compiled`, with a key that `load` makes from the original's file
/// and the circuit.
fn assert_same_batch_with(
    name: &str,
    card: &Prover,
    is_compiled: bool,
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
        if is_compiled {
            ProofInput::Compiled(&circuit, second.witness())
        } else {
            ProofInput::Assigned(&second)
        },
        ProofInput::Compiled(&circuit, third.witness()),
    ];
    let proofs = card
        .manager()
        .prove_unverified(&key, &sources.map(|source| (source, &blinding)), &false.into())
        .unwrap();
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
    let switches: [(&str, Change); 13] = [
        ("none", |_| ()),
        ("pageable", |tuning| tuning.memory = HostMemory::Pageable),
        ("registered", |tuning| tuning.memory = HostMemory::Registered),
        ("inside", |tuning| tuning.upload_inside_lock = true),
        ("sync", |tuning| tuning.sync_each_batch = true),
        ("plain", |tuning| (tuning.plain_witness_msms, tuning.plans.chunk_count) = (true, Some(2))),
        ("affine", |tuning| tuning.affine_buckets = Some(true)),
        ("repeats", |tuning| tuning.sums_repeats = Some(true)),
        ("b_g2", |tuning| (tuning.b_g2_on_cpu, tuning.throttle_synthesis) = (true, true)),
        ("streamed b_g2", |tuning| (tuning.b_g2_on_cpu, tuning.stream_keys) = (true, true)),
        ("chunks", |tuning| tuning.plans.chunk_count = Some(2)),
        ("streamed chunks", |tuning| {
            (tuning.stream_keys, tuning.plans.chunk_count) = (true, Some(4))
        }),
        ("two vectors", |tuning| {
            (tuning.stream_keys, tuning.plans.third_vector) = (true, Some(ThirdVector::OnHost))
        }),
    ];
    for (name, change) in switches {
        assert_same_batch(name, &tuned(change));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU to itself"]
fn alone_a_trial_is_kept_with_the_kernels_and_gives_its_memory_back() {
    let (cache, shared) = (tempfile::tempdir().unwrap(), crate::kernel_cache());
    drop(open(Backend::Gpu(0)));
    let open = || {
        open_with(Backend::Gpu(0), |options| {
            options.cache_dir = Some(cache.path().into());
            options.shipped_kernels = Some(shared.clone());
        })
    };
    let card = open();
    assert_eq!(card.manager().methods().unwrap().times, None);
    assert!(!card.manager().time_methods(1000, &|| true).unwrap());
    assert!(!card.manager().time_methods(usize::MAX, &|| false).unwrap());
    // On an emulated card, a busy host spoils most trials.
    assert!((0..200).any(|_| card.time_methods().unwrap()));
    let methods = card.manager().methods();
    assert!(methods.unwrap().times.is_some());
    assert_eq!((open().manager().methods(), card.manager().working_bytes()), (methods, 0));
    assert_same_batch("timed", &card);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn affine_additions_take_buckets_of_any_length() {
    let card = tuned(|tuning| tuning.affine_buckets = Some(true));
    crate::steps::buckets_of_any_length_are_summed(&card);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn witnesses_with_repeats_give_the_same_proofs() {
    const BLOCKS: usize = 12;
    let compiled = Arc::new(CompiledCircuit::record(Blocks(vec![0; BLOCKS])).unwrap());
    // A block that occurs twice or more has a sum for each of its values. There is room for only some of those.
    let witnesses = [0, 3, 10].map(|distinct: usize| {
        let mut witness = witness_of(Blocks((0..distinct as u64).collect()));
        witness.push_repeats(&witness_of(Mixed(20 + distinct as u64)), BLOCKS - distinct);
        witness
    });
    let blinding = Blinding::random();
    let prove = |prover: &Prover, key: &Key| {
        let circuit = prover.load_circuit(compiled.clone()).unwrap();
        let batch = witnesses
            .each_ref()
            .map(|witness| (ProofInput::Compiled(&circuit, witness), &blinding));
        Vec::from_iter(prover.prove_batch(key, &batch).unwrap().into_iter().map(Result::unwrap))
    };
    let twin = open(Backend::Cpu);
    let twins_key = twin.development_key(&compiled, 1).unwrap();
    let expected = prove(&twin, &twins_key);

    let summed = Tuning { sums_repeats: Some(true), ..Tuning::default() };
    let in_chunks = PlanChoices { chunk_count: Some(8), ..PlanChoices::default() };
    for tuning in [
        summed.clone(),
        Tuning { stream_keys: true, affine_buckets: Some(true), plans: in_chunks, ..summed },
    ] {
        let card = tuned(|own| *own = tuning);
        assert_eq!(prove(&card, &card.read_key(&bytes_of(&twins_key)[..]).unwrap()), expected);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_witness_that_arrives_in_chunks_gives_the_same_proof() {
    // With more than 64 words of columns, there is a second chunk.
    const BLOCKS: u64 = 15;
    let compiled = Arc::new(CompiledCircuit::record(Blocks(vec![0; BLOCKS as usize])).unwrap());
    let whole = witness_of(Blocks((0..BLOCKS).collect()));
    let outline = Outline { inputs: whole.inputs().into(), wide: whole.wide().clone() };
    let twin = open(Backend::Cpu);
    let twins_key = twin.development_key(&compiled, 1).unwrap();
    let blinding = Blinding::random();
    let expected = twin.create_proof(Blocks((0..BLOCKS).collect()), &twins_key, &blinding).unwrap();

    let forced = |witness_pass| Tuning {
        stream_keys: true,
        plans: PlanChoices {
            witness_pass: Some(witness_pass),
            third_vector: Some(ThirdVector::OnCard),
            ..PlanChoices::default()
        },
        ..Tuning::default()
    };
    for (tuning, parts) in
        [(Tuning::default(), 2), (forced(WitnessPass::First), 2), (forced(WitnessPass::Spread), 1)]
    {
        let card = tuned(|own| *own = tuning);
        let key = card.read_key(&bytes_of(&twins_key)[..]).unwrap();
        let circuit = card.load_circuit(compiled.clone()).unwrap();
        // Generates with seeds from `first_seed` on, and fails at call number `failing_call`.
        let prove = |witness: &mut Witness, first_seed: u64, failing_call: usize| {
            let mut calls = 0;
            let extend = &mut |witness: &mut Witness, aux: usize| {
                let blocks = aux.div_ceil(whole.aux_len() / BLOCKS as usize) as u64;
                calls += 1;
                calls != failing_call
                    && witness.generate(Blocks((first_seed..first_seed + blocks).collect())).is_ok()
            };
            let pending = PendingWitness { outline: &outline, witness, extend };
            let outcome = card.manager().prove_pending_unverified(
                &key,
                &circuit,
                pending,
                &blinding,
                &false.into(),
            );
            (outcome.map(|(proof, _)| proof), calls)
        };
        let mut witness = Witness::new();
        assert!(matches!(prove(&mut witness, 99, 0).0, Err(Error::Length(_))));
        witness.clear();
        assert!(matches!(prove(&mut witness, 0, 1).0, Err(Error::Stopped)));
        let (proof, calls) = prove(&mut witness, 0, 0);
        assert_eq!(proof.unwrap(), expected);
        assert!(calls >= parts && witness == whole, "{calls}");
    }
}

pub fn load_derived(card: &Prover, original: &Path, compiled: &CompiledCircuit) -> KeySource {
    let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
    let source = card.manager().derived_development_key(compiled, 1).unwrap();
    card.manager().write_derived_key(&source, compiled, file, &path).unwrap();
    KeySource::open(original).unwrap().with_derived(&path, compiled).unwrap()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_derived_key_gives_the_same_proofs_in_each_plan() {
    let streamed = |plans| Tuning { stream_keys: true, plans, ..Tuning::default() };
    let third = |vector| PlanChoices { third_vector: Some(vector), ..PlanChoices::default() };
    let unstaged = Some(WitnessPass::Unstaged);
    for (tuning, is_compiled) in [
        (Tuning::default(), false),
        (Tuning { affine_buckets: Some(true), always_b_g1: true, ..Tuning::default() }, false),
        (streamed(PlanChoices { chunk_count: Some(4), ..PlanChoices::default() }), false),
        (streamed(third(ThirdVector::OnHost)), false),
        (streamed(PlanChoices { witness_pass: unstaged, ..third(ThirdVector::Evaluated) }), true),
    ] {
        let name = format!("{tuning:?}");
        let card = tuned(|own| *own = tuning);
        assert_same_batch_with(&name, &card, is_compiled, |original, compiled| {
            card.manager().load_source(&load_derived(&card, original, compiled)).unwrap()
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn each_section_can_lie_partly_on_the_card_in_any_order_of_the_steps() {
    use WitnessPass::{First, Spread};
    // H is the last to stay, and is 28% of the key.
    for (
        percent,
        chunks,
        (cuts_resident_h, h_shares),
        round_len,
        witness_pass,
        prefetches,
        is_derived,
    ) in [
        (10, 1, (false, 1), 2, Spread, true, false),
        (35, 2, (true, 1), 2, Spread, false, true),
        (55, 4, (true, 1), 1, Spread, true, true),
        (70, 2, (false, 1), 2, First, true, false),
        (94, 8, (true, 1), 2, Spread, false, false),
        (90, 8, (false, 1), 1, First, false, true),
        (95, 16, (false, 12), 2, Spread, true, true),
    ] {
        let plans = PlanChoices {
            chunk_count: Some(chunks),
            cuts_resident_h: Some(cuts_resident_h),
            h_shares: Some(h_shares),
            round_len: Some(round_len),
            third_vector: Some(if is_derived {
                ThirdVector::Evaluated
            } else {
                ThirdVector::OnCard
            }),
            witness_pass: Some(witness_pass),
            prefetches: Some(prefetches),
            ..PlanChoices::default()
        };
        let card = tuned(|tuning| tuning.plans = plans);
        assert_same_batch_with(&format!("{plans:?}"), &card, is_derived, |original, compiled| {
            let source = match is_derived {
                true => load_derived(&card, original, compiled).reading_directly(),
                false => KeySource::open(original).unwrap(),
            };
            let layout = source.layout();
            let resident = layout.bytes() * percent / 100;
            let placement = card.manager().placement(
                layout,
                card.manager().footprint(layout).working + resident,
                None,
            );
            let source = match prefetches {
                true => card.manager().pin_key(&source, Some(&placement)).unwrap(),
                false => source.clone(),
            };
            let key = card.manager().load_placed(&source, placement, &false.into()).unwrap();
            assert!((resident - 192..=resident).contains(&key.size_in_bytes()), "{percent}%");
            key
        });
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_proof_names_a_bad_point_that_streams_and_can_be_stopped() {
    let circuit = Squarings { start: 3, count: 20 };
    let compiled = CompiledCircuit::record(circuit.clone()).unwrap();
    let mut bytes = bytes_of(&open(Backend::Cpu).development_key(&compiled, 1).unwrap());
    *bytes.last_mut().unwrap() ^= 1;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();

    let card = tuned(|tuning| tuning.stream_keys = true);
    let source = KeySource::open(file.path()).unwrap();
    let placement = card.manager().placement(source.layout(), 1 << 30, None);
    let key = card.manager().load_placed(&source, placement, &false.into()).unwrap();
    assert_eq!(card.manager().traffic().disk_bytes, 0);
    let assignment = card.assign(&key, circuit).unwrap();
    let batch = [(ProofInput::Assigned(&assignment), &Blinding::random())];
    let error =
        card.manager().prove_unverified(&key, &batch, &false.into()).unwrap_err().to_string();
    assert!(error.contains("point 20 of its b_g2 section is not on the curve"), "{error}");
    assert!(matches!(
        card.manager().prove_unverified(&key, &batch, &true.into()),
        Err(Error::Stopped)
    ));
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
        open(Backend::Gpu(0)).manager().footprint(&KeyLayout::of(&compiled)).least,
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
    let pinned = card.manager().pin_key(&KeySource::open(file.path()).unwrap(), None).unwrap();
    let key = card.manager().load_source(&pinned).unwrap();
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
