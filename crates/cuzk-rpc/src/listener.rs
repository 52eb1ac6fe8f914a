use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use tokio::net::{TcpListener, UnixListener, UnixStream};

use crate::{Address, Error};

/// A bound address. A Unix socket's file is removed when the server that took it stops.
#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: Socket,
    pub(crate) bound: Bound,
}

#[derive(Debug)]
pub(crate) enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

#[derive(Debug)]
pub(crate) struct Bound(Address);

impl Listener {
    /// Binds `address`. A socket file that a dead daemon left is replaced; a live one's is not.
    pub async fn bind(address: &Address) -> Result<Self, Error> {
        let bind = async {
            io::Result::Ok(match address {
                Address::Tcp(authority) => {
                    let listener = TcpListener::bind(authority).await?;
                    Self {
                        bound: Bound(Address::Tcp(listener.local_addr()?.to_string())),
                        socket: Socket::Tcp(listener),
                    }
                }
                Address::Unix(path) => Self {
                    socket: Socket::Unix(bind_unix(path).await?),
                    bound: Bound(address.clone()),
                },
            })
        };
        bind.await.map_err(|cause| Error::Listen { address: address.clone(), cause })
    }

    /// The address, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.bound.0
    }
}

async fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|about| about.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir)?;
    }
    UnixListener::bind(path)
}

impl Drop for Bound {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.0 {
            fs::remove_file(path).ok();
        }
    }
}
