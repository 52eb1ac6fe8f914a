//! What keys and partitions take of the cards and the host, and where a key should lie.

use blstrs::Scalar;
use cuzk_core::KeySizes;
use cuzk_gpu::LoadedCircuit;
use cuzk_gpu::internal::{KeyLayout, Placement, Query, Workload};
use cuzk_synth::CompiledCircuit;

use super::Residency;
use super::card_room::Needs;
use super::form::Form;
use crate::{Kind, Route};

/// The host memory that a partition holds.
pub(crate) struct PartitionSize {
    /// How many scalars the partition takes from the pool.
    pub(crate) pooled_scalars: usize,
    /// All of the partition's bytes, in the pool and outside it.
    pub(crate) bytes: u64,
}

/// Where a key should lie, in the form and the rooms that it was made for.
pub(super) struct Forecast {
    /// The form that the key's pinned copy should have.
    pub(super) form: Form,
    pub(super) layout: KeyLayout,
    pub(super) sizes: KeySizes,
    /// The host memory that is set aside for the key, outside the scheduler's budget.
    pub(super) set_aside: u64,
    /// What the budget has to hold beside the key.
    pub(super) largest_partition: u64,
    /// What a partition of one of Filecoin's requests takes.
    pub(super) usual_partition: u64,
    pub(super) sites: Vec<SiteForecast>,
    /// A placement that streams whatever any card streams, if one does.
    pub(super) to_pin: Option<Placement>,
}

/// Where a key should lie on one device, if what streams of it is pinned.
#[derive(Clone)]
pub(super) struct SiteForecast {
    pub(super) form: Form,
    pub(super) layout: KeyLayout,
    pub(super) needs: Needs,
    /// It is 0 on the CPU.
    pub(super) room: usize,
    pub(super) placement: Placement,
    pub(super) resident_bytes: u64,
    /// What the device takes of the host for it: a quotient's vector, or on the CPU the key itself.
    pub(super) host_bytes: u64,
}

/// What a forecast is made from.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) kind: Kind,
    pub(super) compiled: &'a CompiledCircuit,
    pub(super) has_file: bool,
}

impl Subject<'_> {
    /// About how many aux variables of a witness are not bits.
    fn wide_variables(self) -> usize {
        let aux = self.compiled.shape().aux;
        match self.kind {
            // Counted at 32 and 64 GiB. The rest are SHA-256's bits.
            Kind::PoRep | Kind::Snap => aux / 73,
            Kind::WindowPost | Kind::WinningPost => aux,
        }
    }
}

impl Residency {
    /// The host memory of a partition with `aux` variables, of which `elements` are not bits, and `domain` rows.
    pub(crate) fn partition_size(
        &self,
        aux: usize,
        elements: usize,
        domain: usize,
    ) -> PartitionSize {
        let (pooled_scalars, heap_scalars, bits_per_variable) = match self.config.route {
            Route::Compiled => (elements, 0, 2),
            // A and B, and a growing vector's spare room. Densities and ranks take three more bits.
            Route::Assignment => (2 * domain, 2 * elements, 5),
        };
        // A CPU prover has three vectors and their roots.
        let working_scalars = if self.has_cards() { 0 } else { 4 * domain };
        let scalars = pooled_scalars + heap_scalars + working_scalars;
        let bytes = scalars * size_of::<Scalar>() + aux * bits_per_variable / 8;
        PartitionSize { pooled_scalars, bytes: bytes as u64 }
    }

