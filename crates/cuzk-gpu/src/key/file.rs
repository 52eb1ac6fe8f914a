//! bellperson's key format: a header of six points, then the sections ic, h, l, a, b_g1 and b_g2.
//! Each section is a big-endian u32 count and that many uncompressed points. Ceremony files go on
//! after that, and the rest is ignored.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::{Key, KeySource};
use crate::curve::Curve;
use crate::points::{Place, Points};
use crate::prover::Device;
use crate::{Error, KeyProblem, Prover};

const HEADER_LEN: u64 = 864;
/// Points that a CPU thread decodes or encodes at a time.
const CHUNK: usize = 1 << 14;

pub(super) struct KeyFile<'a> {
    path: &'a Path,
    content: Content<'a>,
    pub(super) len: u64,
    stop: Option<&'a AtomicBool>,
}

enum Content<'a> {
    OnDisk(File),
    InMemory(&'a [u8]),
}

/// Where a section's points are in a file that is long enough to hold them.
pub(crate) struct Section<'a> {
    file: &'a KeyFile<'a>,
    name: &'static str,
    start: u64,
    end: u64,
    pub(crate) count: usize,
}

pub(crate) fn read(
    prover: &Prover,
    source: KeySource<'_>,
    stop: &AtomicBool,
) -> Result<Key, Error> {
    let mut file = match source {
        KeySource::File(path) => KeyFile::open(path)?,
        KeySource::Image(image) => KeyFile {
            path: &image.path,
            content: Content::InMemory(&image.bytes),
            len: image.bytes.len() as u64,
            stop: None,
        },
    };
    file.stop = Some(stop);
    let ic = file.section::<G1Affine>("ic", HEADER_LEN)?;
    let h = file.section::<G1Affine>("h", ic.end)?;
    let l = file.section::<G1Affine>("l", h.end)?;
    let a = file.section::<G1Affine>("a", l.end)?;
    let b_g1 = file.section::<G1Affine>("b_g1", a.end)?;
    let b_g2 = file.section::<G2Affine>("b_g2", b_g1.end)?;
    if !(h.count + 1).is_power_of_two() || b_g1.count != b_g2.count {
        return Err(file.damaged("its sections' lengths do not agree".into()));
    }
    let advance = prover.progress.step("loading the key", (b_g2.end - ic.end) as usize - 5 * 4);
    Ok(Key {
        vk: file.verifying_key(ic.end)?,
        h: h.load(prover, &advance)?,
        l: l.load(prover, &advance)?,
        a: a.load(prover, &advance)?,
        b_g1: b_g1.load(prover, &advance)?,
        b_g2: b_g2.load(prover, &advance)?,
    })
}

impl<'a> KeyFile<'a> {
    pub(super) fn open(path: &'a Path) -> Result<Self, Error> {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let problem = match opened {
            Ok((0, _)) => KeyProblem::Empty,
            Ok((len, file)) => {
                return Ok(Self { path, content: Content::OnDisk(file), len, stop: None });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => KeyProblem::Missing,
            Err(error) => KeyProblem::Unreadable(error),
        };
        Err(Error::KeyFile { path: path.into(), problem })
    }

    fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.into(), problem }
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

    fn section<G>(&'a self, name: &'static str, offset: u64) -> Result<Section<'a>, Error> {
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
        Ok(Section { file: self, name, start, end, count })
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

impl Section<'_> {
    /// Fills `out` from `offset` bytes into the section's points.
    pub(crate) fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        self.file.read_at(self.start + offset as u64, out)
    }

    /// The section's points, unless they are on a disk.
    pub(crate) fn in_memory(&self) -> Option<&[u8]> {
        match self.file.content {
            Content::InMemory(bytes) => Some(&bytes[self.start as usize..self.end as usize]),
            Content::OnDisk(_) => None,
        }
    }

    pub(crate) fn check_wanted(&self) -> Result<(), Error> {
        let is_stopped = self.file.stop.is_some_and(|stop| stop.load(Ordering::Relaxed));
        if is_stopped { Err(Error::Stopped) } else { Ok(()) }
    }

    pub(crate) fn bad_point(&self, index: usize) -> Error {
        self.file.damaged(format!("point {index} of its {} section is not on the curve", self.name))
    }

    fn load<G: Curve>(
        &self,
        prover: &Prover,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Points<G>, Error> {
        if let Device::Card(card) = &prover.device {
            return Ok(Points(Place::Card(card.read_points(self, advance)?)));
        }
        let mut points = Vec::new();
        points.try_reserve_exact(self.count).map_err(|_| {
            self.file.error(KeyProblem::Unreadable(io::ErrorKind::OutOfMemory.into()))
        })?;
        points.par_extend(rayon::iter::repeat_n(G::identity(), self.count));
        points.par_chunks_mut(CHUNK).enumerate().try_for_each(|(chunk, points)| {
            let (first, mut bytes) = (chunk * CHUNK, vec![0; size_of_val(points)]);
            self.check_wanted()?;
            self.read_at(first * size_of::<G>(), &mut bytes)?;
            for (index, encoded) in bytes.chunks(size_of::<G>()).enumerate() {
                points[index] = G::decode(encoded).ok_or_else(|| self.bad_point(first + index))?;
            }
            advance(bytes.len());
            Ok::<(), Error>(())
        })?;
        Ok(Points(Place::Host(points)))
    }
}

/// The bytes that [`write`] writes.
pub(super) fn length(key: &Key) -> usize {
    HEADER_LEN as usize + 6 * 4 + size_of_val(&key.vk.ic[..]) + key.size_in_bytes()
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
    let mut emit = |bytes: &[u8]| writer.write_all(bytes).map_err(Error::Write);
    emit(&(points.len() as u32).to_be_bytes())?;
    match &points.0 {
        Place::Card(points) => crate::cuda::write_points(points, &mut emit),
        Place::Host(points) => points.chunks(CHUNK).try_for_each(|points| {
            let mut bytes = vec![0; size_of_val(points)];
            let slots = bytes.par_chunks_mut(size_of::<G>());
            slots.zip(points).for_each(|(slot, point)| point.encode(slot));
            emit(&bytes)
        }),
    }
}
