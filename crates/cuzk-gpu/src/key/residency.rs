//! Which sections of a key stay on a card, and which stream from the host.

use blstrs::{G1Affine, G2Affine};
use cuzk_synth::CompiledCircuit;

use crate::cuda::{Card, CardCircuit};
use crate::prover::Device;
use crate::{Error, Prover};

/// The card's memory that a key and its proofs want, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// H, L, A, and B in G1 and G2.
    sections: [usize; 5],
    /// The working memory for full speed.
    pub working: usize,
    /// The least that will do, with every section streaming.
    pub least: usize,
}

/// See [`Footprint::forecast`].
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// Whether any section would stream.
    pub streams: bool,
    /// The host memory that the prover would take, beside what the key streams from.
    pub on_host: usize,
}

impl Footprint {
    /// From the numbers of points in H, L, A and B.
    pub(crate) fn new(counts: [usize; 4]) -> Self {
        let ([h, l, a, b], n, aux) =
            (counts.map(|count| count * size_of::<G1Affine>()), counts[0] + 1, counts[1]);
        // Three vectors, half a vector of roots and a dense witness, and a margin for the MSMs of small circuits.
        let working = 112 * n + 32 * aux + (1024 * n + (8 << 20)).min(1 << 30);
        // One vector, another or a dense witness, an eighth of a vector of roots, and small buffers.
        let least = working.min(37 * n + 32 * n.max(aux) + (64 << 20));
        Self { sections: [h, l, a, b, counts[3] * size_of::<G2Affine>()], working, least }
    }

    /// That of a key for `circuit`.
    pub fn of(circuit: &CompiledCircuit) -> Self {
        let (shape, used) = (circuit.shape(), circuit.densities());
        let in_b = used.b_inputs.count_ones() + used.b_aux.count_ones();
        Self::new([shape.domain() - 1, shape.aux, shape.inputs + used.a_aux.count_ones(), in_b])
    }

    /// What `circuit` itself takes of a card, beside its key.
    pub fn matrices(circuit: &CompiledCircuit) -> usize {
        CardCircuit::bytes_for(circuit)
    }

    /// All of the key's points.
    pub fn points(&self) -> usize {
        self.sections.iter().sum()
    }

    /// What would become of the key if a card had `room` bytes for it and its proofs.
    pub fn forecast(&self, prover: &Prover, room: usize) -> Forecast {
        let Device::Card(card) = &prover.device else {
            return Forecast { streams: false, on_host: self.points() };
        };
        let (stays, room) = self.on(card, room);
        let quotient_vector = if room < self.working { self.sections[0] / 3 } else { 0 };
        let in_g2 = if prover.side.is_some() { self.sections[4] } else { 0 };
        Forecast { streams: stays.contains(&false), on_host: quotient_vector + in_g2 }
    }

    /// Which sections stay on the prover's device, and the working memory that they leave.
    pub(super) fn place(
        &self,
        prover: &Prover,
        keep_free: usize,
    ) -> Result<([bool; 5], usize), Error> {
        let Device::Card(card) = &prover.device else { return Ok(([true; 5], usize::MAX)) };
        let (needed, available) = (self.least + keep_free, card.room()?);
        if available < needed {
            return Err(Error::CardMemory { needed, available });
        }
        let (stays, room) = self.on(card, available - keep_free);
        if card.working_bytes() > room {
            card.free_working_memory();
        }
        Ok((stays, room))
    }

    fn on(&self, card: &Card, room: usize) -> ([bool; 5], usize) {
        if card.context().tuning.stream_keys { ([false; 5], room) } else { self.within(room) }
    }

    /// H comes last, since its own MSM takes longer than its transfer.
    fn within(&self, mut room: usize) -> ([bool; 5], usize) {
        let mut stays = [false; 5];
        for section in [1, 2, 4, 3, 0] {
            stays[section] = self.working + self.sections[section] <= room;
            room -= if stays[section] { self.sections[section] } else { 0 };
        }
        (stays, room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_32gib_porep_key_keeps_what_each_size_of_card_has_room_for() {
        let porep = Footprint::new([(1 << 27) - 1, 130_169_893, 129_753_292, 33_100_000]);
        let staying = |gib: usize| {
            let (stays, room) = porep.within(gib << 30);
            assert!(room >= porep.working.min(gib << 30));
            String::from_iter(
                "HLA12".chars().zip(stays).filter_map(|(name, stays)| stays.then_some(name)),
            )
        };
        assert_eq!(
            [9, 14, 22, 30, 46, 62, 78].map(staying),
            ["", "", "1", "12", "LA1", "LA12", "HLA12"]
        );
        assert!(porep.least < 9 << 30);
    }
}
