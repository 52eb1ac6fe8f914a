//! Every check runs twice: on the CPU twin, and, when ignored tests are asked for, on a card.

mod batch_plans;
mod circuits;
mod derived;
mod embedding;
mod keys;
mod plans;
mod proofs;
mod stand_in;
mod steps;

use std::path::PathBuf;

use cuzk_gpu::{Backend, Blinding, Options, Prover};
use cuzk_synth::CompiledCircuit;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn open(backend: Backend) -> Prover {
    open_with(backend, |_| ())
}

fn open_with(backend: Backend, change: impl FnOnce(&mut Options)) -> Prover {
    // Tests run in parallel, and the first to open the card fills the cache for the others.
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut options = Options::default();
    options.backend = backend;
    options.cache_dir = Some(kernel_cache());
    change(&mut options);
    Prover::open(options).unwrap()
}

fn kernel_cache() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("state/kernels")
}

fn rng() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(7)
}

macro_rules! on_both_backends {
    ($($module:ident::$check:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $check() {
                crate::$module::$check(&crate::open(cuzk_gpu::Backend::Cpu));
            })*
        }
        mod gpu {
            $(#[test]
            #[ignore = "needs an NVIDIA GPU"]
            fn $check() {
                crate::$module::$check(&crate::open(cuzk_gpu::Backend::Gpu(0)));
            })*
        }
    };
}

on_both_backends!(
    steps::g1_msm_handles_edge_cases,
    steps::g2_msm_handles_edge_cases,
    steps::an_msm_without_its_zeros_takes_any_range_in_any_shares,
    steps::multiples_are_those_of_the_generator,
    steps::ntt_evaluates_the_polynomial,
    steps::quotient_divides_by_the_vanishing_polynomial,
    steps::slope_multiplies_each_coefficient_by_its_degree,
    derived::derived_keys_of_small_circuits_give_bellpersons_proofs,
    derived::a_derivation_in_tiles_gives_the_trapdoors_file,
    derived::a_bad_derived_file_is_named_with_its_fault,
    proofs::both_s_and_t_blind_a_proof_without_b_in_g1,
    proofs::sha256_proof_equals_bellpersons,
    proofs::dense_proof_equals_bellpersons,
    proofs::random_proofs_equal_bellpersons,
    proofs::concurrent_workers_get_their_own_proofs,
    proofs::a_key_for_another_circuit_is_refused,
    proofs::the_calls_for_one_proof_return_none_that_is_invalid,
    stand_in::proofs_equal_bellpersons_and_mistakes_are_named,
    stand_in::msms_and_transforms_take_natural_order_and_check_their_lengths,
    embedding::each_input_of_a_batch_has_its_own_result,
    embedding::a_key_from_a_reader_gives_bellpersons_proof,
    embedding::bases_serve_many_msms,
    embedding::freed_memory_comes_back_for_the_next_proof,
    embedding::proofs_from_rayons_threads_finish,
    keys::development_key_equals_the_stock_generators,
    keys::each_kind_of_bad_file_has_its_own_error,
    keys::a_key_loads_from_host_memory_unless_it_is_stopped,
    keys::a_section_that_is_left_out_serves_only_proofs_that_do_not_need_it,
    keys::an_infinite_delta_is_refused_from_a_file_and_from_memory,
    keys::an_unconstrained_variable_is_refused,
);

#[test]
#[ignore = "needs an NVIDIA GPU, and is too large for the emulator"]
fn large_steps_match_the_cpu_twin() {
    for is_first_candidate in [false, true] {
        let card = open_with(Backend::Gpu(0), |options| {
            options.tuning.affine_buckets = Some(is_first_candidate);
            options.tuning.short_passes = Some(is_first_candidate);
        });
        steps::large_steps_match(&card, &open(Backend::Cpu));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and is too large for the emulator"]
fn large_circuits_derive_on_the_card() {
    derived::derive_large_circuits(&open(Backend::Gpu(0)));
}

#[test]
#[ignore = "takes several minutes of CPU time"]
fn long_large_circuits_derive_on_the_cpu() {
    derived::derive_large_circuits(&open(Backend::Cpu));
}

/// Other tests would take memory from the same card.
#[test]
#[ignore = "needs an NVIDIA GPU to itself"]
fn alone_500_proofs_leave_the_cards_free_memory_as_the_tenth_did() {
    let prover = open(Backend::Gpu(0));
    let circuit = |start| circuits::Squarings { start, count: 100 };
    let key = prover.development_key(&CompiledCircuit::record(circuit(0)).unwrap(), 1).unwrap();
    let free_after = Vec::from_iter((2..502).map(|start| {
        prover
            .prove(&key, &prover.assign(&key, circuit(start)).unwrap(), &Blinding::random())
            .unwrap();
        prover.free_card_bytes().unwrap()
    }));
    assert_eq!(free_after[499], free_after[9]);
}

#[test]
fn a_card_that_is_not_there_is_an_error() {
    let mut options = Options::default();
    options.backend = Backend::Gpu(999);
    assert!(matches!(Prover::open(options), Err(cuzk_gpu::Error::Unusable(_))));
}
