//! What the fleet stores is bounded, and nothing stays behind.

use async_nats::jetstream::object_store;
use cuzk_filecoin::{Priority, Request};
use cuzk_rpc::FleetConfig;
use cuzk_rpc::internal::Dispatcher;

use super::nats::Nats;
use crate::harness::{Home, eventually};
use crate::jobs::cancel;
use crate::keys::small;

/// A small WindowPoSt that takes `bytes` more in the store. It does not read this field, but the field travels.
fn padded(seed: u64, bytes: usize, priority: Priority) -> Request {
    let mut request = small(seed);
    (request.comm_d_new, request.priority) = (vec![7; bytes], priority);
    request
}

#[test]
#[ignore = "needs nats-server"]
fn jobs_pass_a_small_store_a_few_at_a_time_and_a_post_has_room() {
    let sealing = [1, 2, 3, 4, 5, 6].map(|seed| padded(seed, 1 << 20, Priority::Normal));
    let post = padded(7, 1 << 20, Priority::High);
    let nats = Nats::configured("jetstream { max_file_store: 3MB }");
    let front = nats.front("");
    let ids = sealing.each_ref().map(|request| front.submit(request).unwrap());
    eventually(|| (nats.stored().0 == 1).then_some(()));
    let post_id = front.submit(&post).unwrap();
    eventually(|| (nats.stored().0 == 2).then_some(()));
    front.assert_fails(padded(8, 3 << 20, Priority::High), "bytes of the fleet's store");

    let _worker = nats.worker();
    front.assert_ends_proved(&post_id, &post);
    for (id, request) in ids.iter().zip(&sealing) {
        front.assert_ends_proved(id, request);
    }
    eventually(|| (nats.stored() == (0, 0)).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn the_configured_limit_bounds_all_three_streams() {
    let nats = Nats::start(&[]);
    let _front = nats.front("fleet.store_limit = '16MiB'");
    let limits = ["OBJ_cuzk-inputs", "cuzk-work", "KV_cuzk-records"]
        .map(|name| nats.stream(name).config.max_bytes);
    assert_eq!(limits, [14 << 20, 1 << 20, 1 << 20]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_front_grows_small_streams_as_far_as_its_limit_and_the_server_allow() {
    let nats = Nats::configured("jetstream { max_file_store: 64MB }");
    let limits = || {
        ["OBJ_cuzk-inputs", "cuzk-work", "KV_cuzk-records"]
            .map(|name| nats.stream(name).config.max_bytes)
    };
    drop(nats.front("fleet.store_limit = '1MiB'"));
    let _worker = nats.worker();
    assert_eq!(limits(), [14 << 16, 1 << 16, 1 << 16]);
    nats.front("fleet.store_limit = '16MiB'").await_log("have been made larger");
    assert_eq!(limits(), [14 << 20, 1 << 20, 1 << 20]);
    let front = nats.front("");
    front.await_log("have been made larger");
    assert!((48 << 20..=64 << 20).contains(&limits().iter().sum::<i64>()), "{:?}", limits());
    front.prove(&padded(1, 20 << 20, Priority::High));
}

#[test]
#[ignore = "needs nats-server"]
fn streams_have_their_size_once_a_peer_that_was_offline_is_back() {
    let mut servers = Nats::cluster();
    let mut config = FleetConfig::new(servers[0].url());
    (config.replicas, config.store_limit) = (3, 16 << 20);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let join = || runtime.block_on(Dispatcher::connect(config.clone())).map(drop);
    let limit_of = |nats: &Nats, name: &str| {
        let stream =
            eventually(|| nats.call(async |jetstream| jetstream.get_stream(name).await.ok()));
        stream.cached_info().config.max_bytes
    };
    // This is as if the peer went between the making of two streams.
    eventually(|| join().ok());
    let deletion = servers[0].call(async |jetstream| jetstream.delete_stream("cuzk-work").await);
    assert!(deletion.unwrap().success);
    servers[2].interrupt();
    eventually(|| join().err().filter(|error| format!("{error:?}").contains("peer offline")));

    servers[2].restart(true);
    eventually(|| join().ok());
    let limits =
        ["OBJ_cuzk-inputs", "cuzk-work", "KV_cuzk-records"].map(|name| limit_of(&servers[0], name));
    assert_eq!(limits, [14 << 20, 1 << 20, 1 << 20]);
}

#[test]
#[ignore = "needs nats-server"]
fn an_upload_that_is_cancelled_or_whose_front_dies_is_removed() {
    let (request, nats) = (padded(1, 100 << 20, Priority::Normal), Nats::start(&[]));
    let (front, other) = (nats.front(""), nats.front(""));
    let await_upload = || eventually(|| matches!(nats.stored(), (0, 1..)).then_some(()));
    let id = front.submit(&request).unwrap();
    await_upload();
    assert!(cancel(&front, &id).unwrap());
    eventually(|| (nats.stored() == (0, 0)).then_some(()));
    assert!(!(front.log() + &other.log()).contains("removing an input"));

    front.submit(&request).unwrap();
    await_upload();
    drop(front);
    eventually(|| (nats.stored() == (0, 0)).then_some(()));
    other.await_log("removing an input that has no task");
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_whose_budget_holds_one_request_proves_them_all() {
    let requests = [1, 2, 3, 4, 5].map(|seed| padded(seed, 8 << 20, Priority::Normal));
    let nats = Nats::start(&[]);
    let front = nats.front("");
    let worker = nats.worker_in(Home::new("memory.total_budget = '384MiB'"));
    let ids = requests.each_ref().map(|request| front.submit(request).unwrap());
    for (id, request) in ids.iter().zip(&requests) {
        front.assert_ends_proved(id, request);
    }
    worker.await_log("handed back");
}

/// The first release made its store, and wrote and read its inputs, with these calls of the client library.
#[test]
#[ignore = "needs nats-server"]
fn inputs_are_the_client_librarys_objects_in_a_store_without_a_limit() {
    let (request, nats) = (padded(1, 1 << 20, Priority::High), Nats::start(&[]));
    let bucket = object_store::Config { bucket: "cuzk-inputs".into(), ..Default::default() };
    nats.call(async |jetstream| drop(jetstream.create_object_store(bucket).await.unwrap()));
    let front = nats.front("");
    let id = front.submit(&request).unwrap();
    let task = nats.first_task();
    nats.call(async |jetstream| {
        let name = task["input"].as_str().unwrap();
        let inputs = jetstream.get_object_store("cuzk-inputs").await.unwrap();
        let mut input = Vec::new();
        tokio::io::copy(&mut inputs.get(name).await.unwrap(), &mut input).await.unwrap();
        inputs.put(name, &mut &input[..]).await.unwrap();
    });
    let _worker = nats.worker();
    front.assert_ends_proved(&id, &request);
    eventually(|| (nats.stored() == (0, 0)).then_some(()));
}
