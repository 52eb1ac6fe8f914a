//! A service's settings, and the provers that they name.

#[cfg(feature = "cli")]
pub mod cli;
mod devices;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cuzk_gpu::internal::ReadRing;
use cuzk_gpu::{Backend, Blinding, Options, Progress, Prover};

use crate::Error;
use crate::base::names::parse_name;
pub use devices::Devices;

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
    pub devices: Devices,
    /// The cards that are kept for PoSts, each by its ordinal or UUID. They seal only if no other card is in service.
    pub post_cards: Vec<String>,
    /// Where Filecoin's `.params` files are. By default it is `FIL_PROOFS_PARAMETER_CACHE`, or else
    /// `/var/tmp/filecoin-proof-parameters`.
    pub params_dir: PathBuf,
    /// Where caches go. By default it is `cuzk` in the user's XDG state directory.
    pub state_dir: PathBuf,
    /// Where derived keys are. By default it is `derived` in `state_dir`. A circuit with one there is proved with it.
    pub derived_dir: Option<PathBuf>,
    /// Whether to use keys that are not the ones in Filecoin's `parameters.json`.
    pub allow_dev_keys: bool,
    /// The route that every partition takes.
    pub route: Route,
    /// The most host memory for keys, pools, requests and partitions, in bytes. With or without it, the
    /// budget is at most the machine's or the container's memory less `safety_margin`.
    pub memory_budget: Option<u64>,
    /// By default 5 GiB, or a quarter of the memory if that is less.
    pub safety_margin: Option<u64>,
    /// The threads that check, synthesise and verify for each lane. 0, the default, is one for each core.
    pub threads: usize,
    /// The batches that a device works on at once; 2 by default.
    pub workers_per_device: usize,
    /// How long a card or a key's disk may leave one request unanswered; 50 seconds by default. The card then counts as
    /// hung, and the read fails its job.
    pub hang_timeout: Duration,
    /// The most bytes that the service takes of each card, with CUDA's own. By default it is what is free.
    /// What a card has no room for of a key streams from the host.
    pub vram_limit: Option<u64>,
    /// The bytes of each card that are left free for other programs, as far as a key can prove without them; 2 GiB by
    /// default.
    pub headroom: u64,
    /// How long a card is idle before its working memory is freed; ten seconds by default. Keys stay, and so does the
    /// least that a preloaded WindowPoSt needs. Keys also wait this long before they follow a change in what other
    /// programs take.
    pub release_after: Duration,
    /// The most PoRep or Snap partitions that share a pass over their key, up to 256. By default it is 1 on the CPU,
    /// and on a card 10, or as many as hide the reading of a key from its disk. A PoSt is never batched.
    pub max_batch_size: Option<NonZeroUsize>,
    /// The scheduler's settings. Its budgets and `synthesis_threads` are set from the fields above.
    pub scheduler: cuzk_core::Config,
    /// Hears how far slow steps have got.
    pub progress: Progress,
    /// A second place to look for compiled kernels, which is never written to.
    #[doc(hidden)]
    pub shipped_kernels: Option<PathBuf>,
    /// For benchmarks: a missing key is made from this seed, and its files are written to `params_dir`.
    #[doc(hidden)]
    pub development_seed: Option<u64>,
    /// For benchmarks.
    #[doc(hidden)]
    pub tuning: Tuning,
}

/// Every technique that is a switch for benchmarks and not a setting. None changes a proof.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// The scheduler's.
    pub scheduler: cuzk_core::Tuning,
    /// The prover's.
    pub prover: cuzk_gpu::internal::Tuning,
    /// Whether an idle card begins a WindowPoSt while its witness is generated. By default it does if that is large.
    pub overlaps_witness: Option<bool>,
    /// Whether a key that streams comes from its file even if the budget has room for it.
    pub keys_from_file: bool,
    /// Whether a key that streams from its file is read past the page cache. By default it is if the cache is too small.
    pub direct_reads: Option<bool>,
    /// How many times each card is opened, if more than once. A large card can so play several small ones.
    pub plays_cards: Option<NonZeroUsize>,
    /// For tests: stands in for the memory that the host has available.
    pub available_memory: Option<Arc<AtomicU64>>,
    /// Which circuits are proved with a derived key.
    pub derived_keys: DerivedKeys,
    /// Blinding factors for every partition, so that proofs can be compared. They then hide nothing. Unless
    /// their `r` is zero, they need the prover's `always_b_g1`.
    pub blinding: Option<Blinding>,
}

