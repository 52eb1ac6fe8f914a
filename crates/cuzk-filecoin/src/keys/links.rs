//! Symbolic links that lead nowhere, as those to a disk that is not mounted do.

use std::io;
use std::path::Path;

/// Fails if `path`, or a folder above it, is a link whose target is not there. Such a key is not missing, and nothing
/// may be written in its place.
pub fn check_links(path: &Path) -> io::Result<()> {
    for link in path.ancestors() {
        if let (Ok(target), Ok(false)) = (link.read_link(), link.try_exists()) {
            let (link, target) = (link.display(), target.display());
            return Err(io::Error::other(format!(
                "{link} is a link to {target}, which is not there; is its disk mounted?"
            )));
        }
    }
    Ok(())
}
