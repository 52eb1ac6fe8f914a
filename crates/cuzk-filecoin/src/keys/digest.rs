//! Checks a key file against the digest that Filecoin publishes: once, and again if a proof fails.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::KeyProblem;
use cuzk_gpu::internal::{DiskFile, within};
use cuzk_synth::internal::StoredFile;
use parking_lot::Mutex;
use storage_proofs_core::parameter_cache::{
    get_parameter_data_from_id, get_srs_parameter_data_from_id,
};

use super::links::check_links;
use crate::{Config, Error};

const FORMAT_VERSION: u32 = 1;
/// Bytes that are read and hashed at a time.
const PIECE: u64 = 1 << 20;

/// The digests that this process has computed, by key file and identity. The state directory may take no record.
static COMPUTED: Mutex<BTreeMap<(PathBuf, String), String>> = Mutex::new(BTreeMap::new());

/// For each key file and identity, when it was last read again, and whether it had changed.
type Rereading = Arc<Mutex<Option<(Instant, bool)>>>;
static REREADINGS: Mutex<BTreeMap<(PathBuf, String), Rereading>> = Mutex::new(BTreeMap::new());
/// Reading a large key takes a minute, so a card that keeps failing must not cause it each time.
const REREAD_INTERVAL: Duration = Duration::from_secs(3600);

/// Fails unless there is a file at `path`, and it is Filecoin's or `config` allows others.
pub fn check_key_file(path: &Path, config: &Config) -> Result<(), Error> {
    let own_path = path.to_owned();
    let look = move || check_links(&own_path).and_then(|()| own_path.metadata());
    let problem = match within(config.disk_patience(), look) {
        Ok(about) if about.len() == 0 => KeyProblem::Empty,
        Ok(_) if config.allow_dev_keys => return Ok(()),
        Ok(_) => return check_published(path, config),
        Err(error) if error.kind() == io::ErrorKind::NotFound => KeyProblem::Missing,
        Err(error) => KeyProblem::Unreadable(error),
    };
    Err(cuzk_gpu::Error::KeyFile { path: path.into(), problem }.into())
}

/// Fails unless the file at `path` is the one that Filecoin's `parameters.json` lists under its name.
fn check_published(path: &Path, config: &Config) -> Result<(), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let listed =
        get_parameter_data_from_id(&name).or_else(|| get_srs_parameter_data_from_id(&name));
    let expected = listed.map_or("unlisted", |data| &data.digest);
    let found = digest(path, &record_path(path, config), config).map_err(Error::file(path))?;
    if found == expected {
        return Ok(());
    }
    let problem = format!(
        "is not Filecoin's: its digest is {found}, and parameters.json has {expected}. \
         Wait if it is still being downloaded, or else run `cuzk-daemon fetch`. A development key needs --allow-dev-keys"
    );
    Err(Error::Key { path: path.into(), problem })
}

/// The first 32 hex digits of a file's BLAKE2b-512, whatever is remembered of it.
pub fn read_digest(path: &Path, config: &Config) -> Result<String, Error> {
    let opened = DiskFile::open(path, Some(config.disk_patience()));
    opened.and_then(|(file, about)| hash(&file, path, &about, config)).map_err(Error::file(path))
}

/// Fails if a key file no longer has the digest that is remembered of it. A disk can change a file and not its times.
pub(crate) fn reread_key_file(path: &Path, config: &Config) -> Result<(), Error> {
    // A disk that does not answer says nothing about the key.
    let Ok((file, about)) = DiskFile::open(path, Some(config.disk_patience())) else {
        return Ok(());
    };
    let record = record_of(&record_path(path, config), &about);
    let file_version = (path.to_owned(), record.identity.clone());
    let rereading = REREADINGS.lock().entry(file_version.clone()).or_default().clone();
    let mut last = rereading.lock();
    if last.is_none_or(|(when, has_changed)| !has_changed && when.elapsed() > REREAD_INTERVAL) {
        let Some(known) = remembered(&record, &file_version) else { return Ok(()) };
        let changed = hash(&file, path, &about, config).ok().filter(|found| *found != known);
        *last = Some((Instant::now(), changed.is_some()));
        if let Some(found) = changed {
            record.write_or_warn(found.as_bytes());
            COMPUTED.lock().insert(file_version, found);
        }
    }
    if last.is_some_and(|(_, has_changed)| has_changed) {
        let problem =
            "has changed on its disk since it was checked. Run `cuzk-daemon fetch`, and restart";
        return Err(Error::Key { path: path.into(), problem: problem.into() });
    }
    Ok(())
}

