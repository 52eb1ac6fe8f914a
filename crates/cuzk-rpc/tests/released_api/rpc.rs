//! The documented items of `cuzk-rpc` that are written by hand.

use std::fmt::{Debug, Display};
use std::future::Ready;
use std::{io, path::PathBuf, str::FromStr, time::Duration};

use cuzk_filecoin::{CircuitId, Config, Kind, Service};
use cuzk_rpc::proto::await_proof_response::Status;
use cuzk_rpc::proto::{ProveRequest, SubmitProofRequest};
use cuzk_rpc::{
    Address, Client, Error, FleetConfig, Server, ServerConfig, Tls, connect, run_worker,
};
use tonic::transport;

pub type Pending<'a, T, E = Error> = Box<dyn Future<Output = Result<T, E>> + Send + 'a>;
type Cause = Box<dyn std::error::Error + Send + Sync>;

functions! {
    |address| Box::new(connect(address)) => fn(&Address) -> Pending<'_, Client>;
    |service, fleet, stop| Box::new(run_worker(service, fleet, stop))
        => fn(Service, FleetConfig, Ready<()>) -> Pending<'static, ()>;
    |config| Box::new(Server::bind(config)) => fn(ServerConfig) -> Pending<'static, Server>;
    |it, service, stop| Box::new(it.run(service, stop)) => fn(Server, Service, Ready<()>) -> Pending<'static, ()>;
    |it, config, fleet, stop| Box::new(it.run_front(config, fleet, stop))
        => fn(Server, Config, FleetConfig, Ready<()>) -> Pending<'static, ()>;
    Server::address => fn(&Server) -> &Address;
    Server::http_address => fn(&Server) -> Option<&Address>;
    ServerConfig::new => fn(PathBuf) -> ServerConfig;
    FleetConfig::new => fn(String) -> FleetConfig;
}

fields!(ServerConfig {
    listen: Address, http: Option<Address>, allow: Vec<ipnet::IpNet>, tls: Option<Tls>, socket_mode: u32,
    journal_dir: PathBuf, preload: Vec<CircuitId>, grace_period: Duration, result_lifetime: Duration,
    max_results: usize, ..
});
fields!(Tls { certificate: Vec<u8>, key: Vec<u8>, client_ca: Vec<u8> });
fields!(FleetConfig {
    url: String, name: String, user: Option<(String, String)>, token: Option<String>, credentials: Option<PathBuf>,
    ca: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>, replicas: usize, lifetime: Duration,
    worker_wait: Duration, ..
});
variants!(Address { Tcp(String), Unix(PathBuf); _ });
variants!(Error {
    Address(String), Listen { address: Address, cause: io::Error },
    Connect { address: Address, source: transport::Error }, Tls(transport::Error), Preload(cuzk_filecoin::Error),
    NoDevice(String), Fleet(Cause), Serve(Cause); _
});

traits! {
    [Address, Client, FleetConfig, ServerConfig, Tls]: [Clone + Debug + Send + Sync + 'static];
    [Address]: [Default + Display + Eq + FromStr<Err = Error>];
    [Server]: [Send + 'static];
    [Error]: [std::error::Error + Send + Sync + 'static];
    [SubmitProofRequest]: [From<cuzk_filecoin::Request>];
    [cuzk_filecoin::Request]: [TryFrom<SubmitProofRequest, Error = cuzk_filecoin::Error>];
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_answers_a_client_and_stops() -> crate::Outcome {
    let dir = tempfile::tempdir()?;
    let mut config = ServerConfig::new(dir.path().join("jobs"));
    config.listen = Address::Unix(dir.path().join("socket"));
    let server = Server::bind(config).await?;
    let address = server.address().clone();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let service = crate::filecoin::service(dir.path())?;
    let serving = tokio::spawn(server.run(service, async { stopped.await.unwrap_or(()) }));

    let mut client = connect(&address).await?;
    let submit = Some(cuzk_filecoin::Request::new(Kind::WinningPost, 0).into());
    let result =
        client.prove(ProveRequest { submit }).await?.into_inner().result.ok_or("no result")?;
    assert_eq!(result.status(), Status::Failed);
    assert!(result.error_message.starts_with("invalid request:"));
    drop(client);
    drop(stop);
    Ok(serving.await??)
}
