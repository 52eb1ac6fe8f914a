use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// How a front or a worker reaches its fleet.
#[derive(Clone)]
#[non_exhaustive]
pub struct FleetConfig {
    /// A NATS server with JetStream, or several with commas between them. A URL may have `USER:PASSWORD@`
    /// or `TOKEN@` before its host.
    pub url: String,
    /// The fleet's name, of letters, digits, `-` and `_`; `cuzk` by default. Fleets with different names can share a
    /// server.
    pub name: String,
    /// A user and its password, to log in with.
    pub user: Option<(String, String)>,
    /// A token to log in with.
    pub token: Option<String>,
    /// A NATS `.creds` file to log in with.
    pub credentials: Option<PathBuf>,
    /// The certificate file of the authority that signs the server's certificate. With it, TLS is required.
    pub ca: Option<PathBuf>,
    /// The files of this client's certificate and private key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// How many servers of a cluster keep each message; 1 by default. Streams that exist keep their value.
    pub replicas: usize,
    /// How long NATS keeps a partition, its input or its result; an hour by default. Streams that exist
    /// keep their value.
    pub lifetime: Duration,
    /// How long a partition waits while no worker can prove its circuit, or while JetStream fails; two minutes by
    /// default.
    pub worker_wait: Duration,
    /// The most bytes that NATS keeps for the fleet; 4 GiB by default, or what the server has. Streams that exist
    /// keep their value.
    pub store_limit: u64,
}

impl FleetConfig {
    /// The default settings, for the servers in `url`.
    pub fn new(url: String) -> Self {
        Self {
            url,
            name: "cuzk".into(),
            user: None,
            token: None,
            credentials: None,
            ca: None,
            identity: None,
            replicas: 1,
            lifetime: Duration::from_secs(3600),
            worker_wait: Duration::from_secs(120),
            store_limit: 4 << 30,
        }
    }
}

/// Leaves out all that can hold a secret.
impl fmt::Debug for FleetConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetConfig").field("name", &self.name).finish_non_exhaustive()
    }
}
