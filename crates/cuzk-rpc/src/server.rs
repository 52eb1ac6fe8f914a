//! A server's life: binding, getting ready, serving and draining.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk_filecoin::internal::{Front, Proving};
use cuzk_filecoin::{CircuitId, Config, Service};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::{self, Certificate, Identity, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::fleet::Dispatcher;
use crate::handler::Handler;
use crate::jobs::Jobs;
use crate::listener::Listener;
use crate::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use crate::{
    Address, Error, FleetConfig, MESSAGE_LIMIT, ServerConfig, devices, http, status, uploads,
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const TICK: Duration = Duration::from_millis(200);
/// How long the last replies have to leave. A client that watches the health would never hang up.
const FAREWELL: Duration = Duration::from_secs(3);
/// Go's gRPC clients answer pings, so this finds callers whose machine has gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// What a call may send ahead. A connection may send much more, so waiting uploads do not block its other calls.
const CALL_WINDOW: u32 = 1 << 20;

/// A daemon's sockets, bound and not yet served.
pub struct Server {
    config: ServerConfig,
    transport: transport::Server,
    grpc: Listener,
    http: Option<Listener>,
}

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Serve(error.into())
}

impl Server {
    /// Binds the addresses. Do this before opening a device, since it fails faster.
    pub async fn bind(config: ServerConfig) -> Result<Self, Error> {
        let mut transport = transport::Server::builder()
            .initial_stream_window_size(CALL_WINDOW)
            .initial_connection_window_size(1024 * CALL_WINDOW)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(2 * PING_INTERVAL));
        if let Some(tls) = &config.tls {
            let tls = ServerTlsConfig::new()
                .identity(Identity::from_pem(&tls.certificate, &tls.key))
                .client_ca_root(Certificate::from_pem(&tls.client_ca));
            transport = transport.tls_config(tls).map_err(Error::Tls)?;
        }
        let grpc = Listener::bind(&config.listen, &config).await?;
        let http = match &config.http {
            Some(address) => Some(Listener::bind(address, &config).await?),
            None => None,
        };
        Ok(Self { config, transport, grpc, http })
    }

    /// Where gRPC is served, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.grpc.address
    }

    /// The same for HTTP.
    pub fn http_address(&self) -> Option<&Address> {
        self.http.as_ref().map(|listener| &listener.address)
    }

    /// Resumes the journal's jobs and serves, also while keys preload. Once `shutdown` is ready it takes
    /// only critical jobs, and returns when all jobs have ended. It fails if a key cannot be preloaded or
    /// no device is left.
    pub async fn run(
        self,
        service: Service,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        self.serve(Box::new(service), None, shutdown).await
    }

    /// The same as a fleet's front. It uses no device, and only the `.vk` files of `config`'s keys. It fails
    /// if NATS cannot be reached at the start.
    pub async fn run_front(
        self,
        config: Config,
        fleet: FleetConfig,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let fleet = Arc::new(Dispatcher::connect(fleet).await?);
        let front = Front::start(config, fleet.clone()).map_err(failed)?;
        self.serve(Box::new(front), Some(fleet), shutdown).await
    }

    async fn serve(
        self,
        service: Box<dyn Proving>,
        fleet: Option<Arc<Dispatcher>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { config, mut transport, mut grpc, http } = self;
        let (preload, jobs) =
            (config.preload.clone(), Jobs::new(service, fleet, config).map_err(failed)?);
        let recovering = jobs.clone();
        spawn_blocking(move || recovering.recover()).await.map_err(failed)?;

        let (health, mut tasks) = (HealthReporter::new(), JoinSet::new());
        report(&health, ServingStatus::NotServing).await;
        let ((accepted, incoming), (stop, stopped)) = (mpsc::channel(1), oneshot::channel::<()>());
        tasks.spawn(async move {
            while accepted.send(Ok::<_, std::io::Error>(grpc.next().await)).await.is_ok() {}
        });
        if let Some(listener) = http {
            let serving = axum::serve(listener, http::routes(jobs.clone()));
            tasks.spawn(async move { drop(serving.await) });
        }
        let serving = transport.add_routes(grpc_routes(&jobs, &health)?);
        let serving = serving.serve_with_incoming_shutdown(ReceiverStream::new(incoming), async {
            drop(stopped.await)
        });
        let mut serving = tokio::spawn(serving);

        let outcome = tokio::select! {
            outcome = &mut serving => return outcome.map_err(failed)?.map_err(failed),
            Err(error) = get_ready(jobs.clone(), preload) => Err(error),
            outcome = supervise(&jobs, &health, shutdown) => outcome,
        };
        drop(stop);
        tokio::time::timeout(FAREWELL, serving).await.ok();
        tasks.shutdown().await;
        outcome
    }
}

fn grpc_routes(jobs: &Arc<Jobs>, health: &HealthReporter) -> Result<Routes, Error> {
    let engine = ProvingEngineServer::new(Handler(jobs.clone()))
        .max_decoding_message_size(MESSAGE_LIMIT)
        .max_encoding_message_size(MESSAGE_LIMIT);
    let limit = axum::middleware::from_fn_with_state(uploads::room(), uploads::wait_for_room);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let checks = tonic_health::server::HealthService::from_health_reporter(health.clone());
    Ok(Routes::from(Routes::new(engine).into_axum_router().route_layer(limit))
        .add_service(tonic_health::pb::health_server::HealthServer::new(checks))
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?))
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}

async fn get_ready(jobs: Arc<Jobs>, preload: Vec<CircuitId>) -> Result<(), Error> {
    let loading = jobs.clone();
    spawn_blocking(move || loading.service.preload(&preload))
        .await
        .map_err(failed)?
        .map_err(Error::Preload)?;
    jobs.preloaded.store(true, Ordering::SeqCst);
    Ok(())
}

/// Tends the jobs, until they are drained or no device is left.
async fn supervise(
    jobs: &Arc<Jobs>,
    health: &HealthReporter,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (mut shutdown, mut draining, mut is_ready) = (pin!(shutdown), false, false);
    loop {
        let tending = jobs.clone();
        spawn_blocking(move || tending.tend()).await.map_err(failed)?;
        devices::check(&jobs.service.status())?;
        if is_ready != status::unreadiness(jobs).is_none() {
            is_ready = !is_ready;
            report(
                health,
                if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing },
            )
            .await;
            is_ready.then(|| tracing::info!("ready"));
        }
        if draining && jobs.is_idle() {
            return Ok(());
        }
        tokio::select! {
            () = &mut shutdown, if !draining => {
                draining = true;
                jobs.draining.store(true, Ordering::SeqCst);
                tracing::info!("stopping once the accepted jobs are done");
            }
            () = tokio::time::sleep(TICK) => {}
        }
    }
}
