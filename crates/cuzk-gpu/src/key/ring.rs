//! The ring of pinned buffers through which all of a host's cards read key files.
//!
//! A section is read in pieces. Each [`Reader`] lists the pieces that it wants next, and has threads that read ahead
//! of it. A piece stays in the ring until its buffer is needed for another, so readers that want it at about the same
//! time share one read. No reader waits for another: one that stands still, or falls far behind, loses its last pieces.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::disk::FileId;
use super::gauge::Gauge;
use super::section::Section;
use crate::base::plain::bytes_of;
use crate::driver::pool::{Pool, PooledBuffer};
use crate::driver::{Context, Meter};
use crate::{Error, KeyProblem};

/// The reads of one file that are under way at a time. One alone cannot keep up with the page cache or a fast disk.
const DEPTH: usize = 8;
/// How often a reader that waits for a piece asks whether it is still wanted.
const POLL: Duration = Duration::from_millis(10);

/// The reads of key files on one host. Clones share them.
#[derive(Clone)]
pub struct ReadRing(Arc<Ring>);

struct Ring {
    /// The most bytes that its pieces take. A reader whose next piece finds no room exceeds it by that piece.
    capacity: usize,
    meter: Meter,
    /// The first card that reads pins them for all.
    buffers: OnceLock<Pool>,
    state: Mutex<State>,
    changed: Condvar,
}

/// Names a piece by its place in a key file, so that all [`Section`]s opened from that file share its read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PieceId {
    file: FileId,
    section_start: u64,
    index: usize,
}

/// A piece of a section that lies in a file.
#[derive(Clone)]
pub(super) struct PieceRef {
    id: PieceId,
    section: Arc<Section>,
}

/// A piece's bytes, in pinned memory. The ring keeps them for as long as this is held.
pub(super) struct Piece {
    buffer: PooledBuffer,
    start: usize,
    len: usize,
}

/// A piece that is in the ring, or is being read into it.
struct Held {
    /// `None` during the read.
    piece: Option<Arc<Piece>>,
    buffer_bytes: usize,
    /// Reads are numbered in the order in which they begin.
    number: u64,
    is_urgent: bool,
}

/// What one reader is waiting for.
#[derive(Default)]
struct Queue {
    wanted: VecDeque<PieceRef>,
    /// Why a read that its threads made has failed. They then make no more.
    failure: Option<Error>,
}

#[derive(Default)]
struct State {
    held: BTreeMap<PieceId, Held>,
    /// The files that each reader may ask for, and its queue.
    readers: BTreeMap<u64, (Vec<FileId>, Queue)>,
    last_number: u64,
    gauge: Gauge,
    /// When a reader last left.
    last_used: Option<Instant>,
}

/// One pass's use of the ring. Its threads end once it is dropped, and nothing waits for them: their disk may have stalled.
pub(super) struct Reader {
    ring: Arc<Ring>,
    id: u64,
}

impl PieceRef {
    /// Piece number `index` of a section, unless that is in no file.
    pub(super) fn new(section: &Arc<Section>, index: usize) -> Option<Self> {
        let (file, section_start) = section.in_file()?;
        Some(Self { id: PieceId { file, section_start, index }, section: section.clone() })
    }

    fn buffer_bytes(&self) -> usize {
        let len = self.section.piece_len();
        // A derived key's checksums make its reads a little longer. Rounding lets both kinds reuse one buffer.
        self.section.staging_len(len).next_multiple_of((len / 8).next_power_of_two().max(32))
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytes_of(&self.buffer)[self.start..][..self.len]
    }
}

impl ReadRing {
    /// A ring of `capacity` bytes. For benchmarks, `speed` slows its reads to that many bytes a second.
    pub fn new(capacity: usize, speed: Option<u64>) -> Self {
        let (meter, buffers) = (Meter::new(speed), OnceLock::new());
        let (state, changed) = (Mutex::default(), Condvar::new());
        Self(Arc::new(Ring { capacity, meter, buffers, state, changed }))
    }

    /// The ring of a prover that shares its reads with no other.
    pub(crate) fn of_one_prover(speed: Option<u64>) -> Self {
        Self::new(256 << 20, speed)
    }

    /// The bytes that its reads have lately supplied in a second, once there have been enough of them to tell.
    pub fn speed(&self) -> Option<u64> {
        self.0.state.lock().gauge.speed()
    }

    /// The bytes that it has read, whether the disk or the page cache had them.
    pub fn bytes_read(&self) -> u64 {
        self.0.meter.bytes()
    }

    /// The pinned memory that it holds.
    pub fn allocated_bytes(&self) -> usize {
        self.0.buffers.get().map_or(0, Pool::allocated_bytes)
    }

    /// Frees its buffers, if nothing has read through it for this long.
    pub fn free_if_idle_for(&self, time: Duration) {
        let state = self.0.state.lock();
        let is_idle =
            state.readers.is_empty() && state.last_used.is_some_and(|at| at.elapsed() >= time);
        drop(state);
        self.0.buffers.get().filter(|_| is_idle).inspect(|buffers| buffers.shrink_idle_to(0));
    }

