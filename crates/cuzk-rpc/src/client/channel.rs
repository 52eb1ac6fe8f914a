//! Connecting to a daemon.

use std::fmt;
use std::time::Duration;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::proto::proving_engine_client::ProvingEngineClient;
use crate::wire::MESSAGE_LIMIT;
use crate::{Address, Error};

/// A host that does not answer a connection or a ping for this long is gone.
const SILENCE: Duration = Duration::from_secs(20);

/// A connection to a daemon, with the protocol's methods. Clones share it.
pub type Client = ProvingEngineClient<Channel>;

/// What a client needs for mutual TLS, each as the content of a PEM file.
#[derive(Clone)]
pub struct ClientTls {
    /// The client's certificate chain.
    pub certificate: Vec<u8>,
    /// Its private key.
    pub key: Vec<u8>,
    /// The authority that signs the daemon's certificate. That must name the host in the daemon's address.
    pub server_ca: Vec<u8>,
}

/// Leaves out the key.
impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}

/// Connects as Curio does: in plain text, with messages of up to 256 MiB.
pub async fn connect(address: &Address) -> Result<Client, Error> {
    let channel = endpoint(address, None)?.connect().await;
    channel.map(client).map_err(|source| Error::Connect { address: address.clone(), source })
}

/// A client that connects at its first call, and again at the next call after it has lost the connection.
pub(super) fn connect_lazily(address: &Address, tls: Option<&ClientTls>) -> Result<Client, Error> {
    let endpoint = endpoint(address, tls)?
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(SILENCE / 2)
        .keep_alive_timeout(SILENCE);
    Ok(client(endpoint.connect_lazy()))
}

/// What to connect to, for any of a daemon's services.
pub fn endpoint(address: &Address, tls: Option<&ClientTls>) -> Result<Endpoint, Error> {
    let uri = match address {
        Address::Tcp(authority) if tls.is_some() => format!("https://{authority}"),
        Address::Tcp(authority) => format!("http://{authority}"),
        Address::Unix(_) => address.to_string(),
    };
    let plain = Endpoint::from_shared(uri)
        .map_err(|source| Error::Connect { address: address.clone(), source })?;
    let Some(tls) = tls else { return Ok(plain) };
    let settings = ClientTlsConfig::new()
        .identity(Identity::from_pem(&tls.certificate, &tls.key))
        .ca_certificate(Certificate::from_pem(&tls.server_ca))
        .timeout(SILENCE);
    plain.tls_config(settings).map_err(Error::Tls)
}

fn client(channel: Channel) -> Client {
    Client::new(channel)
        .max_decoding_message_size(MESSAGE_LIMIT)
        .max_encoding_message_size(MESSAGE_LIMIT)
}
