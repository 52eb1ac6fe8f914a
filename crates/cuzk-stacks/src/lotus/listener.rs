//! Where the worker listens, and what the miner is told of that.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use reqwest::Url;
use tokio::net::TcpListener;

use super::Config;
use crate::Error;

const DEFAULT_PORT: u16 = 9822;

/// The worker's socket, and the URL by which the miner reaches it.
pub(super) async fn bind(config: &Config) -> Result<(TcpListener, String), Error> {
    let towards_miner = || {
        address_towards(&config.miner.url).map_err(|cause| Error::Listen {
            address: format!("the way to {}", config.miner.url),
            cause,
        })
    };
    let address = match &config.listen {
        Some(address) => address.clone(),
        None => SocketAddr::new(towards_miner()?, DEFAULT_PORT).to_string(),
    };
    let failed = |cause| Error::Listen { address: address.clone(), cause };
    let listener = TcpListener::bind(&address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    tracing::info!("listening on {bound}");
    let public = match &config.advertise {
        Some(public) => public.clone(),
        None if bound.ip().is_unspecified() => {
            SocketAddr::new(towards_miner()?, bound.port()).to_string()
        }
        None => bound.to_string(),
    };
    Ok((listener, format!("http://{public}")))
}

/// This host's address on the route to `url`. Connecting a UDP socket sends nothing.
fn address_towards(url: &Url) -> io::Result<IpAddr> {
    // A miner listens on IPv4 unless it is told otherwise, also where its name has both kinds of address.
    let target = url.socket_addrs(|| None)?.into_iter().min_by_key(SocketAddr::is_ipv6);
    let target = target.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any: IpAddr = match target {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(target)?;
    Ok(socket.local_addr()?.ip())
}
