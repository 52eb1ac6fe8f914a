//! bellperson's key format: a header of six points, then the sections ic, h, l, a, b_g1 and b_g2.
//! Each section is a big-endian u32 count and that many uncompressed points. Ceremony files go on
//! after that, and the rest is ignored.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::{Footprint, Key, KeySource};
use crate::cuda::HostBuffer;
use crate::curve::Curve;
use crate::points::{Place, Points};
use crate::prover::Device;
use crate::{Error, KeyProblem, Prover};

const HEADER_LEN: u64 = 864;
/// Points that a CPU thread decodes or encodes at a time.
const CHUNK: usize = 1 << 14;

/// Counts bytes as done, and fails if the rest is no longer wanted.
pub(crate) type Advance<'a> = &'a (dyn Fn(usize) -> Result<(), Error> + Sync);

pub(super) struct KeyFile {
    path: PathBuf,
    content: Content,
    pub(super) len: u64,
}

enum Content {
    /// It is read and not mapped, so that a file that shrinks or a server that goes away is an error and
    /// not a signal.
    OnDisk(File),
    InMemory(Arc<HostBuffer<u8>>),
}

/// Where a section's points are in a file that is long enough to hold them.
pub(crate) struct Section {
    file: Arc<KeyFile>,
    name: &'static str,
    start: u64,
    end: u64,
    pub(crate) count: usize,
}

/// Leaves `keep_free` bytes of a card for others.
pub(crate) fn read(
    prover: &Prover,
    source: KeySource<'_>,
    keep_free: usize,
    stop: &AtomicBool,
) -> Result<Key, Error> {
    let file = Arc::new(match source {
        KeySource::File(path) => KeyFile::open(path)?,
        KeySource::Image(image) => KeyFile {
            path: image.path.clone(),
            content: Content::InMemory(image.bytes.clone()),
            len: image.bytes.len() as u64,
        },
    });
    let ic = file.section::<G1Affine>("ic", HEADER_LEN)?;
    let h = file.section::<G1Affine>("h", ic.end)?;
    let l = file.section::<G1Affine>("l", h.end)?;
    let a = file.section::<G1Affine>("a", l.end)?;
    let b_g1 = file.section::<G1Affine>("b_g1", a.end)?;
    let b_g2 = file.section::<G2Affine>("b_g2", b_g1.end)?;
    if !(h.count + 1).is_power_of_two() || b_g1.count != b_g2.count {
        return Err(file.damaged("its sections' lengths do not agree".into()));
    }
    let vk = file.verifying_key(ic.end)?;
    let footprint = Footprint::new([h.count, l.count, a.count, b_g1.count]);
    let (stays, room) = footprint.place(prover, keep_free)?;
    let count = prover.progress.step("loading the key", footprint.points());
    let advance = |bytes| {
        count(bytes);
        if stop.load(Ordering::Relaxed) { Err(Error::Stopped) } else { Ok(()) }
    };
    let g1 = [
        h.load(prover, stays[0], &advance)?,
        l.load(prover, stays[1], &advance)?,
        a.load(prover, stays[2], &advance)?,
        b_g1.load(prover, stays[3], &advance)?,
    ];
    Ok(Key::new(vk, g1, b_g2.load(prover, stays[4], &advance)?, room))
}

impl KeyFile {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let problem = match opened {
            Ok((0, _)) => KeyProblem::Empty,
            Ok((len, file)) => {
                return Ok(Self { path: path.into(), content: Content::OnDisk(file), len });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => KeyProblem::Missing,
            Err(error) => KeyProblem::Unreadable(error),
        };
        Err(Error::KeyFile { path: path.into(), problem })
    }

    fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.clone(), problem }
    }

    fn damaged(&self, cause: String) -> Error {
        self.error(KeyProblem::Damaged(cause))
    }

    /// The range must be within the length.
    pub(super) fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<(), Error> {
        match &self.content {
            Content::InMemory(bytes) => out.copy_from_slice(&bytes[offset as usize..][..out.len()]),
            Content::OnDisk(file) => file
                .read_exact_at(out, offset)
                .map_err(|error| self.error(KeyProblem::Unreadable(error)))?,
        }
        Ok(())
    }

    fn section<G>(self: &Arc<Self>, name: &'static str, offset: u64) -> Result<Section, Error> {
        let within_file = |needed: u64| match needed <= self.len {
            true => Ok(needed),
            false => {
                Err(self.error(KeyProblem::Truncated { section: name, needed, found: self.len }))
            }
        };
        let (start, mut count) = (within_file(offset + 4)?, [0; 4]);
        self.read_at(offset, &mut count)?;
        let count = u32::from_be_bytes(count) as usize;
        let end = within_file(start + (count * size_of::<G>()) as u64)?;
        Ok(Section { file: self.clone(), name, start, end, count })
    }

    fn verifying_key(&self, len: u64) -> Result<VerifyingKey<Bls12>, Error> {
        let mut bytes = vec![0; len as usize];
        self.read_at(0, &mut bytes)?;
        let vk = VerifyingKey::<Bls12>::read(&bytes[..])
            .map_err(|error| self.damaged(format!("its verifying key is not valid ({error})")))?;
        // With an infinite δ, blinding would hide nothing.
        if bool::from(vk.delta_g1.is_identity() | vk.delta_g2.is_identity()) {
            return Err(self.damaged("its δ is the point at infinity".into()));
        }
        Ok(vk)
    }
}

