//! One pass over parts of a key, in the order that shares most reads with the passes of other cards.
//!
//! A sum does not depend on the order of its terms. So a pass takes first what another has just read or is about to,
//! and only otherwise reads for itself. A card that comes late thus joins the others where they are, and goes back for
//! what it has missed at the end. One that cannot keep up skips ahead in the same way, and holds nobody back.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::ring::{PieceRef, ReadRing, Reader};
use super::section::{Advance, Section};
use crate::Error;
use crate::driver::Context;

/// Some bytes of a section.
#[derive(Clone)]
pub(crate) struct Part<'a> {
    /// `None` for a part that needs nothing from the host, and only takes its turn.
    pub(crate) section: Option<&'a Section>,
    pub(crate) bytes: Range<usize>,
    /// Parts of one class may come in each other's turns.
    pub(crate) class: usize,
}

impl<'a> Part<'a> {
    /// These `bytes` of a section in parts of up to `len`, which may come in any order.
    pub(super) fn cut(section: &'a Section, bytes: Range<usize>, len: usize) -> Vec<Self> {
        let part = |start: usize| Self {
            section: Some(section),
            bytes: start..bytes.end.min(start + len),
            class: 0,
        };
        bytes.clone().step_by(len).map(part).collect()
    }
}

/// A sequence of parts. Those that lie in files are read ahead.
pub(crate) struct Pass<'a> {
    parts: Vec<Part<'a>>,
    /// For each part, its pieces that are only in a file.
    pieces: Vec<Vec<PieceRef>>,
    /// There if any part has such pieces.
    reader: Option<Reader>,
    /// The parts that have no turn yet.
    left: Vec<usize>,
    /// The parts for the next turns. The reader wants their pieces.
    chosen: VecDeque<usize>,
    /// The part in a file that was chosen last.
    last_read: Option<usize>,
}