    /// The most bytes that its pieces take.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Starts a reader of some of `sections`. What its threads read is added to `counted`.
    pub(super) fn reader(
        &self,
        sections: &[Arc<Section>],
        context: Option<&Arc<Context>>,
        counted: &Arc<AtomicU64>,
    ) -> Result<Reader, Error> {
        let new_pool = || Pool::new(context.cloned(), None, &Default::default());
        let buffers = self.0.buffers.get_or_init(new_pool);
        let files = sections.iter().filter_map(|section| Some(section.in_file()?.0)).collect();
        let mut state = self.0.state.lock();
        let id = state.next_number();
        state.readers.insert(id, (files, Queue::default()));
        drop(state);
        let reader = Reader { ring: self.0.clone(), id };
        for index in 0..DEPTH {
            let (ring, buffers, counted) = (self.0.clone(), buffers.clone(), counted.clone());
            let thread = thread::Builder::new().name("cuzk-read".into());
            let started = thread.spawn(move || ring.read_for(id, &buffers, &counted));
            // Any further thread that the system refuses is only a loss of speed.
            if let (0, Err(error)) = (index, started) {
                return Err(Error::Thread(error));
            }
        }
        Ok(reader)
    }
}

impl fmt::Debug for ReadRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadRing").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}

impl Ring {
    /// Reads what a reader wants, until that is dropped.
    fn read_for(&self, reader: u64, buffers: &Pool, counted: &AtomicU64) {
        let mut state = self.state.lock();
        while state.readers.contains_key(&reader) {
            let Some(next) = state.begin_read(reader, self.capacity) else {
                self.changed.wait(&mut state);
                continue;
            };
            let room = self.capacity.saturating_sub(state.held_bytes());
            let read = MutexGuard::unlocked(&mut state, || self.read(&next, buffers, room));
            let len = read.as_ref().map_or(0, |piece| piece.len);
            counted.fetch_add(len as u64, Ordering::Relaxed);
            state.end_read(reader, next.id, read);
            self.changed.notify_all();
        }
    }

    /// Reads a piece. The idle buffers, which are of other sizes if it needs a new one, may keep `room` bytes.
    fn read(&self, piece: &PieceRef, buffers: &Pool, room: usize) -> Result<Piece, Error> {
        let scalars = piece.buffer_bytes() / size_of::<Scalar>();
        let new_buffer = || {
            buffers.shrink_idle_to(room);
            buffers.take(scalars)
        };
        let buffer = buffers.take_idle(scalars).map_or_else(new_buffer, Ok)?;
        let offset = piece.id.index * piece.section.piece_len();
        let len = piece.section.piece_len().min(piece.section.bytes() - offset);
        self.state.lock().gauge.begin_read(Instant::now());
        let read = self.meter.pass(len, || piece.section.stage(offset, len, buffer));
        self.state.lock().gauge.end_read(read.is_ok().then_some(len), Instant::now());
        read.map(|(buffer, start)| Piece { buffer, start, len })
    }
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn held_bytes(&self) -> usize {
        self.held.values().map(|held| held.buffer_bytes).sum()
    }

    /// The piece that one of a reader's threads is to read now, if any. It then has its room in the ring.
    fn begin_read(&mut self, reader: u64, capacity: usize) -> Option<PieceRef> {
        let (_, queue) = self.readers.get(&reader).filter(|(_, queue)| queue.failure.is_none())?;
        let (position, next) =
            queue.wanted.iter().enumerate().find(|(_, one)| !self.held.contains_key(&one.id))?;
        let (next, buffer_bytes) = (next.clone(), next.buffer_bytes());
        if position * buffer_bytes > capacity || !self.disk_is_free_for(&next) {
            return None;
        }
        let is_urgent = next.section.is_urgent;
        // A piece that gives way has to be read again, so it does that only for one that is needed much sooner.
        let need = Need::Wanted { can_wait: !is_urgent, position: 2 * position };
        while self.held_bytes() + buffer_bytes > capacity {
            match self.wanted_later_than(need) {
                Some(victim) => self.held.remove(&victim),
                None if position == 0 => break,
                None => return None,
            };
        }
        let number = self.next_number();
        self.held.insert(next.id, Held { piece: None, buffer_bytes, number, is_urgent });
        Some(next)
    }

    /// Whether a piece's file has room for one more read, and no more urgent read is under way on its disk.
    fn disk_is_free_for(&self, piece: &PieceRef) -> bool {
        let file = piece.id.file;
        let mut reading = self.held.iter().filter(|(_, held)| held.piece.is_none());
        reading.clone().filter(|(id, _)| id.file == file).count() < DEPTH
            && (piece.section.is_urgent
                || !reading.any(|(id, held)| held.is_urgent && id.file.device == file.device))
    }

