//! Serves Curio's protocol for as long as it takes a client to ask for the status.

use cuzk_filecoin::{Config, Service};
use cuzk_rpc::proto::GetStatusRequest;
use cuzk_rpc::{Server, ServerConfig, connect};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let journal = tempfile::tempdir()?;
    let mut config = ServerConfig::new(journal.path().into());
    config.listen = "127.0.0.1:0".parse()?;
    let server = Server::bind(config).await?;
    let (address, (stop, stopped)) = (server.address().clone(), tokio::sync::oneshot::channel());
    let service = Service::start(Config::default())?;
    let serving = tokio::spawn(server.run(service, async { stopped.await.unwrap_or(()) }));

    let status = connect(&address).await?.get_status(GetStatusRequest {}).await?.into_inner();
    assert_eq!(status.total_proofs_completed, 0);
    stop.send(()).ok();
    Ok(serving.await??)
}
