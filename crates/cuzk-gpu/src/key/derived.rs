//! The file of a derived key. It holds what deriving changes: the shift, H and L. `docs/formats.md` specifies it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use blstrs::G1Affine;
use cuzk_synth::CompiledCircuit;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::blocks::{Blocks, cannot_write};
use super::disk::DiskFile;
use super::format::KeyFile;
use super::query::Query;
use super::section::Section;
use super::shift::Shift;
use super::source::{KeySource, Origin};
use crate::{Error, KeyProblem};

const MAGIC: &[u8; 16] = b"cuzk derived key";
const FORMAT_VERSION: u32 = 1;
/// With its checksum.
const HEADER_LEN: usize = 112;
/// The points in a block, unless a small derivation needs fewer.
pub(crate) const BLOCK_POINTS: usize = 1 << 12;

/// What a derived key belongs to, and the sizes of its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) block_points: usize,
    /// The BLAKE2b-512 of the verifying key, cut to 32 bytes. Filecoin publishes its first 16.
    key_digest: [u8; 32],
    circuit_digest: [u8; 32],
    pub(crate) domain: usize,
    /// The inputs and the aux variables.
    pub(crate) columns: usize,
}

impl Header {
    /// The header for what is derived from `key`, which must fit `circuit`.
    pub(crate) fn new(
        key: &KeySource,
        circuit: &CompiledCircuit,
        block_points: usize,
    ) -> Result<Self, Error> {
        key.layout.check(circuit.shape(), circuit.densities())?;
        let mut hasher = blake2b_simd::State::new();
        key.vk.write(&mut hasher).map_err(Error::Write)?;
        let mut key_digest = [0; 32];
        key_digest.copy_from_slice(&hasher.finalize().as_bytes()[..32]);
        Ok(Self {
            block_points,
            key_digest,
            circuit_digest: circuit.layout().fingerprint(),
            domain: key.layout.domain,
            columns: key.layout.inputs + key.layout.aux,
        })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let fields: [&[u8]; 7] = [
            MAGIC,
            &FORMAT_VERSION.to_le_bytes(),
            &(self.block_points as u32).to_le_bytes(),
            &self.key_digest,
            &self.circuit_digest,
            &(self.domain as u64).to_le_bytes(),
            &(self.columns as u64).to_le_bytes(),
        ];
        let mut bytes = fields.concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    /// Reads a file's header, and fails unless it is this one but for the size of its blocks.
    fn matching(&self, bytes: &[u8; HEADER_LEN]) -> Result<Self, KeyProblem> {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        let (fields, checksum) = bytes.split_at(HEADER_LEN - 8);
        let version = word(16);
        let found = Self { block_points: word(20) as usize, ..self.clone() };
        if !bytes.starts_with(MAGIC) {
            Err(KeyProblem::Damaged("it does not start as a derived key does".into()))
        } else if version != FORMAT_VERSION {
            let cause =
                format!("its format is version {version}, and this release reads {FORMAT_VERSION}");
            Err(KeyProblem::Foreign(cause))
        } else if checksum != xxh3_64(fields).to_le_bytes()
            || !(1..=BLOCK_POINTS).contains(&found.block_points)
        {
            Err(KeyProblem::Damaged("its header is not valid".into()))
        } else if bytes[24..56] != self.key_digest {
            Err(KeyProblem::Foreign("it was derived from another key".into()))
        } else if bytes[..] != found.to_bytes() {
            Err(KeyProblem::Foreign("it was derived for another circuit".into()))
        } else {
            Ok(found)
        }
    }

    /// The `len` bytes called `name`, from `start` on in a file that belongs to this header.
    pub(crate) fn blocks(
        &self,
        file: &DiskFile,
        path: &Path,
        name: &'static str,
        start: u64,
        len: usize,
    ) -> Blocks {
        Blocks {
            disk: file.clone(),
            path: path.into(),
            name,
            start,
            len,
            block_len: self.block_points * size_of::<G1Affine>(),
            seed: xxh3_64_with_seed(name.as_bytes(), xxh3_64(&self.to_bytes())),
        }
    }
}

/// An open derived key, which may still be incomplete.
pub(crate) struct DerivedFile {
    shift: Blocks,
    pub(crate) h: Blocks,
    pub(crate) l: Blocks,
}

impl DerivedFile {
    /// The bytes of the shift, of H and of L, without their checksums.
    fn lengths(domain: usize, columns: usize) -> [usize; 3] {
        [8 * domain.div_ceil(64), domain * size_of::<G1Affine>(), columns * size_of::<G1Affine>()]
    }

