use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use cuzk_gpu::{Backend, Options, Progress, Prover};

use crate::Error;
use crate::circuit::parse_name;

/// How a partition gets from a request to the device. Both routes give the same proof.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// `compiled`: a native packed witness, and matrices that are evaluated on the device.
    #[default]
    Compiled,
    /// `assignment`: the stock gadgets evaluate every row on the CPU. It is the reference, and far slower.
    Assignment,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["compiled", "assignment"][*self as usize])
    }
}

impl FromStr for Route {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_name(name, [Self::Compiled, Self::Assignment].into_iter())
    }
}

/// How to start a [`Service`](crate::Service). Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where proofs are computed.
    pub backend: Backend,
    /// Where Filecoin's `.params` files are. By default it is `FIL_PROOFS_PARAMETER_CACHE`, or else
    /// `/var/tmp/filecoin-proof-parameters`.
    pub params_dir: PathBuf,
    /// Where caches go. By default it is `cuzk` in the user's XDG state directory.
    pub state_dir: PathBuf,
    /// Whether to use keys that are not the ones in Filecoin's `parameters.json`.
    pub allow_dev_keys: bool,
    /// The route that every partition takes.
    pub route: Route,
    /// The host memory for partitions in flight, in bytes. By default it is three quarters of the
    /// machine's or the container's.
    pub memory_budget: u64,
    /// Hears how far slow steps have got.
    pub progress: Progress,
    /// For benchmarks: a missing key is made from this seed, and its files are written to `params_dir`.
    #[doc(hidden)]
    pub development_seed: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        let params_dir =
            std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|dir| !dir.is_empty());
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let memory =
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        Self {
            backend: Backend::default(),
            params_dir: params_dir
                .map_or("/var/tmp/filecoin-proof-parameters".into(), PathBuf::from),
            state_dir: dirs::state_dir().unwrap_or_else(|| "/var/lib".into()).join("cuzk"),
            allow_dev_keys: false,
            route: Route::default(),
            memory_budget: memory / 4 * 3,
            progress: Progress::default(),
            development_seed: None,
        }
    }
}

impl Config {
    /// Where compiled kernels are cached.
    #[doc(hidden)]
    pub fn kernel_dir(&self) -> PathBuf {
        self.state_dir.join("kernels")
    }

    /// Opens the device that a service with this configuration would use.
    #[doc(hidden)]
    pub fn open_prover(&self) -> Result<Prover, Error> {
        let mut options = Options::default();
        options.backend = self.backend;
        options.cache_dir = Some(self.kernel_dir());
        options.pool_limit = usize::try_from(self.memory_budget).ok();
        options.progress = self.progress.clone();
        Ok(Prover::open(options)?)
    }
}
