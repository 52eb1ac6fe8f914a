//! Readiness, status, metrics, and the methods for keys.

use cuzk_filecoin::fixtures::stock_verify;
use cuzk_filecoin::internal::key_path;
use cuzk_rpc::proto::srs_status::Tier;
use cuzk_rpc::proto::{EvictSrsRequest, PreloadSrsRequest};
use serde_json::Value;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::doctor::own_keys;
use crate::harness::{Daemon, Home, ON_CPU, eventually};
use crate::keys::small;

const WITH_HTTP: &[&str] = &["--device", "cpu", "--allow-dev-keys", "--http", "127.0.0.1:0"];

fn health(daemon: &Daemon) -> (u16, u16, ServingStatus) {
    let call = HealthCheckRequest { service: "cuzk.v1.ProvingEngine".into() };
    let reply = daemon
        .runtime
        .block_on(async { HealthClient::new(daemon.channel().await).check(call).await });
    (daemon.get("/healthz").0, daemon.get("/readyz").0, reply.unwrap().into_inner().status())
}

fn status(daemon: &Daemon) -> Value {
    serde_json::from_str(&daemon.get("/status").1).unwrap()
}

#[test]
fn sealing_keys_that_cannot_be_preloaded_are_named_and_stop_no_post() {
    let request = small(1);
    let mut home = Home::new("srs.preload = ['snap-2k', 'wpost-2k', 'porep-2k']");
    own_keys(&mut home);
    // Snap's key is missing, and PoRep's is empty.
    let damaged = key_path(&home.params, "porep-2k".parse().unwrap()).unwrap();
    std::fs::write(&damaged, "").unwrap();
    let daemon = home.start(WITH_HTTP);
    eventually(|| (daemon.get("/readyz").0 == 200).then_some(()));
    let unusable = ["snap-2k", "wpost-2k", "porep-2k"]
        .map(|circuit| daemon.metric(&format!("cuzk_key_unusable{{circuit=\"{circuit}\"}}")));
    assert_eq!(unusable, [1.0, 0.0, 1.0]);
    daemon.await_log(damaged.to_str().unwrap());
    let keys = daemon.status().loaded_srs;
    assert!(keys.iter().any(|key| key.circuit_id == "wpost-2k" && key.tier() == Tier::Hot));
    assert!(stock_verify(&request, &daemon.prove(&request)).unwrap());
}

#[test]
fn preloading_needs_no_place_in_the_queue() {
    for circuit in ["wpost-2k", "wpost-8m"] {
        crate::keys::keyed(circuit, "cpu");
    }
    let daemon = Daemon::with("scheduler.max_jobs = 1\nsrs.preload = ['wpost-2k', 'wpost-8m']");
    daemon.await_log("ready");
    assert_eq!(
        Vec::from_iter(daemon.status().loaded_srs.iter().map(|key| key.tier())),
        [Tier::Hot; 2]
    );
}

#[test]
fn once_a_preloading_daemon_is_ready_its_first_proof_loads_and_allocates_nothing() {
    let (request, daemon) =
        (small(1), Home::new("srs.preload = ['wpost-2k']").hold().start(WITH_HTTP));
    assert_eq!(health(&daemon), (200, 503, ServingStatus::NotServing));
    daemon.home.release();
    daemon.await_log("ready");
    assert_eq!(health(&daemon), (200, 200, ServingStatus::Serving));

    eventually(|| (status(&daemon)["memory"]["partitions_bytes"] == 0).then_some(()));
    let (before, result) = (status(&daemon), daemon.try_prove(request).unwrap());
    let after = status(&daemon);
    let steps = &after["steps"].as_array().unwrap()[before["steps"].as_array().unwrap().len()..];
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| &step["stage"])),
        ["check", "synthesize", "prove", "verify"]
    );
    assert_eq!(
        (result.srs_load_ms, &after["memory"]["pool_bytes"]),
        (0, &before["memory"]["pool_bytes"])
    );
    assert_eq!((&before["completed"], &after["completed"]), (&0.into(), &1.into()));
}

