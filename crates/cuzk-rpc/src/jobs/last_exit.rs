//! Whether the last daemon with this journal has ended cleanly. A crash fails the calls under way, and is over before a
//! scrape could see it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// An empty file beside the journal. It is locked while a daemon runs, and only a clean exit removes it.
pub(crate) struct RunningMark {
    /// `None` if another daemon has the file, or it cannot be written.
    own: Option<(PathBuf, File)>,
    pub(crate) was_left_behind: bool,
}

impl RunningMark {
    pub(super) fn set(journal_dir: &Path) -> Self {
        let path = journal_dir.with_added_extension("running");
        path.parent().map(fs::create_dir_all);
        let earlier = File::open(&path);
        let was_there = earlier.is_ok();
        let file = earlier.or_else(|_| File::create(&path)).ok();
        let own = file.filter(|file| file.try_lock().is_ok()).map(|file| (path, file));
        Self { was_left_behind: was_there && own.is_some(), own }
    }

    pub(crate) fn remove(&self) {
        self.own.as_ref().map(|(path, _)| fs::remove_file(path));
    }
}
