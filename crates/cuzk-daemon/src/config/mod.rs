//! The configuration file. docs/configuration.md describes its keys.

#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cuzk_filecoin::{CircuitId, Config, Devices, Route};
use cuzk_rpc::{Address, FleetConfig, ServerConfig, Tls};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::logging::{Format, Level};
use values::{CardName, Mode, Network, Secret, Size, SizeOrAuto, Text, Time};

/// Declares a table whose keys are all optional, and the only ones allowed. Those after `unneeded` are
/// from the files of Curio's own daemon, and have no use here.
macro_rules! table {
    ($name:ident { $($key:ident: $value:ty),* $(,)? } $(unneeded { $($old:ident),* $(,)? })?) => {
        #[derive(Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct $name {
            $($key: Option<$value>,)*
            $($($old: Option<IgnoredAny>,)*)?
        }

        $(impl $name {
            fn unneeded(&self) -> Vec<String> {
                let keys = [$(self.$old.map(|_| stringify!($old))),*].into_iter().flatten();
                keys.map(|key| format!("{}.{key}", stringify!($name).to_lowercase())).collect()
            }
        })?
    };
}

table!(Daemon {
    listen: Text<Address>,
    status_listen: OptionalAddress,
    allow: Vec<Text<Network>>,
    allow_control: Vec<Text<Network>>,
    socket_mode: Text<Mode>,
    state_dir: PathBuf,
    grace_period: Text<Time>,
    result_lifetime: Text<Time>,
    max_results: NonZeroUsize,
});
table!(Fleet {
    url: String,
    name: String,
    user: String,
    password: Secret,
    token: Secret,
    credentials: PathBuf,
    ca: PathBuf,
    certificate: PathBuf,
    key: PathBuf,
    replicas: NonZeroUsize,
    lifetime: Text<Time>,
    worker_wait: Text<Time>,
    store_limit: Text<Size>,
});
table!(Srs { param_cache: PathBuf, derived_dir: PathBuf, preload: Vec<Text<CircuitId>> });
table!(Memory {
    total_budget: Text<SizeOrAuto>,
    safety_margin: Text<Size>,
    eviction_min_idle: Text<Time>,
} unneeded { pinned_budget, working_memory_budget });
table!(Gpus {
    devices: Vec<CardName>,
    post_cards: Vec<CardName>,
    gpu_workers_per_device: usize,
    hang_timeout: Text<Time>,
    memory_wait: Text<Time>,
    vram_limit: Text<SizeOrAuto>,
    headroom: Text<Size>,
    release_after: Text<Time>,
} unneeded { gpu_threads });
table!(Scheduler {
    sort_by_type: bool,
    max_jobs: NonZeroUsize,
    max_batch_size: usize,
    max_batch_wait_ms: u64,
});
table!(Synthesis { threads: u16, route: Text<Route> } unneeded { partition_workers });
table!(Pipeline {} unneeded {
    enabled,
    synthesis_lookahead,
    synthesis_concurrency,
    max_parallel_synthesis,
    slot_size,
    max_gpu_queue_depth,
});
table!(Logging { level: Text<Level>, format: Format });

/// An empty string is none.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct OptionalAddress(Option<Address>);

