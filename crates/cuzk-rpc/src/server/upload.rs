//! Receives a call's message within its lane's room. tonic would buffer any number of messages, for any time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use cuzk_core::Lane;
use cuzk_filecoin::Kind;
use tokio::time::timeout;
use tokio_stream::StreamExt;
use tonic::Status;

use super::admission::{LARGEST_EXPRESS, PLACES, Permit};
use crate::server::state::ServerState;
use crate::wire::MESSAGE_LIMIT;
use crate::wire::peek::{Method, PEEKED, count_vanilla_proofs, leading_fields};
use crate::wire::refusal::Reason;

/// A flag, and the message's length as a big-endian u32.
const HEADER_LEN: usize = 5;
/// An upload is ended unless this many bytes, or its last ones, arrive in each [`STALL`].
const LEAST_PROGRESS: usize = 64 << 10;
const STALL: Duration = Duration::from_secs(10);
/// A full WindowPoSt partition has 2,349.
const MOST_VANILLA_PROOFS: usize = 4096;

/// A call's body, as far as it has arrived.
struct Upload<'a> {
    state: &'a ServerState,
    /// Known once the first bytes are there, if they say it.
    kind: Option<Kind>,
    received: Vec<u8>,
    rest: BodyDataStream,
}

/// Passes a call on once its message is whole. A [`Permit`] in its extensions holds the message's room.
pub(crate) async fn receive(
    State(state): State<Arc<ServerState>>,
    call: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = call.into_parts();
    let method = match parts.uri.path().rsplit('/').next() {
        Some("Prove") => Some(Method::Prove),
        Some("SubmitProof") => Some(Method::SubmitProof),
        _ => None,
    };
    let mut upload =
        Upload { state: &state, kind: None, received: Vec::new(), rest: body.into_data_stream() };
    match upload.read_message(method).await {
        Ok(Some(permit)) => drop(parts.extensions.insert(permit)),
        Ok(None) => {}
        Err(status) => return status.into_http(),
    }
    let message = Body::from(std::mem::take(&mut upload.received));
    next.run(Request::from_parts(parts, message)).await
}

impl Upload<'_> {
    fn refuse(&self, reason: Reason, message: impl Into<String>) -> Status {
        self.state.refuse(self.kind, reason, message.into())
    }

    fn refuse_as_stopping(&self) -> Status {
        self.refuse(Reason::Stopping, "the daemon is stopping")
    }

    /// Reads the first message and no more. Only a small one that asks for no proof needs no permit.
    async fn read_message(&mut self, method: Option<Method>) -> Result<Option<Permit>, Status> {
        let admission = &self.state.admission;
        let mut unsorted = method.map(|_| admission.count_unsorted());
        self.read_until(HEADER_LEN).await?;
        // tonic says what is wrong with a body that has no message.
        let [_, a, b, c, d, ..] = self.received[..] else { return Ok(None) };
        let len = u32::from_be_bytes([a, b, c, d]);
        let end = HEADER_LEN + len as usize;
        self.read_until(end.min(PEEKED)).await?;
        let request =
            method.and_then(|method| leading_fields(method, &self.received[HEADER_LEN..]));
        self.kind = request.as_ref().map(|request| request.kind);
        if len as usize > MESSAGE_LIMIT {
            let message = format!("the message has {len} bytes, and the limit is {MESSAGE_LIMIT}");
            return Err(self.refuse(Reason::TooLarge, message));
        }

        let miner = request.as_ref().map_or(0, |request| request.miner_id);
        let lane = match request.map_or(Lane::Background, |request| request.lane()) {
            Lane::Express if len as usize > LARGEST_EXPRESS => Lane::Deadline,
            lane => lane,
        };
        // A PoSt's call stays counted until it has its place.
        unsorted.take_if(|_| lane == Lane::Background);
        let permit = match method {
            None if end <= PEEKED => None,
            _ => Some(self.wait_for_room(lane, miner, len, method == Some(Method::Prove)).await?),
        };
        drop(unsorted);
        self.received.reserve_exact(end.saturating_sub(self.received.len()));
        tokio::select! {
            biased;
            outcome = self.read_until(end) => outcome?,
            () = admission.closed(lane) => return Err(self.refuse_as_stopping()),
        }
        self.received.truncate(end);
        let count =
            method.map_or(0, |method| count_vanilla_proofs(method, &self.received[HEADER_LEN..]));
        if count > MOST_VANILLA_PROOFS {
            let message = format!(
                "the request has {count} vanilla proofs, and the limit is {MOST_VANILLA_PROOFS}"
            );
            return Err(self.refuse(Reason::TooLarge, message));
        }
        Ok(permit)
    }

    /// Leaves the rest of the message with its sender meanwhile. Only a call that `may_queue`, or whose miner is due a
    /// turn, waits behind calls that themselves wait for the service.
    async fn wait_for_room(
        &mut self,
        lane: Lane,
        miner: u64,
        len: u32,
        may_queue: bool,
    ) -> Result<Permit, Status> {
        let admission = &self.state.admission;
        let Some(permit) = admission.enter(lane, miner, len) else {
            return Err(self.refuse(
                Reason::TooManyCalls,
                format!("{PLACES} calls of this urgency are waiting already"),
            ));
        };
        let is_due = || self.state.jobs.get().is_some_and(|jobs| jobs.is_due_a_turn(lane, miner));
        let line_forms = async {
            while may_queue || !admission.has_line(lane) || is_due() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            biased;
            Some(permit) = permit => Ok(permit),
            () = admission.closed(lane) => Err(self.refuse_as_stopping()),
            () = line_forms => Err(self.refuse(Reason::QueueFull, "the queue is full, and calls are waiting for it")),
        }
    }

    /// Reads until there are `len` bytes, or the body has ended.
    async fn read_until(&mut self, len: usize) -> Result<(), Status> {
        while self.received.len() < len {
            let goal = len.min(self.received.len() + LEAST_PROGRESS);
            let progress = async {
                while self.received.len() < goal {
                    let Some(bytes) = self.rest.next().await.transpose()? else { return Ok(false) };
                    self.received.extend_from_slice(&bytes);
                }
                Ok::<_, axum::Error>(true)
            };
            match timeout(STALL, progress).await {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => break,
                Ok(Err(error)) => {
                    return Err(
                        self.refuse(Reason::Interrupted, format!("the upload broke off: {error}"))
                    );
                }
                Err(_) => {
                    let message =
                        format!("the upload has stalled after {} bytes", self.received.len());
                    return Err(self.refuse(Reason::Stalled, message));
                }
            }
        }
        Ok(())
    }
}
