//! The chain's numbers for proof types. They come in runs of five, one for each sector size.

use std::ops::Range;

use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};
use filecoin_proofs::{PoStType, SectorShapeBase};
use filecoin_proofs_api::RegisteredPoStProof::{self, *};
use filecoin_proofs_api::RegisteredSealProof::{self, *};
use filecoin_proofs_api::RegisteredUpdateProof as Update;
use storage_proofs_post::fallback::PublicParams;

use crate::base::error::require;
use crate::{CircuitId, Error, Kind, SectorSize};

pub(crate) const SEAL: [RegisteredSealProof; 20] = [
    StackedDrg2KiBV1,
    StackedDrg8MiBV1,
    StackedDrg512MiBV1,
    StackedDrg32GiBV1,
    StackedDrg64GiBV1,
    StackedDrg2KiBV1_1,
    StackedDrg8MiBV1_1,
    StackedDrg512MiBV1_1,
    StackedDrg32GiBV1_1,
    StackedDrg64GiBV1_1,
    StackedDrg2KiBV1_1_Feat_SyntheticPoRep,
    StackedDrg8MiBV1_1_Feat_SyntheticPoRep,
    StackedDrg512MiBV1_1_Feat_SyntheticPoRep,
    StackedDrg32GiBV1_1_Feat_SyntheticPoRep,
    StackedDrg64GiBV1_1_Feat_SyntheticPoRep,
    StackedDrg2KiBV1_2_Feat_NonInteractivePoRep,
    StackedDrg8MiBV1_2_Feat_NonInteractivePoRep,
    StackedDrg512MiBV1_2_Feat_NonInteractivePoRep,
    StackedDrg32GiBV1_2_Feat_NonInteractivePoRep,
    StackedDrg64GiBV1_2_Feat_NonInteractivePoRep,
];

pub(crate) const POST: [RegisteredPoStProof; 15] = [
    StackedDrgWinning2KiBV1,
    StackedDrgWinning8MiBV1,
    StackedDrgWinning512MiBV1,
    StackedDrgWinning32GiBV1,
    StackedDrgWinning64GiBV1,
    StackedDrgWindow2KiBV1,
    StackedDrgWindow8MiBV1,
    StackedDrgWindow512MiBV1,
    StackedDrgWindow32GiBV1,
    StackedDrgWindow64GiBV1,
    StackedDrgWindow2KiBV1_2,
    StackedDrgWindow8MiBV1_2,
    StackedDrgWindow512MiBV1_2,
    StackedDrgWindow32GiBV1_2,
    StackedDrgWindow64GiBV1_2,
];

pub(crate) const UPDATE: [Update; 5] = [
    Update::StackedDrg2KiBV1,
    Update::StackedDrg8MiBV1,
    Update::StackedDrg512MiBV1,
    Update::StackedDrg32GiBV1,
    Update::StackedDrg64GiBV1,
];

/// The chain's number for a proof type in one of the tables above. One that is not there gets a number that no kind has.
pub(crate) fn number_of<T: PartialEq>(table: &[T], proof_type: T) -> u64 {
    table.iter().position(|known| *known == proof_type).map_or(u64::MAX, |number| number as u64)
}

/// The chain's number for a PoSt's proof type.
pub fn post_number(proof_type: RegisteredPoStProof) -> u64 {
    number_of(&POST, proof_type)
}

/// The chain's number for a SnapDeals proof type.
pub fn update_number(proof_type: Update) -> u64 {
    number_of(&UPDATE, proof_type)
}

fn numbers(kind: Kind) -> Range<u64> {
    match kind {
        Kind::PoRep => 0..20,
        Kind::Snap | Kind::WinningPost => 0..5,
        Kind::WindowPost => 5..15,
    }
}

/// Also checks that `number` is an index into the kind's table above.
pub(crate) fn sector_size(kind: Kind, number: u64) -> Result<SectorSize, Error> {
    let known = numbers(kind);
    require!(
        known.contains(&number),
        "registered_proof {number} is unknown for {kind}, whose numbers are {} to {}",
        known.start,
        known.end - 1
    );
    Ok(SectorSize::ALL[number as usize % 5])
}

/// The proof type that the network uses today for a circuit.
pub(crate) fn current(circuit: CircuitId) -> usize {
    let first = match circuit.kind {
        Kind::PoRep => 5,
        Kind::Snap | Kind::WinningPost => 0,
        Kind::WindowPost => 10,
    };
    first + circuit.size as usize
}

/// The circuit's dimensions for a proof type that [`sector_size`] has accepted.
pub(crate) fn post_params(registered_proof: usize) -> Result<PublicParams, Error> {
    let config = POST[registered_proof].as_v1_config();
    // The tree's type plays no part in these.
    match config.typ {
        PoStType::Window => window_post_public_params::<SectorShapeBase>(&config),
        PoStType::Winning => winning_post_public_params::<SectorShapeBase>(&config),
    }
    .map_err(Error::internal)
}

#[cfg(test)]
mod tests {
    use storage_proofs_core::parameter_cache::get_parameter_data;

    use super::*;
    use crate::stock::key_identifier;

    #[test]
    fn every_registered_proof_maps_to_its_size_and_its_published_key() {
        for kind in Kind::ALL {
            for number in numbers(kind) {
                let size = sector_size(kind, number).unwrap();
                let ours = key_identifier(CircuitId { kind, size }).unwrap();
                assert_eq!(get_parameter_data(&ours).unwrap().sector_size, size.bytes());
                match (kind, number as usize) {
                    (Kind::PoRep, index) => {
                        assert_eq!(ours, SEAL[index].circuit_identifier().unwrap())
                    }
                    (Kind::Snap, index) => {
                        assert_eq!(u64::from(UPDATE[index].sector_size()), size.bytes());
                        assert!(ours.starts_with("empty-sector-update-merkletree"), "{ours}");
                    }
                    (_, index) => assert_eq!(ours, POST[index].circuit_identifier().unwrap()),
                }
            }
        }
    }
}
