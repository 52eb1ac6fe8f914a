//! NI-PoRep's SnarkPack aggregation. A front checks a really sealed sector, has its partitions proved, and aggregates
//! them with the same code as a service. The partitions' proofs are of the [`StandIn`] circuit.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bellperson::groth16::aggregate::setup_fake_srs;
use blstrs::Bls12;
use cuzk_core::Fault;
use cuzk_filecoin::fixtures::{Fixture, stock_verify};
use cuzk_filecoin::internal::{Fleet, Front, Order, Proving, Statement};
use cuzk_filecoin::{Config, Error, Request};
use cuzk_gpu::{Backend, Blinding, Key, Options, Prover, Timings};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::stand_in::{StandIn, install_verifying_key};
use crate::{SERVICE_TURN, fixture, stand_in_keys_dir, state_dir};

/// The chain's number for NI-PoRep at 2 KiB.
const NON_INTERACTIVE: u64 = 15;

/// A fleet that proves each partition on the CPU as soon as it is ordered.
struct LocalFleet {
    prover: Prover,
    key: Key,
}

impl Fleet for LocalFleet {
    fn check_reachable(&self) -> Result<(), Error> {
        Ok(())
    }

    fn order(&self, share: Request, partition: usize) -> Result<Box<dyn Order>, Error> {
        let statement = Statement::of(&share, Some(partition))?;
        let circuit = StandIn { inputs: statement.public_inputs(partition), aux: 1 };
        let mut bytes = Vec::new();
        self.prover
            .create_proof(circuit, &self.key, &Blinding::random())?
            .write(&mut bytes)
            .unwrap();
        Ok(Box::new(FinishedOrder(bytes)))
    }
}

struct FinishedOrder(Vec<u8>);

impl Order for FinishedOrder {
    fn worker(&self) -> String {
        "stand-in".into()
    }

    fn prove(&self, _: &AtomicBool) -> Result<(Vec<u8>, Timings), Fault<Error>> {
        Ok((self.0.clone(), Timings::default()))
    }
}

/// A front whose keys, and the stock verifier's, are for a stand-in of the circuit of `statement`.
fn start_front(statement: &Statement) -> Front {
    let parameters = StandIn { inputs: statement.public_inputs(0), aux: 1 }.parameters();
    install_verifying_key(statement.circuit(), &parameters.vk);
    let most_proofs = statement.partitions().next_power_of_two();
    let srs = setup_fake_srs::<Bls12, _>(&mut ChaCha8Rng::seed_from_u64(2), most_proofs);
    let srs_path = stand_in_keys_dir().join("v28-fil-inner-product-v1.srs");
    srs.write(&mut File::create(srs_path).unwrap()).unwrap();

    let mut options = Options::default();
    options.backend = Backend::Cpu;
    let prover = Prover::open(options).unwrap();
    let key = prover.import_key(&parameters).unwrap();

    let mut config = Config::default();
    config.params_dir = stand_in_keys_dir();
    config.state_dir = state_dir();
    config.allow_dev_keys = true;
    Front::start(config, Arc::new(LocalFleet { prover, key })).unwrap()
}

#[test]
fn the_stock_verifier_accepts_an_aggregate_for_its_own_sector_only() {
    let _turn = SERVICE_TURN.lock();
    let [request, other_sector] = [1, 2].map(|seed| {
        Fixture { registered_proof: NON_INTERACTIVE, seed, ..fixture("porep-2k") }
            .request()
            .unwrap()
    });
    let statement = Statement::new(&request).unwrap();
    // The aggregate pads them to 16.
    assert_eq!(statement.partitions(), 13);

    let front = start_front(&statement);
    let proof = front.submit(request.clone()).unwrap().wait().unwrap().proof;
    assert_eq!(proof.len(), 14_164);
    assert!(stock_verify(&request, &proof).unwrap());
    assert!(!stock_verify(&other_sector, &proof).unwrap());
}
