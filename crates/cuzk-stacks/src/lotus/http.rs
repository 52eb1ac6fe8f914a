//! The worker's door: the token, the size and the envelope of each call.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use cuzk_filecoin::internal::quoted;
use jsonrpsee_types::{ErrorObject, Id, InvalidRequest, Request, ResponsePayload};
use serde_json::Value;

use super::membership::Role;
use super::methods::Worker;
use super::miner::{CallError, Miner, RETRY_INTERVAL};

/// As in Lotus's own worker. A Commit2 of a 64 GiB sector has a little over half of it.
const LONGEST_CALL: usize = 100 << 20;
/// How long a call waits for the miner to check its token. Failing a sealing call would cost the sector.
const MINER_PATIENCE: Duration = Duration::from_secs(60);
/// Lotus gives other codes a meaning.
const ERROR_CODE: i32 = 1;

type Refusal = (StatusCode, String);

/// Each of the miner's calls holds `open_calls` until it has its reply.
pub(super) fn router(worker: Arc<Worker>, open_calls: Weak<()>) -> Router {
    Role::ALL.into_iter().fold(Router::new(), |router, role| {
        let (worker, open_calls) = (worker.clone(), open_calls.clone());
        let handler = move |headers: HeaderMap, body: Body| async move {
            check_token(&worker.miner, &headers).await.inspect_err(log)?;
            let _open = open_calls.upgrade();
            let body = read(body).await.inspect_err(log)?;
            Ok::<_, Refusal>(answer(&worker, role, &body).await)
        };
        router.route(role.path(), post(handler))
    })
}

fn log((_, cause): &Refusal) {
    tracing::warn!("a call is refused: {cause}");
}

async fn check_token(miner: &Miner, headers: &HeaderMap) -> Result<(), Refusal> {
    let unauthorized = |cause: &str| (StatusCode::UNAUTHORIZED, cause.to_owned());
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    let token = header.and_then(|header| header.strip_prefix("Bearer "));
    let token = token.ok_or_else(|| unauthorized("it has no token"))?;
    let start = Instant::now();
    loop {
        match miner.is_admin(token).await {
            Ok(true) => return Ok(()),
            Ok(false) => return Err(unauthorized("its token is not an admin token of the miner")),
            Err(CallError::Away(_)) if start.elapsed() < MINER_PATIENCE => {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            Err(error) => {
                let cause = format!("its token cannot be checked, since {error}");
                return Err((StatusCode::SERVICE_UNAVAILABLE, cause));
            }
        }
    }
}

/// A body that is too long by its header is not read at all.
async fn read(body: Body) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() > LONGEST_CALL as u64 {
        let cause = format!("it has more than {} MiB", LONGEST_CALL >> 20);
        return Err((StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    let failed = |error| (StatusCode::BAD_REQUEST, format!("it cannot be read: {error}"));
    to_bytes(body, LONGEST_CALL).await.map_err(failed)
}

async fn answer(worker: &Worker, role: Role, body: &[u8]) -> Response {
    let (id, outcome) = match serde_json::from_slice::<Request>(body) {
        Ok(call) => (call.id(), worker.answer(role, &call).await),
        Err(error) => {
            let id = serde_json::from_slice(body).map_or(Id::Null, |call: InvalidRequest| call.id);
            (id, Err(format!("the body is not one JSON-RPC 2.0 call: {}", quoted(error))))
        }
    };
    let payload = match outcome {
        Ok(result) => ResponsePayload::<Value>::success(result),
        Err(error) => {
            tracing::warn!(error, "a call has failed");
            ResponsePayload::error(ErrorObject::owned(ERROR_CODE, error, None::<()>))
        }
    };
    Json(jsonrpsee_types::Response::new(payload, id)).into_response()
}
