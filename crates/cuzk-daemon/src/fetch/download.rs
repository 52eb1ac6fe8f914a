//! Completes one file from gateways that may cut a reply, stall, ignore a range or serve something else.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytesize::ByteSize;
use cuzk_filecoin::internal::Published;
use cuzk_gpu::Progress;
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Client, Response, StatusCode, Url};

/// A gateway is given up after this many tries in a row that bring the file no further.
const FRUITLESS_TRIES: u32 = 4;
/// No key is half as large, so a longer reply is not one.
const LONGEST_FILE: u64 = 128 << 30;

pub(super) struct Downloader {
    client: Client,
    gateways: Vec<Url>,
    /// The pause after a first fruitless try. It doubles with each further one.
    pause: Duration,
    progress: Progress,
}

/// Why a try has not reached the file's end.
enum Setback {
    /// Another try may get further.
    Passing(Error),
    /// This gateway will not supply the file.
    Gateway(Error),
    /// No gateway would help.
    Disk(Error),
}

/// The start of a file on the disk, with its hash so far.
struct Partial<'a> {
    path: &'a Path,
    file: File,
    len: u64,
    hasher: blake2b_simd::State,
}

impl<'a> Partial<'a> {
    fn open(path: &'a Path, progress: &Progress) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let len = file.metadata()?.len();
        let advance = progress.step("reading what is downloaded already", len as usize);
        let mut hasher = blake2b_simd::State::new();
        while let read @ 1.. = io::copy(&mut (&mut file).take(64 << 20), &mut hasher)? {
            advance(read as usize);
        }
        Ok(Self { path, file, len, hasher })
    }

    fn has_digest(&self, digest: &str) -> bool {
        self.hasher.finalize().to_hex()[..32] == *digest
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all(bytes)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn clear(&mut self) -> io::Result<()> {
        self.hasher = blake2b_simd::State::new();
        self.len = 0;
        self.file.set_len(0)
    }

    /// Fails if the disk is known to lack room for a file of `total` bytes.
    fn check_room(&self, total: u64) -> Result<()> {
        let disk = rustix::fs::fstatvfs(&self.file)?;
        let free = ByteSize(disk.f_bavail.saturating_mul(disk.f_frsize));
        let needed = ByteSize(total.saturating_sub(self.len));
        ensure!(
            needed <= free || disk.f_blocks == 0,
            "it needs {needed} more, and its disk has {free} free"
        );
        Ok(())
    }
}

impl Downloader {
    /// A try ends once its gateway has been silent for `patience`.
    pub(super) fn new(gateways: &[String], patience: Duration, progress: Progress) -> Result<Self> {
        let parse = |gateway: &String| {
            let url = Url::parse(&format!("{}/", gateway.trim().trim_end_matches('/'))).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https"))
                .with_context(|| format!("the gateway {gateway:?} is not an http or https URL"))
        };
        let client = Client::builder().connect_timeout(patience).read_timeout(patience);
        Ok(Self {
            client: client.user_agent(concat!("cuzk/", env!("CARGO_PKG_VERSION"))).build()?,
            gateways: gateways.iter().map(parse).collect::<Result<_>>()?,
            pause: patience / 60,
            progress,
        })
    }

    /// Makes the file at `path` the published one, from whatever start of it is there.
    pub(super) async fn complete(&self, file: &Published, path: &Path) -> Result<()> {
        let opened = Partial::open(path, &self.progress);
        let mut partial = opened.with_context(|| format!("cannot use {}", path.display()))?;
        let mut failures = Vec::new();
        for gateway in &self.gateways {
            match self.complete_from(gateway, file, &mut partial).await? {
                Ok(()) => return Ok(partial.file.sync_all()?),
                Err(cause) => failures.push(format!("{}: {cause:#}", gateway.authority())),
            }
        }
        if partial.len == 0 {
            fs::remove_file(path).ok();
        }
        Err(anyhow!("{}", failures.join("; ")))
    }

