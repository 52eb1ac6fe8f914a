//! A real daemon process, and the keys that it needs.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use cuzk_filecoin::fixtures::{Fixture, configure_stock_crates, stock_verify};
use cuzk_filecoin::internal::write_development_keys;
use cuzk_filecoin::{CircuitId, Config, Error, Kind, Request};
use cuzk_gpu::Backend;
use cuzk_rpc::proto::await_proof_response::Status;
use cuzk_rpc::proto::{
    AwaitProofResponse, GetStatusRequest, GetStatusResponse, ProveRequest, SubmitProofRequest,
};
use cuzk_rpc::{Address, Client};
use filecoin_proofs::SectorShape2KiB;
use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};
use filecoin_proofs_api::RegisteredPoStProof::{StackedDrgWindow2KiBV1_2, StackedDrgWinning2KiBV1};
use rand::SeedableRng;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::FallbackPoStCompound;
use tokio::runtime::Runtime;

static STATE_DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    let state_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("state");
    // SAFETY: nothing in these tests reads the environment except through `std::env`.
    unsafe { configure_stock_crates(&state_dir.join("params"), &state_dir) };
    state_dir
});

pub fn params_dir() -> PathBuf {
    STATE_DIR.join("params")
}

/// A fixture whose circuit has keys in [`params_dir`]. The PoSts' are the stock generator's.
pub fn keyed(name: &str, backend: Backend) -> Fixture {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let (circuit, dir): (CircuitId, _) = (name.parse().unwrap(), params_dir());
    std::fs::create_dir_all(&dir).unwrap();
    let stock = match circuit.kind {
        Kind::WindowPost => {
            window_post_public_params::<SectorShape2KiB>(&StackedDrgWindow2KiBV1_2.as_v1_config())
                .ok()
        }
        Kind::WinningPost => {
            winning_post_public_params::<SectorShape2KiB>(&StackedDrgWinning2KiBV1.as_v1_config())
                .ok()
        }
        _ => None,
    };
    if let Some(params) = stock {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        FallbackPoStCompound::<SectorShape2KiB>::verifying_key(Some(&mut rng), &params).unwrap();
    } else {
        let mut config = Config::default();
        (config.backend, config.state_dir) = (backend, STATE_DIR.clone());
        let written =
            write_development_keys(&config.open_prover().unwrap(), circuit, 1, &dir, &STATE_DIR);
        assert!(matches!(written, Ok(_) | Err(Error::Key { .. })), "{written:?}");
    }
    Fixture::new(circuit, 1)
}

pub fn command(params_dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-daemon"));
    command.arg("--state-dir").arg(&*STATE_DIR).arg("--params").arg(params_dir).args(arguments);
    command.env_remove("RUST_LOG");
    command
}

pub struct Daemon {
    pub process: Child,
    client: Client,
    runtime: Runtime,
}

impl Daemon {
    /// On a free port, with the keys of [`keyed`].
    pub fn on(backend: Backend, arguments: &[&str]) -> Self {
        let device = if backend == Backend::Cpu { "cpu" } else { "0" };
        Self::start(
            &params_dir(),
            &[&["-l", "127.0.0.1:0", "--allow-dev-keys", "--device", device], arguments].concat(),
        )
    }

    pub fn start(params_dir: &Path, arguments: &[&str]) -> Self {
        let mut process = command(params_dir, arguments).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok)
            .inspect(|line| println!("{line}"));
        let address: Address = log
            .find_map(|line| line.split_once("listening on ")?.1.parse().ok())
            .expect("the daemon did not start");
        std::thread::spawn(move || log.count());
        let runtime = Runtime::new().unwrap();
        Self { process, client: runtime.block_on(cuzk_rpc::connect(&address)).unwrap(), runtime }
    }

    pub fn send(&self, submit: SubmitProofRequest) -> AwaitProofResponse {
        let reply =
            self.runtime.block_on(self.client.clone().prove(ProveRequest { submit: Some(submit) }));
        reply.unwrap().into_inner().result.unwrap()
    }

    pub fn prove(&self, request: &Request) -> Vec<u8> {
        let result = self.send(request.clone().into());
        assert_eq!(result.status(), Status::Completed, "{}", result.error_message);
        result.proof
    }

    #[track_caller]
    pub fn assert_proves(&self, fixture: Fixture, proof_len: usize) {
        let request = fixture.request().unwrap();
        let proof = self.prove(&request);
        assert_eq!(proof.len(), proof_len);
        assert!(stock_verify(&request, &proof).unwrap(), "{fixture:?}");
    }

    #[track_caller]
    pub fn assert_fails(&self, request: impl Into<SubmitProofRequest>, cause: &str) {
        let result = self.send(request.into());
        assert_eq!((result.status(), result.proof.len()), (Status::Failed, 0));
        assert!(result.error_message.contains(cause), "{}", result.error_message);
    }

    pub fn status(&self) -> GetStatusResponse {
        self.runtime
            .block_on(self.client.clone().get_status(GetStatusRequest {}))
            .unwrap()
            .into_inner()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
