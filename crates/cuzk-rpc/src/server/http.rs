//! What operators and their tools read over HTTP. Nothing here changes the daemon.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};

use crate::report::readiness;
use crate::report::status;
use crate::server::state::ServerState;

const PAGE: &str = include_str!("page.html");
const PAGE_POLICY: &str = "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

pub(crate) fn routes(state: Arc<ServerState>) -> Router {
    Router::new()
        .route("/", get(async || ([(CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(PAGE))))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/status", get(status_json))
        .route("/metrics", get(metrics))
        .with_state(state)
}

async fn status_json(State(state): State<Arc<ServerState>>) -> Json<serde_json::Value> {
    Json(status::json(state.jobs.wait().await))
}

async fn readyz(State(state): State<Arc<ServerState>>) -> (StatusCode, String) {
    match state.jobs.get().map_or(Some("starting".into()), |jobs| readiness::unreadiness(jobs)) {
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn metrics(State(state): State<Arc<ServerState>>) -> Response {
    let text = match state.jobs.get() {
        Some(jobs) => crate::report::metrics::text(jobs, |lane| state.admission.calls(lane)),
        None => crate::report::metrics::while_starting(&state.build),
    };
    match text {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
