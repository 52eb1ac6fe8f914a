//! Sockets, and who may connect to them.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use ipnet::IpNet;
use tokio::net::{TcpListener, UnixListener, UnixSocket, UnixStream};
use tokio::sync::watch;

use crate::server::connection::{Connection, Connections, Duplex, Peer};
use crate::server::reload::CheckedConfig;
use crate::{Address, Error};

/// A listening socket that a supervisor holds too, so that it outlives the process.
#[derive(Debug)]
pub enum InheritedSocket {
    /// A TCP socket.
    Tcp(std::net::TcpListener),
    /// A Unix socket with a path.
    Unix(std::os::unix::net::UnixListener),
}

/// A server's settings, as they are after each reload.
type Settings = watch::Receiver<CheckedConfig>;

/// A bound address.
pub(crate) struct Listener {
    socket: Socket,
    connections: Connections,
    is_at_limit: bool,
    /// With the port that the system chose if 0 was asked for.
    pub(crate) address: Address,
}

enum Socket {
    Tcp {
        listener: TcpListener,
        settings: Settings,
        last_refused: Option<IpAddr>,
    },
    /// An inherited socket's file is its supervisor's.
    Unix {
        listener: UnixListener,
        _file: Option<SocketFile>,
    },
}

/// A socket's path, and the lock that says that its daemon lives.
struct SocketFile {
    path: PathBuf,
    _lock: File,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

impl Listener {
    /// A socket file that a dead daemon left is replaced; a live one's is not.
    pub(crate) async fn bind(address: &Address, settings: Settings) -> Result<Self, Error> {
        let bind = async {
            match address {
                Address::Tcp(authority) => {
                    Self::over_tcp(TcpListener::bind(authority).await?, settings)
                }
                Address::Unix(path) => {
                    let mode = settings.borrow().config.socket_mode;
                    Ok(Self::new(bind_unix(path, mode).await?, address.clone()))
                }
            }
        };
        bind.await.map_err(|cause| Error::Listen { address: address.clone(), cause })
    }

    pub(crate) fn inherit(socket: InheritedSocket, settings: Settings) -> io::Result<Self> {
        match socket {
            InheritedSocket::Tcp(listener) => {
                listener.set_nonblocking(true)?;
                Self::over_tcp(TcpListener::from_std(listener)?, settings)
            }
            InheritedSocket::Unix(listener) => {
                listener.set_nonblocking(true)?;
                let path = listener.local_addr()?.as_pathname().map(Path::to_owned);
                let socket =
                    Socket::Unix { listener: UnixListener::from_std(listener)?, _file: None };
                Ok(Self::new(socket, Address::Unix(path.unwrap_or_default())))
            }
        }
    }

    fn over_tcp(listener: TcpListener, settings: Settings) -> io::Result<Self> {
        let address = Address::Tcp(listener.local_addr()?.to_string());
        Ok(Self::new(Socket::Tcp { listener, settings, last_refused: None }, address))
    }

    fn new(socket: Socket, address: Address) -> Self {
        Self { socket, connections: Connections::new(), is_at_limit: false, address }
    }

    /// The next connection that is allowed. Dropping the future loses none.
    pub(crate) async fn next(&mut self) -> Connection {
        loop {
            // A connection that has lost its place has to run, to close.
            tokio::task::yield_now().await;
            match self.socket.accept().await {
                Ok(Some((io, peer))) => {
                    let connection = self.connections.admit(io, peer);
                    if connection.is_none() && !self.is_at_limit {
                        tracing::warn!(
                            "closing new connections, since {} are open",
                            self.connections.most
                        );
                    }
                    self.is_at_limit = connection.is_none();
                    if let Some(connection) = connection {
                        return connection;
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    // Most likely the process is out of file descriptors, until a connection closes.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Socket {
    async fn accept(&mut self) -> io::Result<Option<(Pin<Box<dyn Duplex>>, Peer)>> {
        match self {
            Self::Unix { listener, .. } => {
                let (stream, _) = listener.accept().await?;
                let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
                let name = process.map_or("a local process".into(), |id| format!("process {id}"));
                Ok(Some((Box::pin(stream), Peer { name, may_control: true })))
            }
            Self::Tcp { listener, settings, last_refused } => {
                let (stream, peer) = listener.accept().await?;
                let config = &settings.borrow().config;
                if is_allowed(&config.allow, peer.ip()) {
                    // A connection from the host to one of its own addresses comes from that address.
                    let may_control = stream.local_addr()?.ip() == peer.ip()
                        || is_allowed(&config.allow_control, peer.ip());
                    stream.set_nodelay(true)?;
                    return Ok(Some((
                        Box::pin(stream),
                        Peer { name: peer.to_string(), may_control },
                    )));
                }
                if last_refused.replace(peer.ip()) != Some(peer.ip()) {
                    tracing::warn!(peer = %peer.ip(), "refusing an address that is not in daemon.allow");
                }
                Ok(None)
            }
        }
    }
}

/// On a socket for both families, an IPv4 peer has the form `::ffff:a.b.c.d`.
fn is_allowed(networks: &[IpNet], peer: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&peer.to_canonical()))
}

async fn bind_unix(path: &Path, mode: u32) -> io::Result<Socket> {
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir)?;
    }
    // Without the lock, two daemons that start together could each remove the other's socket.
    let lock_path = path.with_added_extension("lock");
    // Another user may have left the file, and one that is open for reading can be locked too.
    let lock = File::open(&lock_path).or_else(|_| File::create(&lock_path)).map_err(|error| {
        io::Error::new(error.kind(), format!("{}: {error}", lock_path.display()))
    })?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another daemon is using it"),
        TryLockError::Error(error) => error,
    })?;
    let is_socket = path.symlink_metadata().is_ok_and(|about| about.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).await.is_err_and(is_refused) {
        fs::remove_file(path)?;
    }
    // Nobody can connect between `bind` and `listen`, while the mode is still the umask's.
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile { path: path.into(), _lock: lock };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(Socket::Unix { listener: socket.listen(1024)?, _file: Some(file) })
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        (self.next().await, ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_addresses_are_allowed_by_default() {
        let allow = crate::ServerConfig::new("".into()).allow;
        let allowed = |peer: &str| is_allowed(&allow, peer.parse().unwrap());
        for peer in [
            "127.0.0.1",
            "10.9.8.7",
            "172.31.0.1",
            "192.168.1.1",
            "::1",
            "fd00::5",
            "::ffff:10.0.0.1",
        ] {
            assert!(allowed(peer), "{peer}");
        }
        for peer in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(!allowed(peer), "{peer}");
        }
    }

    #[test]
    fn only_loopback_may_control_by_default() {
        let allow = crate::ServerConfig::new("".into()).allow_control;
        let peers = ["127.0.0.2", "::1", "::ffff:127.0.0.1", "10.9.8.7", "fd00::5"];
        let allowed = peers.map(|peer| is_allowed(&allow, peer.parse().unwrap()));
        assert_eq!(allowed, [true, true, true, false, false]);
    }
}