/// Which circuits are proved with a derived key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DerivedKeys {
    /// Use a derived key if there is one. With a development seed and a card, make PoRep's and Snap's.
    #[default]
    Auto,
    /// Use a derived key if there is one. With a development seed, make every circuit's.
    Always,
    /// Use no derived key.
    Never,
}

impl Default for Config {
    fn default() -> Self {
        let params_dir =
            std::env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|dir| !dir.is_empty());
        Self {
            devices: Devices::default(),
            post_cards: Vec::new(),
            params_dir: params_dir
                .map_or("/var/tmp/filecoin-proof-parameters".into(), PathBuf::from),
            state_dir: dirs::state_dir().unwrap_or_else(|| "/var/lib".into()).join("cuzk"),
            derived_dir: None,
            allow_dev_keys: false,
            route: Route::default(),
            memory_budget: None,
            safety_margin: None,
            threads: 0,
            workers_per_device: 2,
            hang_timeout: Duration::from_secs(50),
            vram_limit: None,
            headroom: 2 << 30,
            release_after: Duration::from_secs(10),
            max_batch_size: None,
            scheduler: cuzk_core::Config::default(),
            progress: Progress::default(),
            shipped_kernels: None,
            development_seed: None,
            tuning: Tuning::default(),
        }
    }
}

impl Config {
    /// How long one call to a key's disk may take. A card is never blamed for waiting on it.
    pub(crate) fn disk_patience(&self) -> Duration {
        self.hang_timeout
    }

    /// Where compiled kernels are cached.
    #[doc(hidden)]
    pub fn kernel_dir(&self) -> PathBuf {
        self.state_dir.join("kernels")
    }

    /// Opens the first of the devices that works.
    #[doc(hidden)]
    pub fn open_prover(&self) -> Result<Prover, Error> {
        Ok(self.open_provers(1, None)?.remove(0))
    }

    /// Opens the device that has the most memory free.
    #[doc(hidden)]
    pub fn open_roomiest_prover(&self) -> Result<Prover, Error> {
        let provers = self.open_provers(usize::MAX, None)?.into_iter();
        let roomiest = provers.min_by_key(|prover| std::cmp::Reverse(prover.manager().room()));
        roomiest.ok_or_else(|| Error::internal("no device was opened"))
    }

    /// The devices that a service opens.
    pub(crate) fn backends(&self) -> Result<Vec<Backend>, Error> {
        let times = self.tuning.plays_cards.map_or(1, NonZeroUsize::get);
        let backends = self.devices.backends()?.into_iter();
        Ok(backends.flat_map(|backend| std::iter::repeat_n(backend, times)).collect())
    }

    /// Opens at least one of the devices, and at most `most`. A card that fails is left out, unless it was asked for
    /// by name or no other works. With a `ring`, they share their reads of key files.
    pub(crate) fn open_provers(
        &self,
        most: usize,
        ring: Option<&ReadRing>,
    ) -> Result<Vec<Prover>, Error> {
        let backends = self.backends()?;
        let is_named = matches!(&self.devices, Devices::Cards(names) if !names.is_empty());
        let mut provers = Vec::new();
        let mut failures = Vec::new();
        for &backend in &backends {
            if provers.len() == most {
                break;
            }
            let opened = Prover::open_sharing(self.options(backend), ring.cloned());
            match (opened.map_err(Error::from), backend) {
                (Ok(prover), _) => provers.push(prover),
                (Err(error), Backend::Gpu(card)) if is_named || backends.len() > 1 => {
                    failures.push(format!("card {card}: {error}"));
                }
                (Err(error), _) => return Err(error),
            }
        }
        if provers.is_empty() || (is_named && !failures.is_empty()) {
            return Err(cuzk_gpu::Error::Unusable(failures.join("; ")).into());
        }
        for failure in failures {
            tracing::error!("a card is left out, and the others serve: {failure}");
        }
        Ok(provers)
    }

    /// Opens one device.
    #[doc(hidden)]
    pub fn open_backend(&self, backend: Backend) -> Result<Prover, Error> {
        Ok(Prover::open(self.options(backend))?)
    }

    fn options(&self, backend: Backend) -> Options {
        let mut options = Options::default();
        options.backend = backend;
        options.cache_dir = Some(self.kernel_dir());
        options.shipped_kernels = self.shipped_kernels.clone();
        options.progress = self.progress.clone();
        options.vram_limit = self.vram_limit.map(|bytes| bytes as usize);
        options.tuning = self.tuning.prover.clone();
        options
    }
}