    /// The size of the file for a circuit.
    pub(crate) fn len_for(circuit: &CompiledCircuit) -> u64 {
        let shape = circuit.shape();
        let stored = |len| Blocks::stored_len(len, BLOCK_POINTS * size_of::<G1Affine>());
        let sections = Self::lengths(shape.domain(), shape.inputs + shape.aux).map(stored);
        HEADER_LEN as u64 + sections.iter().sum::<u64>()
    }

    fn new(file: &DiskFile, path: &Path, header: &Header) -> Self {
        let [shift, h, l] = Self::lengths(header.domain, header.columns);
        let shift = header.blocks(file, path, "shift", HEADER_LEN as u64, shift);
        let h = header.blocks(file, path, Query::H.name(), shift.end(), h);
        let l = header.blocks(file, path, Query::L.name(), h.end(), l);
        Self { shift, h, l }
    }

    /// Writes the header and the shift into `file`, and leaves any points that it has.
    pub(crate) fn begin(
        file: File,
        path: &Path,
        header: &Header,
        shift: &Shift,
    ) -> Result<Self, Error> {
        file.write_all_at(&header.to_bytes(), 0).map_err(cannot_write(path))?;
        let this = Self::new(&file.into(), path, header);
        for (block, bytes) in shift.to_bytes().chunks(this.shift.block_len).enumerate() {
            this.shift.write_block(block, bytes.to_vec())?;
        }
        Ok(this)
    }

    /// Opens a finished file whose header is `expected`, but for the size of its blocks.
    pub(crate) fn open(
        path: &Path,
        expected: &Header,
        patience: Option<Duration>,
    ) -> Result<Self, Error> {
        let file = KeyFile::open(path, patience)?;
        let mut bytes = [0; HEADER_LEN];
        file.require("header", HEADER_LEN as u64)?;
        bytes.copy_from_slice(&file.read(0, HEADER_LEN)?);
        let header = expected.matching(&bytes).map_err(|problem| file.error(problem))?;
        let this = Self::new(&file.file, path, &header);
        this.sections().iter().try_for_each(|blocks| file.require(blocks.name, blocks.end()))?;
        Ok(this)
    }

    fn sections(&self) -> [&Blocks; 3] {
        [&self.shift, &self.h, &self.l]
    }

    pub(crate) fn read_shift(&self) -> Result<Shift, Error> {
        let mut bytes = vec![0; self.shift.len];
        self.shift.read_at(0, &mut bytes)?;
        Ok(Shift::from_bytes(&bytes))
    }

    /// Reads the whole file, and checks every block.
    pub(crate) fn verify(&self) -> Result<(), Error> {
        self.sections().iter().try_for_each(|blocks| blocks.verify(0, blocks.len))
    }
}

impl KeySource {
    /// Takes H and L from the file at `path`, which must have been derived from this key and `circuit`.
    pub fn with_derived(self, path: &Path, circuit: &CompiledCircuit) -> Result<Self, Error> {
        let file =
            DerivedFile::open(path, &Header::new(&self, circuit, BLOCK_POINTS)?, self.patience)?;
        let shift = file.read_shift()?;
        let h = Origin::Encoded(Section::of_blocks(file.h, Query::H));
        let l = Origin::Encoded(Section::of_blocks(file.l, Query::L));
        Ok(self.into_derived(shift, h, l))
    }
}
