//! Running as root. What root writes into the daemon's folders, the daemon cannot replace, so root hands such work to
//! the user who owns them.

use std::env;
use std::os::unix::fs::{MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result};

use crate::{disk, logging};

/// The user and the group of a state directory.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    user: u32,
    group: u32,
}

/// The owner of `state_dir`, if this process is root's and the folder is not.
pub(crate) fn owner_to_become(state_dir: &Path) -> Option<Owner> {
    let about = state_dir.metadata().ok()?;
    (rustix::process::geteuid().is_root() && about.uid() != 0)
        .then_some(Owner { user: about.uid(), group: about.gid() })
}

/// Returns only if this process can write to `state_dir` without harm. Root's starts again as that folder's owner.
pub(crate) fn become_owner_of(state_dir: &Path) -> Result<()> {
    owner_to_become(state_dir).map_or(Ok(()), |owner| Err(owner.take_over()))
}

impl Owner {
    /// Starts this command again as the owner, and returns only if that fails. Changing the ids in place would leave
    /// the process's own files in `/proc` to root.
    fn take_over(self) -> Error {
        let Self { user, group } = self;
        let exec = || {
            // The user's other groups may open the cards or the keys. A volume's owner may be no user of a container.
            let is_known = Command::new("id").arg(user.to_string()).output()?.status.success();
            let mut command = Command::new("setpriv");
            command.args([format!("--reuid={user}"), format!("--regid={group}")]);
            command.arg(if is_known { "--init-groups" } else { "--clear-groups" });
            command.arg(env::current_exe()?).args(env::args_os().skip(1));
            logging::finish();
            std::io::Result::Ok(command.exec())
        };
        Error::new(exec().unwrap_or_else(|error| error))
            .context(format!("cannot run as user {user}, who owns the state directory"))
    }

    pub(crate) fn owns(self, dir: &Path) -> bool {
        dir.metadata().is_ok_and(|about| about.uid() == self.user)
    }

    /// If there is no `dir`, makes it for the owner, who may not be allowed to. One that is there keeps its owner.
    pub(crate) fn provide(self, dir: &Path) -> Result<()> {
        if !dir.exists() {
            disk::create_folder(dir)?;
            lchown(dir, Some(self.user), Some(self.group))?;
        }
        Ok(())
    }
}
