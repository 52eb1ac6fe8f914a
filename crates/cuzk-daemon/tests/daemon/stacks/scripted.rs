//! A daemon that only answers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cuzk_rpc::proto::await_proof_response::Status as Outcome;
use cuzk_rpc::proto::proving_engine_server::{ProvingEngine, ProvingEngineServer};
use cuzk_rpc::proto::*;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::harness::eventually;

pub const PROOF: [u8; 192] = [7; 192];

#[derive(Default)]
pub struct Script {
    /// What the next calls get. After those, each gets [`PROOF`].
    pub failures: VecDeque<ErrorCode>,
    /// While this is set, no call to `Prove` is answered.
    pub holds: bool,
    /// While this is set, `GetStatus` fails.
    pub is_gone: bool,
    pub requests: Vec<SubmitProofRequest>,
}

pub struct Scripted {
    pub address: String,
    pub script: Arc<Mutex<Script>>,
    _runtime: Runtime,
}

impl Scripted {
    pub fn start() -> Self {
        let (runtime, script) = (Runtime::new().unwrap(), Arc::<Mutex<Script>>::default());
        let incoming = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) });
        let incoming = incoming.unwrap().with_nodelay(Some(true));
        let address = incoming.local_addr().unwrap().to_string();
        let service = ProvingEngineServer::new(Answers(script.clone()));
        let service = service.max_decoding_message_size(256 << 20);
        runtime.spawn(Server::builder().serve_with_incoming(service, incoming));
        Self { address, script, _runtime: runtime }
    }

    #[track_caller]
    pub fn await_requests(&self, count: usize) {
        eventually(|| (self.script.lock().requests.len() >= count).then_some(()));
    }
}

struct Answers(Arc<Mutex<Script>>);

type Reply<T> = Result<Response<T>, Status>;

macro_rules! engine {
    ($($unused:ident($request:ty) -> $response:ty;)*) => {
        #[tonic::async_trait]
        impl ProvingEngine for Answers {
            async fn prove(&self, call: Request<ProveRequest>) -> Reply<ProveResponse> {
                let result = Some(self.result(call.into_inner().submit.unwrap()).await?);
                Ok(Response::new(ProveResponse { result }))
            }

            async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
                match self.0.lock().is_gone {
                    true => Err(Status::unavailable("gone")),
                    false => Ok(Response::new(GetStatusResponse::default())),
                }
            }

            $(async fn $unused(&self, _: Request<$request>) -> Reply<$response> {
                Err(Status::unimplemented(stringify!($unused)))
            })*
        }
    };
}

engine! {
    submit_proof(SubmitProofRequest) -> SubmitProofResponse;
    await_proof(AwaitProofRequest) -> AwaitProofResponse;
    cancel_proof(CancelProofRequest) -> CancelProofResponse;
    get_metrics(GetMetricsRequest) -> GetMetricsResponse;
    preload_srs(PreloadSrsRequest) -> PreloadSrsResponse;
    evict_srs(EvictSrsRequest) -> EvictSrsResponse;
}

impl Answers {
    async fn result(&self, request: SubmitProofRequest) -> Result<AwaitProofResponse, Status> {
        self.0.lock().requests.push(request);
        while self.0.lock().holds {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let mut result = AwaitProofResponse::default();
        match self.0.lock().failures.pop_front() {
            Some(ErrorCode::Unavailable) => return Err(Status::unavailable("stopping")),
            Some(code) => {
                result.set_status(Outcome::Failed);
                result.set_error_code(code);
                result.error_message = code.as_str_name().into();
            }
            None => {
                result.set_status(Outcome::Completed);
                result.proof = PROOF.into();
            }
        }
        Ok(result)
    }
}
