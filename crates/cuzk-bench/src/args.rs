//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, Parser, Subcommand, value_parser};
use cuzk_filecoin::cli::{ProverFlags, Shell};
use cuzk_filecoin::fixtures::Fixture;
use cuzk_filecoin::{CircuitId, Kind, SectorSize};
use cuzk_rpc::Address;
use tracing_subscriber::filter::LevelFilter;

use crate::load::Load;
use crate::switches::{Sweep, Switch};

/// The seed of development keys, unless another is given.
pub(crate) const KEY_SEED: u64 = 0;

/// Benchmarks, test inputs and development keys for cuzk.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Prove through the daemon at this address, and not in this process; or ask it, in place of 127.0.0.1:9820
    #[arg(short, long, global = true, value_name = "ADDR")]
    pub(crate) addr: Option<Address>,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// error, warn, info, debug or trace, in place of RUST_LOG [default: warn]
    #[arg(long, global = true, value_name = "LEVEL")]
    pub(crate) log_level: Option<LevelFilter>,
    #[command(flatten)]
    pub(crate) prover: ProverFlags,
    /// Make insecure keys as they are needed, and keep the small ones in the state directory
    #[arg(long, global = true, conflicts_with = "params")]
    pub(crate) dev_keys: bool,
    /// Switch a technique, such as vram_limit=16GiB; an unknown key lists them all
    #[arg(long, global = true, value_name = "KEY=VALUE", conflicts_with = "addr")]
    pub(crate) set: Vec<Switch>,
    /// Write the run's last steps to FILE.json, for Perfetto, and as a waterfall to FILE.html and FILE.svg
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "addr")]
    pub(crate) timeline: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Seals a sector, makes development keys, proves, and asks the stock verifier
    Demo(Input),
    /// Writes a request to a file
    Gen {
        #[command(flatten)]
        input: Input,
        /// The file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Writes an insecure key in Filecoin's format; it never overwrites a file
    Keygen {
        #[command(flatten)]
        circuit: Circuit,
        /// Decides the key; whoever knows it can forge proofs
        #[arg(long, default_value_t = KEY_SEED)]
        seed: u64,
        /// The directory
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Write only the file that `cuzk-daemon derive` would make of that key
        #[arg(long)]
        derived: bool,
    },
    /// Proves one request, and times its stages
    Single {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        options: Single,
    },
    /// Proves one request cold and then many different ones, and reports the sustained time
    Batch {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        options: Batch,
    },
    /// Runs two or more settings in turn, and says whether and where they differ
    Ab {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        options: Ab,
    },
    /// Runs several loads at once, and reports each one's latency and the memory in use
    Stress(Stress),
    /// Times one step
    #[command(subcommand)]
    Micro(Micro),
    /// Prints a daemon's cards, keys and queues
    Status,
    /// Prints a daemon's metrics
    Metrics,
    /// Has a daemon load a key
    Preload {
        /// Such as porep-32g
        #[arg(required_unless_present = "circuit_id")]
        circuit: Option<CircuitId>,
        /// The circuit, as Curio's own bench takes it
        #[arg(long, value_name = "CIRCUIT", conflicts_with = "circuit")]
        circuit_id: Option<CircuitId>,
    },
    /// Prints a script that completes the commands and flags in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(Args)]
pub(crate) struct Ab {
    /// The switches of the arm that the others are compared with
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE")]
    pub(crate) a: Vec<Switch>,
    /// Those of the second arm
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE")]
    pub(crate) b: Vec<Switch>,
    /// An arm for each value, with the first arm's other switches
    #[arg(long, num_args = 1.., value_name = "KEY=VALUE,...")]
    pub(crate) sweep: Vec<Sweep>,
    /// How often each arm runs
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(2..))]
    pub(crate) rounds: u16,
    #[command(flatten)]
    pub(crate) batch: Batch,
    /// With the next, makes this the process of one run
    #[arg(long, hide = true)]
    pub(crate) arm: Option<usize>,
    #[arg(long, hide = true)]
    pub(crate) inputs: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Stress {
    /// A circuit, and any of count=N, concurrency=N, after=TIME and every=TIME: winning-32g,count=50,every=500ms
    #[arg(long, required = true, value_name = "CIRCUIT,KEY=VALUE...")]
    pub(crate) load: Vec<Load>,
    /// Decides the inputs [default: 0, or a new one with --addr]
    #[arg(long)]
    pub(crate) seed: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Circuit {
    /// porep, snap, wpost or winning
    #[arg(short = 't', long = "type", value_name = "KIND", default_value = "porep")]
    kind: Kind,
    /// 2KiB, 8MiB, 512MiB, 32GiB or 64GiB
    #[arg(long, default_value = "2KiB")]
    size: SectorSize,
}

impl Circuit {
    pub(crate) fn id(&self) -> CircuitId {
        CircuitId { kind: self.kind, size: self.size }
    }
}

#[derive(Args)]
pub(crate) struct Input {
    #[command(flatten)]
    circuit: Circuit,
    /// The chain's number for the proof type [default: the current one for the kind and size]
    #[arg(long, value_name = "N")]
    registered_proof: Option<u64>,
    /// Decides the sector's data and the randomness [default: 0, or a new one with --addr]
    #[arg(long)]
    pub(crate) seed: Option<u64>,
    /// The sectors in a WindowPoSt [default: a full partition]
    #[arg(long, value_name = "N")]
    sectors: Option<usize>,
    /// A WindowPoSt's partition index
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..1000))]
    partition: u32,
    /// Build the input around its challenges, as is always done from 512MiB on
    #[arg(long)]
    unsealed: bool,
}

