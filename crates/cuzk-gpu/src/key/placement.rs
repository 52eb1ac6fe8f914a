//! How much of each of a key's sections stays on a card. Forecasts and loads both decide it here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use blstrs::Scalar;
use cuzk_synth::Densities;

use super::layout::KeyLayout;
use super::query::Query;
use crate::base::tuning::PlanChoices;

/// The working memory that a key's proofs want of a card, in bytes, whatever their witnesses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// For one proof at full speed.
    pub working: usize,
    /// The least that will do, with every section streaming.
    pub least: usize,
}

/// The proofs that a key will mostly serve. A key that does not fit is placed so that these are quickest.
#[derive(Clone, Copy, Debug)]
pub struct Workload<'a> {
    /// Those of the key's circuit. Without them, each query's points are taken to be spread evenly over the columns.
    pub densities: Option<&'a Densities>,
    /// The proofs in a batch.
    pub batch_size: usize,
    /// About how many aux variables of a witness are not bits.
    pub wide_variables: usize,
    /// Whether the proofs take the compiled route.
    pub is_compiled: bool,
    /// The disk that the key streams from, unless it is in memory.
    pub disk: Option<DiskLimits>,
    /// Whether the key will leave the card after one batch. No point then stays: loading it would take as long as
    /// streaming it, with no kernel to hide the time, and its memory serves the batch better.
    pub is_one_batch: bool,
    /// Whether a quotient may keep a vector in host memory although there is a plan without one.
    pub may_use_host: bool,
}

/// What a plan has to allow for if its key streams from a disk.
#[derive(Clone, Copy, Debug)]
pub struct DiskLimits {
    /// In bytes a second.
    pub speed: u64,
    /// The bytes that can be read before the card has room for them.
    pub read_ahead: usize,
    /// About the most bytes that one step should take. Cards share a read only if the ring holds it until they all have
    /// come to its step.
    pub longest_step: usize,
}

/// Where one query's points lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Decoded in host memory, for the CPU's MSM.
    Host,
    /// This many leading points stay on the card, and the others stream to it in each pass.
    Card { resident: usize },
}

/// A plan that was made when its key was placed, for witnesses like the workload's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanAhead {
    pub(crate) proofs: usize,
    pub(crate) is_witness_pending: bool,
    pub(crate) choices: PlanChoices,
}

/// Where each of a key's queries lies, and how its batches are then carried out.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub(crate) places: BTreeMap<Query, Place>,
    /// The working memory that the key's proofs may take of a card.
    pub(crate) room: usize,
    /// As in the [`Workload`] that it was chosen for.
    pub(crate) disk: Option<DiskLimits>,
    /// The proofs in a batch of the [`Workload`] that it was chosen for, or 1 without one.
    pub(crate) batch_size: usize,
    /// About how long the card computes for each proof of such a batch, if any of the key streams.
    pub(crate) computing: Duration,
    /// Whether quotients may keep a vector in host memory.
    pub(crate) has_vector_on_host: bool,
    /// The quickest for each proof come first. Without a workload there are none, and each batch is planned afresh.
    pub(crate) plans: Vec<PlanAhead>,
}

impl Placement {
    pub(crate) fn on_host(layout: &KeyLayout) -> Self {
        let places = layout.queries().map(|query| (query, Place::Host)).collect();
        Self { places, ..Self::default() }
    }

    /// Keeps as many points on the card as fit `for_points` of its `room` bytes. Those that save most
    /// traffic stay first: a batch makes `passes_over_h` passes over H, and one over each other query.
    pub(crate) fn on_card(
        layout: &KeyLayout,
        mut room: usize,
        mut for_points: usize,
        passes_over_h: usize,
    ) -> Self {
        let mut counts = Vec::from_iter(layout.counts());
        counts.sort_by_key(|&(query, _)| {
            (Reverse(passes(query, passes_over_h)), query.residency_rank())
        });
        let mut places = BTreeMap::new();
        for (query, count) in counts {
            let point_bytes = query.group().point_bytes();
            let resident = count.min(for_points / point_bytes);
            places.insert(query, Place::Card { resident });
            room -= resident * point_bytes;
            for_points = if resident < count { 0 } else { for_points - resident * point_bytes };
        }
        Self { places, room, ..Self::default() }
    }

    /// For those of `queries` that a card sums, the number of their points that are on it.
    pub(crate) fn resident(&self, queries: impl Iterator<Item = Query>) -> BTreeMap<Query, usize> {
        let on_card = |query| match self.places[&query] {
            Place::Card { resident } => Some((query, resident)),
            Place::Host => None,
        };
        queries.filter_map(on_card).collect()
    }

    /// Whether quotients may keep a vector in host memory.
    pub fn has_vector_on_host(&self) -> bool {
        self.has_vector_on_host
    }

    /// About how long the card computes for each proof of the [`Workload`] that it was chosen for. It is zero unless some
    /// of the key streams.
    pub fn computing(&self) -> Duration {
        self.computing
    }

