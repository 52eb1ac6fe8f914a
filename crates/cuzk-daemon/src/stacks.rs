//! `lotus-worker` and `damocles`. Both are clients of a daemon, often under a miner's user, so they read no configuration
//! file.

use std::env;
use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use cuzk_filecoin::Config;
use cuzk_filecoin::fixtures::check_stock_settings;
use cuzk_rpc::{Address, ProofClient};
use cuzk_stacks::{READ_TIMEOUT, damocles, lotus};

use crate::client_tls::TlsFlags;
use crate::logging;
use crate::serve::raise_descriptor_limit;
use crate::settings::Flags;
use crate::signals::BlockedSignals;

#[derive(clap::Args)]
pub(crate) struct LotusArguments {
    #[command(flatten)]
    common: Common,
    /// Where the miner is to call, if not at --listen [default for that: port 9822, on the route to the miner]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// The most Commit2 calls to take at once, and as many of ProveReplicaUpdate2 [default: 16]
    #[arg(long, value_name = "N")]
    concurrent: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub(crate) struct DamoclesArguments {
    /// c2, snap_prove, window_post or winning_post
    stage: damocles::Stage,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The daemon, as host:port or unix:///path
    #[arg(short, long, value_name = "ADDR", default_value_t)]
    address: Address,
    #[command(flatten)]
    tls: TlsFlags,
    /// A PoSt's sector that takes longer than this to read is skipped
    #[arg(long, value_name = "TIME", default_value_t = READ_TIMEOUT.into())]
    read_timeout: humantime::Duration,
}

impl Common {
    /// Checks the flags, and returns a client of the daemon.
    fn daemon(&self) -> Result<ProofClient> {
        ensure!(!self.read_timeout.is_zero(), "a --read-timeout of 0 would skip every sector");
        Ok(ProofClient::new(&self.address, self.tls.read()?.as_ref())?)
    }
}

/// Returns the worker's run. This must come before any other thread starts.
pub(crate) fn lotus_worker(
    flags: Flags,
    LotusArguments { common, advertise, concurrent }: LotusArguments,
) -> Result<impl Future<Output = Result<()>>> {
    let shutdown = BlockedSignals::block().first_stop(|| tracing::info!("SIGHUP is ignored"))?;
    begin(&flags);
    let tcp = |address| match address {
        Address::Tcp(authority) => Ok(authority),
        other => bail!("a miner cannot call a worker at {other}; write host:port"),
    };
    // There is no flag for it, since every user can read a command line.
    let miner = env::var_os("MINER_API_INFO").unwrap_or_default().to_string_lossy().parse()?;
    let mut config = lotus::Config::new(miner, flags.prover.apply(Config::default()).state_dir);
    config.listen = flags.listen.map(tcp).transpose()?;
    config.advertise = advertise.map(tcp).transpose()?;
    config.concurrent = concurrent.unwrap_or(config.concurrent);
    config.read_timeout = common.read_timeout.into();
    Ok(async move { Ok(lotus::run(config, common.daemon()?, shutdown).await?) })
}

pub(crate) async fn damocles(flags: Flags, arguments: DamoclesArguments) -> Result<()> {
    let DamoclesArguments { stage, common } = arguments;
    begin(&flags);
    // A bad setting would make every sector look faulty.
    check_stock_settings()?;
    Ok(damocles::run(stage, common.daemon()?, common.read_timeout.into()).await?)
}

fn begin(flags: &Flags) {
    logging::start(flags.log_level.clone(), logging::Format::Text);
    // A read that finds no descriptor would make a sound sector look faulty.
    raise_descriptor_limit();
}