    /// The batches that a key is placed for, if it streams from memory.
    pub(super) fn workload<'a>(&self, key: Subject<'a>, may_use_host: bool) -> Workload<'a> {
        Workload {
            densities: Some(key.compiled.densities()),
            batch_size: self.batch_size(key.kind),
            wide_variables: key.wide_variables(),
            is_compiled: self.config.route == Route::Compiled,
            disk: None,
            is_one_batch: false,
            may_use_host,
        }
    }

    /// Whether B in G1 is loaded. A random blinding does not need it.
    pub(super) fn has_b_g1(&self) -> bool {
        self.config.tuning.prover.always_b_g1
    }

    fn layout(&self, key: Subject<'_>, form: Form) -> KeyLayout {
        let original = KeyLayout::of(key.compiled);
        let layout = if form == Form::Original { original } else { original.derived() };
        if self.has_b_g1() { layout } else { layout.without(Query::BG1) }
    }

    /// Works out where a key should lie in this `form`, and on each device in that of `forms`. What a device has in
    /// `kept` stays as it is.
    pub(super) fn make_forecast(
        &self,
        key: Subject<'_>,
        form: Form,
        forms: &[Form],
        kept: Vec<Option<SiteForecast>>,
    ) -> Forecast {
        let shape = key.compiled.shape();
        let largest_partition = self.partition_size(shape.aux, shape.aux, shape.domain()).bytes;
        let layout = self.layout(key, form);
        let mut sizes = KeySizes::default();
        // While a witness is generated, its blocks have their own copies of its two bit vectors. Two are at a time.
        let generating = 2 * shape.aux / 4;
        sizes.host =
            (key.compiled.size_in_bytes() + generating) as u64 + verifier_bytes(shape.inputs);
        let mut sites: Vec<SiteForecast> = Vec::new();
        for (index, kept) in kept.into_iter().enumerate() {
            let affordable = self.host.work_bytes.saturating_sub(sizes.host + largest_partition);
            let mut site =
                kept.unwrap_or_else(|| self.forecast_on(index, key, forms[index], affordable));
            // A device that the budget cannot afford is left out, unless it is the only hope.
            if site.host_bytes > affordable
                && (index + 1 < forms.len() || sites.iter().any(SiteForecast::is_usable))
            {
                site.host_bytes = 0;
            }
            sizes.host += site.host_bytes;
            if let Some(card) = self.sites[index].room() {
                let Needs { footprint, matrix_bytes, .. } = site.needs;
                sizes.device = (layout.bytes() + matrix_bytes) as u64;
                sizes.working =
                    sizes.working.max((footprint.working + card.headroom(footprint)) as u64);
                sizes.least = sizes.least.max((footprint.least + matrix_bytes) as u64);
            }
            sites.push(site);
        }

        let served = sites.iter().filter(|site| site.form == form && site.is_usable());
        let to_pin = served
            .map(|site| site.placement.clone())
            .reduce(|one, other| one.streaming_also(&other));
        let to_pin = to_pin.filter(|part| part.streamed_bytes(&layout) > 0);
        let to_pin = to_pin
            .map(|part| if key.has_file { part } else { part.streaming_whole_queries(&layout) });
        let is_express = key.kind == Kind::WinningPost;
        sizes.streams = to_pin.is_some();
        sizes.copy = match &to_pin {
            Some(part) => part.streamed_bytes(&layout) as u64,
            None if self.has_cards() && !is_express => layout.bytes() as u64,
            None => 0,
        };
        let mut set_aside = 0;
        if is_express {
            // Its memory is set aside, on the cards and, unless the budget is tiny, on the host.
            (sizes.device, sizes.working, set_aside) = (0, 0, self.host.budget.express_bytes());
        }
        Forecast {
            form,
            layout,
            sizes,
            set_aside,
            largest_partition,
            usual_partition: self
                .partition_size(shape.aux, key.wide_variables(), shape.domain())
                .bytes,
            sites,
            to_pin,
        }
    }

    /// A key's place on one device, with no more than `affordable` bytes of the host if it can do without.
    fn forecast_on(
        &self,
        index: usize,
        key: Subject<'_>,
        form: Form,
        affordable: u64,
    ) -> SiteForecast {
        let manager = self.sites[index].prover.manager();
        let layout = self.layout(key, form);
        let needs = Needs {
            kind: key.kind,
            footprint: manager.footprint(&layout),
            key_bytes: layout.bytes(),
            matrix_bytes: LoadedCircuit::card_bytes_for(key.compiled),
        };
        let room = self.sites[index].room().map_or(0, |card| card.for_key(needs));
        let may_use_host =
            (key.compiled.shape().domain() * size_of::<Scalar>()) as u64 <= affordable;
        let placement = manager.placement(&layout, room, Some(&self.workload(key, may_use_host)));
        let host_bytes =
            if room < needs.footprint.least { 0 } else { placement.host_bytes(&layout) as u64 };
        let resident_bytes = (layout.bytes() - placement.streamed_bytes(&layout)) as u64;
        SiteForecast { form, layout, needs, room, placement, resident_bytes, host_bytes }
    }
}

impl SiteForecast {
    /// Whether the card has room for the key's proofs, and the forecast counts what those take of the host.
    fn is_usable(&self) -> bool {
        self.room >= self.needs.footprint.least
            && self.host_bytes >= self.placement.host_bytes(&self.layout) as u64
    }
}

/// Whether a key that does not fit its card is expected to leave it after one batch, if keys of these kinds are
/// `open`. WindowPoSts come one or a few at a time, and sealing then takes the card back.
pub(super) fn leaves_after_one_batch(kind: Kind, mut open: impl Iterator<Item = Kind>) -> bool {
    kind == Kind::WindowPost && open.any(|other| matches!(other, Kind::PoRep | Kind::Snap))
}

/// The memory of a prepared verifying key: bellperson keeps 256 multiples of each input's point, of 96 bytes each.
pub(crate) fn verifier_bytes(inputs: usize) -> u64 {
    96 * 256 * inputs as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_window_post_beside_sealing_is_loaded_for_one_batch() {
        use Kind::{PoRep, Snap, WindowPost, WinningPost};
        let leaves = |kind, other| leaves_after_one_batch(kind, [kind, other].into_iter());
        assert!(leaves(WindowPost, PoRep) && leaves(WindowPost, Snap));
        assert!(!leaves(WindowPost, WinningPost) && !leaves(WindowPost, WindowPost));
        assert!(!leaves(PoRep, WindowPost) && !leaves(Snap, PoRep) && !leaves(WinningPost, PoRep));
    }
}