    /// Whether it streams every point that `other` does.
    pub fn streams_all_of(&self, other: &Self) -> bool {
        self.clone().streaming_also(other).places == self.places
    }

    /// The host memory that a prover takes for the key and its proofs, beside what the key streams from.
    pub fn host_bytes(&self, layout: &KeyLayout) -> usize {
        let vector = if self.has_vector_on_host { layout.domain * size_of::<Scalar>() } else { 0 };
        vector
            + self.bytes(|query, place| if place == Place::Host { layout.count(query) } else { 0 })
    }

    /// The bytes of the points that stay on a card.
    pub(crate) fn resident_bytes(&self) -> usize {
        self.bytes(|_, place| match place {
            Place::Host => 0,
            Place::Card { resident } => resident,
        })
    }

    /// The bytes that come from the host in each pass over the key.
    pub fn streamed_bytes(&self, layout: &KeyLayout) -> usize {
        self.traffic(layout, 1)
    }

    /// The bytes that come from the host for a batch with this many passes over H.
    pub(crate) fn traffic(&self, layout: &KeyLayout, passes_over_h: usize) -> usize {
        self.bytes(|query, place| match place {
            Place::Host => 0,
            Place::Card { resident } => {
                (layout.count(query) - resident) * passes(query, passes_over_h)
            }
        })
    }

    /// A placement that streams whatever either of two does.
    pub fn streaming_also(mut self, other: &Self) -> Self {
        for (query, place) in &mut self.places {
            if let (Place::Card { resident }, Place::Card { resident: theirs }) =
                (place, other.places[query])
            {
                *resident = theirs.min(*resident);
            }
        }
        self
    }

    /// The bytes of H that come from the host in each pass over that.
    pub fn streamed_bytes_of_h(&self, layout: &KeyLayout) -> usize {
        self.traffic(layout, 1) - self.traffic(layout, 0)
    }

    /// A placement that streams at most `bytes` of what this one does: those that are needed most often. H's come first,
    /// since a batch passes over them many times.
    pub fn last_bytes(&self, layout: &KeyLayout, mut bytes: usize) -> Self {
        let mut places = self.places.clone();
        for (&query, place) in &mut places {
            if let Place::Card { resident } = place {
                let (count, point_bytes) = (layout.count(query), query.group().point_bytes());
                *resident = (*resident).max(count.saturating_sub(bytes / point_bytes));
                bytes -= (count - *resident) * point_bytes;
            }
        }
        Self { places, ..Self::default() }
    }

    /// A placement that streams the whole of each query of which this one streams any.
    pub fn streaming_whole_queries(mut self, layout: &KeyLayout) -> Self {
        for (&query, place) in &mut self.places {
            if matches!(*place, Place::Card { resident } if resident < layout.count(query)) {
                *place = Place::Card { resident: 0 };
            }
        }
        self
    }

    fn bytes(&self, points: impl Fn(Query, Place) -> usize) -> usize {
        let each = self.places.iter();
        each.map(|(&query, &place)| points(query, place) * query.group().point_bytes()).sum()
    }
}

fn passes(query: Query, passes_over_h: usize) -> usize {
    if query == Query::H { passes_over_h } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_what_streams_a_part_has_h_first() {
        let layout = KeyLayout::of_a_32gib_porep();
        let whole = Placement::on_card(&layout, 80 << 30, 10 << 30, 10);
        let gib_of_h_and_all = |gib: usize| {
            let part = whole.last_bytes(&layout, gib << 30);
            assert!(whole.streams_all_of(&part));
            [part.streamed_bytes_of_h(&layout), part.streamed_bytes(&layout)]
                .map(|bytes| (bytes + (1 << 29)) >> 30)
        };
        assert_eq!([0, 1, 20, 90].map(gib_of_h_and_all), [[0, 0], [1, 1], [2, 20], [2, 34]]);
    }

    #[test]
    fn sections_stay_in_their_order_and_the_first_that_does_not_fit_stays_in_part() {
        let layout = KeyLayout::of_a_32gib_porep();
        let percent_resident = |gib: usize, passes_over_h| {
            let placement = Placement::on_card(&layout, 80 << 30, gib << 30, passes_over_h);
            let resident_bytes = layout.bytes() - placement.streamed_bytes(&layout);
            assert!(resident_bytes <= gib << 30);
            assert_eq!(placement.room + resident_bytes, 80 << 30);
            Query::ALL.map(|query| match placement.places[&query] {
                Place::Card { resident } => 100 * resident / layout.count(query),
                Place::Host => panic!("{query:?} is on the host"),
            })
        };
        assert_eq!(percent_resident(0, 1), [0, 0, 0, 0, 0]);
        assert_eq!(percent_resident(6, 1), [0, 51, 0, 0, 0]);
        assert_eq!(percent_resident(26, 1), [0, 100, 100, 0, 46]);
        assert_eq!(percent_resident(40, 1), [65, 100, 100, 100, 100]);
        assert_eq!(percent_resident(18, 10), [100, 51, 0, 0, 0]);
        assert_eq!(percent_resident(45, 1), [100; 5]);
    }
}