impl<'a> Pass<'a> {
    /// Each of `parts` stands for one turn of its class. The bytes that this pass has to read itself are `counted`.
    pub(super) fn new(
        parts: Vec<Part<'a>>,
        ring: &ReadRing,
        context: Option<&Arc<Context>>,
        counted: &Arc<AtomicU64>,
    ) -> Result<Self, Error> {
        let mut sections = Vec::new();
        let mut pieces_of = |Part { section, bytes, .. }: &Part<'_>| {
            let end = bytes.end.min(section.map_or(0, Section::memory_start));
            let Some(section) = section.filter(|_| bytes.start < end) else { return Vec::new() };
            let (section, len) = (Arc::new(section.clone()), section.piece_len());
            sections.push(section.clone());
            let indices = bytes.start / len..end.div_ceil(len);
            indices.filter_map(|index| PieceRef::new(&section, index)).collect()
        };
        let pieces = parts.iter().map(&mut pieces_of).collect();
        let reader = (!sections.is_empty()).then(|| ring.reader(&sections, context, counted));
        let mut this = Self {
            left: (0..parts.len()).collect(),
            parts,
            pieces,
            reader: reader.transpose()?,
            chosen: VecDeque::new(),
            last_read: None,
        };
        this.choose_ahead();
        Ok(this)
    }

    /// The index of the part for the next turn. All of its [stretches](Self::stretches) must be taken before the next call.
    pub(crate) fn next(&mut self) -> Option<usize> {
        let part = self.chosen.pop_front();
        self.choose_ahead();
        part
    }

    /// Chooses the parts for as many turns as the ring can read ahead.
    fn choose_ahead(&mut self) {
        let read_bytes = |this: &Self, part: usize| {
            this.pieces[part].len() * this.parts[part].section.map_or(0, Section::piece_len)
        };
        let read_ahead = self.reader.as_ref().map_or(0, Reader::read_ahead);
        let mut ahead: usize = self.chosen.iter().map(|&part| read_bytes(self, part)).sum();
        while (self.chosen.is_empty() || ahead < read_ahead)
            && let Some(part) = self.choose()
        {
            self.left.retain(|&other| other != part);
            self.chosen.push_back(part);
            ahead += read_bytes(self, part);
            if let Some(reader) = self.reader.as_ref().filter(|_| self.is_read(part)) {
                reader.want(self.pieces[part].iter().cloned());
                self.last_read = Some(part);
            }
        }
    }

    fn is_read(&self, part: usize) -> bool {
        !self.pieces[part].is_empty()
    }

    /// The part for the first turn that has none.
    fn choose(&self) -> Option<usize> {
        let class = self.parts.get(self.parts.len() - self.left.len())?.class;
        let split = |parts: &mut dyn Iterator<Item = usize>| -> (Vec<_>, Vec<_>) {
            let of_class = parts.filter(|&part| self.parts[part].class == class);
            of_class.partition(|&part| self.is_read(part))
        };
        let (to_read, at_hand) = split(&mut self.left.iter().copied());
        let Some(reader) = self.reader.as_ref().filter(|_| !to_read.is_empty()) else {
            return at_hand.first().copied();
        };
        // A part's first and last pieces belong to its neighbours too.
        let middle = |&part: &usize| (part, self.pieces[part][self.pieces[part].len() / 2].clone());
        let shared = reader.first_to_leave(to_read.iter().map(middle));
        // The parts that need no read are spread among the others, so that the disk has work throughout.
        let (all_read, all_at_hand) = split(&mut (0..self.parts.len()));
        let is_ahead = to_read.len() * all_at_hand.len() < at_hand.len() * all_read.len();
        let following = to_read.iter().find(|&&part| Some(part) > self.last_read);
        shared.or(at_hand.first().filter(|_| is_ahead).or(following).or(to_read.first()).copied())
    }

    /// A part's bytes, cut where its section's pieces end, and where that section's copy in memory begins.
    pub(super) fn stretches(&self, part: usize) -> Vec<Range<usize>> {
        let Part { section: Some(section), bytes, .. } = &self.parts[part] else {
            return Vec::new();
        };
        let (len, memory_start) = (section.piece_len(), section.memory_start());
        let stretch_from = |start: usize| {
            let limit = if start < memory_start { memory_start.min(bytes.end) } else { bytes.end };
            (start < bytes.end).then(|| start..limit.min((start / len + 1) * len))
        };
        std::iter::successors(stretch_from(bytes.start), |last| stretch_from(last.end)).collect()
    }

    /// Waits for one of a part's stretches, counts it as done, and lends its bytes to `consume`.
    pub(super) fn take(
        &self,
        part: usize,
        stretch: Range<usize>,
        advance: Advance<'_>,
        consume: impl FnOnce(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        advance(stretch.len())?;
        let Part { section, bytes, .. } = &self.parts[part];
        let section = section.ok_or(Error::ForeignHandle)?;
        if let Some(from_start) = section.in_memory(stretch.start) {
            return consume(&from_start[..stretch.len()]);
        }
        let len = section.piece_len();
        let wanted = &self.pieces[part][stretch.start / len - bytes.start / len];
        let piece =
            self.reader.as_ref().ok_or(Error::ForeignHandle)?.take(wanted, || advance(0))?;
        consume(&piece[stretch.start % len..][..stretch.len()])
    }

    pub(super) fn start_of(&self, part: usize) -> usize {
        self.parts[part].bytes.start
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::atomic::Ordering;
    use std::time::Duration;

    use super::*;
    use crate::key::section::Storage;
    use crate::key::{DiskFile, Query};

    const PARTS: usize = 16;
    /// Each part is four pieces.
    const PART: usize = 4 * (192 << 6);
    /// Its buffers hold about four parts.
    const CAPACITY: usize = 7 * PART;

    fn content() -> Vec<u8> {
        (0..PARTS * PART).map(|index| (index % 251) as u8).collect()
    }

    /// A file that has one section, and two cards' handles to that.
    fn opened_twice() -> (tempfile::NamedTempFile, [Section; 2]) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content()).unwrap();
        let open = |_| {
            let (file, about) = DiskFile::open(file.path(), None).unwrap();
            let (storage, count) = (Storage::File { file, start: 0 }, about.len() as usize / 96);
            Section::new(Path::new("key").into(), Query::L, count, false, storage)
        };
        let sections = std::array::from_fn(open);
        (file, sections)
    }

    fn pass<'a>(ring: &ReadRing, section: &'a Section) -> Pass<'a> {
        Pass::new(Part::cut(section, 0..PARTS * PART, PART), ring, None, &Arc::default()).unwrap()
    }

    /// Takes the next part, and checks its bytes.
    fn take_turn(pass: &mut Pass<'_>) -> Result<usize, Error> {
        let (part, content) = (pass.next().unwrap(), content());
        for stretch in pass.stretches(part) {
            let check = |bytes: &[u8]| {
                assert_eq!(bytes, &content[stretch.clone()]);
                Ok(())
            };
            pass.take(part, stretch.clone(), &|_| Ok(()), check)?;
        }
        Ok(part)
    }

    fn take_turns(pass: &mut Pass<'_>, turns: usize) -> Vec<usize> {
        (0..turns).map(|_| take_turn(pass).unwrap()).collect()
    }

    fn assert_whole(mut parts: Vec<usize>) {
        parts.sort();
        assert_eq!(parts, Vec::from_iter(0..PARTS));
    }

    #[test]
    fn a_pass_that_comes_late_joins_the_other_and_reads_only_what_it_has_missed() {
        for head_start in [0, 10] {
            let ((_file, sections), ring) = (opened_twice(), ReadRing::new(CAPACITY, None));
            let mut first = pass(&ring, &sections[0]);
            assert_eq!(take_turns(&mut first, head_start), Vec::from_iter(0..head_start));
            let (mut second, mut order) = (pass(&ring, &sections[1]), Vec::new());
            for _ in head_start..PARTS {
                take_turns(&mut first, 1);
                order.extend(take_turns(&mut second, 1));
            }
            order.extend(take_turns(&mut second, head_start));
            assert_whole(order);
            let parts_read = ring.bytes_read() as usize / PART;
            assert!((PARTS..=PARTS + head_start * 3 / 2).contains(&parts_read), "{parts_read}");
            assert!(ring.allocated_bytes() <= CAPACITY + PART, "{}", ring.allocated_bytes());
        }
    }

    #[test]
    fn a_pass_that_stands_still_holds_no_other_up_and_can_go_on_later() {
        for capacity in [0, CAPACITY] {
            let ((_file, sections), ring) = (opened_twice(), ReadRing::new(capacity, None));
            let mut hung = pass(&ring, &sections[0]);
            let mut order = take_turns(&mut hung, 3);
            assert_whole(take_turns(&mut pass(&ring, &sections[1]), PARTS));
            order.extend(take_turns(&mut hung, PARTS - 3));
            assert_whole(order);
        }
    }

    #[test]
    fn an_urgent_pass_has_the_disk_to_itself() {
        let ((_file, [sealing, _]), (_other, [mut deadline, _])) = (opened_twice(), opened_twice());
        deadline.is_urgent = true;
        // Both passes fit the ring whole, and each would have half of the disk.
        let ring = ReadRing::new(8 * PARTS * PART, Some(2 * (PARTS * PART) as u64));
        let mut urgent = pass(&ring, &deadline);
        take_turns(&mut urgent, 1);
        let counted = Arc::<AtomicU64>::default();
        let whole = Part { section: Some(&sealing), bytes: 0..PARTS * PART, class: 0 };
        let _other = Pass::new(vec![whole], &ring, None, &counted).unwrap();
        take_turns(&mut urgent, PARTS / 2);
        let (others, all) = (counted.load(Ordering::Relaxed) as usize, ring.bytes_read() as usize);
        // On a busy host this thread may wake so late that the urgent reads are over.
        assert!(others == 0 || all >= others + PARTS * PART, "{others} of {all}");
    }

    #[test]
    fn parts_in_memory_are_spread_among_those_that_are_read() {
        let ((_file, [mut section, _]), ring) = (opened_twice(), ReadRing::new(CAPACITY, None));
        let start = PARTS * PART / 2 - 96;
        let mut end = crate::driver::HostBuffer::new(None, PARTS * PART - start).unwrap();
        end.copy_from_slice(&content()[start..]);
        section.pinned_end = Some(end.into());
        let order = take_turns(&mut pass(&ring, &section), PARTS);
        assert_eq!(order[..6], [0, 8, 1, 9, 2, 10]);
        assert_eq!(ring.bytes_read() as usize, PARTS * PART / 2);
    }

    #[test]
    fn each_pass_gets_its_own_error_and_nothing_is_kept_for_the_next() {
        let ((file, sections), ring) = (opened_twice(), ReadRing::new(PARTS * PART * 2, None));
        take_turns(&mut pass(&ring, &sections[0]), PARTS);
        file.as_file().set_len(10).unwrap();
        for mut pass in sections.each_ref().map(|section| pass(&ring, section)) {
            assert!(matches!(take_turn(&mut pass), Err(Error::KeyFile { .. })));
        }
        // A thread may be in a last read of its own.
        while ring.allocated_bytes() > 0 {
            ring.free_if_idle_for(Duration::ZERO);
        }
    }
}
