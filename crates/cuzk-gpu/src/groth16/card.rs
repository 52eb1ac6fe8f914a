//! A card as a prover's device: it places keys, and takes batches from staging through the kernels to their sums.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_synth::CompiledCircuit;
use cuzk_synth::internal::StoredFile;
use parking_lot::MutexGuard;

use super::arrivals::Arrivals;
use super::batch::Batch;
use super::chunks::ColumnCuts;
use super::interlock::{Compute, Interlock, Slot};
use super::kept::KeptSums;
use super::plan::{LARGEST_BATCH, MemoryRequirement, Plan, Rows};
use super::planner::{self, Planner, ROUNDING_BYTES};
use super::protocol::{Finished, Workspace};
use super::schedule::witness_steps;
use super::staging::{LaterWitnesses, Staged};
use super::timer::{CardStep, RecentSteps, StageTimer};
use crate::Error;
use crate::base::options::Options;
use crate::base::threads::Stop;
use crate::base::timings::{Stage, Timings, timed};
use crate::driver::{Context, ExpressGate, Stream};
use crate::kernels::{Capacity, LARGEST_GROUP, Methods, load_kernels, record_of_times};
use crate::key::{Footprint, Key, KeyCard, KeyLayout, Placement, Query, ReadRing, Workload};
use crate::proof::assembly::Sums;
use crate::proof::inputs::{LoadedCircuit, ProofInput};
use crate::proof::pending::PendingWitness;

pub(crate) struct Card {
    pub(crate) keys: KeyCard,
    pub(super) planner: Planner,
    pub(super) interlock: Interlock,
    /// Shared with the card's express prover, like `recent`.
    gate: Arc<ExpressGate>,
    recent: Arc<RecentSteps>,
    is_express: bool,
    /// Where the times that its methods follow from are kept.
    pub(super) record_of_times: Option<StoredFile>,
}

/// A batch that is planned. The fields are as in a [`Batch`].
struct PlannedBatch<'a> {
    key: &'a Key,
    plan: Plan<'a>,
    needed: MemoryRequirement,
    circuits: &'a [Option<&'a LoadedCircuit>],
    inputs: &'a [ProofInput<'a>],
    stop: Stop<'a>,
    /// The time that its planning has taken.
    planning: Duration,
}

impl Card {
    /// It reads key files through `ring`, or without one through a ring of its own.
    pub(crate) fn open(
        ordinal: usize,
        options: &Options,
        ring: Option<ReadRing>,
    ) -> Result<Self, Error> {
        let mut context = Context::open(ordinal, options.vram_limit, options.tuning.link_speed)?;
        load_kernels(&mut context, options)?;
        let context = context.enlist();
        let capacity = Capacity::of(&context)?;
        let record_of_times =
            options.cache_dir.as_ref().map(|dir| record_of_times(&context.info, &capacity, dir));
        let gate = Arc::<ExpressGate>::default();
        let own_ring = || ReadRing::of_one_prover(options.tuning.disk_speed);
        Ok(Self {
            interlock: Interlock::new(context.clone(), || Stream::behind(&context, gate.clone()))?,
            planner: Planner {
                capacity,
                methods: Arc::new(Methods::of(&capacity, record_of_times.as_ref()).into()),
                link_speed: context.measure_link()?,
                tuning: options.tuning.clone(),
            },
            keys: KeyCard::new(context, capacity, ring.unwrap_or_else(own_ring)),
            gate,
            recent: Arc::default(),
            is_express: false,
            record_of_times,
        })
    }

