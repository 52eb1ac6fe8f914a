//! What a command runs with: the configuration file, and the flags that override it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cuzk_filecoin::Config;
use cuzk_filecoin::cli::ProverFlags;
use cuzk_filecoin::internal::{KeyPart, present_circuits};
use cuzk_rpc::internal::CheckedConfig;
use cuzk_rpc::{Address, FleetConfig, ServerConfig};

use crate::config::ConfigFile;
use crate::logging::{self, Level};
use crate::preloads;

/// This build's name, from `build.rs`.
pub(crate) const BUILD: &str = env!("CUZK_BUILD");

/// Where the package has its configuration, and where Curio's own daemon has.
const USUAL_CONFIGS: [&str; 2] = ["/etc/cuzk/cuzk.toml", "/data/zk/cuzk.toml"];

#[derive(Clone, clap::Args)]
pub(crate) struct Flags {
    /// A TOML file with the settings; flags override it [default: /etc/cuzk/cuzk.toml, then /data/zk/cuzk.toml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// host:port or unix:///path [default: 127.0.0.1:9820]
    #[arg(short, long, global = true, value_name = "ADDR")]
    pub(crate) listen: Option<Address>,
    /// Serve /metrics, /healthz, /readyz, /status and a status page at this address
    #[arg(long, global = true, value_name = "ADDR")]
    http: Option<Address>,
    /// Serve as the front of a fleet on this NATS server, or with `worker`, work for it
    #[arg(long, global = true, value_name = "URL")]
    nats: Option<String>,
    /// error, warn, info, debug or trace; RUST_LOG adds to it [default: info]
    #[arg(long, global = true, value_name = "LEVEL")]
    pub(crate) log_level: Option<Level>,
    #[command(flatten)]
    pub(crate) prover: ProverFlags,
}

pub(crate) struct Settings {
    pub(crate) file: ConfigFile,
    pub(crate) level: Option<Level>,
    pub(crate) config: Config,
    pub(crate) server: ServerConfig,
    pub(crate) fleet: Option<FleetConfig>,
}

impl Settings {
    /// Reads the file, and those that it names.
    pub(crate) fn read(flags: &Flags) -> Result<Self> {
        let path = flags.config.as_deref().or(usual_config());
        let file = path.map(ConfigFile::read).transpose()?.unwrap_or_default();
        let mut config = flags.prover.apply(file.service());
        config.progress = logging::progress();
        let mut server = file.server(&config.state_dir)?;
        server.listen = flags.listen.clone().unwrap_or(server.listen);
        server.http = flags.http.clone().or(server.http);
        server.build = BUILD.into();
        if !file.has_preload() {
            server.preload = preloads::read(&config.state_dir);
        }
        let (level, fleet) =
            (flags.log_level.clone().or(file.logging().0), file.fleet(flags.nats.clone())?);
        Ok(Self { file, level, config, server, fleet })
    }

    pub(crate) fn start_log(&self) {
        logging::start(self.level.clone(), self.file.logging().1);
    }

    /// What is wrong with the settings, or has no effect.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = self.file.warnings(&self.config);
        if !self.file.has_preload() && self.server.preload.is_empty() && self.fleet.is_none() {
            let text = "no key is preloaded, so a first PoSt waits minutes; run `cuzk-daemon setup`, or set srs.preload";
            warnings.push(text.into());
        }
        warnings
    }

    /// Fails if a daemon would not start with these settings, as far as that can be told at once and beside another.
    pub(crate) fn check(&self) -> Result<CheckedConfig> {
        // A front has only the one part, and a worker may have only the other.
        let parts: &[_] = match self.fleet {
            Some(_) => &[KeyPart::Proving, KeyPart::Verifying],
            None => &[KeyPart::Proving],
        };
        for circuit in self.server.preload.iter().filter(|one| one.kind.is_post()) {
            let mut is_there = false;
            for &part in parts {
                is_there |= present_circuits(&self.config, part)?.contains(circuit);
            }
            let dir = self.config.params_dir.display();
            ensure!(is_there, "{circuit} is to be preloaded, and its key is not in {dir}");
        }
        Ok(CheckedConfig::new(self.server.clone())?)
    }
}

/// A file that cannot be looked at counts as there, so that reading it names the cause.
fn usual_config() -> Option<&'static Path> {
    let [packaged, curios] = USUAL_CONFIGS.map(Path::new);
    match packaged.try_exists() {
        Ok(true) | Err(_) => Some(packaged),
        Ok(false) => curios.exists().then_some(curios),
    }
}
