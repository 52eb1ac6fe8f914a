//! How much of a card a key may take, beside WinningPoSt and other programs.

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{CONTEXT_BYTES, Footprint};

use crate::{Config, Kind};

/// Of a card, this is left for WinningPoSt's key and working memory.
pub const FOR_EXPRESS: usize = 640 << 20;
/// What the scheduler cannot give to keys.
pub(super) const RESERVED_BYTES: u64 = (CONTEXT_BYTES + FOR_EXPRESS) as u64;

/// A card's memory at one moment.
#[derive(Clone, Copy)]
pub(super) struct CardRoom {
    /// What is free and within the limit, with the prover's own working memory.
    available: usize,
    /// The part of the configured headroom that the limit does not leave free anyway.
    headroom: usize,
    /// What WinningPoSt has not yet taken of its part.
    for_express: usize,
}

impl CardRoom {
    /// WinningPoSt holds `express_bytes` already. It is `None` on the CPU, or if the card has failed.
    pub(super) fn now(prover: &Prover, config: &Config, express_bytes: usize) -> Option<Self> {
        let available = prover.room()?;
        let beyond_limit =
            (prover.free_card_bytes()? + prover.working_bytes()).saturating_sub(available);
        Some(Self {
            available,
            headroom: (config.headroom as usize).saturating_sub(beyond_limit),
            for_express: FOR_EXPRESS.saturating_sub(express_bytes),
        })
    }

    /// What a key leaves for other programs. A small key leaves no more than its own working memory.
    pub(super) fn headroom(self, footprint: Footprint) -> usize {
        self.headroom.min(footprint.working)
    }

    /// The room for a key and its proofs. The headroom gives way to the least that they need, and for a WindowPoSt so
    /// does WinningPoSt's unused part.
    pub(super) fn for_key(self, kind: Kind, footprint: Footprint) -> usize {
        let beside_express = self.available.saturating_sub(self.for_express.min(footprint.working));
        let usual = beside_express.saturating_sub(self.headroom(footprint));
        match kind {
            Kind::WinningPost => self.available,
            Kind::WindowPost => usual.max(footprint.least.min(self.available)),
            Kind::PoRep | Kind::Snap => usual.max(footprint.least.min(beside_express)),
        }
    }

    /// The room that a key can count on later, once its circuit has taken `matrices` bytes. It allows for the
    /// driver's rounding, and for kernels that it loads when they are first used.
    pub(super) fn expected(self, kind: Kind, footprint: Footprint, matrices: usize) -> usize {
        let available = self.available.saturating_sub(matrices + footprint.working / 512);
        Self { available, ..self }.for_key(kind, footprint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headroom_is_left_unless_a_key_could_not_prove_without_it() {
        let footprint = Footprint { working: 180, least: 80 };
        let room = |kind, available| {
            CardRoom { available, headroom: 20, for_express: 6 }.for_key(kind, footprint)
        };
        assert_eq!([230, 100, 83].map(|available| room(Kind::PoRep, available)), [204, 80, 77]);
        assert_eq!(
            [230, 100, 83].map(|available| room(Kind::WindowPost, available)),
            [204, 80, 80]
        );
    }
}
