//! The partial sums that a batch's MSMs leave on the card, and how the host finishes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::{self, JoinHandle};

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
/// The card has room for the partial sums of no more MSMs than this. A long batch in many chunks has thousands.
const MOST_MSMS: usize = 256;

/// One proof's sum of each query.
type Totals<G> = BTreeMap<Query, <G as group::prime::PrimeCurveAffine>::Curve>;

/// What some partial sums mean.
#[derive(Clone)]
pub(super) enum PartialSums {
    /// They are the sums of these windows, interleaved for these proofs of the batch. The last may be past its end.
    Windows { windows: Windows, proofs: Range<usize> },
    /// They are the sums of these windows for one proof, whose scalars lacked a factor of `scale`.
    Scaled { windows: Windows, proof: usize, scale: Scalar },
    /// After a total, there is each of these proofs' sum of the points whose variable is one.
    Ones { proofs: Range<usize> },
}

impl PartialSums {
    /// The number of points that they have room for.
    fn len(&self) -> usize {
        match self {
            Self::Windows { proofs, .. } => proofs.len() * SUMS_PER_MSM,
            Self::Scaled { .. } | Self::Ones { .. } => SUMS_PER_MSM,
        }
    }
}

/// The partial sums of a batch's MSMs in one group.
pub(super) struct Results<'a, G: Curve> {
    proofs: usize,
    sums: Span<'a, G::Curve>,
    /// Where each run of an MSM has its partial sums, and what they mean.
    msms: RefCell<Vec<(Range<usize>, Query, PartialSums)>>,
    /// Whenever `sums` has been full, a thread that makes each proof's totals of what it had.
    earlier: RefCell<Vec<JoinHandle<Vec<Totals<G>>>>>,
}

impl<'a, G: Curve> Results<'a, G> {
    pub(super) fn new(arena: &mut Arena<'a>, plan: Plan<'_>) -> Self {
        let queries = plan.resident.keys().filter(|query| query.group() == G::GROUP).count();
        let shares = if Query::H.group() == G::GROUP { plan.h_shares as usize } else { 1 };
        let proofs = plan.proofs.len();
        // In each chunk, a query has an MSM for each proof, and one for all their ones.
        // Each further share of the MSM over H has its own partial sums too.
        let msms = queries * plan.chunk_count * (proofs + 1) + (shares - 1) * proofs;
        let sums = arena.take(msms.min(MOST_MSMS) * SUMS_PER_MSM);
        Self { proofs, sums, msms: RefCell::default(), earlier: RefCell::default() }
    }

    /// The sums are fetched whole, and no MSM fills all of its room.
    pub(super) fn clear(&self, stream: &Stream) -> Result<(), Error> {
        stream.fill(self.sums, 0)
    }

    /// Room for one more run of an MSM. Every kernel of the earlier runs must be queued on `stream`.
    pub(super) fn next(
        &self,
        stream: &Stream,
        query: Query,
        meaning: PartialSums,
    ) -> Result<Span<'a, G::Curve>, Error> {
        let end = || self.msms.borrow().last().map_or(0, |(place, ..)| place.end);
        if end() + meaning.len() > self.sums.len() {
            let (fetched, proofs) = (self.fetch_latest(stream)?, 0..self.proofs);
            self.clear(stream)?;
            let total = move || proofs.map(|proof| fetched.totals(proof)).collect();
            let thread = thread::Builder::new().name("cuzk-totals".into()).spawn(total);
            self.earlier.borrow_mut().push(thread.map_err(Error::Thread)?);
        }
        let place = end()..end() + meaning.len();
        self.msms.borrow_mut().push((place.clone(), query, meaning));
        Ok(self.sums.slice(place))
    }

    fn fetch_latest(&self, stream: &Stream) -> Result<FetchedResults<G>, Error> {
        let (sums, msms) = (stream.fetch(self.sums)?, self.msms.take());
        Ok(FetchedResults { sums, msms, earlier: Vec::new() })
    }

    /// Fetches the partial sums. The function that it returns waits for the totals of any earlier ones, and needs no card.
    pub(super) fn fetch(
        &self,
        stream: &Stream,
    ) -> Result<impl FnOnce() -> FetchedResults<G> + use<G>, Error> {
        let (latest, threads) = (self.fetch_latest(stream)?, self.earlier.take());
        let join = |thread: JoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Ok(move || FetchedResults { earlier: threads.into_iter().map(join).collect(), ..latest })
    }
}

/// [`Results`] on the host.
pub(super) struct FetchedResults<G: Curve> {
    sums: Vec<G::Curve>,
    msms: Vec<(Range<usize>, Query, PartialSums)>,
    earlier: Vec<Vec<Totals<G>>>,
}

impl<G: Curve> FetchedResults<G> {
    /// One proof's sum of each query that it has had an MSM over.
    pub(super) fn totals(&self, wanted: usize) -> Totals<G> {
        let latest = self.msms.iter().filter_map(|(place, query, meaning)| {
            let sums = &self.sums[place.clone()];
            let sum = match meaning {
                PartialSums::Windows { windows, proofs } if proofs.contains(&wanted) => {
                    let msm = wanted - proofs.start;
                    windows.combine_interleaved(sums, msm as u32, proofs.len() as u32)
                }
                PartialSums::Scaled { windows, proof, scale } if *proof == wanted => {
                    windows.combine(sums) * scale
                }
                PartialSums::Ones { proofs } if proofs.contains(&wanted) => {
                    sums[1 + wanted - proofs.start]
                }
                _ => return None,
            };
            Some((*query, sum))
        });
        let mut totals = BTreeMap::new();
        let earlier = self.earlier.iter().flat_map(|totals| totals[wanted].clone());
        for (query, sum) in earlier.chain(latest) {
            *totals.entry(query).or_insert_with(G::Curve::identity) += sum;
        }
        totals
    }
}
