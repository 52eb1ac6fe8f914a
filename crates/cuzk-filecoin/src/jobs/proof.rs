//! A job for a service's own devices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_core::{Job, Lane, Plan, Terms};
use cuzk_gpu::internal::PendingWitness;
use cuzk_gpu::{Assignment, Blinding, ProofInput};
use cuzk_synth::Witness;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::intake::{self, Checked, ProvedPartition};
use super::report::PartitionTimes;
use super::submission::RequestJob;
use super::threads::Threads;
use crate::keys;
use crate::kinds::porep::Commit;
use crate::residency::{KeyFacts, KeyedJob, Lease, PartitionSize, Residency, Unfinished};
use crate::statement::Statement;
use crate::{CircuitId, Error, Kind, Request, Route};

/// A witness with fewer aux variables takes less time than the further MSMs that its chunks would need.
const LARGE_WITNESS: usize = 1 << 22;

/// What a job is for.
pub(crate) enum Goal {
    /// A request's whole proof.
    Proof(Request),
    /// The whole proof of a C1 output that takes this many bytes.
    Commit(Commit, u64),
    /// One partition of a request, whose others may be empty.
    Partition(Request, usize),
    /// No proof: the job ends once its key is open, and the request's first partition is known to fit.
    Rehearsal(Request),
    /// No proof: the job ends once this circuit's key is open.
    OpenKey(CircuitId),
}

pub(crate) struct ProofJob {
    pub(crate) terms: Terms<CircuitId>,
    /// It is there until the check takes it.
    goal: Mutex<Option<Goal>>,
    checked: Checked,
    /// By partition. They outlast its witness, whose memory a deadline may take.
    unfinished: Mutex<BTreeMap<usize, Unfinished>>,
    residency: Arc<Residency>,
    threads: Arc<Threads>,
    _deadline: Option<Arc<()>>,
}

/// A synthesised partition.
pub(crate) struct Work {
    /// Its index in the statement.
    partition: usize,
    input: Input,
    times: PartitionTimes,
    /// A clone of [`KeyFacts::partitions`]. Verification drops it, since the caller's next request may come before the
    /// rest is freed.
    counted_by_key: Mutex<Option<Arc<()>>>,
}

/// What a device proves from: a witness on [`Route::Compiled`], and an assignment on [`Route::Assignment`].
enum Input {
    Witness(Witness),
    Assignment(Assignment),
    /// The witness that is generated while a card proves the partition.
    Pending(Mutex<Witness>),
}

impl ProofJob {
    pub(crate) fn new(
        goal: Goal,
        residency: Arc<Residency>,
        threads: Arc<Threads>,
    ) -> Result<Self, Error> {
        let terms = match &goal {
            Goal::Proof(request) | Goal::Partition(request, _) | Goal::Rehearsal(request) => {
                intake::terms(request.circuit()?, Some(request))
            }
            Goal::Commit(commit, bytes) => {
                let mut terms = Terms::new(commit.circuit);
                (terms.priority, terms.request_bytes) = (Kind::PoRep.priority(), *bytes);
                terms
            }
            Goal::OpenKey(circuit) => intake::terms(*circuit, None),
        };
        let _deadline = (terms.lane() == Lane::Deadline).then(|| residency.announce_deadline());
        Ok(Self {
            terms,
            goal: Some(goal).into(),
            checked: Checked::default(),
            unfinished: Mutex::default(),
            residency,
            threads,
            _deadline,
        })
    }

    fn threads(&self) -> &ThreadPool {
        self.threads.of(self.terms.lane())
    }

    /// Whether to leave the witness until a card takes the partition, whose MSMs then run beside its generation. In
    /// chunks they take a little longer, so that pays only if the card would otherwise wait for the witness.
    fn defers_witness(&self, statement: &Statement, key: &KeyFacts) -> bool {
        let is_only_partition = Arc::strong_count(&key.partitions) == 2;
        self.terms.key.kind == Kind::WindowPost
            && statement.is_mostly_distinct()
            && self.residency.has_cards()
            && key.is_on_a_device
            && is_only_partition
            && self
                .residency
                .config()
                .tuning
                .overlaps_witness
                .unwrap_or(statement.aux() >= LARGE_WITNESS)
    }

