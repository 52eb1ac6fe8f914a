//! The worker's calls to the miner and to its storage.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use cuzk_filecoin::internal::quoted;
use jsonrpsee_types::{Id, Request, Response, ResponsePayload};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::ApiInfo;
use crate::Error;
use crate::base::error::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a miner that is away is tried.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Why a call to the miner has no result.
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The miner may not have seen the call, or may not have finished it.
    #[error("the miner does not answer: {0}")]
    Away(Fault),
    #[error("the miner refuses the token")]
    Token,
    /// The miner's own error.
    #[error("{0}")]
    Refused(Fault),
}

/// Clones share their connections.
#[derive(Clone)]
pub(super) struct Miner {
    http: Client,
    info: Arc<ApiInfo>,
}

impl Miner {
    pub(super) fn new(info: &ApiInfo) -> Result<Self, Error> {
        // The token goes to no proxy, and to no address but those that the miner names.
        let http = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let http = http.connect_timeout(CONNECT_TIMEOUT).build();
        let http = http.map_err(|error| Error::Miner(describe(error)))?;
        Ok(Self { http, info: Arc::new(info.clone()) })
    }

    pub(super) fn url(&self) -> &Url {
        &self.info.url
    }

    /// A POST of `json` with the miner's token.
    pub(super) fn post(&self, url: Url, json: String) -> RequestBuilder {
        let request = self.http.post(url).bearer_auth(&self.info.token);
        request.header(CONTENT_TYPE, "application/json").body(json)
    }

    /// Calls a method of the namespace `Filecoin`.
    pub(super) async fn call<T: DeserializeOwned + Clone>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T, CallError> {
        let unwritable = |error: serde_json::Error| CallError::Refused(error.to_string());
        let params = to_raw_value(&params).map_err(unwritable)?;
        let request = Request::owned(format!("Filecoin.{method}"), Some(params), Id::Number(1));
        let request = serde_json::to_string(&request).map_err(unwritable)?;

        let away = |error| CallError::Away(describe(error));
        let reply = self.post(self.url().clone(), request).timeout(CALL_TIMEOUT).send().await;
        let reply = reply.map_err(away)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(away)?);
        match serde_json::from_slice::<Response<T>>(&body).map(|reply| reply.payload) {
            Ok(ResponsePayload::Success(result)) => Ok(result.into_owned()),
            Ok(ResponsePayload::Error(error)) => {
                Err(CallError::Refused(format!("{method}: {}", quoted(error.message()))))
            }
            Err(_) if status == StatusCode::UNAUTHORIZED => Err(CallError::Token),
            // The body is not quoted, since whatever has answered may repeat the request and its token.
            Err(_) => Err(CallError::Away(format!(
                "{} has answered {method} with {status}, and not as Lotus does",
                self.url()
            ))),
        }
    }

    /// Whether the miner has made `token`, with the permission `admin`.
    pub(super) async fn is_admin(&self, token: &str) -> Result<bool, CallError> {
        match self.call::<Value>("AuthVerify", [token]).await {
            Ok(permissions) => {
                Ok(permissions.as_array().is_some_and(|all| all.contains(&json!("admin"))))
            }
            Err(CallError::Refused(_)) => Ok(false),
            Err(other) => Err(other),
        }
    }

    /// The number of the miner's actor, once the miner answers. It fails if the worker could never join.
    pub(super) async fn wait_for_actor(&self) -> Result<u64, Error> {
        let mut has_warned = false;
        loop {
            match self.actor().await {
                Ok(actor) => return Ok(actor),
                Err(CallError::Away(_)) if has_warned => {}
                Err(error @ CallError::Away(_)) => {
                    tracing::warn!("waiting, since {error}");
                    has_warned = true;
                }
                Err(error) => return Err(Error::Miner(error.to_string())),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn actor(&self) -> Result<u64, CallError> {
        let refused = |cause: &str| CallError::Refused(cause.into());
        let address: String =
            self.call("ActorAddress", json!([])).await.map_err(|error| match error {
                CallError::Refused(cause) => refused(&format!("it is not a lotus-miner: {cause}")),
                other => other,
            })?;
        if !self.is_admin(&self.info.token).await? {
            return Err(refused("the token lacks the permission `admin`"));
        }
        // It is like f01000.
        let number = address.get(2..).and_then(|number| number.parse().ok());
        number.ok_or_else(|| refused("its actor's address is not a number"))
    }
}

/// reqwest's own text has the URL, and only the last of its sources has the cause.
pub(super) fn describe(error: reqwest::Error) -> Fault {
    let root = std::iter::successors(error.source(), |&error| error.source()).last();
    root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}"))
}
