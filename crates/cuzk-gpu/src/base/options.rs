use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::base::tuning::Tuning;

/// Where proofs are computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The first card, or the CPU if the machine has none. A card that does not work is an error.
    #[default]
    Auto,
    /// The CPU, on as many threads as rayon has.
    Cpu,
    /// The card with this CUDA ordinal.
    Gpu(usize),
}

/// How to open a [`Prover`](crate::Prover). Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where proofs are computed.
    pub backend: Backend,
    /// Where compiled kernels are kept: by default `cuzk/kernels` in `$XDG_CACHE_HOME` or `~/.cache`. With `None` they
    /// are compiled at every start, which takes up to a minute.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes that the [`Pool`](crate::Pool) may hold. There is no limit by default.
    pub pool_limit: Option<usize>,
    /// Hears how far slow steps have got.
    pub progress: Progress,
    /// The most bytes that the prover takes of a card, with CUDA's own. By default it is what is free. The
    /// sections of a key that do not fit stay on the host, and stream to the card in each proof.
    pub vram_limit: Option<usize>,
    /// A second place to look for compiled kernels, which is never written to.
    #[doc(hidden)]
    pub shipped_kernels: Option<PathBuf>,
    /// For benchmarks.
    #[doc(hidden)]
    pub tuning: Tuning,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            cache_dir: dirs::cache_dir().map(|dir| dir.join("cuzk/kernels")),
            pool_limit: None,
            progress: Progress::default(),
            vram_limit: None,
            shipped_kernels: None,
            tuning: Tuning::default(),
        }
    }
}

type Listener = dyn Fn(&str, f64) + Send + Sync;

/// A listener for slow steps: compiling kernels, making or loading a key, and proving on the CPU.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);

impl Progress {
    /// `listener` gets the name of a step and the share of it that is done, from 0 to 1. It is called
    /// from many threads. The names are for people, and can change.
    pub fn new(listener: impl Fn(&str, f64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// Announces a step of `total` units, and returns the function that counts units as done.
    #[doc(hidden)]
    pub fn step<'a>(&'a self, name: &'a str, total: usize) -> impl Fn(usize) + Sync + 'a {
        let done = parking_lot::Mutex::new(0);
        let advance = move |units: usize| {
            if let Some(listener) = &self.0 {
                let mut done = done.lock();
                *done += units;
                listener(name, if *done < total { *done as f64 / total as f64 } else { 1.0 });
            }
        };
        advance(0);
        advance
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