fn remembered(record: &StoredFile, file_version: &(PathBuf, String)) -> Option<String> {
    let computed = COMPUTED.lock().get(file_version).cloned();
    computed.or_else(|| Some(String::from_utf8_lossy(&record.read()?).into()))
}

/// Saves the next check from reading a file whose `digest` the caller has just computed.
pub fn remember_digest(path: &Path, digest: &str, config: &Config) {
    if let Ok(about) = path.metadata() {
        record_of(&record_path(path, config), &about).write_or_warn(digest.as_bytes());
    }
}

fn record_path(path: &Path, config: &Config) -> PathBuf {
    config.state_dir.join("digests").join(path.file_name().unwrap_or_default())
}

/// The record at `path`, for the version of a key file that `about` describes.
fn record_of(path: &Path, about: &Metadata) -> StoredFile {
    let identity =
        format!("digest {:?}", (about.ino(), about.len(), about.ctime(), about.ctime_nsec()));
    StoredFile { path: path.into(), version: FORMAT_VERSION, identity }
}

/// The first 32 hex digits of the file's BLAKE2b-512. The result stands in `record` until the file's
/// inode, size or change time is another.
fn digest(path: &Path, record: &Path, config: &Config) -> io::Result<String> {
    let (file, about) = DiskFile::open(path, Some(config.disk_patience()))?;
    let record = record_of(record, &about);
    let file_version = (path.to_owned(), record.identity.clone());
    if let Some(known) = remembered(&record, &file_version) {
        return Ok(known);
    }
    let digest = hash(&file, path, &about, config)?;
    record.write_or_warn(digest.as_bytes());
    COMPUTED.lock().insert(file_version, digest.clone());
    Ok(digest)
}

fn hash(file: &DiskFile, path: &Path, about: &Metadata, config: &Config) -> io::Result<String> {
    tracing::info!(path = %path.display(), bytes = about.len(), "checking the key's digest");
    let mut hasher = blake2b_simd::State::new();
    let step = format!("checking {}", path.file_name().unwrap_or_default().display());
    let advance = config.progress.step(&step, about.len() as usize);
    let mut piece = Vec::new();
    for offset in (0..about.len()).step_by(PIECE as usize) {
        piece = file.read(offset, PIECE.min(about.len() - offset) as usize, piece)?;
        hasher.update(&piece);
        advance(piece.len());
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_blake2b_512_and_is_remembered_until_the_file_changes() {
        let dir = tempfile::tempdir().unwrap();
        let (path, record) = (dir.path().join("key"), dir.path().join("record"));
        let (sender, reports) = std::sync::mpsc::channel();
        let progress = cuzk_gpu::Progress::new(move |_, share| sender.send(share).unwrap());
        let config = Config { progress, ..Config::default() };
        let digest = || (digest(&path, &record, &config).unwrap(), reports.try_iter().last());
        std::fs::write(&path, "abc").unwrap();
        // RFC 7693, appendix A.
        assert_eq!(digest(), ("ba80a53f981c4d0d6a2797b69f12f6e9".into(), Some(1.0)));
        assert_eq!(digest(), ("ba80a53f981c4d0d6a2797b69f12f6e9".into(), None));
        std::fs::remove_file(&record).unwrap();
        assert_eq!(digest().1, None, "the process remembers it without the record");
        std::fs::write(&path, "").unwrap();
        assert_eq!(digest().0, "786a02f742015903c6c6fd852552d272");
    }
}
