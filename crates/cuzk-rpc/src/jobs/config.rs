use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use cuzk_filecoin::CircuitId;
use ipnet::IpNet;

use crate::Address;

const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1/128"];
/// The private and the link-local ranges.
const PRIVATE_NETWORKS: [&str; 6] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10"];

fn networks(names: &[&str]) -> Vec<IpNet> {
    names.iter().filter_map(|network| network.parse().ok()).collect()
}

/// How to start a [`Server`](crate::Server).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerConfig {
    /// Where gRPC is served.
    pub listen: Address,
    /// Where the metrics, the health checks and the status page are served, if anywhere.
    pub http: Option<Address>,
    /// The networks that may connect over TCP. By default they are loopback and the private ranges.
    pub allow: Vec<IpNet>,
    /// The networks, within `allow`, that may drain the server and evict keys; by default loopback. The server's own
    /// address, a Unix socket and a client with a certificate always may.
    pub allow_control: Vec<IpNet>,
    /// With this, gRPC clients need a certificate.
    pub tls: Option<Tls>,
    /// The permissions of a Unix socket; `0o660` by default.
    pub socket_mode: u32,
    /// Where the jobs that `SubmitProof` accepted are kept, with their results.
    pub journal_dir: PathBuf,
    /// Keys to load before the server is ready. It goes on without a sealing key that cannot be used.
    pub preload: Vec<CircuitId>,
    /// How long a job from `Prove` goes on after its last caller has gone; a minute by default.
    pub grace_period: Duration,
    /// How long a result is kept; a day by default.
    pub result_lifetime: Duration,
    /// The most proofs that are kept, and apart from those the most other results; 4,096 by default.
    pub max_results: usize,
    /// The name of the program's build, for the status and the metrics; this crate's version by default.
    pub build: String,
}

impl ServerConfig {
    /// The defaults.
    pub fn new(journal_dir: PathBuf) -> Self {
        Self {
            listen: Address::default(),
            http: None,
            allow: [networks(&LOOPBACK), networks(&PRIVATE_NETWORKS)].concat(),
            allow_control: networks(&LOOPBACK),
            tls: None,
            socket_mode: 0o660,
            journal_dir,
            preload: Vec::new(),
            grace_period: Duration::from_secs(60),
            result_lifetime: Duration::from_secs(24 * 3600),
            max_results: 4096,
            build: env!("CARGO_PKG_VERSION").into(),
        }
    }
}

/// What mutual TLS needs, each as the content of a PEM file.
#[derive(Clone, PartialEq, Eq)]
pub struct Tls {
    /// The server's certificate chain.
    pub certificate: Vec<u8>,
    /// Its private key.
    pub key: Vec<u8>,
    /// The authority that signs the clients' certificates.
    pub client_ca: Vec<u8>,
}

/// Leaves out the key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
