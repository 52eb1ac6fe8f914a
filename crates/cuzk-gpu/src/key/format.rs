//! bellperson's key format: a header of six points, then the section ic, and then one for each [`Query`].
//! Each section is a big-endian u32 count and that many uncompressed points. Ceremony files go on
//! after that, and the rest is ignored.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;

use super::disk::DiskFile;
use super::layout::KeyLayout;
use super::query::Query;
use super::section::{Emit, Section, Storage};
use crate::math::curve::GroupId;
use crate::{Error, KeyProblem};

pub(super) const HEADER_LEN: u64 = 864;

/// An open file that is not empty.
pub(super) struct KeyFile {
    pub(super) path: Arc<Path>,
    pub(super) file: DiskFile,
    pub(super) len: u64,
}

impl KeyFile {
    /// `patience` limits each call to its disk.
    pub(super) fn open(path: &Path, patience: Option<Duration>) -> Result<Self, Error> {
        let problem = match DiskFile::open(path, patience) {
            Ok((_, about)) if about.len() == 0 => KeyProblem::Empty,
            Ok((file, about)) => return Ok(Self { path: path.into(), file, len: about.len() }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => KeyProblem::Missing,
            Err(error) => KeyProblem::Unreadable(error),
        };
        Err(Error::KeyFile { path: path.into(), problem })
    }

    pub(super) fn error(&self, problem: KeyProblem) -> Error {
        Error::KeyFile { path: self.path.to_path_buf(), problem }
    }

    /// Fails unless the file reaches `end`, where `section` ends.
    pub(super) fn require(&self, section: &'static str, end: u64) -> Result<(), Error> {
        match end <= self.len {
            true => Ok(()),
            false => {
                Err(self.error(KeyProblem::Truncated { section, needed: end, found: self.len }))
            }
        }
    }

    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Error> {
        let bytes = self.file.read(offset, len, Vec::new());
        bytes.map_err(|error| self.error(KeyProblem::Unreadable(error)))
    }

    /// The count at `offset`, and where that many points lie.
    fn points_at(
        &self,
        name: &'static str,
        group: GroupId,
        offset: u64,
    ) -> Result<(usize, Range<u64>), Error> {
        let mut count = [0; 4];
        let start = offset + count.len() as u64;
        self.require(name, start)?;
        count.copy_from_slice(&self.read(offset, size_of::<u32>())?);
        let count = u32::from_be_bytes(count) as usize;
        let end = start + (count * group.point_bytes()) as u64;
        self.require(name, end)?;
        Ok((count, start..end))
    }

    /// Reads the verifying key, and finds every query's section.
    pub(super) fn parse(&self) -> Result<(VerifyingKey<Bls12>, BTreeMap<Query, Section>), Error> {
        let (_, ic) = self.points_at("ic", GroupId::G1, HEADER_LEN)?;
        let mut sections = BTreeMap::new();
        let mut offset = ic.end;
        for query in Query::ALL {
            let (count, bytes) = self.points_at(query.name(), query.group(), offset)?;
            let storage = Storage::File { file: self.file.clone(), start: bytes.start };
            sections.insert(query, Section::new(self.path.clone(), query, count, false, storage));
            offset = bytes.end;
        }
        let bytes = self.read(0, ic.end as usize)?;
        let vk = VerifyingKey::read(&bytes[..]);
        let vk = vk.map_err(|cause| self.error(KeyProblem::invalid_verifying_key(cause)))?;
        Ok((vk, sections))
    }
}

impl KeyLayout {
    /// The length of a file that has this key and nothing after it.
    pub fn file_len(&self) -> u64 {
        let counts = (1 + self.queries().count()) * size_of::<u32>();
        HEADER_LEN + (counts + self.inputs * GroupId::G1.point_bytes() + self.bytes()) as u64
    }
}

/// Writes a key whose points `encode` supplies, query by query.
pub(super) fn write(
    vk: &VerifyingKey<Bls12>,
    layout: &KeyLayout,
    writer: &mut dyn Write,
    encode: impl Fn(Query, Emit<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    if layout.is_derived() || !layout.queries().eq(Query::ALL) {
        let cause = "bellperson's format cannot hold a key that is derived or lacks a section";
        return Err(Error::Write(io::Error::new(io::ErrorKind::Unsupported, cause)));
    }
    vk.write(&mut *writer).map_err(Error::Write)?;
    let mut emit = |bytes: &[u8]| writer.write_all(bytes).map_err(Error::Write);
    for (query, count) in layout.counts() {
        emit(&(count as u32).to_be_bytes())?;
        encode(query, &mut emit)?;
    }
    writer.flush().map_err(Error::Write)
}
