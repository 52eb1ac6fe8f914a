//! Divides a card's memory between a key's points and its batches, and makes the plans that those will try.

use std::time::Duration;

use super::{Planner, ROUNDING_BYTES, lay_out, pending};
use crate::base::threads::map_in_parallel;
use crate::groth16::candidates::{batch_lens, candidates, suits, variants};
use crate::groth16::chunks::ColumnCuts;
use crate::groth16::estimate::{Estimate, estimate};
use crate::groth16::plan::{LARGEST_BATCH, Plan, Rows, ThirdVector};
use crate::key::{Footprint, KeyLayout, Place, Placement, PlanAhead, Query, Workload};

/// Other cards and programs want the link too. So a placement is charged this part of the time for which it uses the
/// link, even where the kernels hide that time.
const COST_OF_TRAFFIC: f64 = 0.125;

/// The proofs of a workload's full batch.
fn rows_of(workload: &Workload<'_>) -> Vec<Rows> {
    let rows = if workload.is_compiled { Rows::Evaluated } else { Rows::Uploaded };
    vec![rows; workload.batch_size.clamp(1, LARGEST_BATCH)]
}

impl Planner {
    /// Gives a `placement` the plans for a workload's batches.
    fn plan_ahead(&self, layout: &KeyLayout, placement: &mut Placement, workload: &Workload<'_>) {
        let proofs = rows_of(workload);
        let cuts = ColumnCuts::expected(layout, workload, proofs.len());
        let resident = placement.resident(layout.queries());
        let largest = self.largest(layout, &resident, &proofs, &cuts);
        placement.batch_size = proofs.len();
        placement.plans = self.plans_worth_trying(largest, placement);
        if placement.streamed_bytes(layout) > 0 {
            placement.computing = self.computing(largest, placement);
        }
    }

    /// For `largest`'s batch, half of it and so on, the plans than which no other is both quicker and smaller. The smaller
    /// ones serve if a batch's witnesses are less even than expected, or another program takes some of the room.
    fn plans_worth_trying(&self, largest: Plan<'_>, placement: &Placement) -> Vec<PlanAhead> {
        let proofs = largest.proofs;
        let mut batches = Vec::from_iter(batch_lens(proofs.len()).map(|len| (largest, len)));
        if proofs == [Rows::Evaluated] {
            batches.push((pending(largest), 1));
        }
        if batches.iter().all(|&(largest, _)| self.as_it_is(largest, placement.room).is_some()) {
            return Vec::new();
        }
        let mut kept = Vec::new();
        for (largest, len) in batches {
            // Real witnesses may also need a little less than the expected ones.
            let mut smallest = placement.room + placement.room / 16;
            let judged = self.judge(variants(largest, len, &self.tuning.plans), placement);
            for (seconds, (plan, memory)) in judged {
                if memory.bytes() < smallest {
                    smallest = memory.bytes();
                    let (is_witness_pending, choices) = (plan.is_witness_pending, plan.choices());
                    kept.push((seconds, PlanAhead { proofs: len, is_witness_pending, choices }));
                }
            }
        }
        kept.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        kept.into_iter().map(|(_, ahead)| ahead).collect()
    }

    /// About how long the card computes for each proof of `largest`'s batch, or zero if that has no plan.
    fn computing(&self, largest: Plan<'_>, placement: &Placement) -> Duration {
        self.within(largest, placement.room, placement).map_or(Duration::ZERO, |(plan, _)| {
            let Estimate { seconds, waiting } = estimate(plan, &lay_out(plan).1, self.speeds(None));
            Duration::from_secs_f64((seconds - waiting) / plan.proofs.len() as f64)
        })
    }

    /// The working memory of the densest proof, with the whole key on the card.
    fn full_speed_bytes(&self, layout: &KeyLayout) -> usize {
        let resident = layout.counts().collect();
        let cuts = ColumnCuts::densest(layout);
        lay_out(self.largest(layout, &resident, &[Rows::Evaluated], &cuts)).0.bytes()
    }

