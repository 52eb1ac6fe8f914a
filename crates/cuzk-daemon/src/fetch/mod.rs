//! `fetch`: downloads Filecoin's key files, and checks them against `parameters.json`.

mod download;
mod lock;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cuzk_filecoin::internal::{KeyPart, Published, file_digest, published_files, remember_digest};
use cuzk_filecoin::{CircuitId, Config, Kind, SectorSize};

use download::Downloader;
use lock::DirectoryLock;

/// Those that Lotus uses, in its order.
const GATEWAYS: [&str; 2] =
    ["https://filecoin-proofs.chainsafe.dev/ipfs/", "https://vault.ezpdpz.net/ipfs/"];
/// A gateway that is silent for this long is tried again.
const PATIENCE: Duration = Duration::from_secs(60);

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
    front: bool,
    /// Another network's parameters.json; the daemon then needs --allow-dev-keys
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

pub(crate) async fn run(config: &Config, arguments: &Arguments) -> Result<()> {
    let is_wanted = |circuit: &CircuitId| {
        circuit.size == arguments.size
            && (arguments.kinds.is_empty() || arguments.kinds.contains(&circuit.kind))
    };
    let circuits = Vec::from_iter(CircuitId::all().filter(is_wanted));
    let parts: &[_] = match arguments.front {
        true => &[KeyPart::Verifying],
        false => &[KeyPart::Verifying, KeyPart::Proving],
    };
    let files = published_files(&circuits, parts, arguments.manifest.as_deref())?;
    let gateways = match std::env::var("IPFS_GATEWAY") {
        Ok(own) if !own.trim().is_empty() => vec![own],
        Ok(_) | Err(_) => GATEWAYS.map(String::from).into(),
    };
    fetch_all(config, &Downloader::new(&gateways, PATIENCE, config.progress.clone())?, &files).await
}

/// One file's failure does not keep the others from being fetched.
async fn fetch_all(config: &Config, downloader: &Downloader, files: &[Published]) -> Result<()> {
    let dir = &config.params_dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let _lock = DirectoryLock::take(dir)?;
    let mut failures = 0;
    for file in files {
        match fetch(config, downloader, file).await {
            // A closed pipe must not end a download.
            Ok(outcome) => drop(writeln!(stdout(), "{}: {outcome}", file.name)),
            Err(error) => {
                tracing::error!("cannot fetch {}: {error:#}", file.name);
                failures += 1;
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the files were not fetched; another run goes on from here"
    );
    Ok(())
}

/// Says what was done. A file gets its own name only once its digest is right.
async fn fetch(config: &Config, downloader: &Downloader, file: &Published) -> Result<&'static str> {
    let path = config.params_dir.join(&file.name);
    let partial = path.with_added_extension("partial");
    if path.try_exists()? {
        if file_digest(&path, config)? == file.digest {
            return Ok("is there already");
        } else if config.allow_dev_keys {
            return Ok("is left as it is, since it may be a development key");
        }
        // Curio and Lotus download in place, so this is most likely the start of the right file.
        tracing::warn!("{} is not the published file, and is fetched again", path.display());
        fs::rename(&path, &partial)?;
    }
    downloader.complete(file, &partial).await?;
    fs::rename(&partial, &path)?;
    remember_digest(&path, &file.digest, config);
    Ok("fetched and checked")
}
