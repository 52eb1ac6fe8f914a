//! One query's points in a key file's encoding, on a disk or in host memory.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use blstrs::{G1Affine, G2Affine};
use rayon::prelude::*;

use super::blocks::Blocks;
use super::disk::{DiskFile, FileId};
use super::query::Query;
use crate::driver::HostBuffer;
use crate::driver::pool::PooledBuffer;
use crate::math::curve::{Curve, GroupId};
use crate::{Error, KeyProblem};

/// Points that a CPU thread decodes or encodes at a time.
const POINTS_PER_TASK: usize = 1 << 14;
/// The most bytes that are read, or copied to a card, at a time. It is a whole number of points of either group.
pub(super) const LONGEST_PIECE: usize = 192 << 16;
/// A section has at least this many pieces, as far as each still has a point.
const FEWEST_PIECES: usize = 64;

/// Counts bytes as done, and fails if the rest is no longer wanted.
pub(crate) type Advance<'a> = &'a (dyn Fn(usize) -> Result<(), Error> + Sync);
/// Takes encoded points, a piece at a time and in order.
pub(super) type Emit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), Error>;

/// Where encoded points are kept.
#[derive(Clone)]
pub(super) enum Storage {
    /// From `start` on. A file is read and not mapped, so that one that shrinks, or a server that goes away, is
    /// an error and not a signal.
    File {
        file: DiskFile,
        start: u64,
    },
    /// In a file, under checksums.
    Blocks(Blocks),
    Memory(Arc<HostBuffer<u8>>),
}

/// The encoded points of one query.
#[derive(Clone)]
pub(crate) struct Section {
    /// The file that errors name.
    pub(super) path: Arc<Path>,
    pub(super) query: Query,
    pub(crate) count: usize,
    /// Whether a point may be infinite.
    pub(crate) allows_infinity: bool,
    pub(super) storage: Storage,
    /// A copy of the section's last bytes, if it is on a disk.
    pub(super) pinned_end: Option<Arc<HostBuffer<u8>>>,
    /// Whether large reads go past the page cache.
    pub(super) reads_directly: bool,
    /// Whether its reads go before those of other sections on its disk.
    pub(super) is_urgent: bool,
}

impl Section {
    pub(super) fn new(
        path: Arc<Path>,
        query: Query,
        count: usize,
        allows_infinity: bool,
        storage: Storage,
    ) -> Self {
        Self {
            path,
            query,
            count,
            allows_infinity,
            storage,
            pinned_end: None,
            reads_directly: false,
            is_urgent: false,
        }
    }

    /// The points of G1 that `blocks` hold. Messages name them as `query`'s.
    pub(crate) fn of_blocks(blocks: Blocks, query: Query) -> Self {
        let count = blocks.len / query.group().point_bytes();
        let path = blocks.path.clone();
        Self::new(path, query, count, true, Storage::Blocks(blocks))
    }

    pub(super) fn bytes(&self) -> usize {
        self.count * self.query.group().point_bytes()
    }

    /// The bytes in each of the pieces that it is read in, but the last.
    pub(super) fn piece_len(&self) -> usize {
        let points_of_g2 = (self.bytes() / (192 * FEWEST_PIECES)).max(1);
        LONGEST_PIECE.min(192 << points_of_g2.ilog2())
    }

    /// Its file, and where it starts there.
    pub(super) fn in_file(&self) -> Option<(FileId, u64)> {
        match &self.storage {
            Storage::File { file, start } => Some((file.id?, *start)),
            Storage::Blocks(blocks) => Some((blocks.disk.id?, blocks.start)),
            Storage::Memory(_) => None,
        }
    }

    /// The bytes of a buffer into which [`Self::stage`] can read any `len` bytes.
    pub(super) fn staging_len(&self, len: usize) -> usize {
        let len = len.min(self.bytes());
        DiskFile::staging_len(match &self.storage {
            Storage::Blocks(blocks) => blocks.most_stored_len(len),
            Storage::File { .. } | Storage::Memory(_) => len,
        })
    }

    /// Brings `len` bytes from `offset` on into `buffer` with one read of its file, and hands the buffer back with where
    /// they start in it. A disk that stalls keeps it.
    pub(super) fn stage(
        &self,
        offset: usize,
        len: usize,
        buffer: PooledBuffer,
    ) -> Result<(PooledBuffer, usize), Error> {
        match &self.storage {
            Storage::Memory(_) => unreachable!("only a section in a file has pieces"),
            Storage::Blocks(blocks) => blocks.stage(offset, len, buffer, self.reads_directly),
            Storage::File { file, start } => file
                .stage(start + offset as u64, len, buffer, self.reads_directly)
                .map_err(|error| self.error(KeyProblem::Unreadable(error))),
        }
    }

