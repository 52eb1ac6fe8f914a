//! Bounds the memory of messages that are still arriving. tonic would buffer any number of them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::StreamExt;
use tonic::Status;

use crate::MESSAGE_LIMIT;

/// A message up to this size, such as a WinningPoSt, never waits.
const SMALL: usize = 1 << 20;
/// A flag, and the message's length as a big-endian u32.
const HEADER_LEN: usize = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A message's share of the memory. It is in the call's extensions, until the handler drops them.
#[derive(Clone)]
struct Share {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// A permit for each byte of two of the largest messages.
pub(crate) fn room() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(2 * MESSAGE_LIMIT))
}

/// Reads a message's length, and leaves the rest with the sender until there is room for it.
pub(crate) async fn wait_for_room(
    State(room): State<Arc<Semaphore>>,
    call: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = call.into_parts();
    let (mut rest, mut start) = (body.into_data_stream(), Vec::new());
    while start.len() < HEADER_LEN {
        match rest.next().await {
            Some(Ok(bytes)) => start.extend_from_slice(&bytes),
            Some(Err(error)) => return Status::cancelled(error.to_string()).into_http(),
            None => break,
        }
    }
    if let [_, a, b, c, d, ..] = start[..] {
        let len = u32::from_be_bytes([a, b, c, d]);
        // tonic refuses a message above the limit before it reads it.
        if (SMALL + 1..=MESSAGE_LIMIT).contains(&(len as usize)) {
            let Ok(Ok(permit)) =
                tokio::time::timeout(LONGEST_WAIT, room.acquire_many_owned(len)).await
            else {
                return Status::resource_exhausted("too many large requests are arriving")
                    .into_http();
            };
            parts.extensions.insert(Share { _permit: Arc::new(permit) });
        }
    }
    let body = Body::from_stream(tokio_stream::once(Ok(start.into())).chain(rest));
    next.run(Request::from_parts(parts, body)).await
}
