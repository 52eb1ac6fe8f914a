//! Serves gRPC on a listener, and can stop accepting and start again.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport;

use super::listener::Listener;
use crate::Error;

/// How long the connections have to send GOAWAY. A caller that has seen it makes its next call on a new connection.
const TIME_TO_GO_AWAY: Duration = Duration::from_millis(200);
/// How long the last connections have for their TLS handshake. tonic drops those that are still in it.
const TIME_FOR_TLS: Duration = Duration::from_millis(200);

/// While it is stopped, new connections wait in the socket's backlog, and the calls under way go on.
pub(super) struct Acceptor {
    transport: transport::Server,
    routes: Routes,
    listener: Arc<Mutex<Listener>>,
    handshake_time: Duration,
    /// There while it accepts. Dropping it ends that.
    accepting: Option<oneshot::Sender<()>>,
    /// A task for each start, which ends with the last of the connections that it has accepted.
    servers: JoinSet<Result<(), transport::Error>>,
}

impl Acceptor {
    /// It is stopped at first.
    pub(super) fn new(
        transport: transport::Server,
        routes: Routes,
        listener: Listener,
        has_tls: bool,
    ) -> Self {
        Self {
            transport,
            routes,
            listener: Arc::new(listener.into()),
            handshake_time: if has_tls { TIME_FOR_TLS } else { Duration::ZERO },
            accepting: None,
            servers: JoinSet::new(),
        }
    }

    pub(super) fn start(&mut self) {
        let (accepting, stopped) = oneshot::channel();
        self.accepting = Some(accepting);
        let handshake_time = self.handshake_time;
        let accept = move |(listener, mut stopped): (
            Arc<Mutex<Listener>>,
            oneshot::Receiver<()>,
        )| async move {
            let connection = tokio::select! {
                biased;
                _ = &mut stopped => None,
                connection = async { listener.lock().await.next().await } => Some(connection),
            };
            if connection.is_none() {
                sleep(handshake_time).await;
            }
            Some((Ok::<_, std::io::Error>(connection?), (listener, stopped)))
        };
        let incoming = futures_util::stream::unfold((self.listener.clone(), stopped), accept);
        // tonic sends GOAWAY at the end of `incoming`, but only if it has been given a signal.
        let router = self.transport.add_routes(self.routes.clone());
        self.servers.spawn(router.serve_with_incoming_shutdown(incoming, pending()));
    }

    /// Goes on with other settings. The open connections finish their calls, and close.
    pub(super) fn restart_with(&mut self, transport: transport::Server) {
        self.transport = transport;
        self.start();
    }

    /// Stops accepting, and returns once the open connections have had the time to send GOAWAY.
    pub(super) async fn stop(&mut self) {
        if self.accepting.take().is_some() {
            sleep(self.handshake_time + TIME_TO_GO_AWAY).await;
        }
    }

    /// Whether it is stopped, and every connection has closed.
    pub(super) fn has_ended(&mut self) -> bool {
        while self.servers.try_join_next().is_some() {}
        self.servers.is_empty()
    }

    /// Frees the address.
    pub(super) async fn close(mut self) {
        self.servers.shutdown().await;
    }

    /// Is ready only if serving fails.
    pub(super) async fn failure(&mut self) -> Error {
        loop {
            match self.servers.join_next().await {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => return Error::Serve(error.into()),
                Some(Err(panic)) => return Error::Serve(panic.into()),
                None => pending().await,
            }
        }
    }
}
