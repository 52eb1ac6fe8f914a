//! Every change to where a key lies. Each move has its way back:
//!
//! | Move | Back | Ordered by |
//! |---|---|---|
//! | `open` | `close` | The scheduler |
//! | `pin` | `unpin` | The scheduler, within its budget |
//! | `place` on a device | `lift` off it | The scheduler, within its budget |
//! | `adopt` a derived key | `set_aside` | Its file and its proofs |
//!
//! `reconsider` makes a new forecast, from which the scheduler learns that moves are due.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bellperson::groth16::prepare_verifying_key;
use cuzk_core::KeySizes;
use cuzk_gpu::internal::{KeySource, Placement, Query};
use cuzk_gpu::{KeyProblem, LoadedCircuit, Prover};
use parking_lot::RwLockReadGuard;

use super::Residency;
use super::batching::BATCH_SIZE_FOR_A_DISK;
use super::form::{DerivedKey, Finding, Form, Provenance};
use super::sizing::{SiteForecast, Subject, leaves_after_one_batch};
use super::state::{KeyState, OpenKey, Pinned, Seat, Streaming};
use crate::keys::{CircuitCache, FileVersion, derivation_advice, derived_path, key_path};
use crate::{CircuitId, Error, Kind};

/// A derived key that may well be sound is left alone for this many times `hang_timeout`.
const PAUSE_IN_TIMEOUTS: u32 = 5;

/// How a load has ended, unless it has failed.
pub(super) enum Placed {
    Done,
    /// The key's forecast or its claim on the budget has changed, which the scheduler has to hear first.
    NotYet,
}

/// How one load will lay a key out.
struct Layout {
    placement: Placement,
    streaming: Option<Streaming>,
    is_direct: bool,
    is_cramped: bool,
    is_one_batch: bool,
}

impl OpenKey {
    fn subject(&self) -> Subject<'_> {
        Subject { kind: self.circuit.kind, compiled: &self.compiled, has_file: self.has_file }
    }
}

impl Residency {
    /// The quick checks come first, so that a missing key does not wait for a circuit to compile.
    pub(super) fn open(&self, circuit: CircuitId) -> Result<KeySizes, Error> {
        let offer = self.provider.check(&self.sites[0].prover, circuit)?;
        let compiled = Arc::new(CircuitCache::new(&self.config.state_dir, circuit)?.get()?);
        let derived = DerivedKey::new(offer.derived);
        let (form, sites) = (derived.form(), self.sites.len());
        let subject =
            Subject { kind: circuit.kind, compiled: &compiled, has_file: offer.is_in_files };
        let state = KeyState {
            forecast: self
                .make_forecast(subject, form, &vec![form; sites], vec![None; sites])
                .into(),
            derived,
            may_pin: false,
            partial_copy: 0,
            pinned: None,
            seats: Default::default(),
            claims: Default::default(),
            reserved: Default::default(),
        };
        let key = Arc::new(OpenKey {
            circuit,
            compiled,
            has_file: offer.is_in_files,
            partitions: Arc::default(),
            verifier: Default::default(),
            standby: Default::default(),
            preparing: Default::default(),
            forecasting: Default::default(),
            state: state.into(),
        });
        self.open.lock().push(key.clone());
        self.share_out_pinning();
        Ok(key.state.lock().sizes())
    }

    pub(super) fn close(&self, circuit: CircuitId) {
        let Ok(key) = self.key(circuit) else { return };
        self.open.lock().retain(|other| other.circuit != circuit);
        // The upkeep may hold the key a moment longer, and the budget does not.
        self.unpin(&key);
    }

    /// Makes a new forecast if a key's form has changed, or a card's room by enough, and returns whether it did.
    /// `short_on` is a device on which a load or a proof has just found too little memory.
    pub(super) fn reconsider(&self, key: &OpenKey, short_on: Option<usize>) -> bool {
        let _forecasting = key.forecasting.lock();
        let state = key.state.lock();
        let (old, form) = (state.forecast.clone(), state.derived.form());
        let forms = Vec::from_iter((0..self.sites.len()).map(|index| state.derived.form_on(index)));
        drop(state);
        let still_holds = |&(index, site): &(usize, &SiteForecast)| {
            let card = self.sites[index].room();
            site.form == forms[index]
                && !card.is_some_and(|card| {
                    card.calls_for_a_move(site.needs, site.room, short_on == Some(index))
                })
        };
        let kept =
            Vec::from_iter(old.sites.iter().enumerate().map(|site| Some(site).filter(still_holds)));
        if old.form == form && kept.iter().all(Option::is_some) {
            return false;
        }
        let kept = kept.into_iter().map(|kept| kept.map(|(_, site)| site.clone())).collect();
        let forecast = self.make_forecast(key.subject(), form, &forms, kept);
        key.state.lock().forecast = forecast.into();
        self.share_out_pinning();
        true
    }