impl Input {
    /// The description of the request with this seed.
    pub(crate) fn fixture(&self, seed: u64) -> Fixture {
        let usual = Fixture::new(self.circuit.id(), seed);
        Fixture {
            registered_proof: self.registered_proof.unwrap_or(usual.registered_proof),
            sectors: self.sectors,
            partition_index: self.partition,
            sealed: usual.sealed && !self.unsealed,
            ..usual
        }
    }
}

/// An input file, and what it may not say itself.
#[derive(Args, Default)]
pub(crate) struct File {
    /// Prove this file and not a fresh input: one from `gen`, a C1 output, or a JSON list of vanilla proofs
    #[arg(long, visible_aliases = ["c1", "vanilla"], value_name = "FILE")]
    pub(crate) input: Option<PathBuf>,
    /// The file's miner, such as 1234 or f01234 [default: 1000]
    #[arg(long, value_name = "N", requires = "input", value_parser = miner)]
    pub(crate) miner_id: Option<u64>,
    /// The sector of a C1 output that has no wrapper [default: 1]
    #[arg(long, value_name = "N", requires = "input")]
    pub(crate) sector_num: Option<u64>,
    /// A PoSt's randomness, in hex or base64
    #[arg(long, value_name = "HEX", requires = "input", value_parser = bytes32)]
    pub(crate) randomness: Option<[u8; 32]>,
    /// A Snap's replica commitment before the update
    #[arg(long, value_name = "HEX", requires = "input", value_parser = bytes32)]
    pub(crate) comm_r_old: Option<[u8; 32]>,
    /// The one after it
    #[arg(long, value_name = "HEX", requires = "input", value_parser = bytes32)]
    pub(crate) comm_r_new: Option<[u8; 32]>,
    /// The commitment to its new data
    #[arg(long, value_name = "HEX", requires = "input", value_parser = bytes32)]
    pub(crate) comm_d_new: Option<[u8; 32]>,
}

fn bytes32(text: &str) -> Result<[u8; 32], &'static str> {
    let from_base64 = || BASE64_STANDARD.decode(text).ok()?.try_into().ok();
    let from_hex = hex::FromHex::from_hex(text.trim_start_matches("0x")).ok();
    from_hex.or_else(from_base64).ok_or("expected 32 bytes, as 64 hex digits or in base64")
}

/// An actor's id, or its id address on the main network or a test network.
fn miner(text: &str) -> Result<u64, &'static str> {
    let id = text.strip_prefix("f0").or(text.strip_prefix("t0")).unwrap_or(text);
    id.parse().map_err(|_| "expected a miner's id, such as 1234 or f01234")
}

#[derive(Args, Default)]
pub(crate) struct Single {
    #[command(flatten)]
    pub(crate) file: File,
    /// Write the raw proof here
    #[arg(long, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Batch {
    #[command(flatten)]
    pub(crate) file: File,
    /// The number of timed proofs
    #[arg(short, long, default_value = "5")]
    pub(crate) count: NonZeroUsize,
    /// How many are under way at once
    #[arg(short = 'j', long, default_value = "3")]
    pub(crate) concurrency: NonZeroUsize,
}

#[derive(Subcommand)]
pub(crate) enum Micro {
    /// An MSM in G1, with points and scalars on the device
    Msm(Sizes),
    /// An MSM in G1 with all scalars equal
    MsmSkewed(Sizes),
    /// An MSM in G1 with a third of the scalars zero, like a PoRep's over a derived key's H
    MsmDerived(Sizes),
    /// An MSM in G2
    MsmG2(Sizes),
    /// A forward NTT, without reordering
    Ntt(Sizes),
    /// One partition's native witness, on one thread
    Witness(Input),
    /// Compiling a circuit, without the cache
    Compile(Circuit),
    /// A simulated fleet: timed devices behind the real transport and a real NATS server
    Fleet(Simulation),
}

#[derive(Args)]
pub(crate) struct Simulation {
    /// A server with JetStream
    #[arg(long, value_name = "URL")]
    pub(crate) nats: String,
    /// The sizes of fleet to try
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16")]
    pub(crate) workers: Vec<NonZeroUsize>,
    /// How long a device takes for one of a proof's ten partitions
    #[arg(long, value_name = "TIME", default_value = "1070ms")]
    pub(crate) partition_time: humantime::Duration,
    /// The size of a proof's request
    #[arg(long, value_name = "SIZE", default_value = "52MB")]
    pub(crate) request_size: bytesize::ByteSize,
    /// The timed proofs for each worker
    #[arg(long, default_value = "3")]
    pub(crate) rounds: NonZeroUsize,
}

#[derive(Args)]
pub(crate) struct Sizes {
    /// Base-2 logarithms of the sizes
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "16", value_parser = value_parser!(u32).range(..=28))]
    pub(crate) log_sizes: Vec<u32>,
    /// Timed runs at each size, after one to warm up
    #[arg(long, default_value = "5")]
    pub(crate) runs: NonZeroUsize,
}
