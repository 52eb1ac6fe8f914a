//! A key in bellperson's format from a stream, which cannot be read twice and so is kept in host memory.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;

use super::format::HEADER_LEN;
use super::query::Query;
use super::section::{Section, Storage};
use super::source::KeySource;
use crate::driver::HostBuffer;
use crate::math::curve::GroupId;
use crate::{Error, KeyProblem};

/// What errors name in place of a file.
const NAME: &str = "(reader)";

struct KeyReader<R> {
    reader: R,
    /// The bytes read so far.
    offset: u64,
}

fn error(problem: KeyProblem) -> Error {
    Error::KeyFile { path: NAME.into(), problem }
}

impl<R: Read> KeyReader<R> {
    fn fill(&mut self, section: &'static str, mut out: &mut [u8]) -> Result<(), Error> {
        let len = out.len() as u64;
        let needed = self.offset + len;
        let copied = io::copy(&mut (&mut self.reader).take(len), &mut out);
        self.offset += copied.map_err(|cause| error(KeyProblem::Unreadable(cause)))?;
        match self.offset {
            found if found == needed => Ok(()),
            0 => Err(error(KeyProblem::Empty)),
            found => Err(error(KeyProblem::Truncated { section, needed, found })),
        }
    }

    /// Reads a count and that many points. A false count costs no memory, since only pages that are filled take any.
    fn points(
        &mut self,
        section: &'static str,
        group: GroupId,
    ) -> Result<(u32, HostBuffer<u8>), Error> {
        let mut count = [0; 4];
        self.fill(section, &mut count)?;
        let count = u32::from_be_bytes(count);
        let mut points = HostBuffer::new(None, count as usize * group.point_bytes())?;
        self.fill(section, &mut points)?;
        Ok((count, points))
    }
}

impl KeySource {
    /// Reads one key, and nothing after it.
    pub(crate) fn read(reader: impl Read) -> Result<Self, Error> {
        let mut reader = KeyReader { reader, offset: 0 };
        let mut header = [0; HEADER_LEN as usize];
        reader.fill("ic", &mut header)?;
        let (count, ic) = reader.points("ic", GroupId::G1)?;
        let vk = VerifyingKey::read(header.chain(&count.to_be_bytes()[..]).chain(&ic[..]));
        let vk = vk.map_err(|cause| error(KeyProblem::invalid_verifying_key(cause)))?;

        let path: Arc<Path> = Path::new(NAME).into();
        let mut sections = BTreeMap::new();
        for query in Query::ALL {
            let (count, points) = reader.points(query.name(), query.group())?;
            let storage = Storage::Memory(points.into());
            sections
                .insert(query, Section::new(path.clone(), query, count as usize, false, storage));
        }
        Self::from_sections(&path, vk, sections)
    }
}
