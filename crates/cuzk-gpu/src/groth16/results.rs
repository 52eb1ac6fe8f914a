//! The partial sums that a batch's MSMs leave on the card, and how the host finishes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use blstrs::Scalar;
use group::Group;

use super::plan::Plan;
use crate::Error;
use crate::driver::{Arena, Span, Stream};
use crate::key::Query;
use crate::math::curve::Curve;
use crate::math::windows::Windows;

/// Room for the partial sums of one MSM, with any windows.
const SUMS_PER_MSM: usize = 320;

/// What some partial sums mean.
#[derive(Clone)]
pub(super) enum PartialSums {
    /// They are the sums of these windows, interleaved for these proofs of the batch.
    Windows { windows: Windows, proofs: Range<usize> },
    /// They are the sums of these windows for one proof, whose scalars lacked a factor of `scale`.
    Scaled { windows: Windows, proof: usize, scale: Scalar },
    /// After a total, there is each proof's sum of the points whose variable is one.
    Ones,
}

impl PartialSums {
    /// The number of points that they have room for.
    fn len(&self) -> usize {
        match self {
            Self::Windows { proofs, .. } => proofs.len() * SUMS_PER_MSM,
            Self::Scaled { .. } | Self::Ones => SUMS_PER_MSM,
        }
    }
}

/// The partial sums of a batch's MSMs in one group.
pub(super) struct Results<'a, G: Curve> {
    sums: Span<'a, G::Curve>,
    /// Where each run of an MSM has its partial sums, and what they mean.
    msms: RefCell<Vec<(Range<usize>, Query, PartialSums)>>,
}

impl<'a, G: Curve> Results<'a, G> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let queries = plan.resident.keys().filter(|query| query.group() == G::GROUP).count();
        let shares = if Query::H.group() == G::GROUP { plan.h_shares as usize } else { 1 };
        // In each chunk, a query has an MSM for each proof, and one for all their ones.
        // Each further share of the MSM over H has its own partial sums too.
        let msms =
            queries * plan.chunk_count * (plan.proofs.len() + 1) + (shares - 1) * plan.proofs.len();
        Self { sums: arena.take(msms * SUMS_PER_MSM), msms: RefCell::default() }
    }

    /// The sums are fetched whole, and no MSM fills all of its room.
    pub(super) fn clear(&self, stream: &Stream) -> Result<(), Error> {
        stream.fill(self.sums, 0)
    }

    /// Room for one more run of an MSM.
    pub(super) fn next(&self, query: Query, meaning: PartialSums) -> Span<'a, G::Curve> {
        let mut msms = self.msms.borrow_mut();
        let first = msms.last().map_or(0, |(place, ..)| place.end);
        let place = first..first + meaning.len();
        msms.push((place.clone(), query, meaning));
        self.sums.slice(place)
    }

    pub(super) fn fetch(&self, stream: &Stream) -> Result<FetchedResults<G>, Error> {
        Ok(FetchedResults { sums: stream.fetch(self.sums)?, msms: self.msms.take() })
    }
}

/// [`Results`] on the host.
pub(super) struct FetchedResults<G: Curve> {
    sums: Vec<G::Curve>,
    msms: Vec<(Range<usize>, Query, PartialSums)>,
}

impl<G: Curve> FetchedResults<G> {
    /// One proof's sum of each query.
    pub(super) fn totals(&self, wanted: usize) -> BTreeMap<Query, G::Curve> {
        let mut totals = BTreeMap::new();
        for (place, query, meaning) in &self.msms {
            let sums = &self.sums[place.clone()];
            *totals.entry(*query).or_insert_with(G::Curve::identity) += match meaning {
                PartialSums::Windows { windows, proofs } if proofs.contains(&wanted) => {
                    let msm = wanted - proofs.start;
                    windows.combine_interleaved(sums, msm as u32, proofs.len() as u32)
                }
                PartialSums::Scaled { windows, proof, scale } if *proof == wanted => {
                    windows.combine(sums) * scale
                }
                PartialSums::Windows { .. } | PartialSums::Scaled { .. } => continue,
                PartialSums::Ones => sums[1 + wanted],
            };
        }
        totals
    }
}
