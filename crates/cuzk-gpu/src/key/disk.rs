//! Reads of key files, which give up on a disk that has stopped answering.
//!
//! A read cannot be interrupted. So a helper thread makes it, into a buffer that the helper owns meanwhile, and the
//! caller can leave both behind.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, SendError, SyncSender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use parking_lot::Mutex;

use crate::base::plain::bytes_of_mut;
use crate::base::threads::in_parallel;
use crate::driver::pool::{Pool, PooledBuffer};
use crate::{Error, KeyProblem};

/// A direct read's place in the file and in memory, and its length, are multiples of this.
const DIRECT_ALIGNMENT: usize = 4096;
/// How often a read looks whether an abandoned one has returned.
const POLL: Duration = Duration::from_millis(50);
/// A helper ends once it has had no call for this long, so none stays behind on a thread that is not cuzk's.
const HELPER_IDLE: Duration = Duration::from_secs(1);

type Call = Box<dyn FnOnce() + Send>;

/// Tells a file from all others, and from itself before it was written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    pub(super) device: u64,
    inode: u64,
    changed: (i64, i64),
}

impl FileId {
    fn of(about: &Metadata) -> Self {
        Self {
            device: about.dev(),
            inode: about.ino(),
            changed: (about.ctime(), about.ctime_nsec()),
        }
    }

    /// Whether both are of one file, whatever has been done to it between them.
    fn is_same_file(self, other: Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

thread_local! {
    /// The way to this thread's helper. It has no buffer, so a call is either taken or handed back.
    static HELPER: Cell<Option<SyncSender<Call>>> = const { Cell::new(None) };
}

/// The reads that were given up, each with what lives until it returns. Further reads of such a file wait for them
/// and are not made, so a stalled file holds no more threads and buffers however often it is tried.
static ABANDONED: Mutex<Vec<(FileId, Weak<()>)>> = Mutex::new(Vec::new());

fn stalled(patience: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("its disk has not answered for {patience:?}"))
}

/// Makes a call to the file system, and fails with `TimedOut` unless it returns within `patience`.
pub fn within<T: Send + 'static>(
    patience: Duration,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    on_helper(patience, call)?.unwrap_or_else(|| Err(stalled(patience)))
}

/// `None` if `call` has not returned within `timeout`.
fn on_helper<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let (reply, outcome) = mpsc::channel();
    let helper = hand_to_helper(Box::new(move || drop(reply.send(call()))))?;
    match outcome.recv_timeout(timeout) {
        Ok(value) => {
            HELPER.set(Some(helper));
            Ok(Some(value))
        }
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => {
            Err(io::Error::other("the reading thread has ended"))
        }
    }
}

/// Has this thread's helper begin `call`, or a new helper if there is none.
fn hand_to_helper(mut call: Call) -> io::Result<SyncSender<Call>> {
    if let Some(helper) = HELPER.take() {
        match helper.send(call) {
            Ok(()) => return Ok(helper),
            Err(SendError(unsent)) => call = unsent,
        }
    }
    let (helper, calls) = mpsc::sync_channel::<Call>(0);
    thread::Builder::new().name("cuzk-disk".into()).spawn(move || {
        call();
        while let Ok(next) = calls.recv_timeout(HELPER_IDLE) {
            next();
        }
    })?;
    Ok(helper)
}

/// An open file, with a limit on how long a read may take. Clones share it.
#[derive(Clone, Debug)]
pub struct DiskFile {
    pub(super) file: Arc<File>,
    /// The same file, opened for reads that go past the page cache, if its file system has those.
    direct: Option<Arc<File>>,
    /// A file that is being written has none.
    pub(super) id: Option<FileId>,
    /// Without it, reads are made on the caller's thread.
    patience: Option<Duration>,
}

/// A file that is being written. Its reads may take any time.
impl From<File> for DiskFile {
    fn from(file: File) -> Self {
        Self { file: file.into(), direct: None, id: None, patience: None }
    }
}

impl DiskFile {
    /// Opens a file for reading. With `patience`, this and each read fail once they have taken that long.
    pub fn open(path: &Path, patience: Option<Duration>) -> io::Result<(Self, Metadata)> {
        let path = path.to_owned();
        let open = move || {
            let file = File::open(path)?;
            let about = file.metadata()?;
            let direct = about.is_file().then(|| reopen_direct(&file)).flatten();
            Ok((about, file, direct))
        };
        let (about, file, direct) = match patience {
            Some(patience) => within(patience, open),
            None => open(),
        }?;
        let id = Some(FileId::of(&about));
        Ok((Self { file: file.into(), direct: direct.map(Arc::new), id, patience }, about))
    }

    /// Makes `buffer` the `len` bytes from `offset` on.
    pub fn read(&self, offset: u64, len: usize, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        buffer.resize(len, 0);
        let file = self.file.clone();
        self.watched(move || file.read_exact_at(&mut buffer, offset).map(|()| buffer))
    }

