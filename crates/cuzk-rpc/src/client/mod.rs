use tonic::transport::Channel;

use crate::proto::proving_engine_client::ProvingEngineClient;
use crate::wire::MESSAGE_LIMIT;
use crate::{Address, Error};

/// A connection to a daemon. Clones share it.
pub type Client = ProvingEngineClient<Channel>;

/// Connects as Curio does: in plain text, with messages of up to 256 MiB.
pub async fn connect(address: &Address) -> Result<Client, Error> {
    let uri = match address {
        Address::Tcp(authority) => format!("http://{authority}"),
        Address::Unix(_) => address.to_string(),
    };
    let client = Client::connect(uri)
        .await
        .map_err(|source| Error::Connect { address: address.clone(), source })?;
    Ok(client.max_decoding_message_size(MESSAGE_LIMIT).max_encoding_message_size(MESSAGE_LIMIT))
}
