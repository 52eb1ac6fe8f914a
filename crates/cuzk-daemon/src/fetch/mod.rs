//! `fetch`: downloads Filecoin's key files, and checks them against `parameters.json`.

mod download;
mod gateway;
mod lock;
mod partial;
#[cfg(test)]
mod tests;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use cuzk_filecoin::internal::{
    KeyPart, Published, check_links, published_files, read_digest, remember_digest,
};
use cuzk_filecoin::{CircuitId, Config, Kind, SectorSize};

use crate::{disk, user};
use download::Downloader;

/// Those that Lotus uses, in its order.
const GATEWAYS: [&str; 2] =
    ["https://filecoin-proofs.chainsafe.dev/ipfs/", "https://vault.ezpdpz.net/ipfs/"];
/// A gateway that sends next to nothing for this long is tried again.
const PATIENCE: Duration = Duration::from_secs(60);
/// The PoSts come first, since a miner loses power and blocks without them.
const ORDER: [Kind; 4] = [Kind::WinningPost, Kind::WindowPost, Kind::PoRep, Kind::Snap];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The sector size: 2KiB, 8MiB, 512MiB, 32GiB or 64GiB
    #[arg(long)]
    size: SectorSize,
    /// Any of porep, snap, wpost and winning [default: all]
    #[arg(value_name = "KIND")]
    kinds: Vec<Kind>,
    /// Fetch only what a fleet's front needs, which is no .params file
    #[arg(long)]
    pub(crate) front: bool,
    /// Another network's parameters.json; the daemon then needs --allow-dev-keys
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

impl Arguments {
    /// The circuits that the arguments ask for, the most urgent first.
    pub(crate) fn circuits(&self) -> Vec<CircuitId> {
        let kinds =
            ORDER.into_iter().filter(|kind| self.kinds.is_empty() || self.kinds.contains(kind));
        let circuit = |kind| CircuitId::all().find(|one| (one.kind, one.size) == (kind, self.size));
        kinds.filter_map(circuit).collect()
    }

    pub(crate) fn files(&self) -> Result<Vec<Published>> {
        let parts: &[_] = match self.front {
            true => &[KeyPart::Verifying],
            false => &[KeyPart::Verifying, KeyPart::Proving],
        };
        Ok(published_files(&self.circuits(), parts, self.manifest.as_deref())?)
    }
}

/// How many bytes of the `key` an earlier run has downloaded.
pub(crate) fn downloaded_bytes(key: &Path) -> u64 {
    partial::partial_path(key, 0).metadata().map_or(0, |about| about.len())
}

/// Root stays root only for a folder of keys that is not the daemon's.
pub(crate) fn leave_root_if_possible(config: &Config) -> Result<()> {
    let Some(owner) = user::owner_to_become(&config.state_dir) else { return Ok(()) };
    owner.provide(&config.params_dir)?;
    if owner.owns(&config.params_dir) { user::become_owner_of(&config.state_dir) } else { Ok(()) }
}

pub(crate) fn run(config: &Config, files: &[Published]) -> Result<()> {
    let gateways = match std::env::var("IPFS_GATEWAY") {
        Ok(own) if !own.trim().is_empty() => vec![own],
        Ok(_) | Err(_) => GATEWAYS.map(String::from).into(),
    };
    fetch_all(config, &Downloader::new(&gateways, PATIENCE, config.progress.clone())?, files)
}

/// One file's failure does not keep the others from being fetched.
fn fetch_all(config: &Config, downloader: &Downloader, files: &[Published]) -> Result<()> {
    disk::create_folder(&config.params_dir)?;
    let _lock = lock::Lock::take(&config.params_dir)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let (mut failures, mut for_others) = (0, Vec::new());
    for file in files {
        let path = config.params_dir.join(&file.name);
        if !file.is_needed {
            if path.symlink_metadata().is_err() {
                for_others.extend(runtime.block_on(downloader.complete(file, &path)).err());
            }
            continue;
        }
        match runtime.block_on(fetch(config, downloader, file, &path)) {
            // A closed pipe must not end a download.
            Ok(outcome) => drop(writeln!(stdout(), "{}: {outcome}", file.name)),
            Err(error) => {
                tracing::error!("cannot fetch {}: {error:#}", file.name);
                failures += 1;
            }
        }
    }
    if let Some(first) = for_others.first() {
        let count = for_others.len();
        tracing::warn!("{count} .vk files that only Curio would need are missing: {first:#}");
    }
    ensure!(
        failures == 0,
        "{failures} of the files were not fetched; another run goes on from here"
    );
    Ok(())
}

/// Says what was done.
async fn fetch(
    config: &Config,
    downloader: &Downloader,
    file: &Published,
    path: &Path,
) -> Result<&'static str> {
    // Root must leave nothing in the state directory of another user.
    let remember = |digest: &str| {
        if user::owner_to_become(&config.state_dir).is_none() {
            remember_digest(path, digest, config);
        }
    };
    check_links(path)?;
    let mut place = path.to_owned();
    if path.try_exists()? {
        // A disk can change a file and not its times, so what is remembered of it does not count.
        let found = read_digest(path, config)?;
        remember(&found);
        if found == file.digest {
            return Ok("is there already");
        } else if config.allow_dev_keys {
            return Ok("is left as it is, since it may be a development key");
        }
        tracing::warn!("{} is not the published file, and is fetched again", path.display());
        // A link stays, as it says on which disk the key belongs. Whoever made it must not have another file replaced.
        let target = path.canonicalize()?;
        ensure!(
            target.file_name() == path.file_name(),
            "it is a link to {}, which has another name and another digest",
            target.display()
        );
        place = target;
    }
    downloader.complete(file, &place).await?;
    remember(&file.digest);
    Ok("fetched and checked")
}