impl Section {
    /// In bytes.
    pub(crate) fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Fills `out` from `offset` bytes into the section's points.
    pub(crate) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        self.file.read_at(self.start + offset as u64, out)
    }

    /// The section's points, unless they are on a disk.
    pub(crate) fn in_memory(&self) -> Option<&[u8]> {
        match &self.file.content {
            Content::InMemory(bytes) => Some(&bytes[self.start as usize..self.end as usize]),
            Content::OnDisk(_) => None,
        }
    }

    pub(crate) fn bad_point(&self, index: usize) -> Error {
        self.file.damaged(format!("point {index} of its {} section is not on the curve", self.name))
    }

    /// Checks every point, and puts them on the device if the section `stays` there.
    fn load<G: Curve>(
        self,
        prover: &Prover,
        stays: bool,
        advance: Advance<'_>,
    ) -> Result<Points<G>, Error> {
        let Device::Card(card) = &prover.device else {
            return Ok(Points(Place::Host(self.decode(advance)?)));
        };
        let place = match stays {
            true => card.read_points(&self, advance).map(Place::Card),
            false => card.check_points::<G>(&self, advance).map(|()| Place::Streamed(self)),
        };
        card.staging.shrink_idle_to(0);
        place.map(Points)
    }

    /// The points, by the CPU.
    pub(crate) fn decode<G: Curve>(&self, advance: Advance<'_>) -> Result<Vec<G>, Error> {
        let mut points = Vec::new();
        points.try_reserve_exact(self.count).map_err(|_| {
            self.file.error(KeyProblem::Unreadable(io::ErrorKind::OutOfMemory.into()))
        })?;
        points.par_extend(rayon::iter::repeat_n(G::identity(), self.count));
        points.par_chunks_mut(CHUNK).enumerate().try_for_each(|(chunk, points)| {
            let (first, mut bytes) = (chunk * CHUNK, vec![0; size_of_val(points)]);
            self.read_at(first * size_of::<G>(), &mut bytes)?;
            for (index, encoded) in bytes.chunks(size_of::<G>()).enumerate() {
                points[index] = G::decode(encoded).ok_or_else(|| self.bad_point(first + index))?;
            }
            advance(bytes.len())
        })?;
        Ok(points)
    }
}

/// The length of a key's file.
pub(super) fn length(vk: &VerifyingKey<Bls12>, footprint: Footprint) -> usize {
    HEADER_LEN as usize + 6 * 4 + size_of_val(&vk.ic[..]) + footprint.points()
}

pub(super) fn write(key: &Key, writer: &mut dyn Write) -> Result<(), Error> {
    key.vk.write(&mut *writer).map_err(Error::Write)?;
    for points in [&key.h, &key.l, &key.a, &key.b_g1] {
        write_section(points, writer)?;
    }
    write_section(&key.b_g2, writer)?;
    writer.flush().map_err(Error::Write)
}

fn write_section<G: Curve>(points: &Points<G>, writer: &mut dyn Write) -> Result<(), Error> {
    write_count(points.len(), writer)?;
    write_points(points, writer)
}

pub(super) fn write_count(count: usize, writer: &mut dyn Write) -> Result<(), Error> {
    writer.write_all(&(count as u32).to_be_bytes()).map_err(Error::Write)
}

pub(super) fn write_points<G: Curve>(
    points: &Points<G>,
    writer: &mut dyn Write,
) -> Result<(), Error> {
    let mut emit = |bytes: &[u8]| writer.write_all(bytes).map_err(Error::Write);
    match &points.0 {
        Place::Streamed(section) => {
            let mut bytes = vec![0; CHUNK * size_of::<G>()];
            (0..section.len()).step_by(bytes.len()).try_for_each(|start| {
                bytes.truncate(section.len() - start);
                section.read_at(start, &mut bytes).and_then(|()| emit(&bytes))
            })
        }
        Place::Card(points) => crate::cuda::write_points(points, &mut emit),
        Place::Host(points) => points.chunks(CHUNK).try_for_each(|points| {
            let mut bytes = vec![0; size_of_val(points)];
            let slots = bytes.par_chunks_mut(size_of::<G>());
            slots.zip(points).for_each(|(slot, point)| point.encode(slot));
            emit(&bytes)
        }),
    }
}
