//! A card as a prover's device: it places keys, and takes batches from staging through the kernels to their sums.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::batch::Batch;
use super::chunks::ColumnCuts;
use super::interlock::{Compute, Interlock, Slot};
use super::plan::{Plan, Rows};
use super::planner::{Planner, ROUNDING_BYTES};
use super::protocol::Workspace;
use super::staging::Staged;
use super::timer::{CardStep, RecentSteps, StageTimer};
use crate::Error;
use crate::assembly::Sums;
use crate::driver::{Context, ExpressGate, Stream};
use crate::inputs::ProofInput;
use crate::kernels::{Capacity, LARGEST_BATCH, load_kernels};
use crate::key::{Footprint, Key, KeyCard, KeyLayout, Placement, Query};
use crate::options::Options;
use crate::timings::{Stage, Timings, timed};

pub(crate) struct Card {
    pub(crate) keys: KeyCard,
    pub(super) planner: Planner,
    pub(super) interlock: Interlock,
    /// Shared with the card's express prover, like `recent`.
    gate: Arc<ExpressGate>,
    recent: Arc<RecentSteps>,
    is_express: bool,
}

impl Card {
    pub(crate) fn open(ordinal: usize, options: &Options) -> Result<Self, Error> {
        let mut context = Context::open(ordinal, options.vram_limit)?;
        load_kernels(&mut context, options.cache_dir.as_deref(), &options.progress)?;
        let context = context.enlist();
        let capacity = Capacity::of(&context)?;
        let gate = Arc::<ExpressGate>::default();
        Ok(Self {
            interlock: Interlock::new(context.clone(), || Stream::behind(&context, gate.clone()))?,
            keys: KeyCard::new(context, capacity),
            planner: Planner { capacity, tuning: options.tuning.clone() },
            gate,
            recent: Arc::default(),
            is_express: false,
        })
    }

    /// A second handle to this card, with its own working memory and with streams of higher priority.
    pub(crate) fn express(&self) -> Result<Self, Error> {
        let context = self.context();
        Ok(Self {
            keys: KeyCard::new(context.clone(), self.planner.capacity),
            planner: self.planner.clone(),
            interlock: Interlock::new(context.clone(), || Stream::express(context))?,
            gate: self.gate.clone(),
            recent: self.recent.clone(),
            is_express: true,
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.keys.context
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

    pub(crate) fn footprint(&self, layout: &KeyLayout) -> Footprint {
        self.planner.footprint(layout)
    }

    /// Where a key would lie if the card had `room` bytes for it and its proofs.
    pub(crate) fn placement(&self, layout: &KeyLayout, room: usize) -> Placement {
        self.planner.place(layout, room)
    }

    /// Places a key in what is free now, less `keep_free` bytes, and clears the way for its points.
    pub(crate) fn make_room(
        &self,
        layout: &KeyLayout,
        keep_free: usize,
    ) -> Result<Placement, Error> {
        let needed = self.footprint(layout).least + keep_free;
        let available = self.room()?;
        if available < needed {
            return Err(Error::CardMemory { needed, available });
        }
        let placement = self.placement(layout, available - keep_free);
        if self.working_bytes() > placement.room {
            self.free_working_memory();
        }
        Ok(placement)
    }

    /// Each input's sums of those `queries` that lie on the card. The caller has checked that each input fits
    /// `key`, and that a witness fits its circuit.
    pub(crate) fn sums(
        &self,
        key: &Key,
        queries: &[Query],
        inputs: &[ProofInput<'_>],
        timings: &mut [Timings],
    ) -> Result<Vec<Sums>, Error> {
        if let Some(h) = key.g1.get(&Query::H) {
            // The key of another prover is refused before it is planned for.
            h.resident(self.context())?;
        }
        let _claim = self.is_express.then(|| self.gate.claim());
        let resident = key.placement.resident(queries.iter().copied());
        let mut sums = Vec::new();
        while sums.len() < inputs.len() {
            let next = sums.len()..inputs.len().min(sums.len() + LARGEST_BATCH);
            let inputs = &inputs[next.clone()];
            let timings = &mut timings[next];
            let rows = Vec::from_iter(inputs.iter().map(|input| match input {
                ProofInput::Assigned(_) => Rows::Uploaded,
                ProofInput::Compiled(..) => Rows::Evaluated,
            }));
            let cuts = ColumnCuts::new(&key.layout, inputs);
            let fastest = self.planner.fastest(&key.layout, &resident, &rows, &cuts);
            let room = key.placement.room;
            sums.extend(match self.run(key, inputs, fastest, room, timings) {
                // Other keys or programs have taken memory since this key was loaded.
                Err(Error::CardMemory { .. }) => {
                    self.free_working_memory();
                    let room = room.min(self.room()?.saturating_sub(ROUNDING_BYTES));
                    self.run(key, inputs, fastest, room, timings)
                }
                other => other,
            }?);
        }
        Ok(sums)
    }

    /// Proves as many of the leading `inputs` as fit `room`. `fastest` is the plan for all of them.
    fn run(
        &self,
        key: &Key,
        inputs: &[ProofInput<'_>],
        fastest: Plan<'_>,
        room: usize,
        timings: &mut [Timings],
    ) -> Result<Vec<Sums>, Error> {
        let context = self.context();
        let (plan, needed) = self.planner.within(fastest, room)?;
        let inputs = &inputs[..plan.proofs.len()];
        let timings = &mut timings[..inputs.len()];
        let mut on_host = Timings::default();
        self.interlock.reserve(needed, room)?;

        let mut slot =
            timed(&mut on_host.lock_wait, || self.interlock.take_slot(needed.slot_bytes))?;
        let Slot { copies, memory } = &mut *slot;
        let staged = Staged::new(&mut memory.arena(context, needed.slot_bytes)?, plan);
        let mut lock = || timed(&mut on_host.lock_wait, || self.interlock.compute.lock());
        let locked_early = self.planner.tuning.upload_inside_lock.then(&mut lock);
        timed(&mut on_host.upload, || staged.upload(copies, key, inputs))?;

        let mut compute = locked_early.unwrap_or_else(lock);
        let Compute { kernels: stream, memory, roots } = &mut *compute;
        let workspace =
            Workspace::new(&mut memory.arena(context, needed.shared_bytes)?, plan, &staged);
        let ntt = roots.transforms(stream, needed.roots)?;
        let timer = StageTimer::new(stream);
        let card = &self.keys;
        let batch = Batch { plan, key, inputs, staged: &staged, card, stream, timer: &timer, ntt };
        // SAFETY: the plan is for this key and these inputs, which the caller of `sums` has checked. `staged` is
        // the plan's, and is uploaded.
        let timer = unsafe { workspace.prove(&batch) }.and_then(|()| timer.stop());
        // After a failed launch, earlier kernels may still be using the slot.
        let timer = stream.wait().and(timer)?;
        drop(workspace);
        MutexGuard::unlock_fair(compute);

        let finish = timed(&mut on_host.assembly, || staged.fetch(copies))?;
        // On a small card, the other worker is waiting for this slot.
        MutexGuard::unlock_fair(slot);
        let sums = timed(&mut on_host.assembly, finish);
        timer.add_to(timings, &self.recent, self.is_express)?;
        for own in timings {
            Stage::ALL.iter().for_each(|&stage| own[stage] += on_host[stage] / sums.len() as u32);
        }
        Ok(sums)
    }
}
