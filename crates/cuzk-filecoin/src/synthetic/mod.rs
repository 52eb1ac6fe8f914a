//! Full-size requests without hours of sealing. The randomness is picked first, and then only what its challenges
//! open is built. Such a request satisfies the circuit and the verifier, but is of no use on chain.
//!
//! These are not Filecoin's Synthetic PoRep, which is a proof type and needs a sealed sector.

mod porep;
mod post;
mod snap;
mod trees;

use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::base::error::{require, without_panics};
use crate::base::registry;
use crate::{CircuitId, Error, Kind, Request};

/// The miner that generated requests belong to.
pub const MINER_ID: u64 = 1000;

/// Everything that decides a generated request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipe {
    pub(crate) circuit: CircuitId,
    /// The proof type, which must be of the circuit's kind and size.
    pub(crate) registered_proof: u64,
    /// Decides the sector's number, data and randomness.
    pub(crate) seed: u64,
    /// For a WindowPoSt, the number of sectors. `None` fills the partition.
    pub(crate) sectors: Option<usize>,
    /// For a WindowPoSt, the partition. The partitions of one seed share their randomness and no sector.
    pub(crate) partition_index: u32,
}

impl Recipe {
    /// The recipe of the request that is quickest to build, in the network's current proof type.
    pub(crate) fn smallest(circuit: CircuitId) -> Self {
        let registered_proof = registry::current(circuit) as u64;
        Self { circuit, registered_proof, seed: 0, sectors: Some(1), partition_index: 0 }
    }

    /// Builds the request around its challenges.
    pub(crate) fn synthetic_request(&self) -> Result<Request, Error> {
        let (mut request, mut rng) = self.begin_request()?;
        without_panics(|| match self.circuit.kind {
            Kind::PoRep => porep::fill(self.circuit.size, &mut request, &mut rng),
            Kind::Snap => snap::fill(self.circuit.size, &mut request, &mut rng),
            Kind::WindowPost | Kind::WinningPost => post::fill(self, &mut request, &mut rng),
        })?;
        Ok(request)
    }

    /// The request without its vanilla proofs and commitments, and the generator for its sectors' data. It fails
    /// unless the proof type is the circuit's.
    pub(crate) fn begin_request(&self) -> Result<(Request, ChaCha8Rng), Error> {
        let mut request = Request::new(self.circuit.kind, self.registered_proof);
        request.miner_id = MINER_ID;
        request.sector_size = self.circuit.size.bytes();
        request.partition_index = self.partition_index;
        request.circuit()?;
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        match self.circuit.kind {
            Kind::PoRep | Kind::Snap => request.sector_number = self.first_sector(),
            Kind::WindowPost | Kind::WinningPost => {
                request.randomness = Scalar::random(&mut rng).to_bytes_le().into();
            }
        }
        // Partitions share the randomness, and each has its own data.
        rng.set_stream(1 + u64::from(self.partition_index));
        Ok((request, rng))
    }

    /// The number of a PoRep's or Snap's sector, or of the first sector of a PoSt's first partition.
    pub(crate) fn first_sector(&self) -> u64 {
        1 + self.seed % (1 << 32)
    }

    /// The numbers of a PoSt's sectors. There is at least one.
    pub(crate) fn sector_ids(&self) -> Result<Vec<u64>, Error> {
        let capacity = match self.circuit.kind {
            Kind::WindowPost => registry::post_params(self.registered_proof as usize)?.sector_count,
            _ => 1,
        };
        let count = self.sectors.unwrap_or(capacity);
        require!(
            (1..=capacity).contains(&count),
            "a {} proof has 1 to {capacity} sectors",
            self.circuit
        );
        let first = self.first_sector() + u64::from(self.partition_index) * capacity as u64;
        Ok((first..).take(count).collect())
    }
}

fn random_scalars(rng: &mut impl Rng, count: usize) -> Vec<Scalar> {
    (0..count).map(|_| Scalar::random(&mut *rng)).collect()
}
