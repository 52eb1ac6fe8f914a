//! Open connections: how many there may be, and how long they may be silent.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};
use tonic::transport::server::TlsConnectInfo;
use tonic::{Extensions, Status};

/// HTTP/2's preface has this many bytes. Nearly every request of HTTP/1 has more.
const GREETING_LEN: usize = 24;
/// A client sends its first bytes as soon as it has connected.
const TIME_TO_GREET: Duration = Duration::from_secs(10);
/// A live gRPC client answers a ping in much less than this.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const MOST_CONNECTIONS: u64 = 4096;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// Who is at the other end of a connection.
#[derive(Clone, Default)]
pub(crate) struct Peer {
    /// For the log.
    pub(crate) name: String,
    /// Whether it may drain the daemon and evict its keys.
    pub(crate) may_control: bool,
}

impl Peer {
    /// Who has made a call. Over TLS it has shown a certificate.
    pub(crate) fn of(call: &Extensions) -> Self {
        match call.get::<TlsConnectInfo<Self>>() {
            Some(certified) => Self { may_control: true, ..certified.get_ref().clone() },
            None => call.get::<Self>().cloned().unwrap_or_default(),
        }
    }

    pub(crate) fn check_control(&self) -> Result<(), Status> {
        if self.may_control {
            return Ok(());
        }
        tracing::warn!(
            caller = self.name,
            "refusing an address that is not in daemon.allow_control"
        );
        Err(Status::permission_denied(
            "this call must come from the daemon's host, an address in daemon.allow_control, or with a client certificate",
        ))
    }
}

/// One listener's connections.
pub(crate) struct Connections {
    /// A quarter of the process's descriptors at most, so that two listeners leave half for keys and jobs.
    pub(crate) most: usize,
    /// Each open connection holds a clone.
    open: Arc<()>,
    /// What closes each connection that has not greeted yet, oldest first.
    silent: VecDeque<oneshot::Sender<()>>,
}

impl Connections {
    pub(crate) fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = MOST_CONNECTIONS.min(descriptors / 4) as usize;
        Self { most, open: Arc::default(), silent: VecDeque::new() }
    }

    /// Takes `io` in. At the limit it takes the place of the oldest connection that has not greeted, and without
    /// one it is closed.
    pub(crate) fn admit(&mut self, io: Pin<Box<dyn Duplex>>, peer: Peer) -> Option<Connection> {
        self.silent.retain(|close| !close.is_closed());
        if Arc::strong_count(&self.open) > self.most {
            self.silent.pop_front()?.send(()).ok();
        }
        let (close, displaced) = oneshot::channel();
        self.silent.push_back(close);
        Some(Connection {
            io,
            peer,
            received: 0,
            displaced: Some(displaced),
            deadline: Box::pin(sleep(TIME_TO_GREET)),
            _open: self.open.clone(),
        })
    }
}

/// A connection over either kind of socket. Reading fails once it has been silent for too long.
pub(crate) struct Connection {
    io: Pin<Box<dyn Duplex>>,
    peer: Peer,
    received: usize,
    /// There until it has greeted.
    displaced: Option<oneshot::Receiver<()>>,
    deadline: Pin<Box<Sleep>>,
    _open: Arc<()>,
}

impl Connection {
    fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        if let Some(Poll::Ready(signal)) =
            self.displaced.as_mut().map(|signal| Pin::new(signal).poll(cx))
        {
            self.displaced = None;
            // Without a signal it is only the listener that has gone.
            if signal.is_ok() {
                self.deadline.as_mut().reset(Instant::now());
                return true;
            }
        }
        self.deadline.as_mut().poll(cx).is_ready()
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        let read = self.io.as_mut().poll_read(cx, out);
        if read.is_pending() {
            let overdue = self.is_overdue(cx).then(|| Err(io::ErrorKind::TimedOut.into()));
            return overdue.map_or(Poll::Pending, Poll::Ready);
        }
        self.received = self.received.saturating_add(out.filled().len() - before);
        if self.received >= GREETING_LEN {
            self.displaced = None;
            self.deadline.as_mut().reset(Instant::now() + LONGEST_SILENCE);
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}
