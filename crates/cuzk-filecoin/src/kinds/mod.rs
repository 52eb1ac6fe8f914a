//! The four kinds of proof, behind one trait.

pub(crate) mod porep;
pub(crate) mod post;
pub(crate) mod snap;

use bincode::Options;
use blstrs::Scalar;
use cuzk_synth::Witness;
use serde::de::DeserializeOwned;

use crate::stock::StockCircuit;
use crate::{Error, Kind, Request};

/// What is wrong with a part of a vanilla proof.
pub(crate) type Fault = String;

/// A parsed request of one kind.
///
/// A partition's witness is a prefix and then like blocks: one for each challenge or sector. The
/// generators also report any constraint that their input would break, so running them is the check of
/// a request too.
pub(crate) trait Partitions: Send + Sync {
    fn count(&self) -> usize;

    /// The blocks in each partition.
    fn blocks(&self) -> usize;

    /// How many of those come from the request. The others repeat the last of them.
    fn distinct_blocks(&self) -> usize {
        self.blocks()
    }

    /// The sector that a block is for, if the kind has a block for each.
    fn sector_of(&self, _block: usize) -> Option<u64> {
        None
    }

    /// What the verifier will use, without the constant one.
    fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, Error>;

    fn prefix(&self, partition: usize, witness: &mut Witness) -> Result<(), Fault>;

    fn block(&self, partition: usize, block: usize, witness: &mut Witness) -> Result<(), Fault>;

    /// The partition as the Filecoin crates would prove it.
    fn stock_circuit(&self, partition: usize) -> Result<StockCircuit, Error>;

    /// Empties the other partitions in a request, whose `vanilla_proof` may be gone.
    fn share(&self, request: Request, _partition: usize) -> Result<Request, Error> {
        Ok(request)
    }

    /// If the partitions' proofs are aggregated, what that binds them to.
    fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        None
    }
}

/// With `only`, the other partitions are not looked at.
pub(crate) fn parse(request: &Request, only: Option<usize>) -> Result<Box<dyn Partitions>, Error> {
    let size = request.circuit()?.size;
    Ok(match request.kind {
        Kind::PoRep => Box::new(porep::PoRep::parse(request, size, only)?),
        Kind::Snap => Box::new(snap::Snap::parse(request, size, only)?),
        Kind::WindowPost | Kind::WinningPost => Box::new(post::Post::parse(request, size)?),
    })
}

/// Reads one whole bincode value. A list grows only as its items arrive, whatever length it claims.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    let options = bincode::options().with_fixint_encoding().reject_trailing_bytes();
    options.deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => {
            format!("its {} bytes end in the middle of a value", bytes.len())
        }
        bincode::ErrorKind::Custom(cause) if cause.contains("bytes remaining") => {
            "there are bytes after its end".into()
        }
        other => format!("it cannot be decoded: {}", crate::base::error::quoted(other)),
    })
}

fn ensure(holds: bool, fault: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault.into()) }
}
