//! A worker for lotus-miner, which takes Commit2, ProveReplicaUpdate2, WindowPoSt and WinningPoSt. Both directions are
//! JSON-RPC over HTTP.

mod api_info;
mod calls;
mod config;
mod http;
mod listener;
mod membership;
mod methods;
mod miner;
mod posts;
mod values;

use std::sync::Arc;
use std::time::Duration;

use cuzk_rpc::ProofClient;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::Error;
pub use api_info::ApiInfo;
use calls::Calls;
pub use config::Config;
use membership::Membership;
use methods::Worker;
use miner::Miner;
use posts::Posts;

/// The miner asks for the worker's session before it sends a sealing call. One that it has decided on arrives within this.
const LAST_CALLS: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Works for the miner until `shutdown` is ready and no call is open. It waits for a miner or a daemon that is away.
/// Sealing calls that it has accepted and not yet returned go on in its next run. It needs tokio's threaded runtime.
pub async fn run(
    config: Config,
    daemon: ProofClient,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let miner = Miner::new(&config.miner)?;
    let (calls, left_over) = Calls::open(&config.state_dir, miner.clone(), daemon.clone())?;
    let (listener, url) = listener::bind(&config).await?;
    let worker = Arc::new(Worker {
        posts: Posts::new(miner.clone(), daemon.clone(), config.read_timeout),
        membership: Membership::default(),
        concurrent: config.concurrent,
        calls,
        miner,
    });
    let (close, closed) = oneshot::channel::<()>();
    let open_calls = Arc::new(());
    let server = axum::serve(listener, http::router(worker.clone(), Arc::downgrade(&open_calls)));
    let server = server.with_graceful_shutdown(async { closed.await.unwrap_or(()) });
    let server = tokio::spawn(server.into_future());

    let work = async {
        let actor = worker.miner.wait_for_actor().await?;
        worker.calls.resume(left_over, actor);
        Ok(worker.membership.keep(&worker.miner, &daemon, &url).await)
    };
    tokio::select! {
        Err(error) = work => return Err(error),
        () = shutdown => tracing::info!("stopping"),
    }

    // The next worker cannot start before this one has ended, so PoSts are served until the last moment.
    worker.membership.leave_sealing();
    sleep(LAST_CALLS).await;
    while Arc::strong_count(&open_calls) > 1 {
        sleep(POLL_INTERVAL).await;
    }
    drop(close);
    server.await.ok();
    Ok(())
}
