use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use cuzk_filecoin::{Request, Service};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Response, Status};

use crate::listener::Socket;
use crate::proto::proving_engine_server::{ProvingEngine, ProvingEngineServer};
use crate::proto::{GetStatusRequest, GetStatusResponse, ProveRequest, ProveResponse};
use crate::{Error, Listener, MESSAGE_LIMIT, convert};

/// Serves `Prove` and `GetStatus` until `shutdown` is ready and the calls under way are answered.
pub async fn serve(
    listener: Listener,
    service: Arc<Service>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    // Starting from the clock keeps job ids apart across restarts.
    let first_job = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let handler = Handler { service, started: Instant::now(), next_job: first_job.into() };
    let engine = ProvingEngineServer::new(handler)
        .max_decoding_message_size(MESSAGE_LIMIT)
        .max_encoding_message_size(MESSAGE_LIMIT);
    let router = Server::builder().add_service(engine);
    let Listener { socket, bound: _until_the_end } = listener;
    match socket {
        Socket::Tcp(socket) => {
            router
                .serve_with_incoming_shutdown(
                    TcpIncoming::from(socket).with_nodelay(Some(true)),
                    shutdown,
                )
                .await
        }
        Socket::Unix(socket) => {
            router.serve_with_incoming_shutdown(UnixListenerStream::new(socket), shutdown).await
        }
    }
    .map_err(Error::Serve)
}

struct Handler {
    service: Arc<Service>,
    started: Instant,
    next_job: AtomicU64,
}

impl Handler {
    /// The service blocks, so it runs beside tokio's workers.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Service) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let service = self.service.clone();
        tokio::task::spawn_blocking(move || work(&service))
            .await
            .map_err(|error| Status::internal(error.to_string()))
    }
}

#[tonic::async_trait]
impl ProvingEngine for Handler {
    async fn prove(
        &self,
        call: tonic::Request<ProveRequest>,
    ) -> Result<Response<ProveResponse>, Status> {
        let mut wire = call.into_inner().submit.unwrap_or_default();
        // Curio gives different proofs the same request id, so each call is a job of its own.
        let job_id = format!("{:x}", self.next_job.fetch_add(1, Ordering::Relaxed));
        let request_id = std::mem::replace(&mut wire.request_id, job_id.clone());
        let span = tracing::info_span!(
            "prove",
            job_id,
            request_id = request_id.chars().take(200).collect::<String>()
        );
        let prove = move |service: &Service| {
            let _entered = span.enter();
            let outcome = Request::try_from(wire).and_then(|request| service.prove(request));
            match &outcome {
                Ok(proved) => tracing::info!(
                    seconds = proved.times.total.as_secs_f64(),
                    "proved and verified"
                ),
                Err(error) => tracing::warn!(%error, "failed"),
            }
            outcome
        };
        let result = convert::result(job_id, self.call(prove).await?);
        Ok(Response::new(ProveResponse { result: Some(result) }))
    }

    async fn get_status(
        &self,
        _: tonic::Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        Ok(Response::new(convert::status(
            self.call(Service::status).await?,
            self.started.elapsed(),
        )))
    }
}
