//! What a proof is computed from, on either route.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use cuzk_synth::{CompiledCircuit, Densities, Witness};

use crate::Error;
use crate::driver::{Buffer, Context, Stream};
use crate::kernels::CardMatrices;
use crate::key::{Columns, Key, KeyLayout, Masks};
use crate::proof::assignment::Assignment;

/// A compiled circuit that is ready on a prover's device.
pub struct LoadedCircuit {
    compiled: Arc<CompiledCircuit>,
    /// The layout of the key that a ceremony makes for the circuit. It is kept, since each proof's key is checked
    /// against it and it is slow to count.
    pub(crate) layout: KeyLayout,
    on_card: Option<CardCircuit>,
    /// For each set of columns, how many of them lie before each place at which a card may cut a batch.
    pub(crate) ranks: OnceLock<BTreeMap<Columns, Vec<usize>>>,
}

/// What a card holds of a circuit.
pub(crate) struct CardCircuit {
    pub(crate) matrices: CardMatrices,
    masks: Buffer<u64>,
}

impl CardCircuit {
    fn new(context: &Arc<Context>, circuit: &CompiledCircuit) -> Result<Self, Error> {
        let masks =
            Buffer::new(context, Masks::words(circuit.shape().inputs, circuit.shape().aux))?;
        Masks::new(masks.span()).upload(&Stream::new(context)?, circuit.densities())?;
        Ok(Self { matrices: CardMatrices::new(context, circuit.layout())?, masks })
    }

    pub(crate) fn masks(&self) -> Masks<'_> {
        Masks::new(self.masks.span())
    }
}

impl LoadedCircuit {
    pub(crate) fn new(
        context: Option<&Arc<Context>>,
        compiled: Arc<CompiledCircuit>,
    ) -> Result<Self, Error> {
        let on_card = context.map(|context| CardCircuit::new(context, &compiled)).transpose()?;
        Ok(Self { layout: KeyLayout::of(&compiled), compiled, on_card, ranks: OnceLock::new() })
    }

    /// The circuit.
    pub fn compiled(&self) -> &CompiledCircuit {
        &self.compiled
    }

    /// The memory that it takes on the card.
    pub fn card_bytes(&self) -> usize {
        let bytes =
            |own: &CardCircuit| own.matrices.size_in_bytes() + own.masks.span().bytes().len();
        self.on_card.as_ref().map_or(0, bytes)
    }

    /// The memory that `circuit` would take on a card.
    #[doc(hidden)]
    pub fn card_bytes_for(circuit: &CompiledCircuit) -> usize {
        let masks = Masks::words(circuit.shape().inputs, circuit.shape().aux);
        CardMatrices::bytes_for(circuit.layout()) + masks * size_of::<u64>()
    }

    /// Checks that each of the key's lengths is the one that the circuit needs.
    pub(crate) fn check_key(&self, key: &Key) -> Result<(), Error> {
        key.layout.check_against(&self.layout)
    }

    pub(crate) fn on(&self, context: &Arc<Context>) -> Result<&CardCircuit, Error> {
        let own = self.on_card.as_ref().filter(|own| Arc::ptr_eq(own.masks.context(), context));
        own.ok_or(Error::ForeignHandle)
    }
}

impl fmt::Debug for LoadedCircuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedCircuit")
            .field("shape", &self.compiled.shape())
            .finish_non_exhaustive()
    }
}

/// What one proof of a [batch](crate::Prover::prove_batch) is computed from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ProofInput<'a> {
    /// The assignment route: what [`Prover::assign`](crate::Prover::assign) has returned.
    Assigned(&'a Assignment),
    /// The compiled route: a circuit, and a witness for it.
    Compiled(&'a LoadedCircuit, &'a Witness),
}

impl<'a> ProofInput<'a> {
    pub(crate) fn witness(self) -> &'a Witness {
        match self {
            Self::Assigned(assignment) => &assignment.witness,
            Self::Compiled(_, witness) => witness,
        }
    }

    pub(crate) fn circuit(self) -> Option<&'a LoadedCircuit> {
        match self {
            Self::Assigned(_) => None,
            Self::Compiled(circuit, _) => Some(circuit),
        }
    }

    pub(crate) fn densities(self) -> &'a Densities {
        match self {
            Self::Assigned(assignment) => &assignment.densities,
            Self::Compiled(circuit, _) => circuit.compiled.densities(),
        }
    }

    /// Checks that its circuit fits `key`, and that a witness fits its circuit.
    pub(crate) fn check(self, key: &Key) -> Result<(), Error> {
        match self {
            Self::Assigned(assignment) => key.layout.check(assignment.shape, &assignment.densities),
            Self::Compiled(circuit, witness) => {
                circuit.check_key(key)?;
                Ok(circuit.compiled.check_size(witness)?)
            }
        }
    }
}
