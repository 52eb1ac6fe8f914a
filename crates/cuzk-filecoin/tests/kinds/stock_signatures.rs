//! The service's calls that have the Filecoin crates' signatures, judged by the stock verifier. The witnesses are the
//! kinds' own, and the matrices and keys are the stand-in circuit's.

use cuzk_filecoin::filecoin_proofs_api::RegisteredPoStProof::*;
use cuzk_filecoin::filecoin_proofs_api::{PartitionProofBytes, RegisteredUpdateProof};
use cuzk_filecoin::fixtures::{Fixture, stock_verify, stock_verify_window};
use cuzk_filecoin::internal::Statement;
use cuzk_filecoin::{Config, Devices, ErrorCode, Request, Service};
use tempfile::TempDir;

use crate::stand_in::write_stand_in;
use crate::{SERVICE_TURN, fixture, unsealed};

const PROVER_ID: [u8; 32] = [1; 32];

/// A service with a key for the circuit of `request`, and room for one job.
fn service_for(request: &Request) -> (Service, TempDir) {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    write_stand_in(&Statement::new(request).unwrap(), dir.path());
    let mut config = Config::default();
    config.devices = Devices::Cpu;
    config.params_dir = dir.path().into();
    config.state_dir = dir.path().into();
    config.allow_dev_keys = true;
    config.scheduler.max_jobs = 1;
    (Service::start(config).unwrap(), dir)
}

fn array(bytes: &[u8]) -> [u8; 32] {
    bytes.try_into().unwrap()
}

/// A WindowPoSt of five sectors, two to a partition.
fn window_partitions(registered_proof: u64) -> [Request; 3] {
    [(0, 2), (1, 2), (2, 1)].map(|(partition_index, sectors)| {
        let sectors = Some(sectors);
        Fixture { registered_proof, partition_index, sectors, sealed: false, ..fixture("wpost-2k") }
            .request()
            .unwrap()
    })
}

fn all_sectors(partitions: &[Request]) -> Vec<Vec<u8>> {
    partitions.iter().flat_map(|partition| partition.vanilla_proofs.clone()).collect()
}

#[test]
fn a_snap_is_accepted() {
    let _turn = SERVICE_TURN.lock();
    let request = unsealed("snap-2k");
    let (service, _dir) = service_for(&request);
    let proof = service.generate_empty_sector_update_proof_with_vanilla(
        RegisteredUpdateProof::StackedDrg2KiBV1,
        request.vanilla_proofs.iter().cloned().map(PartitionProofBytes).collect(),
        array(&request.comm_r_old),
        array(&request.comm_r_new),
        array(&request.comm_d_new),
    );
    assert!(stock_verify(&request, &proof.unwrap().0).unwrap());
}

#[test]
fn a_winning_post_is_accepted_and_a_window_type_is_refused() {
    let _turn = SERVICE_TURN.lock();
    let request = unsealed("winning-2k");
    let (service, _dir) = service_for(&request);
    let prove = |proof_type| {
        service.generate_winning_post_with_vanilla(
            proof_type,
            &array(&request.randomness),
            PROVER_ID,
            &request.vanilla_proofs,
        )
    };
    let [(proof_type, proof)] = prove(StackedDrgWinning2KiBV1).unwrap().try_into().unwrap();
    assert_eq!(proof_type, StackedDrgWinning2KiBV1);
    assert!(stock_verify(&request, &proof).unwrap());
    let error = prove(StackedDrgWindow2KiBV1_2).unwrap_err();
    assert!(
        error.to_string().contains("StackedDrgWindow2KiBV1_2 is not a proof type of"),
        "{error}"
    );
}

#[test]
fn a_window_post_is_accepted_whole_and_by_partitions() {
    let _turn = SERVICE_TURN.lock();
    // Only the older type's challenges depend on the partition.
    for (number, proof_type) in [(5, StackedDrgWindow2KiBV1), (10, StackedDrgWindow2KiBV1_2)] {
        let partitions = window_partitions(number);
        let (service, _dir) = service_for(&partitions[0]);
        let randomness = &array(&partitions[0].randomness);
        let whole = service.generate_window_post_with_vanilla(
            proof_type,
            randomness,
            PROVER_ID,
            &all_sectors(&partitions),
        );
        assert!(stock_verify_window(&partitions.each_ref(), &whole.unwrap()[0].1).unwrap());

        let singly = partitions.iter().enumerate().flat_map(|(index, partition)| {
            let sectors = &partition.vanilla_proofs;
            service
                .generate_single_window_post_with_vanilla(
                    proof_type, randomness, PROVER_ID, sectors, index,
                )
                .unwrap()
                .0
        });
        assert!(stock_verify_window(&partitions.each_ref(), &Vec::from_iter(singly)).unwrap());
    }
}

#[test]
fn a_window_posts_error_has_the_faulty_sectors_of_every_partition() {
    let _turn = SERVICE_TURN.lock();
    let partitions = window_partitions(10);
    let (service, _dir) = service_for(&partitions[0]);
    let randomness = &array(&partitions[0].randomness);
    let prove = |sectors: &[Vec<u8>]| {
        service.generate_window_post_with_vanilla(
            StackedDrgWindow2KiBV1_2,
            randomness,
            PROVER_ID,
            sectors,
        )
    };
    let id = |sector: &[u8]| u64::from_le_bytes(*sector.first_chunk().unwrap());

    let mut sectors = all_sectors(&partitions);
    // Two have a wrong comm_r, and one is cut short.
    sectors[0][8] ^= 1;
    sectors[1][8] ^= 1;
    sectors[4].truncate(100);
    let error = prove(&sectors).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidRequest);
    let faulty = error.faulty_sectors();
    assert_eq!(faulty, [0, 1, 4].map(|index| id(&sectors[index])), "{error}");
    sectors.retain(|sector| !faulty.contains(&id(sector)));
    assert!(stock_verify_window(&[&partitions[1]], &prove(&sectors).unwrap()[0].1).unwrap());

    // Each partition ascends, and the whole does not.
    let mut rotated = all_sectors(&partitions[..2]);
    rotated.rotate_left(2);
    for (sectors, cause) in [(&rotated[..], "sectors must ascend"), (&[], "is empty")] {
        let error = prove(sectors).unwrap_err();
        assert!(error.to_string().contains(cause) && error.faulty_sectors().is_empty(), "{error}");
    }
}
