//! One stream of requests in a stress run.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use cuzk_filecoin::CircuitId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Load {
    pub(crate) circuit: CircuitId,
    pub(crate) count: usize,
    /// The most requests under way at once.
    pub(crate) concurrency: usize,
    /// When the first request is due.
    pub(crate) after: Duration,
    /// The time from one request to the next. Without it, each goes as soon as a caller is free.
    pub(crate) every: Option<Duration>,
}

impl Load {
    /// `count` requests, as fast as `concurrency` callers can send them.
    pub(crate) fn closed(circuit: CircuitId, count: usize, concurrency: usize) -> Self {
        Self { circuit, count, concurrency, after: Duration::ZERO, every: None }
    }

    /// When request number `index` is due, from the start of the run.
    pub(crate) fn due(&self, index: usize) -> Duration {
        self.after.saturating_add(self.every.unwrap_or_default().saturating_mul(index as u32))
    }
}

impl FromStr for Load {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let (mut load, mut concurrency) =
            (Self::closed(parts.next().unwrap_or("").parse()?, 1, 1), None);
        for part in parts {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let number = || {
                value
                    .parse::<NonZeroUsize>()
                    .with_context(|| format!("{key} needs a positive number"))
            };
            let time = || {
                humantime::parse_duration(value)
                    .with_context(|| format!("{key} needs a time such as 500ms"))
            };
            match key {
                "count" => load.count = number()?.get(),
                "concurrency" => concurrency = Some(number()?.get()),
                "after" => load.after = time()?,
                "every" => load.every = Some(time()?),
                _ => bail!("`{key}` is not one of count, concurrency, after, every"),
            }
        }
        // At a given rate, a slow reply must not delay the next request.
        load.concurrency =
            concurrency.unwrap_or(if load.every.is_some() { load.count.min(256) } else { 1 });
        Ok(load)
    }
}