    /// A key from its provider, with the sections that its proofs need.
    pub(super) fn source(
        &self,
        key: &OpenKey,
        prover: &Prover,
        form: Form,
    ) -> Result<KeySource, Error> {
        let source = match form {
            Form::Original => self.provider.proving_key(prover, key.circuit, &key.compiled)?,
            Form::Derived(_) => self.provider.derived_key(prover, key.circuit, &key.compiled)?,
        };
        let source = if key.circuit.kind.is_post() { source.reading_first() } else { source };
        Ok(if self.has_b_g1() { source } else { source.without(Query::BG1) })
    }

    /// Copies into pinned memory what any card streams of a key, as far as there is room, or if none does, all of it.
    pub(super) fn pin(&self, key: &OpenKey) -> Result<(), Error> {
        let state = key.state.lock();
        let (form, (part, bytes), reserved) =
            (state.forecast.form, state.wanted_copy(), state.reserved.copy);
        drop(state);
        if !(1..=reserved).contains(&bytes) {
            return Err(cuzk_gpu::Error::HostMemory { needed: bytes as usize }.into());
        }
        self.trim_pool();
        let prover = &self.sites[0].prover;
        let pin = |source| Ok(prover.manager().pin_key(&source, part.as_ref())?);
        let source = self.source(key, prover, form).and_then(pin);
        let source = source.inspect_err(|error| _ = self.blame_derived(key, form, error))?;
        tracing::info!(circuit = %key.circuit, pinned = bytes, "the key is pinned");
        key.state.lock().pinned = Some(Pinned { source, form, part, bytes });
        Ok(())
    }

    pub(super) fn unpin(&self, key: &OpenKey) {
        // Unpinning is slow, so the copy is dropped outside the lock.
        let copy = key.state.lock().pinned.take();
        drop(copy);
    }

    /// Puts a key on a device.
    pub(super) fn place(
        &self,
        key: &OpenKey,
        index: usize,
        stop: &AtomicBool,
    ) -> Result<Placed, Error> {
        self.sites[index].settle(&self.config);
        if self.reconsider(key, None) {
            return Ok(Placed::NotYet);
        }
        let state = key.state.lock();
        let site = state.forecast.sites[index].clone();
        let copy = state.pinned.clone().filter(|pinned| pinned.form == site.form);
        drop(state);

        let preparing = key.preparing.read_recursive();
        let circuit = self.load_circuit(key, index)?;
        let layout = self.lay_out(key, index, &site, copy.as_ref())?;
        let mut on_host = layout.placement.host_bytes(&site.layout);
        if layout.streaming == Some(Streaming::File) && !key.has_file {
            // The load then makes the queries that stream, into pinned memory of its own.
            on_host += layout
                .placement
                .clone()
                .streaming_whole_queries(&site.layout)
                .streamed_bytes(&site.layout);
        }
        let mut state = key.state.lock();
        state.claims.insert(index, on_host as u64);
        if state.host_bytes() > state.reserved.host {
            return Ok(Placed::NotYet);
        }
        drop(state);
        self.trim_pool();

        match self.load(key, index, &site, (circuit, copy, layout), preparing, stop) {
            Ok(seat) => {
                key.state.lock().seats.insert(index, seat.into());
                Ok(Placed::Done)
            }
            Err(error) => {
                key.state.lock().claims.remove(&index);
                if self.blame_derived(key, site.form, &error) {
                    Ok(Placed::NotYet)
                } else {
                    Err(error)
                }
            }
        }
    }

    fn load_circuit(&self, key: &OpenKey, index: usize) -> Result<LoadedCircuit, Error> {
        let prover = &self.sites[index].prover;
        Ok(match prover.load_circuit(key.compiled.clone()) {
            Err(cuzk_gpu::Error::CardMemory { .. }) => {
                prover.manager().free_working_memory();
                prover.load_circuit(key.compiled.clone())
            }
            other => other,
        }?)
    }

