//! The SnarkPack aggregation that ends a non-interactive PoRep.

use std::io;
use std::path::Path;

use bellperson::groth16::aggregate::{self, AggregateVersion, GenericSRS};
use bellperson::groth16::{PreparedVerifyingKey, Proof};
use blstrs::Bls12;
use cuzk_gpu::internal::DiskFile;
use group::GroupEncoding;
use rayon::prelude::*;

use crate::Error;
use crate::statement::Statement;

pub(crate) const SRS_FILE: &str = "v28-fil-inner-product-v1.srs";
/// The most proofs that one sector aggregates, after padding.
pub(crate) const MOST_PROOFS: usize = 128;

/// The memory that aggregating takes for each proof. Most is bellperson's tables: 256 multiples of each of four
/// points of G1 and two of G2, which is 192 KiB.
const BYTES_PER_PROOF: u64 = 256 << 10;

pub(crate) struct Aggregator {
    srs: GenericSRS<Bls12>,
    /// The number of proofs after padding.
    padded: usize,
}

impl Aggregator {
    /// Reads what `partitions` proofs need from the start of each of the file's four lists of points.
    pub(crate) fn load(file: DiskFile, path: &Path, partitions: usize) -> Result<Self, Error> {
        let padded = partitions.next_power_of_two().max(2);
        let mut lists = Lists { file, offset: 0, wanted: 2 * padded };
        let mut read = || {
            let (g_alpha_powers, g_beta_powers) = (lists.next()?, lists.next()?);
            let (h_alpha_powers, h_beta_powers) = (lists.next()?, lists.next()?);
            Ok(GenericSRS { g_alpha_powers, g_beta_powers, h_alpha_powers, h_beta_powers })
        };
        let damaged = |error: io::Error| match error.kind() {
            io::ErrorKind::TimedOut => Error::file(path)(error),
            _ => Error::Key { path: path.into(), problem: format!("is damaged: {error}") },
        };
        Ok(Self { srs: read().map_err(damaged)?, padded })
    }

    /// The most memory that it takes, while it aggregates.
    pub(crate) fn bytes(&self) -> u64 {
        self.padded as u64 * BYTES_PER_PROOF
    }

    /// Aggregates the partitions' proofs, padded with the last, and verifies the result.
    pub(crate) fn aggregate(
        &self,
        statement: &Statement,
        verifier: &PreparedVerifyingKey<Bls12>,
        transcript: &[u8],
        proofs: &[Proof<Bls12>],
    ) -> Result<Vec<u8>, Error> {
        let partitions = (0..self.padded).map(|index| index.min(proofs.len() - 1));
        let (proofs, inputs): (Vec<_>, Vec<_>) =
            partitions.map(|k| (proofs[k].clone(), statement.public_inputs(k).to_vec())).unzip();
        let ((prover_srs, verifier_srs), version) =
            (self.srs.specialize(self.padded), AggregateVersion::V2);
        let proof = aggregate::aggregate_proofs(&prover_srs, transcript, &proofs, version)
            .map_err(Error::internal)?;

        let valid = aggregate::verify_aggregate_proof(
            &verifier_srs,
            verifier,
            rand::rngs::OsRng,
            &inputs,
            &proof,
            transcript,
            version,
        );
        if !valid.map_err(Error::internal)? {
            return Err(Error::Internal(format!(
                "the aggregate proof does not verify; is {SRS_FILE} intact?"
            )));
        }
        let mut bytes = Vec::new();
        proof.write(&mut bytes).map_err(Error::internal)?;
        Ok(bytes)
    }
}

/// Lists of compressed points, each after its big-endian u32 length.
struct Lists {
    file: DiskFile,
    offset: u64,
    wanted: usize,
}

impl Lists {
    fn next<G: GroupEncoding + Send>(&mut self) -> io::Result<Vec<G>> {
        let (mut count, size) = ([0; 4], size_of::<G::Repr>());
        count.copy_from_slice(&self.file.read(self.offset, size_of::<u32>(), Vec::new())?);
        let (count, start) = (u32::from_be_bytes(count), self.offset + 4);
        if (count as usize) < self.wanted {
            return Err(io::Error::other(format!(
                "a list has {count} points, and {} are needed",
                self.wanted
            )));
        }
        self.offset = start + u64::from(count) * size as u64;
        let points = self.file.read(start, self.wanted * size, Vec::new())?;
        let point = |encoded: &[u8]| {
            let mut bytes = G::Repr::default();
            bytes.as_mut().copy_from_slice(encoded);
            Option::from(G::from_bytes(&bytes))
                .ok_or_else(|| io::Error::other("a point is not in its group"))
        };
        points.par_chunks(size).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_start_of_each_list_is_read_and_a_short_or_damaged_file_is_named() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (whole, mut bytes) = (aggregate::setup_fake_srs::<Bls12, _>(&mut rng, 32), Vec::new());
        whole.write(&mut bytes).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let load = |bytes: &[u8], partitions| {
            let path = dir.path().join(SRS_FILE);
            std::fs::write(&path, bytes).unwrap();
            Aggregator::load(DiskFile::open(&path, None).unwrap().0, &path, partitions)
        };

        let Aggregator { srs, padded } = load(&bytes, 13).unwrap();
        assert_eq!(padded, 16);
        assert_eq!(srs.g_beta_powers, whole.g_beta_powers[..32]);
        assert_eq!(srs.h_beta_powers, whole.h_beta_powers[..32]);

        let mut flipped = bytes.clone();
        flipped[100] ^= 1;
        for refused in [load(&bytes, 126), load(&bytes[..7000], 13), load(&flipped, 13)] {
            let message = refused.err().unwrap().to_string();
            assert!(message.contains(&format!("{SRS_FILE} is damaged")), "{message}");
        }
    }
}
