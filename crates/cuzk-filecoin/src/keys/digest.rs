//! Checks a key file against the digest that Filecoin publishes, once.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cuzk_synth::internal::StoredFile;
use storage_proofs_core::parameter_cache::{
    get_parameter_data_from_id, get_srs_parameter_data_from_id,
};

use crate::Error;

const FORMAT_VERSION: u32 = 1;

/// Fails unless the file at `path` is the one that Filecoin's `parameters.json` lists under its name.
pub(super) fn check_published(path: &Path, state_dir: &Path) -> Result<(), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let listed =
        get_parameter_data_from_id(&name).or_else(|| get_srs_parameter_data_from_id(&name));
    let expected = listed.map_or("unlisted", |data| &data.digest);
    let found = digest(path, &state_dir.join("digests").join(&*name)).map_err(Error::file(path))?;
    if found == expected {
        return Ok(());
    }
    let problem = format!(
        "is not Filecoin's: its digest is {found}, and parameters.json has {expected}. \
         Fetch it again, or pass --allow-dev-keys if it is a development key"
    );
    Err(Error::Key { path: path.into(), problem })
}

/// The first 32 hex digits of the file's BLAKE2b-512. The result stands in `record` until the file's
/// inode, size or change time is another.
fn digest(path: &Path, record: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let about = file.metadata()?;
    let identity =
        format!("digest {:?}", (about.ino(), about.len(), about.ctime(), about.ctime_nsec()));
    let record = StoredFile { path: record.into(), version: FORMAT_VERSION, identity };
    if let Some(known) = record.read() {
        return Ok(String::from_utf8_lossy(&known).into());
    }
    tracing::info!(path = %path.display(), bytes = about.len(), "checking the key's digest");
    let mut hasher = blake2b_simd::State::new();
    io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hasher)?;
    let digest = hasher.finalize().to_hex()[..32].to_owned();
    record.write_or_warn(digest.as_bytes());
    Ok(digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_blake2b_512_and_is_remembered_until_the_file_changes() {
        let dir = tempfile::tempdir().unwrap();
        let (path, record) = (dir.path().join("key"), dir.path().join("record"));
        std::fs::write(&path, "abc").unwrap();
        // RFC 7693, appendix A.
        assert_eq!(digest(&path, &record).unwrap(), "ba80a53f981c4d0d6a2797b69f12f6e9");

        let written = record.metadata().unwrap().ino();
        assert_eq!(digest(&path, &record).unwrap(), "ba80a53f981c4d0d6a2797b69f12f6e9");
        assert_eq!(record.metadata().unwrap().ino(), written);

        std::fs::write(&path, "").unwrap();
        assert_eq!(digest(&path, &record).unwrap(), "786a02f742015903c6c6fd852552d272");
    }
}
