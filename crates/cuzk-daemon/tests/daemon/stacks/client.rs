//! `ProofClient`, and the C1 output in bincode, against a real daemon.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use cuzk_filecoin::Request;
use cuzk_filecoin::fixtures::{Fixture, stock_verify, stock_verify_window};
use cuzk_filecoin::internal::{Statement, c1_as_bincode};
use cuzk_rpc::proto::{ErrorCode, SubmitProofRequest};
use cuzk_rpc::{Address, ClientTls, Failure, ProofClient};
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use tokio::runtime::Runtime;

use super::{c1_json, constructed, six_sectors, spoil};
use crate::access::{authority, signed_by};
use crate::harness::{Daemon, Home, ON_CPU};
use crate::keys::{STATE_DIR, small};

fn prove(daemon: &Daemon, request: impl Into<SubmitProofRequest>) -> Result<Vec<u8>, Failure> {
    daemon.runtime.block_on(async {
        ProofClient::new(&daemon.address, None).unwrap().prove(request, Duration::ZERO).await
    })
}

fn binary(request: &Request) -> SubmitProofRequest {
    let (proof_type, c1) = c1_as_bincode(c1_json(request).as_bytes()).unwrap();
    SubmitProofRequest::porep(proof_type, request.miner_id, request.sector_number, c1)
}

#[test]
fn a_window_post_is_split_and_joined_and_a_failure_has_the_sectors_of_every_partition() {
    let (mut whole, daemon) = (six_sectors(), Daemon::with(""));
    assert!(stock_verify_window(&[&whole], &prove(&daemon, whole.clone()).unwrap()).unwrap());

    [0, 1, 5].into_iter().for_each(|index| spoil(&mut whole.vanilla_proofs[index]));
    let failure = prove(&daemon, whole).unwrap_err();
    assert_eq!((failure.code, failure.faulty_sectors), (ErrorCode::InvalidRequest, vec![2, 3, 7]));
    assert!(failure.message.contains("; sector 7: comm_r is not the hash"), "{}", failure.message);
}

#[test]
fn a_failure_has_its_class() {
    let mut home = Home::new("");
    home.params = home.path("no keys");
    let daemon = home.start(ON_CPU);
    let class = |request| prove(&daemon, request).unwrap_err().code;
    assert_eq!(class(small(1).into()), ErrorCode::File);
    assert_eq!(class(SubmitProofRequest::default()), ErrorCode::InvalidRequest);
    assert_eq!(
        class(SubmitProofRequest::porep(8, 0, 0, vec![0; 256 << 20])),
        ErrorCode::InvalidRequest
    );
}

#[test]
fn a_call_waits_for_a_daemon_that_has_not_started_and_outlives_one_that_is_killed() {
    let (request, mut home, runtime) = (small(1), Home::new("").hold(), Runtime::new().unwrap());
    let address = Address::Unix(home.path("cuzk.sock"));
    home.listen = address.to_string();
    let client = runtime.block_on(async { ProofClient::new(&address, None) }).unwrap();
    let failure = runtime.block_on(client.prove(request.clone(), Duration::ZERO)).unwrap_err();
    assert_eq!(failure.code, ErrorCode::Unavailable);
    assert!(failure.message.contains("cuzk.sock cannot be reached: No such file"), "{failure}");

    let sent = request.clone();
    let call = runtime.spawn(async move { client.prove(sent, Duration::MAX).await });
    home.start(ON_CPU).await_jobs(1);
    fs::remove_file(home.path("circuits/wpost-2k.r1cs")).unwrap();
    let _second = home.start(ON_CPU);
    assert!(stock_verify(&request, &runtime.block_on(call).unwrap().unwrap()).unwrap());
}

#[test]
fn with_tls_a_client_of_the_daemons_authority_gets_a_proof_and_another_does_not() {
    let (request, ours, home) = (small(1), authority("ours"), Home::new(""));
    let (certificate, key) = signed_by(&ours);
    let files = [("certificate", certificate), ("key", key), ("client_ca", ours.pem())];
    let settings = files.map(|(name, pem)| {
        fs::write(home.path(name), pem).unwrap();
        format!("tls.{name} = {:?}", home.path(name))
    });
    fs::write(home.path("cuzk.toml"), settings.join("\n")).unwrap();
    let daemon = home.start(ON_CPU);
    let address = daemon.address.to_string().replace("127.0.0.1", "localhost").parse().unwrap();
    let prove_as = |(certificate, key): (String, String)| {
        let tls = ClientTls {
            certificate: certificate.into(),
            key: key.into(),
            server_ca: ours.pem().into(),
        };
        daemon.runtime.block_on(async {
            let client = ProofClient::new(&address, Some(&tls)).unwrap();
            client.prove(request.clone(), Duration::ZERO).await
        })
    };
    assert!(stock_verify(&request, &prove_as(signed_by(&ours)).unwrap()).unwrap());
    assert_eq!(prove_as(signed_by(&authority("other"))).unwrap_err().code, ErrorCode::Unavailable);
}

#[test]
fn a_binary_c1_is_the_stock_types_bincode_and_states_what_its_json_does() {
    LazyLock::force(&STATE_DIR);
    for registered_proof in [0, 5, 15] {
        let fixture = Fixture::new("porep-2k".parse().unwrap(), 1);
        let wrapped = Fixture { registered_proof, ..fixture }.request().unwrap();
        let mut request = Request::try_from(binary(&wrapped)).unwrap();
        let stock: SealCommitPhase1Output = serde_json::from_str(&c1_json(&wrapped)).unwrap();
        assert!(request.vanilla_proof == bincode::serialize(&stock).unwrap());
        assert_eq!(request.registered_proof, registered_proof);

        let last = usize::from(stock.registered_proof.partitions()) - 1;
        let [ours, expected] =
            [&request, &wrapped].map(|it| Statement::of(it, Some(last)).unwrap());
        assert_eq!(ours.public_inputs(last), expected.public_inputs(last));
        request.vanilla_proof.pop();
        let error = Statement::new(&request).err().unwrap().to_string();
        assert!(error.contains("end in the middle of a value"), "{error}");
    }
    let mut other_miner = binary(&constructed("porep-2k"));
    other_miner.miner_id += 1;
    Daemon::with("").assert_fails(other_miner, "not sealed by miner 1001");
}
