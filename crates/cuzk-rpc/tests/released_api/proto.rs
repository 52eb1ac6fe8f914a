//! The items of `cuzk_rpc::proto`, which are generated from the protocol. Messages are not built from their
//! fields, since protobuf lets them gain more.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use cuzk_rpc::Client;
use cuzk_rpc::proto::proving_engine_client::ProvingEngineClient;
use cuzk_rpc::proto::proving_engine_server::{ProvingEngine, ProvingEngineServer, SERVICE_NAME};
use cuzk_rpc::proto::{await_proof_response::Status, srs_status::Tier, *};
use tonic::codec::CompressionEncoding as Encoding;
use tonic::service::interceptor::InterceptedService as Intercepted;
use tonic::transport::{self, Channel, Uri};
use tonic::{Request, Response};

use crate::rpc::Pending;

type Check = fn(Request<()>) -> Result<Request<()>, tonic::Status>;
type Served = ProvingEngineServer<Foreign>;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        fields!($name { $($field: $type,)* .. });
        traits!([$name]: [Clone + Debug + Default + PartialEq + prost::Message];);
    )*};
}

messages! {
    SubmitProofRequest {
        request_id: String, proof_kind: i32, sector_size: u64, registered_proof: u64, priority: i32,
        vanilla_proof: Vec<u8>, vanilla_proofs: Vec<Vec<u8>>, sector_number: u64, miner_id: u64, randomness: Vec<u8>,
        partition_index: u32, comm_r_old: Vec<u8>, comm_r_new: Vec<u8>, comm_d_new: Vec<u8>
    }
    SubmitProofResponse { job_id: String, queue_position: u32, assigned_gpu: String }
    AwaitProofRequest { job_id: String, timeout_ms: u64 }
    AwaitProofResponse {
        job_id: String, status: i32, proof: Vec<u8>, error_message: String, queue_wait_ms: u64, srs_load_ms: u64,
        synthesis_ms: u64, gpu_compute_ms: u64, total_ms: u64
    }
    ProveRequest { submit: Option<SubmitProofRequest> }
    ProveResponse { result: Option<AwaitProofResponse> }
    CancelProofRequest { job_id: String }
    CancelProofResponse { was_running: bool }
    GetStatusRequest {}
    GetStatusResponse {
        gpus: Vec<GpuStatus>, loaded_srs: Vec<SrsStatus>, queues: Vec<QueueStatus>, total_proofs_completed: u64,
        total_proofs_failed: u64, uptime_seconds: u64, pinned_memory_bytes: u64, pinned_memory_limit_bytes: u64
    }
    GpuStatus {
        ordinal: u32, name: String, vram_total_bytes: u64, vram_free_bytes: u64, current_job_id: String,
        current_proof_kind: String
    }
    SrsStatus { circuit_id: String, tier: i32, size_bytes: u64, ref_count: u32 }
    QueueStatus { proof_kind: String, pending: u32, in_progress: u32 }
    GetMetricsRequest {}
    GetMetricsResponse { prometheus_text: String }
    PreloadSrsRequest { circuit_id: String }
    PreloadSrsResponse { already_loaded: bool, load_time_ms: u64 }
    EvictSrsRequest { circuit_id: String }
    EvictSrsResponse { was_loaded: bool, freed_bytes: u64 }
}

/// Each enum with its numbers, and the message that has a field of it.
macro_rules! enums {
    ($($name:ident { $($variant:ident = $number:literal),* } $message:ident $get:ident $set:ident;)*) => {$(
        $(const _: () = assert!($name::$variant as i32 == $number);)*
        #[allow(deprecated)]
        const _: fn(i32) -> Option<$name> = $name::from_i32;
        traits!([$name]: [Copy + Debug + Default + Hash + Ord + Into<i32> + TryFrom<i32>];);
        functions! {
            $name::as_str_name => fn(&$name) -> &'static str;
            $name::from_str_name => fn(&str) -> Option<$name>;
            $name::is_valid => fn(i32) -> bool;
            $message::$get => fn(&$message) -> $name;
            $message::$set => fn(&mut $message, $name);
        }
    )*};
}

enums! {
    ProofKind { Unspecified = 0, PorepSealCommit = 1, SnapDealsUpdate = 2, WindowPostPartition = 3, WinningPost = 4 }
        SubmitProofRequest proof_kind set_proof_kind;
    Priority { Unspecified = 0, Low = 1, Normal = 2, High = 3, Critical = 4 } SubmitProofRequest priority set_priority;
    Status { Unknown = 0, Completed = 1, Failed = 2, Cancelled = 3, Timeout = 4 } AwaitProofResponse status set_status;
    Tier { Hot = 0, Warm = 1, Cold = 2 } SrsStatus tier set_tier;
}

/// Another prover's server for the same protocol.
struct Foreign;

macro_rules! methods {
    ($($method:ident($request:ty) -> $response:ty;)*) => {
        #[tonic::async_trait]
        impl ProvingEngine for Foreign {$(
            async fn $method(&self, _: Request<$request>) -> Result<Response<$response>, tonic::Status> {
                Ok(Response::new(Default::default()))
            }
        )*}
        functions! {$(
            |client, request| Box::new(client.$method(request))
                => fn(&mut Client, $request) -> Pending<'_, Response<$response>, tonic::Status>;
        )*}
    };
}

methods! {
    submit_proof(SubmitProofRequest) -> SubmitProofResponse;
    await_proof(AwaitProofRequest) -> AwaitProofResponse;
    prove(ProveRequest) -> ProveResponse;
    cancel_proof(CancelProofRequest) -> CancelProofResponse;
    get_status(GetStatusRequest) -> GetStatusResponse;
    get_metrics(GetMetricsRequest) -> GetMetricsResponse;
    preload_srs(PreloadSrsRequest) -> PreloadSrsResponse;
    evict_srs(EvictSrsRequest) -> EvictSrsResponse;
}

functions! {
    ProvingEngineClient::new => fn(Channel) -> Client;
    |uri| Box::new(Client::connect(uri)) => fn(String) -> Pending<'static, Client, transport::Error>;
    Client::with_origin => fn(Channel, Uri) -> Client;
    Client::with_interceptor => fn(Channel, Check) -> ProvingEngineClient<Intercepted<Channel, Check>>;
    Client::send_compressed => fn(Client, Encoding) -> Client;
    Client::accept_compressed => fn(Client, Encoding) -> Client;
    Client::max_decoding_message_size => fn(Client, usize) -> Client;
    Client::max_encoding_message_size => fn(Client, usize) -> Client;
    Served::new => fn(Foreign) -> Served;
    Served::from_arc => fn(Arc<Foreign>) -> Served;
    Served::with_interceptor => fn(Foreign, Check) -> Intercepted<Served, Check>;
    Served::send_compressed => fn(Served, Encoding) -> Served;
    Served::accept_compressed => fn(Served, Encoding) -> Served;
    Served::max_decoding_message_size => fn(Served, usize) -> Served;
    Served::max_encoding_message_size => fn(Served, usize) -> Served;
    || transport::Server::builder().add_service(Served::new(Foreign)) => fn() -> transport::server::Router;
}

traits! {
    [Served]: [Clone + tonic::server::NamedService];
}

#[test]
fn the_service_keeps_its_name() {
    assert_eq!(SERVICE_NAME, "cuzk.v1.ProvingEngine");
}
