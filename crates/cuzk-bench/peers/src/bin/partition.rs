//! Against supraseal-c2. Both start from the same rows in pinned memory and the same plain list of aux
//! values, with the key loaded, and have to give the same proof.

use anyhow::{Result, anyhow, ensure};
use bellperson::groth16::{Proof, prepare_verifying_key, verify_proof};
use blstrs::{Bls12, Scalar};
use cuzk_filecoin::CircuitId;
use cuzk_filecoin::internal::{compiled_circuit, key_path};
use cuzk_gpu::{Assignment, Blinding};
use cuzk_peers::{arguments, pinned, print_row, statement, timed};
use cuzk_synth::{Densities, Witness};
use rayon::prelude::*;
use supraseal_c2::SRS;

#[derive(clap::Args)]
struct Own {
    /// Its key has to be in --params
    #[arg(default_value = "porep-32g")]
    circuit: CircuitId,
}

fn main() -> Result<()> {
    let (Own { circuit }, config, runs) = arguments();
    let (prover, statement, path) =
        (config.open_prover()?, statement(circuit)?, key_path(&config.params_dir, circuit)?);
    let (key, compiled) = (prover.load_key(&path)?, compiled_circuit(&config.state_dir, circuit)?);
    let mut witness = Witness::new();
    statement.witness(0, &mut witness);
    let (assignment, srs) = std::thread::scope(|scope| {
        let srs = scope.spawn(|| SRS::try_new(path, false).map_err(|error| anyhow!("{error}")));
        (Assignment::evaluate(prover.pool(), &compiled, witness), srs.join())
    });
    let (assignment, srs) = (assignment?, srs.map_err(|_| anyhow!("supraseal-c2 panicked"))??);
    println!("{circuit}: {}", compiled.shape());

    let aux: Vec<Scalar> = assignment.witness().aux().collect();
    let [a, b, c] = [(); 3].map(|()| pinned(assignment.a().len()));
    let (a, b, c) = (a?, b?, c?);
    a.copy_from_slice(assignment.a());
    b.copy_from_slice(assignment.b());
    (&mut *c, &*a, &*b).into_par_iter().for_each(|(c, a, b)| *c = a * b);
    let (rows, inputs) = ([&*a, &*b, &*c], assignment.witness().inputs());
    let [r, s] = [3, 5].map(|small| -Scalar::from(small));

    let verifier = prepare_verifying_key(key.verifying_key());
    let is_valid = |proof: &_| verify_proof(&verifier, proof, statement.public_inputs(0));
    let (mut theirs, mut ours, mut proofs) = (Vec::new(), Vec::new(), Vec::new());
    let mut packed = Witness::new();
    for _ in 0..=runs {
        // cuzk packs the witness as it synthesises, and supraseal-c2 sorts it as it proves. So that this
        // does not favour cuzk, its time includes packing the plain list again.
        let ((), packing) = timed(|| pack(&aux, &mut packed));
        let batch = [(cuzk_gpu::ProofInput::Assigned(&assignment), &Blinding::new(r, s))];
        let (proved, proving) =
            timed(|| prover.manager().prove_unverified(&key, &batch, &false.into()));
        let (proof, _) = proved?.remove(0);
        ensure!(is_valid(&proof)?, "cuzk's proof is invalid");
        ours.push(packing + proving);
        proofs.push(proof);
    }

    // supraseal-c2 ignores its MSMs' errors, so on a card that is short of memory its proof would be wrong.
    drop(key);
    prover.manager().free_working_memory();
    for (run, proof) in proofs.into_iter().enumerate() {
        let (their_proof, time) =
            timed(|| supraseal(rows, inputs, &aux, compiled.densities(), [r, s], &srs));
        ensure!(
            their_proof == proof,
            "supraseal-c2's proof {} of {} differs from cuzk's valid one in {}, and is {}",
            run + 1,
            runs + 1,
            differing_points(&their_proof, &proof),
            if is_valid(&their_proof)? { "valid too" } else { "invalid" }
        );
        theirs.push(time);
    }
    print_row("assignments to proof", "supraseal-c2", theirs.split_off(1), ours.split_off(1));
    Ok(())
}

fn differing_points(one: &Proof<Bls12>, other: &Proof<Bls12>) -> String {
    let points = [("A", one.a != other.a), ("B", one.b != other.b), ("C", one.c != other.c)];
    let names = points.into_iter().filter_map(|(name, differs)| differs.then_some(name));
    Vec::from_iter(names).join(" and ")
}

fn pack(aux: &[Scalar], witness: &mut Witness) {
    let chunks: Vec<&[Scalar]> = aux.chunks(1 << 18).collect();
    witness.clear();
    witness.push_blocks(chunks.len(), |index, part| {
        chunks[index].iter().for_each(|&value| part.push(value))
    });
}

fn supraseal(
    [a, b, c]: [&[Scalar]; 3],
    inputs: &[Scalar],
    aux: &[Scalar],
    used: &Densities,
    [r, s]: [Scalar; 2],
    srs: &SRS,
) -> Proof<Bls12> {
    let mut proofs =
        [Proof { a: Default::default(), b: Default::default(), c: Default::default() }];
    let assignment = supraseal_c2::Assignment {
        a_aux_density: used.a_aux.words().as_ptr().cast(),
        a_aux_bit_len: aux.len(),
        a_aux_popcount: used.a_aux.count_ones(),
        b_inp_density: used.b_inputs.words().as_ptr().cast(),
        b_inp_bit_len: inputs.len(),
        b_inp_popcount: used.b_inputs.count_ones(),
        b_aux_density: used.b_aux.words().as_ptr().cast(),
        b_aux_bit_len: aux.len(),
        b_aux_popcount: used.b_aux.count_ones(),
        a: a.as_ptr(),
        b: b.as_ptr(),
        c: c.as_ptr(),
        abc_size: c.len(),
        inp_assignment_data: inputs.as_ptr(),
        inp_assignment_size: inputs.len(),
        aux_assignment_data: aux.as_ptr(),
        aux_assignment_size: aux.len(),
    };
    supraseal_c2::generate_groth16_proofs(&[assignment], &[r], &[s], &mut proofs, srs);
    let [proof] = proofs;
    proof
}
