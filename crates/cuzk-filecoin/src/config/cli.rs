//! The flags that both binaries have. This is not a stable interface; the flags are.

use std::path::PathBuf;

pub use clap_complete::Shell;

use crate::{Config, Devices, Route};

/// Each overrides a field of [`Config`].
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Prover options")]
pub struct ProverFlags {
    /// Directory of Filecoin's key files [default: $FIL_PROOFS_PARAMETER_CACHE, then /var/tmp/filecoin-proof-parameters]
    #[arg(long, global = true, value_name = "DIR")]
    pub params: Option<PathBuf>,
    /// Directory for all that cuzk writes [default: $XDG_STATE_HOME/cuzk]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Use keys that are not Filecoin's own, such as those from `cuzk-bench keygen`
    #[arg(long, global = true)]
    allow_dev_keys: bool,
    /// Where to prove: auto, cpu, or cards' CUDA ordinals or UUIDs with commas between them [default: auto]
    #[arg(long, global = true)]
    device: Option<Devices>,
    /// How partitions reach the device: compiled or assignment [default: compiled]
    #[arg(long, global = true)]
    route: Option<Route>,
}

impl ProverFlags {
    /// `config`, with what the flags set and the kernels that came with this program.
    pub fn apply(&self, mut config: Config) -> Config {
        config.params_dir = self.params.clone().unwrap_or(config.params_dir);
        config.state_dir = self.state_dir.clone().unwrap_or(config.state_dir);
        config.allow_dev_keys |= self.allow_dev_keys;
        config.devices = self.device.clone().unwrap_or(config.devices);
        config.route = self.route.unwrap_or(config.route);
        // The package and the tarball have the binaries in bin/, and their kernels beside that.
        let executable = std::env::current_exe().ok();
        config.shipped_kernels = executable.map(|path| path.with_file_name("../lib/cuzk/kernels"));
        config
    }
}

/// The script that completes a program's commands and flags in `shell`.
pub fn completions<Cli: clap::CommandFactory>(shell: Shell) -> String {
    let (mut command, mut script) = (Cli::command(), Vec::new());
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into()
}
