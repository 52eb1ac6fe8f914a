//! Against bellperson, with no card. Both start from nothing: no circuit is cached.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bellperson::groth16::{self, Parameters};
use blstrs::{Bls12, Scalar};
use cuzk_filecoin::internal::compiled_circuit;
use cuzk_filecoin::{CircuitId, Devices};
use cuzk_gpu::Blinding;
use cuzk_peers::{arguments, print_row, statement, timed};
use cuzk_synth::Witness;

#[derive(clap::Args)]
struct Own {
    /// The circuit
    #[arg(default_value = "porep-2k")]
    circuit: CircuitId,
}

fn main() -> Result<()> {
    let (Own { circuit }, mut config, runs) = arguments();
    config.devices = Devices::Cpu;
    let (prover, statement, no_cache) =
        (config.open_prover()?, statement(circuit)?, tempfile::tempdir()?);
    println!("{circuit} on {} threads", rayon::current_num_threads());

    let (made, ours) = timed(|| {
        let compiled = compiled_circuit(no_cache.path(), circuit)?;
        anyhow::Ok((prover.development_key(&compiled, 0)?, compiled))
    });
    let (key, compiled) = made?;
    let stock_circuit = statement.stock_circuit(0)?;
    let (made, theirs) = timed(|| {
        groth16::generate_random_parameters::<Bls12, _, _>(stock_circuit, &mut rand::thread_rng())
            .map(drop)
    });
    made?;
    print_row("key", "bellperson", vec![theirs], vec![ours]);

    let mut bytes = Vec::new();
    key.write(&mut bytes)?;
    let (stock_key, loaded) =
        (Parameters::<Bls12>::read(&bytes[..], false)?, prover.load_circuit(Arc::new(compiled))?);
    let [r, s] = [3, 5].map(|small| -Scalar::from(small));
    let [mut theirs, mut by_assignment, mut by_compiled] = [(); 3].map(|()| Vec::new());
    for _ in 0..runs {
        let (expected, time) = timed(|| {
            anyhow::Ok(groth16::create_proof(statement.stock_circuit(0)?, &stock_key, r, s)?)
        });
        theirs.push(time);
        let (assigned, time) = timed(|| {
            let assignment = prover.assign(&key, statement.stock_circuit(0)?)?;
            anyhow::Ok(prover.prove(&key, &assignment, &Blinding::new(r, s))?.0)
        });
        by_assignment.push(time);
        let (native, time) = timed(|| {
            let mut witness = Witness::new();
            statement.witness(0, &mut witness);
            prover.prove_compiled(&key, &loaded, &witness, &Blinding::new(r, s))
        });
        by_compiled.push(time);
        let expected = expected?;
        ensure!(assigned? == expected && native?.0 == expected, "the proofs differ");
    }
    print_row("proof, assignment route", "bellperson", theirs.clone(), by_assignment);
    print_row("proof, compiled route", "bellperson", theirs, by_compiled);
    Ok(())
}
