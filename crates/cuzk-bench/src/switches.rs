//! The techniques that `--set` and `ab` switch, by name. docs/benchmarking.md says what each does.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use bytesize::ByteSize;
use cuzk_filecoin::Config;
use cuzk_filecoin::internal::DerivedKeys;
use cuzk_gpu::internal::HostMemory;

/// What a run is made with.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) config: Config,
    /// Whether the Filecoin crates prove, with bellperson, and not cuzk.
    pub(crate) is_stock: bool,
}

type Setter = fn(&mut Setup, &str) -> Result<()>;

/// Each key with what sets a field of the configuration from its `value`.
macro_rules! switches {
    (|$setup:ident, $value:ident| $($key:literal: $set:expr,)*) => {
        &[$(($key, |$setup, $value| {
            $set;
            Ok(())
        })),*]
    };
}

const SWITCHES: &[(&str, Setter)] = switches! { |setup, value|
    "prover": setup.is_stock = second(value, ["cuzk", "bellperson"])?,
    "overlap": setup.config.tuning.scheduler.no_overlap = second(value, ["on", "off"])?,
    "dispatch": setup.config.tuning.scheduler.whole_proofs = second(value, ["partition", "proof"])?,
    "route": setup.config.route = value.parse()?,
    "witness_overlap": setup.config.tuning.overlaps_witness = choice(value, [("on", true), ("off", false)])?,
    "memory": setup.config.tuning.prover.memory = MEMORIES[index(value, &["pooled", "pageable", "registered"])?],
    "uploads": setup.config.tuning.prover.upload_inside_lock = second(value, ["outside", "inside"])?,
    "gpu_workers_per_device": setup.config.workers_per_device = value.parse::<std::num::NonZeroUsize>()?.get(),
    "msm_sync": setup.config.tuning.prover.sync_each_batch = second(value, ["deferred", "each"])?,
    "witness_msms": setup.config.tuning.prover.plain_witness_msms = second(value, ["split", "plain"])?,
    "repeats": setup.config.tuning.prover.sums_repeats = choice(value, [("summed", true), ("plain", false)])?,
    "buckets": setup.config.tuning.prover.affine_buckets = choice(value, [("affine", true), ("xyzz", false)])?,
    "ntt_passes": setup.config.tuning.prover.short_passes = choice(value, [("short", true), ("long", false)])?,
    "max_batch_size": setup.config.max_batch_size = unless_auto(value)?,
    "max_batch_wait_ms": setup.config.scheduler.max_batch_wait = Duration::from_millis(value.parse()?),
    "b_g2": setup.config.tuning.prover.b_g2_on_cpu = second(value, ["card", "cpu"])?,
    "throttle": setup.config.tuning.prover.throttle_synthesis = second(value, ["off", "on"])?,
    "derived_keys": setup.config.tuning.derived_keys = DERIVED_KEYS[index(value, &["auto", "on", "off"])?],
    "b_g1": setup.config.tuning.prover.always_b_g1 = second(value, ["off", "on"])?,
    "keys": place_keys(&mut setup.config, index(value, &["auto", "pinned", "file"])?),
    "vram_limit": setup.config.vram_limit = size(value)?,
    "plays_cards": setup.config.tuning.plays_cards = unless_auto(value)?,
    "headroom": setup.config.headroom = size(value)?.unwrap_or(Config::default().headroom),
    "link_speed": setup.config.tuning.prover.link_speed = speed(value)?,
    "disk_speed": setup.config.tuning.prover.disk_speed = speed(value)?,
    "reads": setup.config.tuning.direct_reads = choice(value, [("cached", false), ("direct", true)])?,
    "total_budget": setup.config.memory_budget = size(value)?,
};

const MEMORIES: [HostMemory; 3] =
    [HostMemory::Pooled, HostMemory::Pageable, HostMemory::Registered];

const DERIVED_KEYS: [DerivedKeys; 3] = [DerivedKeys::Auto, DerivedKeys::Always, DerivedKeys::Never];

fn place_keys(config: &mut Config, choice: usize) {
    (config.tuning.prover.stream_keys, config.tuning.keys_from_file) = (choice > 0, choice > 1);
}

fn index(value: &str, choices: &[&str]) -> Result<usize> {
    let position = choices.iter().position(|choice| *choice == value);
    position.with_context(|| format!("it is not one of {}", choices.join(", ")))
}

/// The one of `choices` that `value` names, or `None` for `auto`.
fn choice<T: Copy, const N: usize>(value: &str, choices: [(&str, T); N]) -> Result<Option<T>> {
    let names = Vec::from_iter(["auto"].into_iter().chain(choices.map(|(name, _)| name)));
    Ok(index(value, &names)?.checked_sub(1).map(|chosen| choices[chosen].1))
}

fn second(value: &str, choices: [&str; 2]) -> Result<bool> {
    Ok(index(value, &choices)? == 1)
}

fn unless_auto<T: FromStr>(value: &str) -> Result<Option<T>> {
    let number = (value != "auto").then(|| value.parse()).transpose();
    number.map_err(|_| anyhow!("it is neither auto nor a positive number"))
}

fn size(value: &str) -> Result<Option<u64>> {
    let size = unless_auto::<ByteSize>(value)
        .map_err(|_| anyhow!("it is neither auto nor a size such as 16GiB"))?;
    Ok(size.map(|size| size.as_u64()))
}

/// Bytes a second.
fn speed(value: &str) -> Result<Option<u64>> {
    let bytes =
        size(value.strip_suffix("/s").unwrap_or(value)).ok().filter(|&bytes| bytes != Some(0));
    bytes.context("it is neither auto nor a speed such as 12GB/s")
}

/// `KEY=VALUE`, both of which are known to be valid.
#[derive(Clone)]
pub(crate) struct Switch {
    key: &'static str,
    value: String,
    set: Setter,
}

impl FromStr for Switch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let &(key, set) = SWITCHES.iter().find(|(key, _)| *key == name).with_context(|| {
            let keys = Vec::from_iter(SWITCHES.iter().map(|(key, _)| *key));
            format!("`{name}` is not one of {}", keys.join(", "))
        })?;
        set(&mut Setup::default(), value)
            .map_err(|cause| anyhow!("{key} cannot be `{value}`: {cause}"))?;
        Ok(Self { key, value: value.into(), set })
    }
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

/// `KEY=VALUE,VALUE...`
#[derive(Clone)]
pub(crate) struct Sweep(pub(crate) Vec<Switch>);

impl FromStr for Sweep {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, values) = text.split_once('=').unwrap_or((text, ""));
        values
            .split(',')
            .map(|value| format!("{key}={value}").parse())
            .collect::<Result<_>>()
            .map(Self)
    }
}

impl Setup {
    pub(crate) fn with(mut self, switches: &[Switch]) -> Result<Self> {
        switches.iter().try_for_each(|switch| (switch.set)(&mut self, &switch.value))?;
        Ok(self)
    }
}
