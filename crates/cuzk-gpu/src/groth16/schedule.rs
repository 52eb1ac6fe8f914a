//! The order of a batch's MSMs, by which the link works while the card computes.

use std::ops::Range;

use super::chunks::ColumnChunk;
use super::plan::{Plan, StepId, WitnessPass};
use crate::key::Query;

/// The MSMs over one chunk of a query's points.
#[derive(Clone)]
pub(super) struct Step<'a> {
    pub(super) query: Query,
    pub(super) points: Range<usize>,
    /// The number of `points`, counting the last one of H that a ceremony's key lacks.
    pub(super) full_len: usize,
    /// The part of `points` that is not on the card.
    pub(super) streamed: Range<usize>,
    /// How many steps share the windows of the MSM over `points`.
    pub(super) shares: u32,
    /// The index of this step among those that share the windows.
    pub(super) share: u32,
    /// The variables that the points are for. H has none.
    pub(super) columns: Option<ColumnChunk<'a>>,
    /// Whether it needs anything from the host: points, or slices of the witnesses.
    pub(super) is_fed: bool,
}

impl<'a> Step<'a> {
    fn new(
        plan: Plan<'_>,
        query: Query,
        points: Range<usize>,
        columns: Option<ColumnChunk<'a>>,
    ) -> Self {
        let full_len = points.len();
        let count = plan.layout.count(query);
        let points = points.start.min(count)..points.end.min(count);
        let streamed = plan.resident[&query].clamp(points.start, points.end)..points.end;
        let is_fed = !streamed.is_empty() || (columns.is_some() && plan.slices_witnesses());
        Self { query, points, full_len, streamed, shares: 1, share: 0, columns, is_fed }
    }

    /// A step over H has none.
    pub(super) fn id(&self) -> Option<StepId> {
        self.columns.map(|chunk| (self.query, chunk.words().start, chunk.words().end - 1))
    }

    pub(super) fn streams(&self) -> bool {
        !self.streamed.is_empty()
    }
}

/// Some proofs' quotients, and then some steps. A step over H is for those proofs, and any other step is for the
/// whole batch.
pub(super) struct Round<'a> {
    pub(super) proofs: Range<usize>,
    pub(super) steps: Vec<Step<'a>>,
}

/// Each proof that needs a quotient is in one round, with a whole pass over H. The rounds together make one pass over
/// the other queries, but for the steps that are kept.
pub(super) fn rounds(plan: Plan<'_>) -> Vec<Round<'_>> {
    let mut over_witnesses = witness_steps(plan);
    over_witnesses.retain(|step| step.id().is_none_or(|id| !plan.kept_steps.contains(&id)));
    let (streamed_h, resident_h): (Vec<_>, Vec<_>) = h_steps(plan).partition(Step::streams);
    let count = plan.quotients().div_ceil(plan.round_len);
    let mut rounds = Vec::new();
    let mut to_spread = &over_witnesses[..];
    if plan.witness_pass != WitnessPass::Spread || count == 0 {
        rounds.push(Round { proofs: 0..0, steps: over_witnesses.clone() });
        to_spread = &[];
    }
    for index in 0..count {
        let own = to_spread.len() * index / count..to_spread.len() * (index + 1) / count;
        // The long steps over resident points hide the others' transfers. One of them comes first, unless the
        // quotients have done that job.
        let resident_offset = if plan.prefetches { 1.0 } else { 0.0 };
        let lists =
            [(&resident_h[..], resident_offset), (&streamed_h, 0.5), (&to_spread[own], 0.5)];
        let first = index * plan.round_len;
        let proofs = first..plan.quotients().min(first + plan.round_len);
        rounds.push(Round { proofs, steps: interleave(lists) });
    }
    rounds
}

/// Merges lists evenly. A list's offset, from 0 to 1, says how late each of its steps comes in its own stretch.
fn interleave<'a>(lists: [(&[Step<'a>], f32); 3]) -> Vec<Step<'a>> {
    let mut placed = Vec::new();
    for (list, offset) in lists {
        let position = |index| (index as f32 + offset) / list.len() as f32;
        placed.extend(list.iter().enumerate().map(|(index, step)| (position(index), step)));
    }
    placed.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    placed.into_iter().map(|(_, step)| step.clone()).collect()
}

/// The queries take turns, so that any run of these steps has about the same bytes and the same work.
pub(super) fn witness_steps(plan: Plan<'_>) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for chunk in plan.column_chunks() {
        for (query, columns) in plan.witness_queries() {
            steps.push(Step::new(plan, query, chunk.points(columns), Some(chunk)));
        }
    }
    steps
}

/// Resident points need no buffer, so their chunks can be longer than those that stream. With a ceremony's key, each
/// chunk starts at a multiple of its length, which is a power of two.
pub(super) fn h_steps(plan: Plan<'_>) -> impl Iterator<Item = Step<'_>> {
    let domain = plan.layout.domain;
    let resident = match plan.resident[&Query::H] {
        all if all == plan.layout.count(Query::H) => domain,
        some => some,
    };
    let shortest = domain.div_ceil(plan.chunk_count);
    let longest = if plan.cuts_resident_h { shortest } else { domain };
    let mut first = 0;
    let chunks = std::iter::from_fn(move || {
        let len = resident.saturating_sub(first).clamp(shortest, longest);
        let points = first..first + if plan.layout.is_derived() { len } else { 1 << len.ilog2() };
        first = points.end;
        (points.start < domain).then(|| Step::new(plan, Query::H, points, None))
    });
    chunks.flat_map(move |step| {
        let shares = if step.streams() { 1 } else { plan.h_shares };
        (0..shares).map(move |share| Step { shares, share, ..step.clone() })
    })
}
