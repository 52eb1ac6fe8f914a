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
use crate::base::plain::bytes_of_mut;
use crate::driver::pool::PooledBuffer;
use crate::math::curve::Curve;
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

    fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.to_path_buf(), problem }
    }

    /// A block's bytes without its checksum.
    fn len_of(&self, block: usize) -> usize {
        self.block_len.min(self.len - block * self.block_len)
    }

    /// Checks the block with which `stored` starts, and returns its bytes.
    fn checked<'a>(&self, block: usize, stored: &'a [u8]) -> Result<&'a [u8], Error> {
        let (bytes, rest) = stored.split_at(self.len_of(block));
        if !rest.starts_with(&self.checksum(block, bytes)) {
            let cause = format!("block {block} of its {} section fails its checksum", self.name);
            return Err(self.error(KeyProblem::Damaged(cause)));
        }
        Ok(bytes)
    }

    /// Reads and checks one block, into `buffer`.
    fn read_block<'a>(&self, block: usize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Error> {
        let len = self.len_of(block) + CHECKSUM_LEN;
        let read = self.disk.read(self.position(block), len, std::mem::take(buffer));
        *buffer = read.map_err(|cause| self.error(KeyProblem::Unreadable(cause)))?;
        self.checked(block, buffer)
    }

    /// The most that the blocks around any `len` bytes take of the file.
    pub(super) fn most_stored_len(&self, len: usize) -> usize {
        Self::stored_len(self.len.min(len + 2 * self.block_len), self.block_len) as usize
    }

    /// Reads the blocks around `len` bytes from `offset` on into `buffer`, checks them, and closes the gaps that
    /// their checksums leave. It hands the buffer back, with where those bytes start in it.
    pub(super) fn stage(
        &self,
        offset: usize,
        len: usize,
        buffer: PooledBuffer,
        is_direct: bool,
    ) -> Result<(PooledBuffer, usize), Error> {
        let blocks = offset / self.block_len..(offset + len).div_ceil(self.block_len);
        let start = self.position(blocks.start);
        let stored_len = (self.position(blocks.end).min(self.end()) - start) as usize;
        let staged = self.disk.stage(start, stored_len, buffer, is_direct);
        let (mut buffer, at) = staged.map_err(|cause| self.error(KeyProblem::Unreadable(cause)))?;
        let stored = &mut bytes_of_mut(&mut buffer)[at..][..stored_len];
        for (index, block) in blocks.enumerate() {
            let from = index * (self.block_len + CHECKSUM_LEN);
            let len = self.checked(block, &stored[from..])?.len();
            stored.copy_within(from..from + len, index * self.block_len);
        }
        Ok((buffer, at + offset % self.block_len))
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
        assert_eq!(bytes.len(), self.len_of(block));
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
