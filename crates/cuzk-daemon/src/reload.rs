//! Reads the settings again, for a daemon or a worker that is running.

use std::sync::Arc;

use anyhow::Result;
use cuzk_rpc::internal::Reloader;

use crate::config::ConfigFile;
use crate::logging;
use crate::settings::{Flags, Settings};
use crate::supervisor::StatusLine;

/// What a server takes anew. The certificates are too, as long as TLS stays on.
const OF_SERVER: [&str; 3] = ["daemon.allow", "daemon.allow_control", "srs.preload"];

pub(crate) struct Reload {
    pub(crate) flags: Flags,
    /// The file as it was at the start.
    pub(crate) started_with: ConfigFile,
    /// A worker has none.
    pub(crate) server: Option<Reloader>,
    pub(crate) status: Arc<StatusLine>,
}

impl Reload {
    /// Takes all that it can of the new settings, or if they have a fault, nothing.
    pub(crate) fn run(&self) {
        let remark = match self.apply() {
            Ok(pending) if pending.is_empty() => {
                tracing::info!("reloaded the configuration");
                None
            }
            Ok(pending) => {
                let remark = format!("a restart is needed for {}", pending.join(", "));
                tracing::warn!("reloaded the configuration, but {remark}");
                Some(remark)
            }
            Err(error) => {
                let remark = format!("the reload has changed nothing: {error:#}");
                tracing::error!("{remark}");
                Some(remark)
            }
        };
        self.status.remark(remark);
    }

    /// Returns the settings that have changed, and need a restart.
    fn apply(&self) -> Result<Vec<String>> {
        let settings = Settings::read(&self.flags)?;
        let checked = settings.check()?;
        logging::set_level(settings.level);
        let mut pending = settings.file.differences(&self.started_with);
        pending.retain(|name| name != "logging.level");
        if let Some(server) = &self.server {
            server.reload(checked);
            let keeps_tls = settings.file.has_tls() && self.started_with.has_tls();
            pending.retain(|name| {
                !(OF_SERVER.contains(&&**name) || keeps_tls && name.starts_with("tls."))
            });
        }
        Ok(pending)
    }
}