    pub(in crate::groth16) fn footprint(&self, layout: &KeyLayout) -> Footprint {
        let nothing_resident = layout.queries().map(|query| (query, 0)).collect();
        let cuts = ColumnCuts::densest(layout);
        let streaming = self.largest(layout, &nothing_resident, &[Rows::Uploaded], &cuts);
        let plans = candidates(streaming, &self.tuning.plans).into_iter();
        let least = plans.map(|plan| lay_out(plan).0.bytes()).min().unwrap_or(0) + ROUNDING_BYTES;
        Footprint { working: least.max(self.full_speed_bytes(layout) + ROUNDING_BYTES), least }
    }

    /// Where a key lies on a card that has `room` bytes for it and its proofs. Without a `workload`, points stay
    /// on the card as far as they leave the working memory of any proof whole.
    pub(in crate::groth16) fn place(
        &self,
        layout: &KeyLayout,
        room: usize,
        workload: Option<&Workload<'_>>,
    ) -> Placement {
        let footprint = self.footprint(layout);
        let on_card = match self.tuning.b_g2_on_cpu {
            true => &layout.clone().without(Query::BG2),
            false => layout,
        };
        let for_points = match self.tuning.stream_keys {
            true => 0,
            false => room.saturating_sub(footprint.working),
        };
        let cautious = Placement::on_card(on_card, room, for_points, 1);
        let mut placement = match workload {
            Some(workload) if cautious.streamed_bytes(on_card) > 0 => {
                self.place_for(on_card, room, footprint, workload)
            }
            Some(_) | None => cautious,
        };
        if self.tuning.b_g2_on_cpu {
            placement.places.insert(Query::BG2, Place::Host);
        }
        match workload {
            Some(workload) => self.plan_ahead(layout, &mut placement, workload),
            None => placement.has_vector_on_host = true,
        }
        placement
    }

    /// The placement with which a `workload` is quickest. Each plan leaves the rest of the room to points.
    fn place_for(
        &self,
        layout: &KeyLayout,
        room: usize,
        footprint: Footprint,
        workload: &Workload<'_>,
    ) -> Placement {
        let proofs = rows_of(workload);
        let cuts = ColumnCuts::expected(layout, workload, proofs.len());
        let nothing_resident = layout.queries().map(|query| (query, 0)).collect();
        let largest = self.largest(layout, &nothing_resident, &proofs, &cuts);
        let keeps_points = !self.tuning.stream_keys && !workload.is_one_batch;
        let mut plans = candidates(largest, &self.tuning.plans);
        plans.retain(|&plan| suits(plan, workload.may_use_host, workload.disk));
        let placed = map_in_parallel(&plans, |&plan| {
            let passes_over_h = plan.proofs.len().div_ceil(plan.round_len);
            let beside = |bytes: usize| {
                // Real witnesses are not as even as the expected one.
                let working = footprint.least.max(bytes + bytes / 64 + ROUNDING_BYTES);
                let spare = room.checked_sub(working)?;
                let for_points = if keeps_points { spare } else { 0 };
                Some(Placement::on_card(layout, room, for_points, passes_over_h))
            };
            // Resident points of H are in longer chunks, whose MSMs may take some of the room back.
            let streaming = lay_out(plan).0.bytes();
            let most_resident = beside(streaming)?.resident(layout.queries());
            let with_resident = lay_out(Plan { resident: &most_resident, ..plan }).0.bytes();
            let mut placement = beside(streaming.max(with_resident))?;
            placement.disk = workload.disk;
            placement.has_vector_on_host = plan.third_vector == ThirdVector::OnHost;
            let resident = placement.resident(layout.queries());
            let plan = Plan { resident: &resident, ..plan };
            let traffic = placement.traffic(layout, passes_over_h) / plan.proofs.len();
            let courtesy = traffic as f64 / self.link_speed as f64 * COST_OF_TRAFFIC;
            Some((self.time(plan, &lay_out(plan).1, workload.disk) + courtesy, placement))
        });
        let quickest = placed.flatten().min_by(|(one, _), (other, _)| one.total_cmp(other));
        let fallback = || {
            let placement = Placement::on_card(layout, room, 0, 1);
            Placement { disk: workload.disk, has_vector_on_host: true, ..placement }
        };
        quickest.map_or_else(fallback, |(_, placement)| placement)
    }
}
