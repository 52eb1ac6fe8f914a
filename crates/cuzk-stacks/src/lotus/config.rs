use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::ApiInfo;

/// How to [`run`](super::run) a worker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The miner to work for.
    pub miner: ApiInfo,
    /// Accepted sealing calls are kept in `lotus-calls` in this folder.
    pub state_dir: PathBuf,
    /// The `host:port` to serve. By default it is port 9822 of the address from which this host reaches the miner.
    pub listen: Option<String>,
    /// The `host:port` that the miner is told to call, if that differs, as it does in a container.
    pub advertise: Option<String>,
    /// How many calls of each sealing task the miner may have with this worker; 16 by default.
    pub concurrent: NonZeroUsize,
    /// A sector whose storage takes longer than this is skipped; two minutes by default.
    pub read_timeout: Duration,
}

impl Config {
    /// The defaults.
    pub fn new(miner: ApiInfo, state_dir: PathBuf) -> Self {
        Self {
            miner,
            state_dir,
            listen: None,
            advertise: None,
            concurrent: const { NonZeroUsize::new(16).unwrap() },
            read_timeout: crate::READ_TIMEOUT,
        }
    }
}
