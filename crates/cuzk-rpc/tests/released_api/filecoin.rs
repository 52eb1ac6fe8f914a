//! The documented items of `cuzk-filecoin`.

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::{hash::Hash, io, num::NonZeroUsize, str::FromStr, time::Duration};

use cuzk_core::{JobId, Span};
use cuzk_filecoin::{
    Budget, Card, CircuitId, Config, Devices, Error, ErrorCode, Kind, Priority, Proved, Request,
    Route, SectorSize, Service, Status, Ticket, Times,
};
use cuzk_gpu::{CardInfo, Progress, Timings};
use filecoin_proofs::types::EmptySectorUpdateProof;
use filecoin_proofs_api::seal::{SealCommitPhase1Output, SealCommitPhase2Output};
use filecoin_proofs_api::{
    ChallengeSeed, Commitment, PartitionProofBytes, PartitionSnarkProof, ProverId,
    RegisteredPoStProof, RegisteredUpdateProof, SectorId,
};

type Result<T> = std::result::Result<T, Error>;
type Posts = Vec<(RegisteredPoStProof, Vec<u8>)>;

functions! {
    Service::start => fn(Config) -> Result<Service>;
    Service::prove => fn(&Service, Request) -> Result<Proved>;
    Service::submit => fn(&Service, Request) -> Result<Ticket>;
    Service::cancel => fn(&Service, JobId) -> Option<bool>;
    Service::preload => fn(&Service, &[CircuitId]) -> Result<()>;
    Service::evict => fn(&Service, CircuitId) -> Result<()>;
    Service::status => fn(&Service) -> Status;
    Service::timeline => fn(&Service) -> Vec<Span<CircuitId>>;
    Service::seal_commit_phase2
        => fn(&Service, SealCommitPhase1Output, ProverId, SectorId) -> Result<SealCommitPhase2Output>;
    Service::generate_empty_sector_update_proof_with_vanilla
        => fn(&Service, RegisteredUpdateProof, Vec<PartitionProofBytes>, Commitment, Commitment, Commitment)
            -> Result<EmptySectorUpdateProof>;
    Service::generate_winning_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>]) -> Result<Posts>;
    Service::generate_window_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>]) -> Result<Posts>;
    Service::generate_single_window_post_with_vanilla
        => fn(&Service, RegisteredPoStProof, &ChallengeSeed, ProverId, &[Vec<u8>], usize) -> Result<PartitionSnarkProof>;
    Error::code => fn(&Error) -> ErrorCode;
    Error::faulty_sectors => fn(&Error) -> Vec<u64>;
    Ticket::has_ended => fn(&Ticket) -> bool;
    Ticket::ends_within => fn(&Ticket, Duration) -> bool;
    Ticket::id => fn(&Ticket) -> JobId;
    Ticket::wait => fn(Ticket) -> Result<Proved>;
    Request::new => fn(Kind, u64) -> Request;
    Request::circuit => fn(&Request) -> Result<CircuitId>;
    Kind::priority => fn(Kind) -> Priority;
    SectorSize::bytes => fn(SectorSize) -> u64;
    |same| same => fn(Priority) -> cuzk_core::Priority;
}

fields!(CircuitId { kind: Kind, size: SectorSize });
fields!(Request {
    label: String, kind: Kind, registered_proof: u64, sector_size: u64, priority: Priority, miner_id: u64,
    sector_number: u64, vanilla_proof: Vec<u8>, vanilla_proofs: Vec<Vec<u8>>, randomness: Vec<u8>,
    partition_index: u32, comm_r_old: Vec<u8>, comm_r_new: Vec<u8>, comm_d_new: Vec<u8>, ..
});
fields!(Config {
    devices: Devices, params_dir: PathBuf, state_dir: PathBuf, allow_dev_keys: bool, route: Route,
    memory_budget: Option<u64>, safety_margin: Option<u64>, threads: usize, workers_per_device: usize,
    hang_timeout: Duration, vram_limit: Option<u64>, max_batch_size: Option<NonZeroUsize>,
    scheduler: cuzk_core::Config, progress: Progress, ..
});
fields!(Proved { proof: Vec<u8>, times: Times, .. });
fields!(Times {
    validation: Duration,
    key_load: Duration,
    queue_wait: Duration,
    synthesis: Duration,
    device: Timings,
    verification: Duration,
    total: Duration,
    ..
});
fields!(Status {
    engine: cuzk_core::Status<CircuitId>, cards: Vec<Card>, workers: usize, pool_bytes: u64, budget: Budget, ..
});
fields!(Card { info: CardInfo, free_bytes: u64, .. });
fields!(Budget { bytes: u64, source: String, .. });
variants!(Kind { PoRep, Snap, WindowPost, WinningPost; _ });
variants!(SectorSize { KiB2, MiB8, MiB512, GiB32, GiB64; _ });
variants!(ErrorCode { InvalidRequest, File, Device, Overloaded, Unavailable, Cancelled, InUse, Internal; _ });
variants!(Route { Compiled, Assignment; _ });
variants!(Devices { Auto, Cpu, Cards(Vec<String>); _ });
variants!(Error {
    Input(cuzk_filecoin::InputError), UnknownName { name: String, expected: String }, Key { path: PathBuf, problem: String },
    File { path: PathBuf, cause: io::Error }, Prover(cuzk_gpu::Error), Engine(String), Overloaded(String),
    Unavailable(String), Cancelled, InUse { circuit: CircuitId, jobs: usize }, Internal(String); _
});

traits! {
    [Budget, Card, CircuitId, Config, Devices, Kind, Proved, Request, Route, SectorSize, Status, Times]:
        [Clone + Debug + Send + Sync + 'static];
    [CircuitId, Kind, SectorSize]: [Copy + Ord + Hash + Display];
    [CircuitId, Devices, Kind, Route, SectorSize]: [FromStr<Err = Error>];
    [Budget, Devices, Request, Route]: [Eq];
    [Config, Devices, Route, Times]: [Default];
    [Route]: [Copy + Display];
    [Times]: [Copy];
    [Service]: [Send + Sync + 'static];
    [Ticket]: [Send + 'static];
    [Ticket]: [Future<Output = Result<Proved>> + Unpin + Sync];
    [Service, Ticket]: [Debug];
    [ErrorCode]: [Copy + Debug + Eq + Hash];
    [Error]: [std::error::Error + Send + Sync + 'static + From<cuzk_gpu::Error>];
}

/// A service on the CPU, with no keys.
pub fn service(dir: &Path) -> Result<Service> {
    let mut config = Config::default();
    config.devices = Devices::Cpu;
    config.params_dir = dir.into();
    config.state_dir = dir.into();
    Service::start(config)
}

#[test]
fn a_service_refuses_empty_and_unknown_requests() -> crate::Outcome {
    let request = Request::new(Kind::WindowPost, 13);
    let circuit: CircuitId = "wpost-32g".parse()?;
    assert_eq!(circuit, CircuitId { kind: Kind::WindowPost, size: SectorSize::GiB32 });
    assert_eq!((request.circuit()?, request.priority), (circuit, Priority::High));

    let dir = tempfile::tempdir()?;
    let service = service(dir.path())?;
    assert!(matches!(service.prove(request), Err(Error::Input(_))));
    assert!(matches!(service.submit(Request::new(Kind::Snap, 99)), Err(Error::Input(_))));
    assert!(service.status().cards.is_empty());
    Ok(())
}
