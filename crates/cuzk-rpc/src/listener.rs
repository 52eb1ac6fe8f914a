//! Sockets, and who may connect to them.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ipnet::IpNet;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, UnixListener, UnixSocket, UnixStream};

use crate::{Address, Error, ServerConfig};

/// A bound address.
pub(crate) struct Listener {
    socket: Socket,
    /// With the port that the system chose if 0 was asked for.
    pub(crate) address: Address,
}

enum Socket {
    Tcp { listener: TcpListener, allow: Vec<IpNet>, last_refused: Option<IpAddr> },
    Unix { listener: UnixListener, _file: SocketFile },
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
    pub(crate) async fn bind(address: &Address, config: &ServerConfig) -> Result<Self, Error> {
        let bind = async {
            io::Result::Ok(match address {
                Address::Tcp(authority) => {
                    let (listener, allow) =
                        (TcpListener::bind(authority).await?, config.allow.clone());
                    let address = Address::Tcp(listener.local_addr()?.to_string());
                    Self { socket: Socket::Tcp { listener, allow, last_refused: None }, address }
                }
                Address::Unix(path) => Self {
                    socket: bind_unix(path, config.socket_mode).await?,
                    address: address.clone(),
                },
            })
        };
        bind.await.map_err(|cause| Error::Listen { address: address.clone(), cause })
    }

    /// The next connection that is allowed.
    pub(crate) async fn next(&mut self) -> Connection {
        loop {
            match self.socket.accept().await {
                Ok(Some(connection)) => return connection,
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
    async fn accept(&mut self) -> io::Result<Option<Connection>> {
        match self {
            Self::Unix { listener, .. } => {
                Ok(Some(Connection(Box::pin(listener.accept().await?.0))))
            }
            Self::Tcp { listener, allow, last_refused } => {
                let (stream, peer) = listener.accept().await?;
                if is_allowed(allow, peer.ip()) {
                    stream.set_nodelay(true)?;
                    return Ok(Some(Connection(Box::pin(stream))));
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
    let lock = File::create(path.with_added_extension("lock"))?;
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
    Ok(Socket::Unix { listener: socket.listen(1024)?, _file: file })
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

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A connection over either kind of socket.
pub(crate) struct Connection(Pin<Box<dyn Duplex>>);

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(cx, out)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_addresses_are_allowed_by_default() {
        let allow = ServerConfig::new("".into()).allow;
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
}
