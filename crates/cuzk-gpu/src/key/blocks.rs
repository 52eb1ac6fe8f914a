//! A stretch of a file in blocks, each followed by its checksum. Any part of it can be read and checked alone, and
//! blocks can be written in any order.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use blstrs::G1Affine;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::disk::DiskFile;
use crate::curve::Curve;
use crate::{Error, KeyProblem};

const CHECKSUM_LEN: usize = 8;

/// The error for a file or a directory that cannot be written.
pub(crate) fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::Write(io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// `len` bytes, stored from `start` on.
#[derive(Clone)]
pub(crate) struct Blocks {
    pub(super) disk: DiskFile,
    pub(crate) path: Arc<Path>,
    /// What messages call the bytes.
    pub(crate) name: &'static str,
    pub(crate) start: u64,
    pub(crate) len: usize,
    /// The bytes in each block but the last.
    pub(crate) block_len: usize,
    /// Block `i` has the XXH3-64 with this seed plus `i`, so it passes in no other place and no other file.
    pub(crate) seed: u64,
}

impl Blocks {
    /// The room that `len` bytes take with their checksums.
    pub(crate) fn stored_len(len: usize, block_len: usize) -> u64 {
        (len + len.div_ceil(block_len) * CHECKSUM_LEN) as u64
    }

    /// Where the last checksum ends in the file.
    pub(crate) fn end(&self) -> u64 {
        self.start + Self::stored_len(self.len, self.block_len)
    }

    fn position(&self, block: usize) -> u64 {
        self.start + (block * (self.block_len + CHECKSUM_LEN)) as u64
    }

    fn checksum(&self, block: usize, bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
        xxh3_64_with_seed(bytes, self.seed.wrapping_add(block as u64)).to_le_bytes()
    }

    /// Reads and checks one block, into `buffer`.
    fn read_block<'a>(&self, block: usize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Error> {
        let error = |problem| Error::KeyFile { path: self.path.to_path_buf(), problem };
        let len = self.block_len.min(self.len - block * self.block_len);
        let read = self.disk.read(self.position(block), len + CHECKSUM_LEN, std::mem::take(buffer));
        *buffer = read.map_err(|cause| error(KeyProblem::Unreadable(cause)))?;
        let (bytes, checksum) = buffer.split_at(len);
        if checksum != self.checksum(block, bytes) {
            let cause = format!("block {block} of its {} section fails its checksum", self.name);
            return Err(error(KeyProblem::Damaged(cause)));
        }
        Ok(bytes)
    }

    /// Fills `out` from `offset` on, and checks every block that it touches.
    pub(crate) fn read_at(&self, mut offset: usize, mut out: &mut [u8]) -> Result<(), Error> {
        let mut buffer = Vec::new();
        while !out.is_empty() {
            let block = self.read_block(offset / self.block_len, &mut buffer)?;
            let wanted = &block[offset % self.block_len..];
            let (filled, rest) = out.split_at_mut(wanted.len().min(out.len()));
            filled.copy_from_slice(&wanted[..filled.len()]);
            offset += filled.len();
            out = rest;
        }
        Ok(())
    }

    /// Checks the blocks that hold `len` bytes from `offset` on.
    pub(crate) fn verify(&self, offset: usize, len: usize) -> Result<(), Error> {
        let blocks = offset / self.block_len..(offset + len).div_ceil(self.block_len);
        let verify = |buffer: &mut Vec<u8>, block| self.read_block(block, buffer).map(drop);
        blocks.into_par_iter().try_for_each_init(Vec::new, verify)
    }

    /// Waits until the disk has all that was written to the file.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.disk.file.sync_all()
    }

    /// Writes one whole block, or the last.
    pub(crate) fn write_block(&self, block: usize, mut bytes: Vec<u8>) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.block_len.min(self.len - block * self.block_len));
        bytes.extend(self.checksum(block, &bytes));
        self.disk.file.write_all_at(&bytes, self.position(block)).map_err(cannot_write(&self.path))
    }

    /// Writes `points` from point `first` on. They must fill their blocks.
    pub(crate) fn write_points(&self, first: usize, points: &[G1Affine]) -> Result<(), Error> {
        let per_block = self.block_len / size_of::<G1Affine>();
        assert!(first.is_multiple_of(per_block));
        points.par_chunks(per_block).enumerate().try_for_each(|(index, points)| {
            let mut bytes = Vec::with_capacity(size_of_val(points) + CHECKSUM_LEN);
            bytes.resize(size_of_val(points), 0);
            let slots = bytes.chunks_mut(size_of::<G1Affine>());
            slots.zip(points).for_each(|(slot, point)| point.encode(slot));
            self.write_block(first / per_block + index, bytes)
        })
    }
}
