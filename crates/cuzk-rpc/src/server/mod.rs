//! A server's life: binding, getting ready, serving and draining.

mod acceptor;
mod admission;
mod connection;
mod drain;
mod handler;
mod http;
pub(crate) mod listener;
mod state;
mod upload;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk_filecoin::internal::{Front, Proving};
use cuzk_filecoin::{Config, Service};
use tokio::sync::SetOnce;
use tokio::task::{JoinSet, spawn_blocking};
use tonic::service::Routes;
use tonic::transport::{self, Certificate, Identity, ServerTlsConfig};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::counters::{Counters, DroppedLines};
use crate::fleet::Dispatcher;
use crate::jobs::Jobs;
use crate::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use crate::report::readiness;
use crate::wire::MESSAGE_LIMIT;
use crate::wire::devices;
use crate::{Address, Error, FleetConfig, ServerConfig};
use acceptor::Acceptor;
use admission::Admission;
use handler::Handler;
use listener::{InheritedSocket, Listener};
use state::ServerState;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const TICK: Duration = Duration::from_millis(200);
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
    dropped_log_lines: Option<DroppedLines>,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address()).finish_non_exhaustive()
    }
}

/// What a server's jobs go to. A front's comes with its fleet.
type Backend = (Box<dyn Proving>, Option<Arc<Dispatcher>>);

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Serve(error.into())
}

impl Server {
    /// Binds the addresses. Do this before opening a device, since it fails faster.
    pub async fn bind(config: ServerConfig) -> Result<Self, Error> {
        Self::bind_or_inherit(config, None).await
    }

    /// Binds the addresses, but serves gRPC on an `inherited` socket if there is one.
    #[doc(hidden)]
    pub async fn bind_or_inherit(
        config: ServerConfig,
        inherited: Option<InheritedSocket>,
    ) -> Result<Self, Error> {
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
        let grpc = match inherited {
            Some(socket) => Listener::inherit(socket, &config).map_err(failed)?,
            None => Listener::bind(&config.listen, &config).await?,
        };
        let http = match &config.http {
            Some(address) => Some(Listener::bind(address, &config).await?),
            None => None,
        };
        Ok(Self { config, transport, grpc, http, dropped_log_lines: None })
    }

    /// Adds to the metrics how many lines the log has dropped.
    #[doc(hidden)]
    pub fn count_dropped_log_lines(&mut self, count: impl Fn() -> u64 + Send + Sync + 'static) {
        self.dropped_log_lines = Some(Box::new(count));
    }