impl TryFrom<String> for OptionalAddress {
    type Error = cuzk_rpc::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        (!text.is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TlsFiles {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: PathBuf,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConfigFile {
    daemon: Daemon,
    tls: Option<TlsFiles>,
    fleet: Fleet,
    srs: Srs,
    memory: Memory,
    gpus: Gpus,
    scheduler: Scheduler,
    synthesis: Synthesis,
    pipeline: Pipeline,
    logging: Logging,
    /// Each setting as it is written, by its name in the manual.
    #[serde(skip)]
    written: BTreeMap<String, toml::Value>,
}

fn set<T>(field: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *field = value.into();
    }
}

fn inner<T: Clone>(value: &Option<Text<T>>) -> Option<T> {
    value.as_ref().map(|text| text.0.clone())
}

impl ConfigFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            ensure!(
                !matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
                "it is UTF-16; save it as UTF-8"
            );
            Self::parse(str::from_utf8(&bytes).context("it is not UTF-8")?)
        };
        read().with_context(|| format!("cannot read the configuration in {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut file: Self = toml::from_str(text).map_err(|error| describe(&error, text))?;
        for (name, table) in toml::from_str::<BTreeMap<String, toml::Table>>(text)? {
            file.written
                .extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)));
        }
        Ok(file)
    }

    /// The names of the settings that `other` has otherwise.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let names = BTreeSet::from_iter(self.written.keys().chain(other.written.keys()));
        let differs = |name: &&String| self.written.get(*name) != other.written.get(*name);
        names.into_iter().filter(differs).cloned().collect()
    }

    pub(crate) fn has_preload(&self) -> bool {
        self.srs.preload.is_some()
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// What an operator may not have meant, in this file, the environment and the resulting `config`.
    pub(crate) fn warnings(&self, config: &Config) -> Vec<String> {
        let is_set = |name| std::env::var_os(name).is_some();
        let unneeded = self
            .unneeded_keys()
            .into_iter()
            .chain(is_set("CUZK_GPU_THREADS").then(|| "CUZK_GPU_THREADS".into()));
        let unneeded = unneeded.map(|key| format!("{key} is no longer needed, and is ignored"));
        let others = [
            (
                config.allow_dev_keys,
                "keys are not checked against Filecoin's; the chain refuses proofs made with other keys",
            ),
            (
                is_set("BELLMAN_NO_GPU") && config.devices != Devices::Cpu,
                "BELLMAN_NO_GPU has no effect here; to leave the cards alone, pass --device cpu",
            ),
        ];
        let others =
            others.into_iter().filter(|&(applies, _)| applies).map(|(_, text)| text.into());
        unneeded.chain(others).collect()
    }

    /// The keys that are set and have no effect.
    fn unneeded_keys(&self) -> Vec<String> {
        let Self { memory, gpus, synthesis, pipeline, .. } = self;
        let batches = ["scheduler.max_batch_size", "scheduler.max_batch_wait_ms"].map(String::from);
        let batches = if self.has_curios_batches() { batches.into() } else { Vec::new() };
        [memory.unneeded(), gpus.unneeded(), synthesis.unneeded(), pipeline.unneeded(), batches]
            .concat()
    }

    /// Curio's own daemon counts sectors, and by default has a size of 1 and a wait. Here 1 would be slow, and nobody who
    /// meant it would set a wait.
    fn has_curios_batches(&self) -> bool {
        self.scheduler.max_batch_size == Some(1) && self.scheduler.max_batch_wait_ms > Some(0)
    }

    pub(crate) fn logging(&self) -> (Option<Level>, Format) {
        (inner(&self.logging.level), self.logging.format.unwrap_or_default())
    }

    pub(crate) fn service(&self) -> Config {
        let (Self { daemon, srs, memory, gpus, scheduler, synthesis, .. }, mut config) =
            (self, Config::default());
        set(&mut config.state_dir, daemon.state_dir.clone());
        set(&mut config.params_dir, srs.param_cache.clone());
        config.derived_dir = srs.derived_dir.clone();
        config.memory_budget = inner(&memory.total_budget).and_then(|budget| budget.0);
        config.safety_margin = inner(&memory.safety_margin).map(|margin| margin.0);
        set(&mut config.scheduler.eviction_min_idle, inner(&memory.eviction_min_idle));
        let cards =
            gpus.devices.as_ref().map(|cards| cards.iter().map(|card| card.0.clone()).collect());
        set(&mut config.devices, cards.map(Devices::Cards));
        config.post_cards = gpus.post_cards.iter().flatten().map(|card| card.0.clone()).collect();
        // Curio's own daemon takes 0 for 1.
        set(&mut config.workers_per_device, gpus.gpu_workers_per_device.map(|count| count.max(1)));
        set(&mut config.hang_timeout, inner(&gpus.hang_timeout));
        set(&mut config.scheduler.memory_wait, inner(&gpus.memory_wait));
        config.vram_limit = inner(&gpus.vram_limit).and_then(|limit| limit.0);
        set(&mut config.headroom, inner(&gpus.headroom).map(|size| size.0));
        set(&mut config.release_after, inner(&gpus.release_after));
        if !self.has_curios_batches() {
            config.max_batch_size = scheduler.max_batch_size.and_then(NonZeroUsize::new);
            let wait = scheduler.max_batch_wait_ms.map(std::time::Duration::from_millis);
            set(&mut config.scheduler.max_batch_wait, wait);
        }
        set(&mut config.scheduler.group_by_key, scheduler.sort_by_type);
        set(&mut config.scheduler.max_jobs, scheduler.max_jobs);
        set(&mut config.threads, synthesis.threads);
        set(&mut config.route, inner(&synthesis.route));
        config
    }

    /// `None` if neither the file nor `url` names a NATS server.
    pub(crate) fn fleet(&self, url: Option<String>) -> Result<Option<FleetConfig>> {
        let fleet = &self.fleet;
        let Some(mut config) = url.or(fleet.url.clone()).map(FleetConfig::new) else {
            return Ok(None);
        };
        ensure!(
            fleet.user.is_some() == fleet.password.is_some(),
            "fleet.user and fleet.password go together"
        );
        ensure!(
            fleet.certificate.is_some() == fleet.key.is_some(),
            "fleet.certificate and fleet.key go together"
        );
        set(&mut config.name, fleet.name.clone());
        let [password, token] =
            [&fleet.password, &fleet.token].map(|one| Some(one.as_ref()?.0.clone()));
        (config.user, config.token) = (fleet.user.clone().zip(password), token);
        (config.credentials, config.ca) = (fleet.credentials.clone(), fleet.ca.clone());
        config.identity = fleet.certificate.clone().zip(fleet.key.clone());
        set(&mut config.replicas, fleet.replicas);
        set(&mut config.lifetime, inner(&fleet.lifetime));
        set(&mut config.worker_wait, inner(&fleet.worker_wait));
        set(&mut config.store_limit, inner(&fleet.store_limit).map(|size| size.0));
        Ok(Some(config))
    }

    /// This reads the TLS files.
    pub(crate) fn server(&self, state_dir: &Path) -> Result<ServerConfig> {
        let (daemon, mut config) = (&self.daemon, ServerConfig::new(state_dir.join("jobs")));
        set(&mut config.listen, inner(&daemon.listen));
        config.http = daemon.status_listen.as_ref().and_then(|address| address.0.clone());
        let networks = |all: &Vec<Text<Network>>| Vec::from_iter(all.iter().map(|one| one.0.0));
        set(&mut config.allow, daemon.allow.as_ref().map(networks));
        set(&mut config.allow_control, daemon.allow_control.as_ref().map(networks));
        set(&mut config.socket_mode, inner(&daemon.socket_mode).map(|mode| mode.0));
        set(&mut config.grace_period, inner(&daemon.grace_period));
        set(&mut config.result_lifetime, inner(&daemon.result_lifetime));
        set(&mut config.max_results, daemon.max_results);
        config.preload = self.srs.preload.iter().flatten().map(|circuit| circuit.0).collect();
        let read =
            |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        if let Some(TlsFiles { certificate, key, client_ca }) = &self.tls {
            config.tls = Some(Tls {
                certificate: read(certificate)?,
                key: read(key)?,
                client_ca: read(client_ca)?,
            });
        }
        Ok(config)
    }
}

/// One line that names the place in `text`. It does not quote the value there, which may be a password.
fn describe(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let index = before.matches('\n').count();
    let key = text.lines().nth(index).and_then(|line| line.split_once('='));
    let is_name = |key: &&str| key.chars().all(|one| one.is_alphanumeric() || "._-".contains(one));
    let key = key.map(|(key, _)| key.trim()).filter(is_name);
    let key = key.map(|key| format!(", at `{key}`")).unwrap_or_default();
    let hint = nearest_key(error.message()).map(|key| format!("; did you mean `{key}`?"));
    anyhow!("line {}{key}: {}{}", index + 1, error.message().trim_end(), hint.unwrap_or_default())
}

/// serde's message for an unknown key quotes that key, and then the known ones.
fn nearest_key(message: &str) -> Option<&str> {
    let mut quoted = message.strip_prefix("unknown field")?.split('`').skip(1).step_by(2);
    let unknown = quoted.next()?;
    quoted.min_by_key(|known| strsim::damerau_levenshtein(unknown, known))
}
