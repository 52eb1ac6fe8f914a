//! The partial sums that a batch's MSMs leave on the card, and how the host finishes them.

use std::cell::RefCell;

use group::Group;

use super::memory::{Arena, Span};
use super::stream::Stream;
use crate::Error;
use crate::curve::Curve;
use crate::windows::Windows;

/// Room for the partial sums of one MSM, with any windows.
const SUMS_PER_MSM: usize = 320;

/// A section of the key.
#[derive(Clone, Copy)]
pub(super) enum Query {
    H,
    L,
    A,
    B,
}

/// What the partial sums of one MSM are.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// Those of these windows, for one proof of the batch.
    Windows(Windows, usize),
    /// A total, and then each proof's sum of the points whose variable is one.
    Ones,
}

pub(super) struct Results<'a, G: Curve> {
    sums: Span<'a, G::Curve>,
    shares: RefCell<Vec<(Query, Share)>>,
}

impl<'a, G: Curve> Results<'a, G> {
    pub(super) fn new(arena: &mut Arena<'a>, msms: usize) -> Self {
        Self { sums: arena.take(msms * SUMS_PER_MSM), shares: RefCell::default() }
    }

    /// The sums are fetched whole, and no MSM fills all of its room.
    pub(super) fn clear(&self, stream: &Stream) -> Result<(), Error> {
        stream.fill(self.sums, 0)
    }

    /// Room for one more MSM.
    pub(super) fn next(&self, query: Query, share: Share) -> Span<'a, G::Curve> {
        let mut shares = self.shares.borrow_mut();
        shares.push((query, share));
        self.sums.first(shares.len() * SUMS_PER_MSM).skip((shares.len() - 1) * SUMS_PER_MSM)
    }

    pub(super) fn fetch(&self, stream: &Stream) -> Result<Fetched<G>, Error> {
        Ok(Fetched { sums: stream.fetch(self.sums)?, shares: self.shares.take() })
    }
}

/// [`Results`] on the host.
pub(super) struct Fetched<G: Curve> {
    sums: Vec<G::Curve>,
    shares: Vec<(Query, Share)>,
}

impl<G: Curve> Fetched<G> {
    /// For each of `count` proofs, the sum of each [`Query`].
    pub(super) fn totals(&self, count: usize) -> Vec<[G::Curve; 4]> {
        let mut totals = vec![[G::Curve::identity(); 4]; count];
        for (&(query, share), sums) in self.shares.iter().zip(self.sums.chunks(SUMS_PER_MSM)) {
            match share {
                Share::Windows(windows, owner) => {
                    totals[owner][query as usize] += windows.combine(sums)
                }
                Share::Ones => {
                    totals
                        .iter_mut()
                        .zip(&sums[1..])
                        .for_each(|(own, sum)| own[query as usize] += sum);
                }
            }
        }
        totals
    }
}
