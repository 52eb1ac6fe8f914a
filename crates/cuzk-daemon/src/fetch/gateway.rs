//! One request to a gateway, and how to read its answer.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Error, Result, anyhow};
use reqwest::header::{CONTENT_RANGE, RANGE, RETRY_AFTER};
use reqwest::{Client, Response, StatusCode, Url};

/// No key is half as large, so a longer reply is not one.
pub(super) const LONGEST_FILE: u64 = 128 << 30;
/// A gateway that asks for a longer pause is not asked again by this run anyway.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Why a try has not reached the file's end.
pub(super) enum Setback {
    /// Another try may get further.
    Passing(Error),
    /// The reply is not the file whose start is on the disk. Either may be wrong.
    Mismatch,
    /// This gateway will not supply the file.
    Gateway(Error),
    /// No gateway would help.
    Disk(Error),
}

impl From<reqwest::Error> for Setback {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(error.without_url().into())
    }
}

pub(super) struct Gateway {
    /// It may have a password, so no message has it.
    url: Url,
    /// The time that its last `Retry-After` has named.
    pub(super) not_before: Cell<Option<Instant>>,
    /// Whether it has used up the patience for one file. It then gets one fruitless try for each.
    pub(super) has_failed: Cell<bool>,
}

/// A response whose body is a part of a file.
pub(super) struct Reply {
    pub(super) body: Response,
    /// Where in the file the body starts.
    pub(super) start: u64,
    /// The file's length, if the gateway says it.
    pub(super) total: Option<u64>,
}

impl Gateway {
    pub(super) fn new(url: &str) -> Result<Self> {
        let url = Url::parse(&format!("{}/", url.trim().trim_end_matches('/'))).ok();
        // An unescaped `/`, `?` or `#` in a password would make its start pass for the host.
        let is_sound = |url: &Url| {
            let rest = [url.path(), url.query().unwrap_or(""), url.fragment().unwrap_or("")];
            matches!(url.scheme(), "http" | "https") && !rest.concat().contains('@')
        };
        let url = url.filter(is_sound).context("IPFS_GATEWAY is not an http or https URL")?;
        Ok(Self { url, not_before: Cell::default(), has_failed: Cell::default() })
    }

    /// Its host and port.
    pub(super) fn name(&self) -> &str {
        self.url.authority().rsplit('@').next().unwrap_or_default()
    }

    /// Asks for a file from the byte `wanted` on. The reply may start earlier.
    pub(super) async fn ask(
        &self,
        client: &Client,
        cid: &str,
        wanted: u64,
    ) -> Result<Reply, Setback> {
        let request = || client.get(format!("{}{cid}", self.url));
        let mut body = match wanted {
            0 => request().send().await?,
            _ => request().header(RANGE, format!("bytes={wanted}-")).send().await?,
        };
        // Either the file is shorter or the gateway has no ranges. The whole file tells which.
        if body.status() == StatusCode::RANGE_NOT_SATISFIABLE && wanted > 0 {
            body = request().send().await?;
        }
        let status = body.status();
        let header = |name| body.headers().get(name)?.to_str().ok();
        let extent = match status {
            StatusCode::OK => Some((0, body.content_length())),
            StatusCode::PARTIAL_CONTENT => header(CONTENT_RANGE).and_then(content_range),
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                let pause = header(RETRY_AFTER).and_then(retry_after);
                self.not_before.set(pause.map(|pause| Instant::now() + pause.min(LONGEST_PAUSE)));
                return Err(Setback::Passing(anyhow!("it answers {status}")));
            }
            _ => return Err(Setback::Gateway(anyhow!("it answers {status}"))),
        };
        let (start, total) = extent
            .filter(|&(start, total)| start <= wanted && total.unwrap_or(0) <= LONGEST_FILE)
            .ok_or_else(|| {
                Setback::Gateway(anyhow!("its reply is not the range that was asked for"))
            })?;
        Ok(Reply { body, start, total })
    }
}

/// The start and the total of `bytes START-END/TOTAL`.
fn content_range(value: &str) -> Option<(u64, Option<u64>)> {
    let (range, total) = value.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}

/// The header has seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().map(Duration::from_secs).ok().or_else(until_date)
}
