use std::io;
use std::path::PathBuf;

/// Why a worker or a processor could not start, or stopped. No error holds a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a token and an address.
    #[error(
        "MINER_API_INFO {0}; `lotus-miner auth api-info --perm admin` prints it, as TOKEN:/ip4/HOST/tcp/PORT/http"
    )]
    ApiInfo(&'static str),
    /// What is at the miner's address refuses the token, or is no lotus-miner.
    #[error("cannot work for the miner in MINER_API_INFO: {0}")]
    Miner(String),
    /// The worker's address could not be found or bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The folder for accepted calls cannot be used.
    #[error("cannot keep calls in {path}: {cause}")]
    Calls {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The text is not a stage of Damocles that has a SNARK.
    #[error("`{0}` is not c2, snap_prove, window_post or winning_post")]
    Stage(String),
    /// Standard input or output has failed.
    #[error("cannot talk to Damocles: {0}")]
    Pipe(io::Error),
}

/// What the miner or the log is told of a call or a read that has failed.
pub(crate) type Fault = String;
