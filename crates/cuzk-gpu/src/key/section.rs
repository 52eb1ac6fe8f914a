//! One query's points in a key file's encoding, on a disk or in host memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::query::Query;
use crate::curve::Curve;
use crate::driver::HostBuffer;
use crate::{Error, KeyProblem};

/// Points that a CPU thread decodes or encodes at a time.
const POINTS_PER_TASK: usize = 1 << 14;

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
        file: Arc<File>,
        start: u64,
    },
    Memory(Arc<HostBuffer<u8>>),
}

/// The encoded points of one query.
#[derive(Clone)]
pub(crate) struct Section {
    /// The file that errors name.
    pub(super) path: Arc<Path>,
    pub(super) query: Query,
    pub(super) count: usize,
    pub(super) storage: Storage,
}

impl Section {
    pub(super) fn bytes(&self) -> usize {
        self.count * self.query.group().point_bytes()
    }

    /// Fills `out` from `offset` bytes into the section.
    pub(super) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        match &self.storage {
            Storage::Memory(bytes) => out.copy_from_slice(&bytes[offset..][..out.len()]),
            Storage::File { file, start } => file
                .read_exact_at(out, start + offset as u64)
                .map_err(|error| self.error(KeyProblem::Unreadable(error)))?,
        }
        Ok(())
    }

    /// The section's bytes, unless they are on a disk.
    pub(super) fn in_memory(&self) -> Option<&[u8]> {
        match &self.storage {
            Storage::Memory(bytes) => Some(bytes),
            Storage::File { .. } => None,
        }
    }

    fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.to_path_buf(), problem }
    }

    pub(super) fn bad_point(&self, index: usize) -> Error {
        let name = self.query.name();
        let cause = format!("point {index} of its {name} section is not on the curve");
        self.error(KeyProblem::Damaged(cause))
    }

    /// Decodes and checks every point, on the CPU.
    pub(super) fn decode<G: Curve>(&self, advance: Advance<'_>) -> Result<Vec<G>, Error> {
        let mut points = Vec::new();
        points
            .try_reserve_exact(self.count)
            .map_err(|_| self.error(KeyProblem::Unreadable(io::ErrorKind::OutOfMemory.into())))?;
        points.par_extend(rayon::iter::repeat_n(G::identity(), self.count));
        points.par_chunks_mut(POINTS_PER_TASK).enumerate().try_for_each(|(task, points)| {
            let first = task * POINTS_PER_TASK;
            let mut bytes = vec![0; size_of_val(points)];
            self.read_at(first * size_of::<G>(), &mut bytes)?;
            for (index, encoded) in bytes.chunks(size_of::<G>()).enumerate() {
                points[index] = G::decode(encoded).ok_or_else(|| self.bad_point(first + index))?;
            }
            advance(bytes.len())
        })?;
        Ok(points)
    }

    /// Passes the section's bytes on as they are.
    pub(super) fn copy_to(&self, emit: Emit<'_>) -> Result<(), Error> {
        let mut bytes = vec![0; POINTS_PER_TASK * self.query.group().point_bytes()];
        (0..self.bytes()).step_by(bytes.len()).try_for_each(|offset| {
            bytes.truncate(self.bytes() - offset);
            self.read_at(offset, &mut bytes)?;
            emit(&bytes)
        })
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