    /// Makes `buffer` the `len` bytes from `offset` on.
    fn read(&self, offset: usize, len: usize, mut buffer: Vec<u8>) -> Result<Vec<u8>, Error> {
        buffer.resize(len, 0);
        match (self.in_memory(offset), &self.storage) {
            (Some(bytes), _) => buffer.copy_from_slice(&bytes[..len]),
            (None, Storage::Blocks(blocks)) => blocks.read_at(offset, &mut buffer)?,
            (None, Storage::File { file, start }) => {
                let read = file.read(start + offset as u64, len, buffer);
                return read.map_err(|error| self.error(KeyProblem::Unreadable(error)));
            }
            (None, Storage::Memory(_)) => unreachable!("all of that storage is in memory"),
        }
        Ok(buffer)
    }

    /// Its last bytes, as far as they are in host memory.
    fn end_in_memory(&self) -> &[u8] {
        match (&self.storage, &self.pinned_end) {
            (Storage::Memory(bytes), _) | (_, Some(bytes)) => bytes,
            (Storage::File { .. } | Storage::Blocks(_), None) => &[],
        }
    }

    /// The bytes before this offset are only on a disk.
    pub(super) fn memory_start(&self) -> usize {
        self.bytes() - self.end_in_memory().len()
    }

    /// The section's bytes from `offset` on, unless they are only on a disk.
    pub(super) fn in_memory(&self, offset: usize) -> Option<&[u8]> {
        Some(&self.end_in_memory()[offset.checked_sub(self.memory_start())?..])
    }

    fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.to_path_buf(), problem }
    }

    /// The error for a card's report that a point is bad. The key is blamed only if the CPU finds the same.
    pub(crate) fn judge_report(&self, index: usize) -> Error {
        let check = || match self.query.group() {
            GroupId::G1 => self.decode::<G1Affine>(index..index + 1, &|_| Ok(())).err(),
            GroupId::G2 => self.decode::<G2Affine>(index..index + 1, &|_| Ok(())).err(),
        };
        (index < self.count).then(check).flatten().unwrap_or_else(|| {
            let code =
                format!("the card has wrongly refused point {index} of {}", self.query.name());
            Error::Cuda { action: "check a key's points", code }
        })
    }

    fn bad_point(&self, index: usize) -> Error {
        let name = self.query.name();
        let cause = format!("point {index} of its {name} section is not on the curve");
        self.error(KeyProblem::Damaged(cause))
    }

    /// Decodes and checks a range of the points, on the CPU.
    pub(crate) fn decode<G: Curve>(
        &self,
        range: Range<usize>,
        advance: Advance<'_>,
    ) -> Result<Vec<G>, Error> {
        let mut points = Vec::new();
        points
            .try_reserve_exact(range.len())
            .map_err(|_| self.error(KeyProblem::Unreadable(io::ErrorKind::OutOfMemory.into())))?;
        points.par_extend(rayon::iter::repeat_n(G::identity(), range.len()));
        self.decode_into(range.start, &mut points, advance)?;
        Ok(points)
    }

    /// Fills `out` with the points from `first` on, decoded and checked on the CPU.
    pub(crate) fn decode_into<G: Curve>(
        &self,
        first: usize,
        out: &mut [G],
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        let is_allowed = |point: &G| self.allows_infinity || !bool::from(point.is_identity());
        out.par_chunks_mut(POINTS_PER_TASK).enumerate().try_for_each(|(task, points)| {
            let first = first + task * POINTS_PER_TASK;
            let bytes = self.read(first * size_of::<G>(), size_of_val(points), Vec::new())?;
            for (index, encoded) in bytes.chunks(size_of::<G>()).enumerate() {
                let point = G::decode(encoded).filter(is_allowed);
                points[index] = point.ok_or_else(|| self.bad_point(first + index))?;
            }
            advance(bytes.len())
        })
    }

    /// Passes the section's bytes on as they are.
    pub(super) fn copy_to(&self, emit: Emit<'_>) -> Result<(), Error> {
        let step = POINTS_PER_TASK * self.query.group().point_bytes();
        let mut bytes = Vec::new();
        for offset in (0..self.bytes()).step_by(step) {
            bytes = self.read(offset, step.min(self.bytes() - offset), bytes)?;
            emit(&bytes)?;
        }
        Ok(())
    }
}

/// Encodes `points` on the CPU.
pub(super) fn encode<G: Curve>(points: &[G], emit: Emit<'_>) -> Result<(), Error> {
    points.chunks(POINTS_PER_TASK).try_for_each(|points| {
        let mut bytes = vec![0; size_of_val(points)];
        let slots = bytes.par_chunks_mut(size_of::<G>());
        slots.zip(points).for_each(|(slot, point)| point.encode(slot));
        emit(&bytes)
    })
}