    /// The bytes that the disk of a key file supplies in a second, when it is read as a streaming key is. It reads up
    /// to 2 GiB, past the page cache.
    pub fn measure(path: &Path, patience: Duration) -> Result<u64, Error> {
        const PIECE: usize = 12 << 20;
        let unreadable =
            |cause| Error::KeyFile { path: path.into(), problem: KeyProblem::Unreadable(cause) };
        let (file, about) = Self::open(path, Some(patience)).map_err(unreadable)?;
        let total = about.len().min(2 << 30) as usize;
        let pool = Pool::new(None, None, &Default::default());
        let start = Instant::now();
        in_parallel((0..total).step_by(PIECE), |offsets| {
            for offset in offsets {
                let buffer = pool.take(Self::staging_len(PIECE).div_ceil(size_of::<Scalar>()))?;
                file.stage(offset as u64, PIECE.min(total - offset), buffer, true)
                    .map_err(unreadable)?;
            }
            Ok(())
        })?;
        Ok((total as f64 / start.elapsed().as_secs_f64()) as u64)
    }

    /// The bytes of a buffer into which [`Self::stage`] can read any `len` bytes.
    pub(super) fn staging_len(len: usize) -> usize {
        len + 2 * DIRECT_ALIGNMENT
    }

    /// Reads `len` bytes from `offset` on, and hands `buffer` back with where they start in it. A direct read neither
    /// looks in the page cache nor pushes anything out of it.
    pub(super) fn stage(
        &self,
        offset: u64,
        len: usize,
        mut buffer: PooledBuffer,
        is_direct: bool,
    ) -> io::Result<(PooledBuffer, usize)> {
        let file = self.file.clone();
        let direct = self.direct.clone().filter(|_| is_direct);
        self.watched(move || {
            let bytes = bytes_of_mut(&mut buffer);
            let at = offset as usize % DIRECT_ALIGNMENT;
            let aligned = &mut bytes[..(at + len).next_multiple_of(DIRECT_ALIGNMENT)];
            let read = direct.and_then(|direct| direct.read_at(aligned, offset - at as u64).ok());
            // An ordinary read does whatever is left, and so reports any error.
            let done = read.unwrap_or(0).saturating_sub(at).min(len);
            file.read_exact_at(&mut bytes[at + done..at + len], offset + done as u64)?;
            Ok((buffer, at))
        })
    }

    /// Makes a `read` of this file, which owns its buffer.
    fn watched<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some((patience, id)) = self.patience.zip(self.id) else { return read() };

        let start = Instant::now();
        while has_abandoned_read(id) {
            if start.elapsed() >= patience {
                return Err(stalled(patience));
            }
            thread::sleep(POLL);
        }
        let under_way = Arc::new(());
        let watcher = Arc::downgrade(&under_way);
        let read = move || {
            let _under_way = under_way;
            read()
        };
        on_helper(patience.saturating_sub(start.elapsed()), read)?.unwrap_or_else(|| {
            ABANDONED.lock().push((id, watcher));
            Err(stalled(patience))
        })
    }
}

/// By now the file's name may lead to another file, so this goes through its descriptor.
fn reopen_direct(file: &File) -> Option<File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path).ok()
}

fn has_abandoned_read(id: FileId) -> bool {
    let mut abandoned = ABANDONED.lock();
    abandoned.retain(|(_, under_way)| under_way.strong_count() > 0);
    abandoned.iter().any(|(other, _)| other.is_same_file(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_serves_calls_in_a_row_and_is_replaced_after_a_pause() {
        let helper = || within(Duration::from_secs(60), || Ok(thread::current().id())).unwrap();
        let first = helper();
        assert_eq!(helper(), first);
        thread::sleep(3 * HELPER_IDLE);
        assert_ne!(helper(), first);
    }

    #[test]
    fn direct_and_cached_reads_give_the_same_bytes_up_to_the_end_and_fail_past_it() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let content = Vec::from_iter((0..10_000u32).map(|index| (index % 251) as u8));
        std::fs::write(&path, &content).unwrap();
        let (file, _) = DiskFile::open(path.path(), None).unwrap();
        let pool = crate::Pool::new(None, None, &Default::default());
        for is_direct in [false, true] {
            let stage = |offset: usize, len| {
                let buffer = pool.take(DiskFile::staging_len(len).div_ceil(32)).unwrap();
                file.stage(offset as u64, len, buffer, is_direct)
            };
            for (offset, len) in [(0, 4096), (1, 4096), (4095, 2), (8191, 1809), (9999, 1)] {
                let (mut buffer, at) = stage(offset, len).unwrap();
                assert_eq!(bytes_of_mut(&mut buffer)[at..][..len], content[offset..][..len]);
            }
            assert_eq!(stage(9000, 1001).err().unwrap().kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn a_stalled_read_is_given_up_and_holds_back_the_next_ones_until_it_returns() {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, "a key").unwrap();
        let (file, _) = DiskFile::open(path.path(), Some(Duration::from_secs(1))).unwrap();
        let (release, released) = mpsc::channel::<()>();
        let stalling = file.watched(move || Ok(released.recv().ok()));
        assert_eq!(stalling.unwrap_err().to_string(), "its disk has not answered for 1s");

        path.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
        let (touched, _) = DiskFile::open(path.path(), Some(Duration::from_secs(1))).unwrap();
        for file in [&file, &touched] {
            let held_back = file.watched::<()>(|| unreachable!("a second read was made"));
            assert_eq!(held_back.unwrap_err().kind(), io::ErrorKind::TimedOut);
        }
        drop(release);
        assert_eq!(file.read(2, 3, Vec::new()).unwrap(), b"key");
    }
}
