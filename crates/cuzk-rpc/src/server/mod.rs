//! A server's life: binding, getting ready, serving and draining.

mod acceptor;
mod admission;
mod connection;
pub(crate) mod control;
mod drain;
mod handler;
mod http;
pub(crate) mod listener;
pub(crate) mod reload;
mod state;
mod upload;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cuzk_core::Lane;
use cuzk_filecoin::internal::{EPOCH, Front, Proving};
use cuzk_filecoin::{Config, Service};
use tokio::sync::{SetOnce, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::counters::{Counters, DroppedLines};
use crate::fleet::Dispatcher;
use crate::jobs::Jobs;
use crate::proto::proving_engine_server::{ProvingEngineServer, SERVICE_NAME};
use crate::report::readiness;
use crate::report::summary::Summary;
use crate::wire::MESSAGE_LIMIT;
use crate::wire::devices;
use crate::{Address, Error, FleetConfig, ServerConfig};
use acceptor::Acceptor;
use admission::Admission;
use control::Controls;
use control::proto::control_server::ControlServer;
use handler::Handler;
use listener::{InheritedSocket, Listener};
use reload::{CheckedConfig, Reloader};
use state::ServerState;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const TICK: Duration = Duration::from_millis(200);
/// How long the last steps may take, which could wait for a stalled disk or a hung card. Nobody is answered meanwhile.
const TIME_TO_TIDY: Duration = Duration::from_secs(1);

/// A daemon's sockets, bound and not yet served.
pub struct Server {
    reloader: Reloader,
    grpc: Listener,
    http: Option<Listener>,
    dropped_log_lines: Option<DroppedLines>,
    supervisor: Box<dyn Fn(Summary) + Send + Sync>,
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
        let (reloader, settings) = watch::channel(CheckedConfig::new(config.clone())?);
        let grpc = match inherited {
            Some(socket) => Listener::inherit(socket, settings.clone()).map_err(failed)?,
            None => Listener::bind(&config.listen, settings.clone()).await?,
        };
        let http = match &config.http {
            Some(address) => Some(Listener::bind(address, settings).await?),
            None => None,
        };
        let (reloader, supervisor) = (Reloader(reloader), Box::new(drop));
        Ok(Self { reloader, grpc, http, dropped_log_lines: None, supervisor })
    }

    /// What changes its settings while it runs.
    #[doc(hidden)]
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Has `supervisor` told how the server is doing, several times a second.
    #[doc(hidden)]
    pub fn report_to(&mut self, supervisor: impl Fn(Summary) + Send + Sync + 'static) {
        self.supervisor = Box::new(supervisor);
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
        let Self { reloader, grpc, http, dropped_log_lines, supervisor } = self;
        let mut settings = reloader.0.subscribe();
        let CheckedConfig { config, transport } = settings.borrow_and_update().clone();
        let counters = Arc::new(Counters::new(dropped_log_lines).map_err(failed)?);
        let state = Arc::new(ServerState {
            build: config.build.clone(),
            admission: Admission::new(),
            counters,
            jobs: SetOnce::new(),
        });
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
                    error = accept(&mut acceptor, settings, &jobs) => return Err(error),
                    () = shutdown => jobs.draining.store(true, Ordering::SeqCst),
                }
                tracing::info!("stopping once the accepted jobs are done");
                drain::drain(&mut acceptor, &jobs, &state.admission).await;
                Ok(())
            };
            tokio::select! {
                error = readiness::prepare(jobs.clone()) => Err(error),
                error = supervise(&jobs, &health, supervisor) => Err(error),
                error = tend(&jobs) => Err(error),
                outcome = serving => outcome,
            }
        };
        let outcome = work.await;
        if outcome.is_err() {
            drain::abort(&mut acceptor, &state.admission).await;
        }
        acceptor.close().await;
        tasks.shutdown().await;
        let is_clean = outcome.is_ok();
        // This also drops the service, which waits for a card that is hung and not yet known to be.
        let tidy = move || {
            let Some(jobs) = state.jobs.get() else { return };
            jobs.service.record_faults();
            jobs.running_mark.get().filter(|_| is_clean).inspect(|mark| mark.remove());
        };
        timeout(TIME_TO_TIDY, spawn_blocking(tidy)).await.ok();
        outcome
    }
}

/// Accepts calls, and follows each reload of the `settings`. It returns only if serving fails.
async fn accept(
    acceptor: &mut Acceptor,
    mut settings: watch::Receiver<CheckedConfig>,
    jobs: &Jobs,
) -> Error {
    let mut current = jobs.config.clone();
    loop {
        tokio::select! {
            error = acceptor.failure() => return error,
            Ok(()) = settings.changed() => {}
        }
        let CheckedConfig { config, transport } = settings.borrow_and_update().clone();
        // A client that is no longer welcome must not keep its connection.
        if (&config.allow, &config.allow_control, &config.tls)
            != (&current.allow, &current.allow_control, &current.tls)
        {
            acceptor.restart_with(transport);
        }
        jobs.preload.send_replace(config.preload.clone());
        current = config;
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
        .add_service(ControlServer::new(Controls(state.clone())))
        .add_service(tonic_health::pb::health_server::HealthServer::new(checks))
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?))
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}

/// Tends the jobs, which can wait for the state directory's disk. It returns only if that panics.
async fn tend(jobs: &Arc<Jobs>) -> Error {
    loop {
        let tending = jobs.clone();
        let round = move || {
            tending.tend();
            tending.service.record_faults();
        };
        if let Err(panic) = spawn_blocking(round).await {
            return failed(panic);
        }
        sleep(TICK).await;
    }
}

/// Keeps the health current, until no device is left.
async fn supervise(
    jobs: &Arc<Jobs>,
    health: &HealthReporter,
    supervisor: impl Fn(Summary),
) -> Error {
    let (mut is_ready, mut last_sound) = (false, Instant::now());
    loop {
        let status = jobs.service.status();
        match devices::check(&status) {
            Ok(()) => last_sound = Instant::now(),
            // A daemon with no card left stays for the WinningPoSts that the CPU is proving.
            Err(_) if jobs.is_running(Lane::Express) && last_sound.elapsed() < EPOCH => {}
            Err(error) => return error,
        }
        supervisor(Summary::of(jobs, &status));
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
        sleep(TICK).await;
    }
}