    /// The inner error is the gateway's, and the outer one the disk's.
    async fn complete_from(
        &self,
        gateway: &Url,
        file: &Published,
        partial: &mut Partial<'_>,
    ) -> Result<Result<()>> {
        let url = gateway.join(&file.cid)?;
        let mut has_older_bytes = partial.len > 0;
        let mut fruitless = 0;
        while !partial.has_digest(&file.digest) {
            let before = partial.len;
            let cause = match self.append_rest(&url, &file.name, partial).await {
                Ok(()) if partial.has_digest(&file.digest) => break,
                Ok(()) => {
                    partial.clear()?;
                    if !std::mem::take(&mut has_older_bytes) {
                        return Ok(Err(anyhow!(
                            "what it serves does not have the published digest"
                        )));
                    }
                    tracing::warn!(
                        "the file's digest is wrong, so it is downloaded from its start"
                    );
                    continue;
                }
                Err(Setback::Passing(cause)) => cause,
                Err(Setback::Gateway(cause)) => return Ok(Err(cause)),
                Err(Setback::Disk(cause)) => return Err(cause),
            };
            fruitless = if partial.len > before { 0 } else { fruitless + 1 };
            if fruitless == FRUITLESS_TRIES {
                return Ok(Err(cause));
            }
            tracing::warn!("trying again from byte {}: {cause:#}", partial.len);
            tokio::time::sleep(self.pause * (1 << fruitless) / 2).await;
        }
        Ok(Ok(()))
    }

    /// Appends what the gateway has beyond the partial file.
    async fn append_rest(
        &self,
        url: &Url,
        name: &str,
        partial: &mut Partial<'_>,
    ) -> Result<(), Setback> {
        let passing = |error: reqwest::Error| Setback::Passing(error.without_url().into());
        let mut request = self.client.get(url.clone());
        if partial.len > 0 {
            request = request.header(RANGE, format!("bytes={}-", partial.len));
        }
        let mut response = request.send().await.map_err(passing)?;
        // Either the file has no more bytes or the gateway has no ranges. The digest tells which.
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && partial.len > 0 {
            response = self.client.get(url.clone()).send().await.map_err(passing)?;
        }
        let (mut position, total) = extent(&response, partial.len)?;
        partial.check_room(total.unwrap_or(0)).map_err(Setback::Disk)?;

        let step = format!("fetching {name}");
        let advance = self.progress.step(&step, total.unwrap_or(LONGEST_FILE) as usize);
        advance(position as usize);
        while let Some(bytes) = response.chunk().await.map_err(passing)? {
            // A reply that starts too early repeats bytes that are there.
            let known = (partial.len - position).min(bytes.len() as u64) as usize;
            partial.append(&bytes[known..]).map_err(Setback::Disk)?;
            position += bytes.len() as u64;
            advance(bytes.len());
            if position > LONGEST_FILE {
                return Err(Setback::Gateway(anyhow!("its reply does not end")));
            }
        }
        match total.filter(|&total| position < total) {
            Some(total) => {
                Err(Setback::Passing(anyhow!("its reply ends at byte {position} of {total}")))
            }
            None => Ok(()),
        }
    }
}

/// Where in the file a reply's body starts, which is at most `wanted`, and the file's length if the reply has it.
fn extent(response: &Response, wanted: u64) -> Result<(u64, Option<u64>), Setback> {
    let status = response.status();
    let extent = match status {
        StatusCode::OK => Some((0, response.content_length())),
        StatusCode::PARTIAL_CONTENT => response.headers().get(CONTENT_RANGE).and_then(|range| {
            let (range, total) = range.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
            Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
        }),
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            return Err(Setback::Passing(anyhow!("it answers {status}")));
        }
        _ => return Err(Setback::Gateway(anyhow!("it answers {status}"))),
    };
    extent
        .filter(|&(start, total)| start <= wanted && total.unwrap_or(0) <= LONGEST_FILE)
        .ok_or_else(|| Setback::Gateway(anyhow!("its reply is not the range that was asked for")))
}