    /// Of the pieces that no card is copying, the one that is needed least, if it is needed less than `need`.
    fn wanted_later_than(&self, need: Need) -> Option<PieceId> {
        let mut wanted = BTreeMap::new();
        for (_, queue) in self.readers.values() {
            for (position, piece) in queue.wanted.iter().enumerate() {
                let own = Need::Wanted { can_wait: !piece.section.is_urgent, position };
                wanted.entry(piece.id).and_modify(|need| *need = own.min(*need)).or_insert(own);
            }
        }
        let is_idle =
            |held: &Held| held.piece.as_ref().is_some_and(|own| Arc::strong_count(own) == 1);
        let needs = self.held.iter().filter(|(_, held)| is_idle(held)).map(|(id, held)| {
            let age = self.last_number - held.number;
            (wanted.get(id).copied().unwrap_or(Need::Unwanted { age }), *id)
        });
        needs.max().filter(|(least, _)| *least > need).map(|(_, id)| id)
    }

    fn end_read(&mut self, reader: u64, id: PieceId, read: Result<Piece, Error>) {
        match read {
            Ok(piece) => _ = self.held.entry(id).and_modify(|held| held.piece = Some(piece.into())),
            // Any other reader that wants the piece tries for itself, and so gets an error of its own.
            Err(error) => {
                self.held.remove(&id);
                self.readers.entry(reader).and_modify(|(_, queue)| queue.failure = Some(error));
            }
        }
        self.forget_unused_files();
    }

    /// Drops the pieces of files that no reader uses. A later pass thus sees what such a file has by then.
    fn forget_unused_files(&mut self) {
        let is_used = |file| self.readers.values().any(|(files, _)| files.contains(file));
        let unused =
            self.held.iter().filter(|(id, held)| held.piece.is_some() && !is_used(&id.file));
        for id in Vec::from_iter(unused.map(|(&id, _)| id)) {
            self.held.remove(&id);
        }
    }
}

/// How soon a piece is needed. Less is sooner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Wanted { can_wait: bool, position: usize },
    Unwanted { age: u64 },
}

impl Reader {
    /// For how many bytes it should list the pieces that it wants. Beside others it leaves room for those behind it.
    pub(super) fn read_ahead(&self) -> usize {
        self.ring.capacity / self.ring.state.lock().readers.len().clamp(1, 2)
    }

    /// Adds pieces to those that it is going to take, in that order.
    pub(super) fn want(&self, pieces: impl Iterator<Item = PieceRef>) {
        let mut state = self.ring.state.lock();
        state.readers.entry(self.id).and_modify(|(_, queue)| queue.wanted.extend(pieces));
        self.ring.changed.notify_all();
    }

    /// Of `pieces`, the label of the one that will leave the ring first. Only those count that are in it, or that a
    /// reader wants.
    pub(super) fn first_to_leave<T>(
        &self,
        pieces: impl Iterator<Item = (T, PieceRef)>,
    ) -> Option<T> {
        let state = self.ring.state.lock();
        let mut order = BTreeMap::new();
        for (_, queue) in state.readers.values() {
            let numbers = state.last_number + 1..;
            order.extend(queue.wanted.iter().map(|piece| piece.id).zip(numbers));
        }
        order.extend(state.held.iter().map(|(&id, held)| (id, held.number)));
        let numbered = pieces.filter_map(|(label, piece)| Some((label, order.get(&piece.id)?)));
        numbered.min_by_key(|&(_, number)| number).map(|(label, _)| label)
    }

    /// Waits for a piece that it has wanted. It gives up soon after `go_on` fails.
    pub(super) fn take(
        &self,
        wanted: &PieceRef,
        go_on: impl Fn() -> Result<(), Error>,
    ) -> Result<Arc<Piece>, Error> {
        let mut state = self.ring.state.lock();
        loop {
            let State { held, readers, .. } = &mut *state;
            let (_, queue) = readers.get_mut(&self.id).ok_or(Error::Stopped)?;
            if let Some(piece) = held.get(&wanted.id).and_then(|held| held.piece.clone()) {
                let position = queue.wanted.iter().position(|other| other.id == wanted.id);
                position.inspect(|&position| drop(queue.wanted.remove(position)));
                self.ring.changed.notify_all();
                return Ok(piece);
            }
            if let Some(error) = &queue.failure {
                return Err(copy_of(error));
            }
            self.ring.changed.wait_for(&mut state, POLL);
            MutexGuard::unlocked(&mut state, &go_on)?;
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.ring.state.lock();
        state.readers.remove(&self.id);
        state.last_used = Some(Instant::now());
        state.forget_unused_files();
        self.ring.changed.notify_all();
    }
}

/// A read's error, for each of the threads that wait for its reader's pieces.
fn copy_of(error: &Error) -> Error {
    let copy = |cause: &io::Error| io::Error::new(cause.kind(), cause.to_string());
    match error {
        Error::KeyFile { path, problem } => {
            let problem = match problem {
                KeyProblem::Unreadable(cause) => KeyProblem::Unreadable(copy(cause)),
                KeyProblem::Damaged(cause) => KeyProblem::Damaged(cause.clone()),
                other => KeyProblem::Damaged(other.to_string()),
            };
            Error::KeyFile { path: path.clone(), problem }
        }
        &Error::HostMemory { needed } => Error::HostMemory { needed },
        other => Error::Thread(io::Error::other(other.to_string())),
    }
}
