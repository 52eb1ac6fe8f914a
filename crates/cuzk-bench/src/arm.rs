//! One run of one arm of `ab`. It has a process of its own, so that no arm inherits another's memory.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use blstrs::Scalar;
use cuzk_filecoin::Request;
use cuzk_gpu::Blinding;
use cuzk_gpu::internal::Stage;
use cuzk_rpc::proto::SubmitProofRequest;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::args::Batch;
use crate::prove::sustain;
use crate::report::Report;
use crate::switches::Setup;
use crate::target::Target;
use crate::usage::{peak_ram, peak_vram};

/// Times are seconds for each proof.
#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) device: String,
    pub(crate) sustained: f64,
    pub(crate) stages: BTreeMap<String, f64>,
    pub(crate) ram: Option<usize>,
    pub(crate) vram: Option<usize>,
    /// In hex, one for each request. Nobody has judged them yet.
    pub(crate) proofs: Vec<String>,
}

pub(crate) fn write_inputs(dir: &Path, requests: &[Request]) -> Result<()> {
    for (index, request) in requests.iter().enumerate() {
        let (path, bytes) = (
            dir.join(index.to_string()),
            SubmitProofRequest::from(request.clone()).encode_to_vec(),
        );
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Runs this program again with its own arguments, as arm number `arm`.
pub(crate) fn start(arm: usize, inputs: &Path) -> Result<Run> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).arg(format!("--arm={arm}")).arg("--inputs").arg(inputs);
    let output = command.stdin(Stdio::null()).output().context("cannot start a process")?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "it ended with {}: {}", output.status, log.trim());
    eprint!("{log}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// What that process does.
pub(crate) fn run(mut setup: Setup, options: &Batch, inputs: &Path) -> Result<Report> {
    let read = |index: usize| {
        let bytes = fs::read(inputs.join(index.to_string()))?;
        Ok(Request::try_from(SubmitProofRequest::decode(&bytes[..])?)?)
    };
    let requests = (0..=options.count.get()).map(read).collect::<Result<Vec<_>>>()?;
    setup.config.tuning.blinding = Some(Blinding::rescaling(Scalar::from(3), -Scalar::from(5)));
    let target = Target::open(setup, None)?;
    let run = sustain(&target, &requests, options.concurrency.get(), |_| Ok(()))?;

    let (count, mut stages) = (run.timed.len() as f64, BTreeMap::<String, f64>::new());
    let partitions = run.timed.iter().flat_map(|outcome| &outcome.partitions);
    // The wait for the lock only mirrors the other worker's stages.
    for (name, time) in partitions
        .flat_map(|times| times.stages())
        .filter(|(name, _)| *name != Stage::LockWait.name())
    {
        *stages.entry(name.into()).or_default() += time.as_secs_f64() / count;
    }
    let sustained = run.wall.as_secs_f64() / count;
    if !stages.is_empty() {
        stages.insert("device idle".into(), sustained * (1.0 - run.busy_share(&target)?));
    }
    let proofs = run.outcomes().map(|outcome| hex::encode(&outcome.proof)).collect();
    let run = Run {
        device: target.device()?,
        sustained,
        stages,
        ram: peak_ram(),
        vram: peak_vram(&run.samples),
        proofs,
    };
    Report::json(serde_json::to_value(run)?)
}