    /// The forecast's placement, unless the card has less room or what streams is not pinned.
    fn lay_out(
        &self,
        key: &OpenKey,
        index: usize,
        site: &SiteForecast,
        copy: Option<&Pinned>,
    ) -> Result<Layout, Error> {
        let manager = self.sites[index].prover.manager();
        let available = manager.room().unwrap_or(0);
        let needed = site.needs.footprint.least;
        if available.min(site.room) < needed {
            return Err(cuzk_gpu::Error::CardMemory {
                needed,
                available: available.min(site.room),
            }
            .into());
        }
        let may_use_host = site.placement.has_vector_on_host() && site.host_bytes > 0;
        let mut workload = self.workload(key.subject(), may_use_host);
        let (mut room, mut placement) = (site.room, site.placement.clone());
        // Other keys are on the card. They leave this one all that it can use, unless another program has just come.
        if available + room / 128 < room {
            room = available;
            placement = manager.placement(&site.layout, room, Some(&workload));
        }
        let streamed = placement.streamed_bytes(&site.layout) as u64;
        let is_pinned = copy.is_some_and(|copy| copy.covers(site.form, &placement));
        let streaming =
            (streamed > 0).then_some(if is_pinned { Streaming::Pinned } else { Streaming::File });
        let mut is_direct = false;
        if streaming == Some(Streaming::File) && key.has_file {
            let tuning = &self.config.tuning;
            let unpinned = streamed.saturating_sub(copy.map_or(0, |copy| copy.bytes)).max(1);
            is_direct = tuning.direct_reads.unwrap_or_else(|| unpinned > self.host.spare_bytes());
            if is_direct || tuning.prover.disk_speed.is_some() {
                let mut disk = self.disk_limits();
                // What is pinned makes the disk seem that much faster.
                disk.speed = disk.speed.saturating_mul(100 * streamed / unpinned) / 100;
                let batch_size = self.fixed_batch_size(key.circuit.kind);
                (workload.disk, workload.batch_size) =
                    (Some(disk), batch_size.unwrap_or(BATCH_SIZE_FOR_A_DISK));
            }
            workload.is_one_batch = self.leaves_after_one_batch(key.circuit.kind);
            if workload.disk.is_some() || workload.is_one_batch {
                placement = manager.placement(&site.layout, room, Some(&workload));
            }
        }
        let on_host = placement.host_bytes(&site.layout);
        if on_host as u64 > site.host_bytes {
            // The card has too little room to do without a vector that the budget does not hold.
            return Err(
                cuzk_gpu::Error::CardMemory { needed: needed + on_host, available: room }.into()
            );
        }
        let is_cramped = room < site.needs.useful(site.room);
        Ok(Layout {
            placement,
            streaming,
            is_direct,
            is_cramped,
            is_one_batch: workload.is_one_batch,
        })
    }

    pub(super) fn leaves_after_one_batch(&self, kind: Kind) -> bool {
        leaves_after_one_batch(kind, self.keys().iter().map(|key| key.circuit.kind))
    }

    /// Loads the points that stay on a device, from the key's copy if it has one.
    fn load(
        &self,
        key: &OpenKey,
        index: usize,
        site: &SiteForecast,
        (circuit, copy, layout): (LoadedCircuit, Option<Pinned>, Layout),
        preparing: RwLockReadGuard<'_, ()>,
        stop: &AtomicBool,
    ) -> Result<Seat, Error> {
        let Layout { placement, streaming, is_direct, is_cramped, is_one_batch } = layout;
        let (id, uses_copy) = (key.circuit, copy.is_some() && streaming.is_some());
        let prover = &self.sites[index].prover;
        let mut source =
            copy.map_or_else(|| self.source(key, prover, site.form), |copy| Ok(copy.source))?;
        let path = key_path(&self.config.params_dir, id)?;
        if let Err(mismatch) = source.layout().check_circuit(&key.compiled) {
            // The key or the cached circuit is stale, and only the circuit can be made again by the next request.
            CircuitCache::new(&self.config.state_dir, id)?.forget();
            return Err(Error::Key { path, problem: format!("does not fit {id} ({mismatch})") });
        }
        let own = source.verifying_key();
        let (first, verifier) = key.verifier.get().unwrap_or_else(|| {
            // Preparing is parallel, so it must not run in the cell's lock.
            let prepared = (own.clone(), prepare_verifying_key(own).into());
            key.verifier.get_or_init(|| prepared)
        });
        if first != own {
            return Err(Error::Key { path, problem: "was replaced while it was in use".into() });
        }
        if is_direct {
            tracing::info!(circuit = %id, "the key is read past the page cache");
            source = source.reading_directly();
        }
        drop(preparing);
        if is_direct {
            // To wait longer than the reading takes would save nobody any time.
            let resident = site.layout.bytes() - placement.streamed_bytes(&site.layout);
            let reading = Duration::from_secs_f64(resident as f64 / self.disk_speed() as f64);
            drop(key.preparing.try_write_for(reading));
        }
        let loaded = prover.manager().load_placed(&source, placement, stop)?;

        let (bytes, streamed) = (loaded.size_in_bytes(), loaded.streamed_bytes());
        let batching = self.batching(key, index, &loaded);
        let (derived, batch_size) = (site.form != Form::Original, *batching.sizes.end());
        if let Some(advice) =
            derivation_advice(id).filter(|_| key.state.lock().derived.version.is_none())
        {
            tracing::info!("{advice}");
        }
        if let Some(source) = streaming {
            tracing::info!(circuit = %id, bytes, streamed, batch_size, derived, "the key streams from {source}");
            if batch_size == 1 && !id.kind.is_post() {
                tracing::warn!(circuit = %id, "with max_batch_size = 1, the key crosses the bus for every partition");
            }
        } else {
            tracing::info!(circuit = %id, bytes, derived, "the key is on the device");
        }
        Ok(Seat {
            key: loaded,
            circuit,
            verifier: verifier.clone(),
            form: site.form,
            room: site.room,
            is_cramped,
            is_one_batch,
            is_outgrown: AtomicBool::new(false),
            streaming,
            batching: batching.into(),
            uses_copy,
        })
    }

