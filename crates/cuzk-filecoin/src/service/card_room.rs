//! How much of a card a key may take, beside WinningPoSt and other programs.

use cuzk_gpu::Prover;
use cuzk_gpu::internal::{CONTEXT_BYTES, Footprint};

use crate::{Config, Kind};

/// The bytes of each card that are left for WinningPoSt's key and working memory.
pub const FOR_EXPRESS: usize = 640 << 20;
/// The bytes of each card that the scheduler cannot give to keys: CUDA's own, and WinningPoSt's.
pub(super) const RESERVED_BYTES: u64 = (CONTEXT_BYTES + FOR_EXPRESS) as u64;

/// A card's memory at one moment.
#[derive(Clone, Copy)]
pub(super) struct CardRoom {
    /// The bytes that are free or are the prover's own working memory, as far as `vram_limit` allows.
    available: usize,
    /// The part of the configured headroom that `vram_limit` does not leave free anyway.
    headroom: usize,
    /// What WinningPoSt has not yet taken of [`FOR_EXPRESS`].
    express_unused: usize,
}

impl CardRoom {
    /// Measures a prover's card, of which WinningPoSt holds `express_bytes` already. Returns `None` on the CPU, or if
    /// the card has failed.
    pub(super) fn now(prover: &Prover, config: &Config, express_bytes: usize) -> Option<Self> {
        let available = prover.manager().room()?;
        let beyond_limit = (prover.free_card_bytes()? + prover.manager().working_bytes())
            .saturating_sub(available);
        Some(Self {
            available,
            headroom: (config.headroom as usize).saturating_sub(beyond_limit),
            express_unused: FOR_EXPRESS.saturating_sub(express_bytes),
        })
    }

    /// What a key leaves for other programs. A small key leaves no more than its own working memory.
    pub(super) fn headroom(self, footprint: Footprint) -> usize {
        self.headroom.min(footprint.working)
    }

    /// The bytes that a key and its proofs may take. If they could not run otherwise, they also get the headroom, and
    /// a WindowPoSt gets WinningPoSt's unused part too.
    pub(super) fn for_key(self, kind: Kind, footprint: Footprint) -> usize {
        let beside_express =
            self.available.saturating_sub(self.express_unused.min(footprint.working));
        let usual = beside_express.saturating_sub(self.headroom(footprint));
        match kind {
            Kind::WinningPost => self.available,
            Kind::WindowPost => usual.max(footprint.least.min(self.available)),
            Kind::PoRep | Kind::Snap => usual.max(footprint.least.min(beside_express)),
        }
    }

    /// The room that a key can count on later, once its circuit has taken `matrix_bytes`. It allows for the
    /// driver's rounding, and for kernels that it loads when they are first used.
    pub(super) fn expected(self, kind: Kind, footprint: Footprint, matrix_bytes: usize) -> usize {
        let available = self.available.saturating_sub(matrix_bytes + footprint.working / 512);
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
            CardRoom { available, headroom: 20, express_unused: 6 }.for_key(kind, footprint)
        };
        assert_eq!([230, 100, 83].map(|available| room(Kind::PoRep, available)), [204, 80, 77]);
        assert_eq!(
            [230, 100, 83].map(|available| room(Kind::WindowPost, available)),
            [204, 80, 80]
        );
    }
}