    /// Proves a partition while its deferred witness is generated. A fault that the witness shows in the request is the
    /// error.
    fn prove_pending(
        &self,
        partition: usize,
        witness: &mut Witness,
        blinding: &Blinding,
        lease: &Lease<'_>,
    ) -> Result<(Proof<Bls12>, PartitionTimes), Error> {
        let statement = self.checked.statement()?;
        let mut generating = Duration::ZERO;
        let mut fault = None;
        let extend = &mut |witness: &mut Witness, aux: usize| {
            let start = Instant::now();
            fault =
                self.threads().install(|| statement.extend_witness(partition, witness, aux)).err();
            generating += start.elapsed();
            lease.progress.fetch_add(1, Ordering::Relaxed);
            fault.is_none()
        };
        let pending = PendingWitness { outline: &statement.outline(partition), witness, extend };
        let outcome = lease.prove_pending_unverified(pending, blinding);
        let (proof, device) = fault.map_or(outcome.map_err(Error::from), Err)?;
        Ok((proof, PartitionTimes { witness: generating, device, ..PartitionTimes::default() }))
    }

    fn blinding(&self) -> Blinding {
        self.residency.config().tuning.blinding.clone().unwrap_or_else(Blinding::random)
    }

    /// A partition's verified proof from the CPU that stands by. Its witness is not pinned, as that takes the driver.
    fn prove_on_standby(&self, index: usize) -> Result<ProvedPartition, Error> {
        let statement = self.checked.statement()?;
        let (partition, start) = (statement.present().start + index, Instant::now());
        let mut witness = Witness::new();
        self.threads().install(|| statement.checked_witness(partition, &mut witness))?;
        let times = PartitionTimes { witness: start.elapsed(), ..PartitionTimes::default() };
        let (proof, device, verifier) =
            self.residency.prove_on_standby(self.terms.key, &witness, &self.blinding())?;
        let times = PartitionTimes { device, ..times };
        let proved = ProvedPartition::new(proof, verifier, times, "the CPU".into());
        let verifying = self.threads.verifying(self.terms.lane());
        let is_valid = verifying.install(|| proved.is_valid(statement, partition))?;
        if is_valid { Ok(proved) } else { Err(cuzk_gpu::Error::Unverified.into()) }
    }

    fn partition_size(&self, statement: &Statement, domain: usize) -> PartitionSize {
        self.residency.partition_size(statement.aux(), statement.elements(), domain)
    }
}

impl RequestJob for ProofJob {
    fn checked(&self) -> Checked {
        self.checked.clone()
    }

    fn into_request(self) -> Option<Request> {
        match self.goal.into_inner()? {
            Goal::Proof(request) => Some(request),
            _ => None,
        }
    }
}

impl KeyedJob for ProofJob {
    fn own_terms(&self) -> &Terms<CircuitId> {
        &self.terms
    }

    fn prove(batch: &[(&Self, &Work)], lease: &Lease<'_>) -> Result<Vec<ProvedPartition>, Error> {
        let blindings = Vec::from_iter(batch.iter().map(|(job, _)| job.blinding()));
        let proved = |proof, times, provenance| {
            let mut proved =
                ProvedPartition::new(proof, lease.verifier(), times, lease.device_name());
            proved.provenance = Some(provenance);
            proved
        };
        if let [(job, work @ Work { partition, input: Input::Pending(witness), .. })] = batch {
            let (proof, times) =
                job.prove_pending(*partition, &mut witness.lock(), &blindings[0], lease)?;
            return Ok(vec![proved(
                proof,
                PartitionTimes { pinning: work.times.pinning, ..times },
                lease.provenance,
            )]);
        }
        let inputs = batch.iter().zip(&blindings).map(|((_, work), blinding)| match &work.input {
            Input::Witness(witness) => {
                Ok((ProofInput::Compiled(lease.circuit(), witness), blinding))
            }
            Input::Assignment(assignment) => Ok((ProofInput::Assigned(assignment), blinding)),
            Input::Pending(..) => Err(Error::internal("a batch has a pending witness")),
        });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut unfinished = Vec::from_iter(
            batch.iter().map(|(job, work)| job.unfinished.lock().remove(&work.partition)),
        );
        let proofs = lease.prove_unverified(&inputs, &mut unfinished);
        for ((job, work), left) in batch.iter().zip(unfinished) {
            job.unfinished.lock().extend(left.map(|left| (work.partition, left)));
        }
        let each = proofs?.into_iter().zip(batch);
        Ok(each
            .map(|((proof, device, provenance), (_, work))| {
                proved(proof, PartitionTimes { device, ..work.times }, provenance)
            })
            .collect())
    }
}

impl Job for ProofJob {
    type Key = CircuitId;
    type Work = Work;
    type Output = ProvedPartition;
    type Error = Error;

    fn terms(&self) -> Terms<CircuitId> {
        self.terms.clone()
    }

