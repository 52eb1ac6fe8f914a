//! The prover's calls that derive a key, and that load one.

use std::fs::File;
use std::path::Path;

use blstrs::G1Affine;
use cuzk_synth::CompiledCircuit;

use super::passes::Derivation;
use super::tiling::Tiling;
use super::workshop::{Turn, Workshop, held_bytes};
use crate::key::{BLOCK_POINTS, Blocks, DerivedFile, Header, Key, KeySource, Query, Shift};
use crate::prover::steps;
use crate::prover::{Manager, Prover};
use crate::{Error, KeyProblem};

/// The room that deriving a key takes on the disk, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct DiskNeeds {
    /// For the finished file.
    pub result: u64,
    /// At the most, while it is made.
    pub peak: u64,
    /// What an unfinished derivation holds of that already.
    pub held: u64,
}

impl DiskNeeds {
    /// The needs of a derivation for `circuit` into `out`.
    pub fn of(circuit: &CompiledCircuit, out: &Path) -> Self {
        let shape = circuit.shape();
        let size = size_of::<G1Affine>();
        let stored = |points: usize| Blocks::stored_len(points * size, BLOCK_POINTS * size);
        let vector = stored(shape.domain());
        let l = stored(shape.inputs + shape.aux);
        let result = DerivedFile::len_for(circuit);
        // Beside the key without its L: three vectors, or two and L.
        Self { result, peak: result - l + 2 * vector + vector.max(l), held: held_bytes(out) }
    }
}

impl Prover {
    /// Derives a faster form of the key in the file `key`, and writes it to `out`. It needs no secret, and proofs
    /// do not change. With it a proof takes four transforms in place of six, and the MSM over H skips the rows
    /// that are zero, which are a third of a SHA-256 circuit's.
    ///
    /// It takes about 45 scalar products for each row of the domain, so without a card it is for small circuits
    /// only. Its work is in the directory `out` + `.partial`, which grows to twice the size of the result. After
    /// any interruption the same call goes on from there. `out` is replaced only once every point has been checked.
    /// If another process, on any host, is deriving into `out`, this waits for it.
    pub fn derive_key(
        &self,
        key: &Path,
        circuit: &CompiledCircuit,
        out: &Path,
    ) -> Result<(), Error> {
        self.manager().derive_key(key, circuit, out, &|| false)
    }

    /// Loads the key in the file `key` with the file that [`derive_key`](Self::derive_key) made of it and
    /// `circuit`. Both stay open if a card has no room for all of the key. If the derived file is damaged or
    /// belongs to another key or circuit, the error is an [`Error::KeyFile`] with its path.
    pub fn load_derived_key(
        &self,
        key: &Path,
        circuit: &CompiledCircuit,
        derived: &Path,
    ) -> Result<Key, Error> {
        let source = KeySource::open(key)?.with_derived(derived, circuit)?;
        self.manager().load_source(&source)
    }
}

impl Manager<'_> {
    /// Derives a key as [`Prover::derive_key`] does. While it `is_in_the_way` it begins no tile, and holds none of the
    /// card's memory for one.
    pub fn derive_key(
        self,
        key: &Path,
        circuit: &CompiledCircuit,
        out: &Path,
        is_in_the_way: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), Error> {
        let source = KeySource::open(key)?;
        let tiling = self.tiling(circuit);
        let header = Header::new(&source, circuit, tiling.block_points())?;
        let (Some(h), Some(l)) = (source.section(Query::H), source.section(Query::L)) else {
            unreachable!("a key file has every section");
        };
        let turn = Turn::take(out)?;
        if turn.has_waited && source.verify_derived(out, circuit).is_ok() {
            return Ok(());
        }
        let shift = &Shift::of(circuit);
        let (workshop, finished) = Workshop::open(out, header, shift, tiling.tile)?;
        let derivation = Derivation {
            prover: self.0,
            is_in_the_way,
            circuit,
            h,
            l,
            shift,
            tiling,
            workshop: &workshop,
        };
        let outcome = derivation.run(finished);
        self.free_working_memory();
        match outcome {
            Ok(()) => workshop.publish(out),
            // Going on from wrong vectors would only fail again.
            Err(error @ Error::Underived) => workshop.discard().and(Err(error)),
            Err(Error::KeyFile { path, problem }) if workshop.holds(&path) => {
                workshop.discard()?;
                let cause = format!("{problem}, so the unfinished derivation was discarded");
                Err(Error::KeyFile { path, problem: KeyProblem::Damaged(format!("it {cause}")) })
            }
            Err(error) => Err(error),
        }
    }

    /// A development key in its derived form, from the trapdoor.
    pub fn derived_development_key(
        self,
        circuit: &CompiledCircuit,
        seed: u64,
    ) -> Result<KeySource, Error> {
        let slope = |values: &mut _| steps::slope(self.0, values).map(drop);
        let source = KeySource::derived_development(circuit, seed, &self.0.progress, &slope);
        self.free_working_memory();
        source
    }

    /// Writes the file that deriving would have given, for a key that is derived already. Errors name `path`.
    pub fn write_derived_key(
        self,
        source: &KeySource,
        circuit: &CompiledCircuit,
        file: File,
        path: &Path,
    ) -> Result<(), Error> {
        let shift = source.shift.as_ref().ok_or(Error::Length("the key is not derived".into()))?;
        let header = Header::new(source, circuit, self.tiling(circuit).block_points())?;
        let file = DerivedFile::begin(file, path, &header, shift)?;
        let advance = self.0.progress.step("writing the derived key", file.h.len + file.l.len);
        for (query, blocks) in [(Query::H, &file.h), (Query::L, &file.l)] {
            let mut written = 0;
            let mut pending = Vec::new();
            self.0.loader().encode(source, query, &mut |bytes| {
                pending.extend_from_slice(bytes);
                let whole = pending.chunks_exact(blocks.block_len);
                let rest = whole.remainder().to_vec();
                for block in whole {
                    blocks.write_block(written, block.to_vec())?;
                    written += 1;
                }
                pending = rest;
                advance(bytes.len());
                Ok(())
            })?;
            if !pending.is_empty() {
                blocks.write_block(written, pending)?;
            }
        }
        Ok(())
    }

    fn tiling(self, circuit: &CompiledCircuit) -> Tiling {
        Tiling::new(circuit.shape().domain(), self.0.tuning.derivation_tile)
    }
}

impl KeySource {
    /// Reads all of the file at `path`, and fails unless it is whole and derived from this key and `circuit`.
    pub fn verify_derived(&self, path: &Path, circuit: &CompiledCircuit) -> Result<(), Error> {
        DerivedFile::open(path, &Header::new(self, circuit, BLOCK_POINTS)?, None)?.verify()
    }
}
