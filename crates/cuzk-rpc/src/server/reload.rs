//! The settings that a running server can take anew: who may connect, its certificates, and the keys to have ready.

use std::time::Duration;

use tokio::sync::watch;
use tonic::transport::{self, Certificate, Identity, ServerTlsConfig};

use crate::{Error, ServerConfig};

/// Go's gRPC clients answer pings, so this finds callers whose machine has gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// What a call may send ahead. A connection may send much more, so waiting uploads do not block its other calls.
const CALL_WINDOW: u32 = 1 << 20;

/// Settings whose certificates are sound.
#[derive(Clone, Debug)]
pub struct CheckedConfig {
    pub(super) config: ServerConfig,
    pub(super) transport: transport::Server,
}

impl CheckedConfig {
    /// Fails if the certificates or the key cannot be used.
    pub fn new(config: ServerConfig) -> Result<Self, Error> {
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
        Ok(Self { config, transport })
    }
}

/// Gives a server new settings, from any thread.
#[derive(Clone, Debug)]
pub struct Reloader(pub(super) watch::Sender<CheckedConfig>);

impl Reloader {
    /// Takes `allow`, `allow_control`, `preload` and the certificates from `new`, and nothing else. TLS stays on or off, as the clients
    /// expect it. Calls under way go on, and each client connects again for its next.
    pub fn reload(&self, new: CheckedConfig) {
        self.0.send_modify(|current| {
            if current.config.tls.is_some() == new.config.tls.is_some() {
                (current.config.tls, current.transport) = (new.config.tls, new.transport);
            }
            current.config.allow_control = new.config.allow_control;
            (current.config.allow, current.config.preload) = (new.config.allow, new.config.preload);
        });
    }
}