    fn check(&self) -> Result<Plan, Error> {
        let goal = self.goal.lock().take();
        // A full check takes as long as the witnesses, which find the same faults. So if the key is on a device
        // already, and a bad request could not cause a load, only a sample is checked here.
        let checks_a_sample = self.residency.config().route == Route::Compiled
            && self.residency.facts(self.terms.key).is_ok_and(|key| key.is_on_a_device);
        let blocks = if checks_a_sample { 1 } else { usize::MAX };
        let parse = |request: Request, only| {
            let released = self.terms.request_bytes - intake::parsed_bytes(&request);
            Statement::sampled(&request, only, blocks).map(|statement| (statement, released))
        };
        let is_proved = !matches!(goal, Some(Goal::Rehearsal(_)));
        let checked = self.threads().install(|| match goal {
            None | Some(Goal::OpenKey(_)) => None,
            Some(Goal::Proof(request)) => Some(parse(request, None)),
            Some(Goal::Commit(commit, _)) => {
                Some(Statement::of_commit(commit, blocks).map(|statement| (statement, 0)))
            }
            Some(Goal::Partition(request, partition)) => Some(parse(request, Some(partition))),
            Some(Goal::Rehearsal(request)) => Some(parse(request, Some(0))),
        });
        let Some((statement, released_bytes)) = checked.transpose()? else {
            return Ok(Plan::new(0, 0));
        };
        let statement =
            self.threads().install(|| self.checked.set(statement, self.residency.provider()))?;
        let partitions = if is_proved { statement.present().len() } else { 0 };
        // The circuit may not be compiled yet. Each of Filecoin's has about a row for each variable.
        let domain = statement.aux().next_power_of_two();
        let mut plan = Plan::new(partitions, self.partition_size(statement, domain).bytes);
        plan.released_bytes = released_bytes;
        plan.host_until = self.residency.standby_until(self.terms.key);
        self.checked.with_aggregation(plan)
    }

    fn synthesize(&self, index: usize) -> Result<Work, Error> {
        let statement = self.checked.statement()?;
        let partition = statement.present().start + index;
        let key = self.residency.facts(self.terms.key)?;
        let size = self.partition_size(statement, key.compiled.shape().domain());
        let start = Instant::now();
        let buffer = self.residency.take_buffer(size.pooled_scalars)?;
        let pinning = start.elapsed();

        let start = Instant::now();
        let input = match self.residency.config().route {
            Route::Compiled if self.defers_witness(statement, &key) => {
                Input::Pending(Witness::with_buffer(buffer).into())
            }
            Route::Compiled => {
                let mut witness = Witness::with_buffer(buffer);
                self.threads().install(|| statement.checked_witness(partition, &mut witness))?;
                Input::Witness(witness)
            }
            Route::Assignment => Input::Assignment(Assignment::in_buffer(
                buffer,
                statement.stock_circuit(partition)?,
            )?),
        };
        let times =
            PartitionTimes { pinning, witness: start.elapsed(), ..PartitionTimes::default() };
        Ok(Work { partition, input, times, counted_by_key: Some(key.partitions).into() })
    }

    fn verify(&self, index: usize, work: &Work, output: &ProvedPartition) -> Result<bool, Error> {
        let statement = self.checked.statement()?;
        let partition = statement.present().start + index;
        work.counted_by_key.lock().take();
        let generated;
        let witness = match &work.input {
            Input::Pending(witness) => {
                generated = witness.lock();
                &*generated
            }
            Input::Witness(witness) => witness,
            Input::Assignment(assignment) => assignment.witness(),
        };
        let verifying = self.threads.verifying(self.terms.lane());
        let is_valid = verifying.install(|| output.is_valid(statement, partition))?;
        if !is_valid {
            let compiled = self.residency.facts(self.terms.key)?.compiled;
            // This fails if the witness is at fault, and not the device or the key.
            self.threads().install(|| statement.blame(partition, &compiled, witness))?;
            let config = self.residency.config();
            keys::reread_key_file(&keys::key_path(&config.params_dir, self.terms.key)?, config)?;
        }
        let weigh = |provenance| self.residency.weigh_proof(self.terms.key, provenance, is_valid);
        output.is_excused.store(output.provenance.is_some_and(weigh), Ordering::Relaxed);
        Ok(is_valid)
    }

    fn prove_on_host(&self, index: usize) -> Option<ProvedPartition> {
        let log = |error: &Error| tracing::warn!(%error, "the CPU cannot stand in for the cards");
        self.prove_on_standby(index).inspect_err(log).ok()
    }

    fn combine(&self, outputs: &[ProvedPartition]) -> Result<(), Error> {
        self.threads().install(|| self.checked.aggregate(outputs))
    }

    fn excuses_device(&self, output: &ProvedPartition) -> bool {
        output.is_excused.load(Ordering::Relaxed)
    }
}
