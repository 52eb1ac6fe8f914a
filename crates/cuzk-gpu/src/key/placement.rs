//! How much of each of a key's sections stays on a card. Forecasts and loads both decide it here.

use std::collections::BTreeMap;

use super::layout::KeyLayout;
use super::query::Query;

/// The working memory that a key's proofs want of a card, in bytes, whatever their witnesses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// For one proof at full speed.
    pub working: usize,
    /// The least that will do, with every section streaming.
    pub least: usize,
}

/// Where one query's points lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Decoded in host memory, for the CPU's MSM.
    Host,
    /// This many leading points stay on the card, and the others stream to it in each pass.
    Card { resident: usize },
}

/// Where each of a key's queries lies.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) places: BTreeMap<Query, Place>,
    /// The working memory that the key's proofs may take of a card.
    pub(crate) room: usize,
}

impl Placement {
    pub(crate) fn on_host(layout: &KeyLayout) -> Self {
        Self { places: layout.queries().map(|query| (query, Place::Host)).collect(), room: 0 }
    }

    /// Keeps as many points on the card as fit `for_points` of its `room` bytes.
    pub(crate) fn on_card(layout: &KeyLayout, mut room: usize, mut for_points: usize) -> Self {
        let mut counts = Vec::from_iter(layout.counts());
        counts.sort_by_key(|(query, _)| query.residency_rank());
        let mut places = BTreeMap::new();
        for (query, count) in counts {
            let point_bytes = query.group().point_bytes();
            let resident = count.min(for_points / point_bytes);
            places.insert(query, Place::Card { resident });
            room -= resident * point_bytes;
            for_points = if resident < count { 0 } else { for_points - resident * point_bytes };
        }
        Self { places, room }
    }

    /// For those of `queries` that a card sums, the number of their points that are on it.
    pub(crate) fn resident(&self, queries: impl Iterator<Item = Query>) -> BTreeMap<Query, usize> {
        let on_card = |query| match self.places[&query] {
            Place::Card { resident } => Some((query, resident)),
            Place::Host => None,
        };
        queries.filter_map(on_card).collect()
    }

    /// The bytes of the points that are decoded in host memory.
    pub(crate) fn host_bytes(&self, layout: &KeyLayout) -> usize {
        self.bytes(|query, place| if place == Place::Host { layout.count(query) } else { 0 })
    }

    /// The bytes that come from the host in each pass over the key.
    pub(crate) fn streamed_bytes(&self, layout: &KeyLayout) -> usize {
        self.bytes(|query, place| match place {
            Place::Host => 0,
            Place::Card { resident } => layout.count(query) - resident,
        })
    }

    fn bytes(&self, points: impl Fn(Query, Place) -> usize) -> usize {
        let each = self.places.iter();
        each.map(|(&query, &place)| points(query, place) * query.group().point_bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_stay_in_their_order_and_the_first_that_does_not_fit_stays_in_part() {
        let layout = KeyLayout::of_a_32gib_porep();
        let percent_resident = |gib: usize| {
            let placement = Placement::on_card(&layout, 80 << 30, gib << 30);
            let resident_bytes = layout.bytes() - placement.streamed_bytes(&layout);
            assert!(resident_bytes <= gib << 30);
            assert_eq!(placement.room + resident_bytes, 80 << 30);
            Query::ALL.map(|query| match placement.places[&query] {
                Place::Card { resident } => 100 * resident / layout.count(query),
                Place::Host => panic!("{query:?} is on the host"),
            })
        };
        assert_eq!(percent_resident(0), [0, 0, 0, 0, 0]);
        assert_eq!(percent_resident(6), [0, 51, 0, 0, 0]);
        assert_eq!(percent_resident(26), [0, 100, 100, 0, 46]);
        assert_eq!(percent_resident(40), [65, 100, 100, 100, 100]);
        assert_eq!(percent_resident(45), [100; 5]);
    }
}