    /// Takes a key off a device.
    pub(super) fn lift(&self, key: &OpenKey, index: usize) {
        let manager = self.sites[index].prover.manager();
        let seat = key.state.lock().seats.remove(&index);
        drop(seat);
        manager.free_staging();
        key.state.lock().claims.remove(&index);
        if self.seats_on(index).iter().all(|(other, _)| other.kind == Kind::WinningPost) {
            manager.free_working_memory();
            manager.hold_only(self.held_for_deadlines(index)).ok();
        }
        tracing::info!(circuit = %key.circuit, "the key has left the device");
    }

    /// The keys on a device.
    pub(super) fn seats_on(&self, index: usize) -> Vec<(CircuitId, Arc<Seat>)> {
        let seat =
            |key: &Arc<OpenKey>| Some((key.circuit, key.state.lock().seats.get(&index)?.clone()));
        self.keys().iter().filter_map(seat).collect()
    }

    /// Takes up this `version` of a key's derived file, or its absence. A file that does not open moves nothing.
    pub(super) fn adopt(&self, key: &OpenKey, version: Option<FileVersion>) {
        let form = version.map_or(Form::Original, Form::Derived);
        let failure = version.and_then(|_| self.source(key, &self.sites[0].prover, form).err());
        let _forecasting = key.forecasting.lock();
        key.state.lock().derived.take_up(version);
        if !failure.is_some_and(|error| self.blame_derived(key, form, &error)) {
            let change = if version.is_some() {
                "the derived key is taken up"
            } else {
                "the derived key is gone"
            };
            tracing::info!(circuit = %key.circuit, "{change}");
        }
    }

    /// Sets a derived key aside if `error`, which came of using the key in this `form`, is about its file. Returns whether
    /// it is.
    pub(super) fn blame_derived(&self, key: &OpenKey, form: Form, error: &Error) -> bool {
        let Error::Prover(cuzk_gpu::Error::KeyFile { path, problem }) = error else { return false };
        let is_about_it =
            form != Form::Original && *path == derived_path(&self.config, key.circuit);
        if is_about_it {
            let is_lasting = !matches!(problem, KeyProblem::Unreadable(_));
            self.set_aside(key, form, format_args!("it {problem}"), is_lasting.then_some("Run"));
        }
        is_about_it
    }

    /// Has a key's proofs take the original. With a `remedy` that lasts until the file changes, and otherwise for a while.
    fn set_aside(&self, key: &OpenKey, form: Form, cause: impl Display, remedy: Option<&str>) {
        let circuit = key.circuit;
        let pause = self.config.hang_timeout.saturating_mul(PAUSE_IN_TIMEOUTS);
        if key.state.lock().derived.set_aside(form, remedy.is_none().then_some(pause)) {
            let path = derived_path(&self.config, circuit);
            let next = match remedy {
                Some(remedy) => format!("{remedy} `cuzk-daemon derive {circuit}`"),
                None => format!("It is tried again in {pause:?}"),
            };
            tracing::warn!(%circuit, "the derived key {} is set aside, and the original is used: {cause}. {next}", path.display());
        }
    }

    /// Hears whether a proof has verified. Returns whether its device is excused if not, as its key or another device
    /// may be at fault.
    pub(crate) fn weigh_proof(&self, circuit: CircuitId, from: Provenance, is_valid: bool) -> bool {
        if from.is_shared && !is_valid {
            return true;
        }
        let Ok(key) = self.key(circuit) else { return false };
        let mut state = key.state.lock();
        let finding = state.derived.weigh(from.site, from.form, is_valid);
        let (form, has_proved) = (state.derived.form(), state.derived.has_proved());
        drop(state);
        if finding == Finding::KeyAtFault {
            let cause = "a proof made with it does not verify, and the same device's with the original does";
            self.set_aside(&key, form, cause, (!has_proved).then_some("Delete the file, and run"));
        }
        finding == Finding::DeviceExcused
    }
}
