//! Completes one file from gateways that may cut a reply, stall, crawl, ignore a range or serve something else.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use cuzk_filecoin::internal::Published;
use cuzk_gpu::Progress;
use reqwest::Client;

use super::gateway::{Gateway, LONGEST_FILE, Reply, Setback};
use super::partial::{Partial, partial_path};

/// In bytes a second. At this pace WindowPoSt's key would take six weeks.
const SLOWEST: f64 = 16384.0;
/// A gateway is given up once it has not kept that pace for this many times the patience.
const ROUNDS: u32 = 5;
/// A download goes on from this many bytes before its end, to see at once whether the reply continues it.
const OVERLAP: u64 = 64;

pub(super) struct Downloader {
    client: Client,
    gateways: Vec<Gateway>,
    patience: Duration,
    progress: Progress,
}

/// Tells whether bytes arrive at a useful pace.
struct Pace {
    /// When the last useful amount had arrived, and the count of bytes then.
    since: (Instant, u64),
    useful: u64,
}

impl Pace {
    /// For how long the `count` has grown by less than a useful amount.
    fn lag(&mut self, count: u64) -> Duration {
        if count >= self.since.1 + self.useful {
            self.since = (Instant::now(), count);
        }
        self.since.0.elapsed()
    }
}

impl Downloader {
    /// A try ends once its gateway has sent next to nothing for `patience`.
    pub(super) fn new(gateways: &[String], patience: Duration, progress: Progress) -> Result<Self> {
        let client = Client::builder().connect_timeout(patience).read_timeout(patience);
        Ok(Self {
            client: client.user_agent(concat!("cuzk/", env!("CARGO_PKG_VERSION"))).build()?,
            gateways: gateways.iter().map(|url| Gateway::new(url)).collect::<Result<_>>()?,
            patience,
            progress,
        })
    }

    fn pace_from(&self, count: u64) -> Pace {
        Pace {
            since: (Instant::now(), count),
            useful: (SLOWEST * self.patience.as_secs_f64()) as u64,
        }
    }

    /// Puts the published file at `key`. What is there stays until then.
    pub(super) async fn complete(&self, file: &Published, key: &Path) -> Result<()> {
        let mut gateways = Vec::from_iter(&self.gateways);
        gateways.sort_by_key(|gateway| gateway.has_failed.get());
        let mut failures = Vec::new();
        for gateway in gateways {
            for index in 0.. {
                let mut partial = Partial::open(partial_path(key, index), &self.progress)?;
                match self.fill(gateway, file, &mut partial).await {
                    Ok(()) => return partial.publish(key),
                    Err(Setback::Mismatch) => tracing::warn!(
                        "what {} serves does not continue {}, so a new download begins beside it",
                        gateway.name(),
                        partial_path(key, index).display()
                    ),
                    Err(Setback::Passing(cause) | Setback::Gateway(cause)) => {
                        failures.push(format!("{}: {cause:#}", gateway.name()));
                        break;
                    }
                    Err(Setback::Disk(cause)) => return Err(cause),
                }
            }
        }
        bail!("{}", failures.join("; "))
    }

    /// Tries until `partial` is the file, or the gateway is given up. Only a download that was begun earlier can end in
    /// a mismatch.
    async fn fill(
        &self,
        gateway: &Gateway,
        file: &Published,
        partial: &mut Partial,
    ) -> Result<(), Setback> {
        let earlier = partial.mark.clone();
        let (mut pace, mut pause) = (self.pace_from(earlier.len), Duration::ZERO);
        let mut cause = anyhow!("it is busy");
        while !partial.has_digest(&file.digest) {
            let asked = gateway.not_before.get().map(|then| then - Instant::now());
            let wait = pause.max(asked.unwrap_or_default());
            if pace.lag(partial.mark.len) + wait > self.patience * ROUNDS {
                gateway.has_failed.set(true);
                let asked = asked.filter(|asked| !asked.is_zero());
                let asked =
                    asked.map(|asked| format!(", and asks for a pause of {} s", asked.as_secs()));
                return Err(Setback::Gateway(anyhow!("{cause:#}{}", asked.unwrap_or_default())));
            }
            tokio::time::sleep(wait).await;

            let before = partial.mark.len;
            cause = match self.append_rest(gateway, file, partial).await {
                Ok(()) if partial.has_digest(&file.digest) => break,
                Ok(()) => {
                    let is_shared = earlier.len > 0;
                    partial.go_back_to(earlier).map_err(|error| Setback::Disk(error.into()))?;
                    let cause = anyhow!("what it serves does not have the published digest");
                    return Err(if is_shared {
                        Setback::Mismatch
                    } else {
                        Setback::Gateway(cause)
                    });
                }
                // It has served the start of the file a moment ago, so this is most likely an error page.
                Err(Setback::Mismatch) if before > earlier.len => {
                    anyhow!("it serves something else")
                }
                Err(Setback::Passing(cause)) => cause,
                Err(other) => return Err(other),
            };
            let is_fruitful = partial.mark.len >= before + pace.useful;
            if gateway.has_failed.get() && !is_fruitful {
                return Err(Setback::Gateway(cause));
            }
            pause = if is_fruitful { Duration::ZERO } else { 2 * pause };
            pause = pause.clamp(self.patience / 60, self.patience);
            tracing::warn!(
                "trying {} again from byte {}: {cause:#}",
                gateway.name(),
                partial.mark.len
            );
        }
        Ok(())
    }

    /// Appends what the gateway has beyond the partial file.
    async fn append_rest(
        &self,
        gateway: &Gateway,
        file: &Published,
        partial: &mut Partial,
    ) -> Result<(), Setback> {
        let wanted = partial.mark.len.saturating_sub(OVERLAP);
        let Reply { mut body, start: mut position, total } =
            gateway.ask(&self.client, &file.cid, wanted).await?;
        if total.is_some_and(|total| total < partial.mark.len) {
            return Err(Setback::Mismatch);
        }
        partial.check_room(total.unwrap_or(0)).map_err(Setback::Disk)?;

        let step = format!("fetching {}", file.name);
        let advance = self.progress.step(&step, total.unwrap_or(LONGEST_FILE) as usize);
        advance(position as usize);
        let mut pace = self.pace_from(position);
        while let Some(bytes) = body.chunk().await? {
            if !partial.extend(position, &bytes).map_err(Setback::Disk)? {
                return Err(Setback::Mismatch);
            }
            position += bytes.len() as u64;
            advance(bytes.len());
            if position > LONGEST_FILE {
                return Err(Setback::Gateway(anyhow!("its reply does not end")));
            } else if pace.lag(position) > self.patience {
                return Err(Setback::Passing(anyhow!("it is too slow")));
            }
        }
        match total {
            Some(total) if position < total => {
                Err(Setback::Passing(anyhow!("its reply ends at byte {position} of {total}")))
            }
            None if position < partial.mark.len => Err(Setback::Mismatch),
            Some(_) | None => Ok(()),
        }
    }
}
