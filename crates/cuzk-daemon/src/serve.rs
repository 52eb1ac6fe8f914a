//! The two commands that run until they are stopped: the daemon, and a fleet's worker.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cuzk_filecoin::internal::Proving;
use cuzk_filecoin::{Config, Service};
use cuzk_rpc::Server;
use cuzk_rpc::internal::{InheritedSocket, Stage, preload, run_preloading_worker};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::reload::Reload;
use crate::settings::{BUILD, Flags, Settings};
use crate::signals::BlockedSignals;
use crate::supervisor::StatusLine;
use crate::{logging, running};

/// How often a worker brings its status line up to date.
const STATUS_INTERVAL: Duration = Duration::from_millis(200);

/// What a daemon and a worker start from.
pub(crate) struct Process {
    flags: Flags,
    settings: Settings,
    signals: BlockedSignals,
    status: Arc<StatusLine>,
    running: Vec<File>,
}

impl Process {
    /// Reads the settings and starts the log. This must come before any other thread starts.
    pub(crate) fn begin(flags: Flags) -> Result<Self> {
        let (signals, status) = (BlockedSignals::block(), Arc::<StatusLine>::default());
        let settings = Settings::read(&flags)?;
        settings.start_log();
        settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("starting cuzk {BUILD}");
        status.show(Stage::Starting, "starting");
        let running = running::announce(&settings.config);
        Ok(Self { flags, settings, signals, status, running })
    }
}

pub(crate) async fn daemon(process: Process, inherited: Option<InheritedSocket>) -> Result<()> {
    let Process { flags, settings, signals, status, running: _running } = process;
    let Settings { file, config, server, fleet, .. } = settings;
    raise_descriptor_limit();
    let (listen, is_inherited) = (server.listen.clone(), inherited.is_some());
    let mut server = Server::bind_or_inherit(server, inherited).await?;
    if is_inherited && *server.address() != listen {
        tracing::info!(
            "the supervisor's socket takes the place of daemon.listen, which is {listen}"
        );
    }
    server.count_dropped_log_lines(logging::dropped_lines);
    let reload = Reload {
        flags,
        started_with: file,
        server: Some(server.reloader()),
        status: status.clone(),
    };
    let shutdown = signals.first_stop(move || reload.run())?;
    server.report_to(move |summary| status.summarise(summary));
    if let Some(address) = server.http_address() {
        tracing::info!("serving HTTP on {address}");
    }
    tracing::info!("listening on {}", server.address());
    Ok(match fleet {
        Some(fleet) => server.run_front(config, fleet, shutdown).await,
        None => server.run_starting(|| start_service(config), shutdown).await,
    }?)
}

pub(crate) async fn worker(process: Process) -> Result<()> {
    let Process { flags, settings, signals, status, running: _running } = process;
    let Settings { file, config, server, fleet, .. } = settings;
    let fleet = fleet.context("a worker needs --nats URL, or fleet.url")?;
    let reload = Reload { flags, started_with: file, server: None, status: status.clone() };
    let stop = signals.first_stop(move || reload.run())?;
    let service = start_service(config)?;

    let state = Arc::new(Mutex::new((Stage::Starting, String::from("loading keys"))));
    let prepared = state.clone();
    let prepare = move |service: &Service| {
        preload(service, &server.preload)?;
        let problem = service.prepare().err().map(|error| format!("no key can be used: {error}"));
        problem.iter().for_each(|problem| tracing::error!("{problem}"));
        let mut state = prepared.lock();
        if state.0 == Stage::Starting {
            *state = (Stage::Running, problem.unwrap_or("ready".into()));
        }
        Ok(())
    };
    let shutdown = async {
        stop.await;
        *state.lock() = (Stage::Stopping, "stopping".into());
    };
    let report = async {
        loop {
            let (stage, text) = state.lock().clone();
            status.show(stage, &text);
            tokio::time::sleep(STATUS_INTERVAL).await;
        }
    };
    tokio::select! {
        outcome = run_preloading_worker(service, prepare, fleet, shutdown) => Ok(outcome?),
        never = report => never,
    }
}

/// The usual soft limit of 1,024 is for programs that call `select`. Without the raise, fewer clients can connect.
pub(crate) fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

fn start_service(config: Config) -> Result<Service, cuzk_filecoin::Error> {
    let service = Service::start(config)?;
    let cards = service.status().cards.into_iter().map(|card| card.info.name);
    tracing::info!(
        "proving on {}",
        cards.reduce(|a, b| format!("{a}, {b}")).unwrap_or("the CPU".into())
    );
    Ok(service)
}