    /// A second handle to this card, with its own working memory and with streams of higher priority.
    pub(crate) fn express(&self) -> Result<Self, Error> {
        let context = self.context();
        Ok(Self {
            keys: KeyCard {
                disk_bytes: self.keys.disk_bytes.clone(),
                ..KeyCard::new(context.clone(), self.planner.capacity, self.keys.ring.clone())
            },
            planner: self.planner.clone(),
            interlock: Interlock::new(context.clone(), || Stream::express(context))?,
            gate: self.gate.clone(),
            recent: self.recent.clone(),
            is_express: true,
            record_of_times: self.record_of_times.clone(),
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.keys.context
    }

    pub(crate) fn methods(&self) -> Methods {
        *self.planner.methods.lock()
    }

    pub(crate) fn recent_steps(&self) -> Vec<CardStep> {
        self.recent.steps()
    }

    /// The memory that a key and its proofs could use now.
    pub(crate) fn room(&self) -> Result<usize, Error> {
        Ok(self.context().available_bytes()? + self.working_bytes())
    }

    pub(crate) fn working_bytes(&self) -> usize {
        self.interlock.reserved_bytes()
    }

    /// Frees the working memory on the card and the host, once the batches under way are done.
    pub(crate) fn free_working_memory(&self) {
        self.interlock.free_memory();
        self.keys.staging.shrink_idle_to(0);
    }

    /// Frees the working memory, and takes `bytes` of the card in its place. Keys and proofs can use those, and other
    /// programs cannot.
    pub(crate) fn hold_only(&self, bytes: usize) -> Result<(), Error> {
        self.free_working_memory();
        self.interlock.hold(bytes)
    }

    /// The bytes that the link moved in a second, when the card was opened.
    pub(crate) fn link_speed(&self) -> u64 {
        self.planner.link_speed
    }

    pub(crate) fn footprint(&self, layout: &KeyLayout) -> Footprint {
        self.planner.footprint(layout)
    }

    /// Where a key would lie if the card had `room` bytes for it and its proofs.
    pub(crate) fn placement(
        &self,
        layout: &KeyLayout,
        room: usize,
        workload: Option<&Workload<'_>>,
    ) -> Placement {
        self.planner.place(layout, room, workload)
    }

    /// Puts a circuit on the card, and counts what the plans of its batches need to know.
    pub(crate) fn load_circuit(
        &self,
        compiled: Arc<CompiledCircuit>,
    ) -> Result<LoadedCircuit, Error> {
        let circuit = LoadedCircuit::new(Some(self.context()), compiled)?;
        ColumnCuts::of_circuit(&circuit);
        Ok(circuit)
    }

    /// Clears the way for a key's points, and fails unless its proofs would then have the least that they need.
    pub(crate) fn make_room(&self, layout: &KeyLayout, placement: &Placement) -> Result<(), Error> {
        let resident = placement.resident_bytes();
        let needed = self.footprint(layout).least + resident;
        let available = self.room()?.min(placement.room + resident);
        if available < needed {
            return Err(Error::CardMemory { needed, available });
        }
        if self.working_bytes() > placement.room.min(available - resident) {
            self.free_working_memory();
        }
        Ok(())
    }

    /// Each input's sums of those `queries` that lie on the card. The caller has checked that each input fits
    /// `key`, and that a witness fits its circuit. It gives up within a step of a `stop`, and leaves the sums that are
    /// finished in `kept`, which has an entry for each input.
    pub(crate) fn sums(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        kept: &mut [KeptSums],
        timings: &mut [Timings],
        stop: Stop<'_>,
    ) -> Result<Vec<Sums>, Error> {
        self.check_owner(key)?;
        let _claim = self.is_express.then(|| self.gate.claim());
        // Where no pass over the key is saved, a longer batch would only take more memory.
        let longest = if key.streamed_bytes() > 0 { LARGEST_BATCH } else { LARGEST_GROUP };
        while kept.iter().any(|own| !own.is_whole) {
            let unfinished =
                inputs.iter().copied().zip(&mut *kept).filter(|(_, own)| !own.is_whole);
            let mut next = Vec::from_iter(unfinished.take(longest));
            next.sort_by_key(|(_, own)| own.has_h());
            let (inputs, mut kept): (Vec<_>, Vec<_>) = next.into_iter().unzip();
            let room = key.placement.room;
            match self.run(key, queries, &inputs, room, &mut kept, stop) {
                // Other keys or programs have taken memory since this key was loaded.
                Err(Error::CardMemory { .. }) => {
                    self.free_working_memory();
                    let room = room.min(self.room()?.saturating_sub(ROUNDING_BYTES));
                    self.run(key, queries, &inputs, room, &mut kept, stop)
                }
                other => other,
            }?;
        }
        Ok(kept.iter_mut().zip(timings).map(|(own, timings)| own.take(timings)).collect())
    }

    /// The sums of one proof, whose MSMs begin while its witness is generated. It returns `None` if the card lacks the
    /// memory for that, and the witness may then be in any state of progress. The caller has checked that `circuit`
    /// fits `key`, and the outline the circuit.
    pub(crate) fn sums_of_pending(
        &self,
        key: &Key,
        queries: &[Query],
        circuit: &LoadedCircuit,
        pending: &mut PendingWitness<'_>,
        timings: &mut Timings,
        stop: Stop<'_>,
    ) -> Result<Option<Sums>, Error> {
        self.check_owner(key)?;
        let _claim = self.is_express.then(|| self.gate.claim());
        let start = Instant::now();
        let resident = key.placement.resident(queries.iter().copied());
        let cuts = ColumnCuts::of_circuit(circuit)
            .with_witnesses(&key.layout, &[(&pending.outline.wide, &Default::default())]);
        let largest = self.planner.largest(&key.layout, &resident, &[Rows::Evaluated], &cuts);
        let room = key.placement.room;
        let planned = self.planner.within(planner::pending(largest), room, &key.placement);
        let planning = start.elapsed();
        let sums = planned.and_then(|(plan, needed)| {
            if !plan.overlaps_generation() {
                return Ok(None);
            }
            self.interlock.reserve(needed, room)?;
            let circuits = &[Some(circuit)];
            let planned = PlannedBatch { key, plan, needed, circuits, inputs: &[], stop, planning };
            let mut kept = KeptSums::default();
            self.carry_out(planned, Some(pending), &mut [&mut kept])?;
            Ok(Some(kept.take(timings)))
        });
        match sums {
            Err(Error::CardMemory { .. }) => Ok(None),
            other => other,
        }
    }

    /// The key of another prover is refused before it is planned for.
    fn check_owner(&self, key: &Key) -> Result<(), Error> {
        key.g1.get(&Query::H).map_or(Ok(()), |h| h.resident(self.context()).map(drop))
    }

    /// Finishes the `kept` sums of as many of the leading `inputs` as fit `room`. Those that have H's come last.
    fn run(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        room: usize,
        kept: &mut [&mut KeptSums],
        stop: Stop<'_>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let resident = key.placement.resident(queries.iter().copied());
        let rows = Vec::from_iter(inputs.iter().map(|input| match input {
            ProofInput::Assigned(_) => Rows::Uploaded,
            ProofInput::Compiled(..) => Rows::Evaluated,
        }));
        let cuts = ColumnCuts::new(&key.layout, inputs);
        let largest = self.planner.largest(&key.layout, &resident, &rows, &cuts);
        let (plan, needed) = self.planner.within(largest, room, &key.placement)?;
        let planning = start.elapsed();
        let needed = needed.with_slots_for(key.placement.batch_size, plan, room);
        let (inputs, kept) = (&inputs[..plan.proofs.len()], &mut kept[..plan.proofs.len()]);
        // A step is for the whole batch, so it can be left out only if every proof has it.
        let steps = BTreeSet::from_iter(witness_steps(plan).iter().filter_map(|step| step.id()));
        if kept.iter().any(|own| own.steps != kept[0].steps || !own.steps.is_subset(&steps)) {
            kept.iter_mut().for_each(|own| own.forget_steps());
        }
        let (kept_h, kept_steps) =
            (kept.iter().filter(|own| own.has_h()).count(), &kept[0].steps.clone());
        let plan = Plan { kept_h, kept_steps, ..plan };
        let circuits = &Vec::from_iter(inputs.iter().map(|input| input.circuit()));
        self.interlock.reserve(needed, room)?;
        let planned = PlannedBatch { key, plan, needed, circuits, inputs, stop, planning };
        self.carry_out(planned, None, kept)
    }

    /// Takes a batch whose memory is reserved from its upload to its sums, and adds those to `kept`. After a stop it adds
    /// the ones that are finished.
    fn carry_out(
        &self,
        planned: PlannedBatch<'_>,
        pending: Option<&mut PendingWitness<'_>>,
        kept: &mut [&mut KeptSums],
    ) -> Result<(), Error> {
        let PlannedBatch { key, plan, needed, circuits, inputs, stop, planning } = planned;
        tracing::debug!(proofs = plan.proofs.len(), ?planning, choices = ?plan.choices(), ?needed, "planned a batch");
        let context = self.context();
        let mut on_host = Timings { planning, ..Timings::default() };
        let mut slot =
            timed(&mut on_host.lock_wait, || self.interlock.take_slot(needed.slot_bytes))?;
        stop.check()?;
        let Slot { copies, memory } = &mut *slot;
        let staged = Staged::new(&mut memory.arena(context, needed.slot_bytes)?, plan);
        let mut lock = || timed(&mut on_host.lock_wait, || self.interlock.compute.lock());
        let locked_early = self.planner.tuning.upload_inside_lock.then(&mut lock);
        timed(&mut on_host.upload, || staged.upload(copies, key, inputs))?;

        let mut finished = Finished::default();
        let compute = |arrivals: Option<&Arrivals>, later_witnesses: &LaterWitnesses| {
            let mut compute = locked_early.unwrap_or_else(lock);
            let Compute { kernels: stream, memory, roots } = &mut *compute;
            let workspace =
                Workspace::new(&mut memory.arena(context, needed.shared_bytes)?, plan, &staged);
            let ntt = roots.transforms(stream, self.planner.has_short_passes(), needed.roots)?;
            let timer = StageTimer::new(stream);
            let card = &self.keys;
            let staged = &staged;
            let batch = Batch {
                plan,
                key,
                circuits,
                inputs,
                arrivals,
                later_witnesses,
                staged,
                card,
                stream,
                timer: &timer,
                ntt,
                stop,
            };
            // SAFETY: the plan is for this key and these inputs, which the caller of `sums` has checked. `staged` is
            // the plan's, and is uploaded but for what the batch waits for.
            let outcome = unsafe { workspace.prove(&batch, &mut finished) };
            let timer = timer.stop();
            // After a failed launch, earlier kernels may still be using the slot.
            let timer = stream.wait().and(timer)?;
            drop(workspace);
            MutexGuard::unlock_fair(compute);
            match outcome {
                Ok(()) | Err(Error::Stopped) => Ok((timer, outcome)),
                Err(error) => Err(error),
            }
        };
        let for_quotients = inputs.get(..plan.quotients()).unwrap_or_default();
        let (timer, outcome) = staged.while_uploading_the_rest(copies, for_quotients, |later| {
            let Some(pending) = pending else { return compute(None, later) };
            Arrivals::during(context, plan, pending, &staged.witnesses[0], stop, |arrivals| {
                // Until the first chunk is there, the other worker can have the card.
                timed(&mut on_host.upload, || arrivals.wait_for(1))?;
                compute(Some(arrivals), later)
            })
        })?;

        if plan.streams() {
            staged.check_points(copies, key)?;
        }
        let finish = timed(&mut on_host.assembly, || staged.fetch(copies))?;
        // On a small card, the other worker is waiting for this slot.
        MutexGuard::unlock_fair(slot);
        let sums = timed(&mut on_host.assembly, finish)?;
        let mut timings = vec![Timings::default(); sums.len()];
        timer.add_to(&mut timings, &self.recent, self.is_express)?;
        let count = sums.len() as u32;
        for (proof, ((own, sums), timings)) in kept.iter_mut().zip(sums).zip(timings).enumerate() {
            own.add(sums, &finished.steps, proof < finished.h_msms);
            own.is_whole = outcome.is_ok();
            own.timings += timings;
            Stage::ALL.iter().for_each(|&stage| own.timings[stage] += on_host[stage] / count);
        }
        outcome
    }
}