    /// Where gRPC is served, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.grpc.address
    }

    /// Where HTTP is served, if anywhere, with the port that the system chose.
    pub fn http_address(&self) -> Option<&Address> {
        self.http.as_ref().map(|listener| &listener.address)
    }

    /// Resumes the journal's jobs and serves, also while keys preload. Once `shutdown` is ready it takes
    /// only `HIGH` and `CRITICAL` jobs, and returns when all jobs have ended. It fails if a PoSt's key cannot be
    /// preloaded or no device is left.
    pub async fn run(
        self,
        service: Service,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        self.run_starting(move || Ok(service), shutdown).await
    }

    /// Serves while `start` opens the devices, and holds the calls until it is done.
    #[doc(hidden)]
    pub async fn run_starting(
        self,
        start: impl FnOnce() -> Result<Service, cuzk_filecoin::Error> + Send + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let backend = async {
            let service = spawn_blocking(start).await.map_err(failed)?.map_err(failed)?;
            Ok((Box::new(service) as Box<dyn Proving>, None))
        };
        self.serve(backend, shutdown).await
    }

    /// Serves as a fleet's front, until `shutdown` is ready and all jobs have ended. It uses no device, and only
    /// the `.vk` files of `config`'s keys. It fails if NATS cannot be reached at the start.
    pub async fn run_front(
        self,
        config: Config,
        fleet: FleetConfig,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let backend = async {
            let fleet = Arc::new(Dispatcher::connect(fleet).await?);
            let front = Front::start(config, fleet.clone()).map_err(failed)?;
            Ok((Box::new(front) as Box<dyn Proving>, Some(fleet)))
        };
        self.serve(backend, shutdown).await
    }

    async fn serve(
        self,
        backend: impl Future<Output = Result<Backend, Error>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { config, transport, grpc, http, dropped_log_lines } = self;
        let counters = Arc::new(Counters::new(dropped_log_lines).map_err(failed)?);
        let state =
            Arc::new(ServerState { admission: Admission::new(), counters, jobs: SetOnce::new() });
        let health = HealthReporter::new();
        report(&health, ServingStatus::NotServing).await;
        let mut tasks = JoinSet::new();
        if let Some(listener) = http {
            let serving = axum::serve(listener, http::routes(state.clone()));
            tasks.spawn(async move { drop(serving.await) });
        }
        let routes = grpc_routes(&state, &health)?;
        let mut acceptor = Acceptor::new(transport, routes, grpc, config.tls.is_some());
        acceptor.start();

        let work = async {
            let jobs = start_jobs(&state, backend.await?, config).await?;
            let serving = async {
                tokio::select! {
                    error = acceptor.failure() => return Err(error),
                    () = shutdown => jobs.draining.store(true, Ordering::SeqCst),
                }
                tracing::info!("stopping once the accepted jobs are done");
                drain::drain(&mut acceptor, &jobs, &state.admission).await;
                Ok(())
            };
            tokio::select! {
                error = readiness::prepare(jobs.clone()) => Err(error),
                error = supervise(&jobs, &health) => Err(error),
                outcome = serving => outcome,
            }
        };
        let outcome = work.await;
        if outcome.is_err() {
            drain::abort(&mut acceptor, &state.admission).await;
        }
        acceptor.close().await;
        tasks.shutdown().await;
        outcome
    }
}

/// Reads the journal, and lets the calls that are held go on.
async fn start_jobs(
    state: &ServerState,
    backend: Backend,
    config: ServerConfig,
) -> Result<Arc<Jobs>, Error> {
    let (service, fleet) = backend;
    let jobs = Jobs::new(service, fleet, state.counters.clone(), config);
    let recovering = jobs.clone();
    spawn_blocking(move || recovering.recover()).await.map_err(failed)?;
    state.jobs.set(jobs.clone()).ok();
    Ok(jobs)
}

fn grpc_routes(state: &Arc<ServerState>, health: &HealthReporter) -> Result<Routes, Error> {
    let engine = ProvingEngineServer::new(Handler(state.clone()))
        .max_decoding_message_size(MESSAGE_LIMIT)
        .max_encoding_message_size(MESSAGE_LIMIT);
    let limit = axum::middleware::from_fn_with_state(state.clone(), upload::receive);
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

/// Tends the jobs once, and fails if no device is left.
async fn tend(jobs: &Arc<Jobs>) -> Result<(), Error> {
    let tending = jobs.clone();
    let tend = move || {
        tending.tend();
        let outcome = devices::check(&tending.service.status());
        // After the check, so that the record has any fault that ends the daemon.
        tending.service.record_faults();
        outcome
    };
    spawn_blocking(tend).await.map_err(failed)?
}

/// Tends the jobs and keeps the health current, until no device is left.
async fn supervise(jobs: &Arc<Jobs>, health: &HealthReporter) -> Error {
    let mut is_ready = false;
    loop {
        if let Err(error) = tend(jobs).await {
            return error;
        }
        if is_ready != readiness::unreadiness(jobs).is_none() {
            is_ready = !is_ready;
            report(
                health,
                if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing },
            )
            .await;
            if is_ready {
                tracing::info!("ready");
            }
        }
        tokio::time::sleep(TICK).await;
    }
}
