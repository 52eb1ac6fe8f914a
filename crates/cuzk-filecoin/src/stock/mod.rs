//! The Filecoin crates' own circuits, behind one type.

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use cuzk_synth::CompiledCircuit;
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{DefaultPieceHasher, SectorShapeBase, SectorShapeSub8, SectorShapeTop2};
use serde::Serialize;
use serde::de::DeserializeOwned;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::parameter_cache::CacheableParameters;
use storage_proofs_porep::stacked::{Challenges, StackedCircuit, StackedCompound};
use storage_proofs_post::fallback::{FallbackPoStCircuit, FallbackPoStCompound};
use storage_proofs_update::{EmptySectorUpdateCircuit, EmptySectorUpdateCompound};

use crate::base::registry;
use crate::{CircuitId, Error, Kind};

/// Evaluates `$body` with `$tree` as the sector size's tree type. The stock `with_shape!` would compile
/// it for ten sizes, and not for three shapes.
macro_rules! with_tree {
    ($size:expr, $tree:ident => $body:expr) => {
        match $size {
            $crate::SectorSize::GiB32 => {
                type $tree = filecoin_proofs::SectorShapeSub8;
                $body
            }
            $crate::SectorSize::GiB64 => {
                type $tree = filecoin_proofs::SectorShapeTop2;
                $body
            }
            _ => {
                type $tree = filecoin_proofs::SectorShapeBase;
                $body
            }
        }
    };
}
pub(crate) use with_tree;

macro_rules! stock_circuits {
    ($($variant:ident($circuit:ty)),* $(,)?) => {
        enum Variants {
            $($variant(Box<$circuit>)),*
        }

        $(impl From<$circuit> for StockCircuit {
            fn from(circuit: $circuit) -> Self {
                Self(Variants::$variant(Box::new(circuit)))
            }
        })*

        impl Circuit<Scalar> for StockCircuit {
            fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
                match self.0 {
                    $(Variants::$variant(circuit) => Circuit::synthesize(*circuit, cs)),*
                }
            }
        }
    };
}

/// Any of Filecoin's circuits, with the stock gadgets.
#[expect(missing_debug_implementations, reason = "it is hidden from users")]
pub struct StockCircuit(Variants);

stock_circuits!(
    PoRepBase(StackedCircuit<SectorShapeBase, DefaultPieceHasher>),
    PoRepSub(StackedCircuit<SectorShapeSub8, DefaultPieceHasher>),
    PoRepTop(StackedCircuit<SectorShapeTop2, DefaultPieceHasher>),
    SnapBase(EmptySectorUpdateCircuit<SectorShapeBase>),
    SnapSub(EmptySectorUpdateCircuit<SectorShapeSub8>),
    SnapTop(EmptySectorUpdateCircuit<SectorShapeTop2>),
    PostBase(FallbackPoStCircuit<SectorShapeBase>),
    PostSub(FallbackPoStCircuit<SectorShapeSub8>),
    PostTop(FallbackPoStCircuit<SectorShapeTop2>),
);

/// Turns one of our vanilla proofs into the stock type with the same encoding.
pub(crate) fn transcode<T: DeserializeOwned>(ours: &impl Serialize) -> Result<T, Error> {
    bincode::serialize(ours).and_then(|bytes| bincode::deserialize(&bytes)).map_err(Error::internal)
}

/// What the names of a circuit's key files are made from.
pub(crate) fn key_identifier(circuit: CircuitId) -> Result<String, Error> {
    let current = registry::current(circuit);
    match circuit.kind {
        Kind::PoRep => registry::SEAL[current].circuit_identifier(),
        Kind::WindowPost | Kind::WinningPost => registry::POST[current].circuit_identifier(),
        // `RegisteredUpdateProof::circuit_identifier` gives PoRep's.
        Kind::Snap => with_tree!(circuit.size, Tree => {
            let params = storage_proofs_update::PublicParams::from_sector_size(circuit.size.bytes());
            Ok(EmptySectorUpdateCompound::<Tree>::cache_identifier(&params))
        }),
    }
    .map_err(Error::internal)
}

/// Records a circuit. PoRep and the PoSts are recorded with two challenges or sectors, and extended.
/// Snap's circuit refuses any other number of challenges than its own, so it is walked whole.
pub(crate) fn compile(circuit: CircuitId) -> Result<CompiledCircuit, Error> {
    let current = registry::current(circuit);
    with_tree!(circuit.size, Tree => match circuit.kind {
        Kind::PoRep => {
            let mut params = public_params::<Tree>(&registry::SEAL[current].as_v1_config()).map_err(Error::internal)?;
            let count = params.challenges.num_challenges_per_partition();
            params.challenges = Challenges::new_interactive(2);
            let sample = StackedCompound::<Tree, DefaultPieceHasher>::blank_circuit(&params);
            CompiledCircuit::record_repeated(StockCircuit::from(sample), 1, count)
        }
        Kind::WindowPost | Kind::WinningPost => {
            let mut params = registry::post_params(current)?;
            let count = std::mem::replace(&mut params.sector_count, 2);
            let sample = FallbackPoStCompound::<Tree>::blank_circuit(&params);
            CompiledCircuit::record_repeated(StockCircuit::from(sample), 2, count)
        }
        Kind::Snap => {
            let params = storage_proofs_update::PublicParams::from_sector_size(circuit.size.bytes());
            CompiledCircuit::record(StockCircuit::from(EmptySectorUpdateCircuit::<Tree>::blank(params)))
        }
    })
    .map_err(Error::internal)
}