#[test]
fn metrics_have_curios_names_and_a_request_id_stays_text() {
    let (mut request, daemon) = (small(1), Home::new("").hold().start(WITH_HTTP));
    request.label = "<img src=x>\"}\nERROR forged \u{1b}[31m".into();
    let id = daemon.submit(&request).unwrap();
    let job = &status(&daemon)["jobs"][0];
    assert_eq!(
        (&job["id"], &job["request_id"]),
        (&id.clone().into(), &request.label.clone().into())
    );
    assert_eq!(daemon.metric("cuzk_queue_depth"), 1.0);
    daemon.home.release();
    daemon.assert_ends_proved(&id, &request);

    for (series, value) in [
        ("cuzk_proofs_completed_total", 1.0),
        ("cuzk_proofs_failed_total", 0.0),
        ("cuzk_queue_depth", 0.0),
        ("cuzk_running_jobs", 0.0),
        ("cuzk_gpu_workers", 2.0),
        (r#"cuzk_proofs_completed{proof_kind="window_post"}"#, 1.0),
        (r#"cuzk_proofs_failed{proof_kind="porep_c2"}"#, 0.0),
        (r#"cuzk_proof_duration_seconds_count{proof_kind="window_post"}"#, 1.0),
        (r#"cuzk_stage_duration_seconds_count{proof_kind="window_post",stage="h_msm"}"#, 1.0),
        (r#"cuzk_device_partitions_total{device="cpu"}"#, 1.0),
    ] {
        assert_eq!(daemon.metric(series), value, "{series}");
    }
    let (code, text) = daemon.get("/metrics");
    assert!(code == 200 && text.contains("\ncuzk_uptime_seconds ") && !text.contains("img"));
    daemon.await_log("proved and verified");
    assert!(
        daemon.log().contains(&format!("{:?}", request.label)) && !daemon.log().contains("\nERROR")
    );
    assert!(daemon.get("/").1.contains("<title>cuzk</title>"));
}

#[test]
fn reflection_lists_the_service() {
    let daemon = Daemon::with("");
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let call = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
    let reply = daemon.runtime.block_on(async {
        let mut client = ServerReflectionClient::new(daemon.channel().await);
        client.server_reflection_info(call).await.unwrap().into_inner().message().await
    });
    assert!(format!("{reply:?}").contains("cuzk.v1.ProvingEngine"), "{reply:?}");
}

#[test]
fn a_key_is_preloaded_and_evicted_but_not_from_under_a_job() {
    let (request, daemon) = (small(1), Home::new("").hold().start(ON_CPU));
    let preload = |id: &str| {
        daemon.call(async |client| {
            client.preload_srs(PreloadSrsRequest { circuit_id: id.into() }).await
        })
    };
    let evict = || {
        daemon.call(async |client| {
            client.evict_srs(EvictSrsRequest { circuit_id: "wpost-2k".into() }).await
        })
    };
    assert_eq!(preload("wpost-3k").unwrap_err().code(), Code::InvalidArgument);
    assert!(preload("winning-64g").unwrap_err().message().contains("is missing"));

    let id = daemon.submit(&request).unwrap();
    assert_eq!(evict().unwrap_err().code(), Code::FailedPrecondition);
    daemon.home.release();
    daemon.assert_ends_proved(&id, &request);
    let (key, freed) = (daemon.status().loaded_srs.remove(0), evict().unwrap());
    assert!(key.tier() == Tier::Hot && freed.was_loaded && freed.freed_bytes == key.size_bytes);
    assert!(daemon.status().loaded_srs.is_empty() && !evict().unwrap().was_loaded);
    assert_eq!([(); 2].map(|()| preload("wpost-2k").unwrap().already_loaded), [false, true]);
}
