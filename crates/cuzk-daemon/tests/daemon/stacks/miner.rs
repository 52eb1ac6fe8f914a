//! A stand-in for lotus-miner, which checks tokens and can restart. `tests/chain` has the real one.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use cid::Cid;
use cid::multihash::Multihash;
use cuzk_filecoin::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::c1_json;
use crate::harness::{Daemon, Home, eventually};

/// The token in `MINER_API_INFO`, the one on the miner's calls, and one that only lets its holder read.
pub const TOKENS: [&str; 3] = ["secret.of.worker", "secret.of.miner", "secret.of.reader"];

#[derive(Default)]
pub struct Records {
    url: String,
    /// It decides the miner's session.
    pub restarts: u8,
    pub is_away: bool,
    /// The URLs that have joined, in order.
    pub workers: Vec<String>,
    /// Each return's method and parameters.
    pub returns: Vec<(String, Value)>,
    /// What the storage sends for each sector. With `None` it never answers.
    pub sectors: HashMap<u64, Option<Vec<u8>>>,
}

type Shared = Arc<Mutex<Records>>;

pub struct Miner {
    pub records: Shared,
    pub runtime: Runtime,
    /// A worker's state directory, whose configuration file is not valid.
    pub home: Home,
}

impl Miner {
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let records = Arc::new(Mutex::new(Records { url, ..Records::default() }));
        let router = Router::new()
            .route("/rpc/v0", post(rpc))
            .route("/remote/vanilla/single", post(vanilla))
            .with_state(records.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { records, runtime, home: Home::new("not a configuration") }
    }

    pub fn worker_command(&self, token: &str, arguments: &[&str]) -> Command {
        let mut command = self.home.command(&[&["lotus-worker"], arguments].concat());
        command.env("MINER_API_INFO", format!("{token}:{}", self.records.lock().url));
        command
    }

    /// Starts a worker, which has not joined yet.
    pub fn worker(&self, daemon: &str, flags: &[&str]) -> Daemon {
        self.home.run(&mut self.worker_command(TOKENS[0], &[&["-a", daemon], flags].concat()))
    }

    #[track_caller]
    pub fn await_joins(&self, count: usize) -> Vec<String> {
        eventually(|| Some(self.records.lock().workers.clone()).filter(|urls| urls.len() >= count))
    }

    /// Takes the next return.
    #[track_caller]
    pub fn await_return(&self) -> (String, Value) {
        eventually(|| self.records.lock().returns.pop())
    }

    /// The status and the body of the answer to a POST.
    pub fn send(&self, url: &str, token: Option<&str>, body: String) -> (u16, String) {
        let mut request = reqwest::Client::builder().no_proxy().build().unwrap().post(url);
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        self.runtime.block_on(async {
            let reply = request.body(body).send().await.unwrap();
            (reply.status().as_u16(), reply.text().await.unwrap())
        })
    }

    /// The result of a call to one of a worker's roles, or its error's message.
    pub fn call(&self, worker: &Daemon, role: &str, body: String) -> Result<Value, String> {
        let url = format!("http://{}/{role}", worker.address);
        let (status, reply) = self.send(&url, Some(TOKENS[1]), body);
        let mut reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!((status, &reply["jsonrpc"]), (200, &json!("2.0")));
        match reply["error"]["message"].as_str() {
            Some(message) => Err(message.into()),
            None => Ok(reply["result"].take()),
        }
    }
}

/// A call's body, as Go writes it.
pub fn body(method: &str, params: Value) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":7,"method":"Filecoin.{method}","params":{params},"meta":{{}}}}"#
    )
}

pub fn sector_ref(request: &Request) -> Value {
    json!({"ID": {"Miner": request.miner_id, "Number": request.sector_number}, "ProofType": 5})
}

pub fn commit2(request: &Request) -> String {
    body("SealCommit2", json!([sector_ref(request), BASE64_STANDARD.encode(c1_json(request))]))
}

/// The CID of a sealed replica.
pub fn link(commitment: &[u8]) -> Value {
    json!({"/": Cid::new_v1(0xf102, Multihash::wrap(0xb401, commitment).unwrap()).to_string()})
}

fn token_of(headers: &HeaderMap) -> &str {
    headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap()
}

async fn rpc(
    State(records): State<Shared>,
    headers: HeaderMap,
    Json(call): Json<Value>,
) -> Response {
    let (mut records, params) = (records.lock(), &call["params"]);
    if records.is_away {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    if !TOKENS.contains(&token_of(&headers)) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let result = match call["method"].as_str().unwrap().strip_prefix("Filecoin.").unwrap() {
        "ActorAddress" => json!("f01000"),
        "Session" => json!(format!("{:08}-0000-4000-8000-000000000000", records.restarts)),
        "AuthVerify" if params[0] == TOKENS[2] => json!(["read"]),
        "AuthVerify" if TOKENS.iter().any(|token| params[0] == *token) => json!(["read", "admin"]),
        "WorkerConnect" => {
            records.workers.push(params[0].as_str().unwrap().into());
            Value::Null
        }
        // Its first URL has nothing, so each sector needs its second.
        "StorageFindSector" => {
            let urls = ["nothing", "remote"].map(|path| format!("{}/{path}", records.url));
            json!([{"ID": "disk", "BaseURLs": urls}])
        }
        method if method.starts_with("Return") => {
            records.returns.push((method.into(), params.clone()));
            Value::Null
        }
        _ => {
            let error = json!({"code": 1, "message": "refused"});
            return Json(json!({"jsonrpc": "2.0", "id": call["id"], "error": error}))
                .into_response();
        }
    };
    Json(json!({"jsonrpc": "2.0", "id": call["id"], "result": result})).into_response()
}

async fn vanilla(
    State(records): State<Shared>,
    headers: HeaderMap,
    Json(call): Json<Value>,
) -> Response {
    assert_eq!(token_of(&headers), TOKENS[0]);
    let sector =
        records.lock().sectors.get(&call["Sector"]["SectorNumber"].as_u64().unwrap()).cloned();
    match sector {
        Some(Some(bytes)) => bytes.into_response(),
        Some(None) => std::future::pending().await,
        None => (StatusCode::INTERNAL_SERVER_ERROR, "fsstat: path not found").into_response(),
    }
}
