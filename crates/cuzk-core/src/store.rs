//! The store of the keys, and what it and the engine tell each other.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Job;

/// The host's side of the keys. A key is opened before any other use, and closed after the last.
///
/// The store decides where a key should lie. The engine keeps the budget, and orders each move once that and the jobs
/// allow it.
///
/// `()` is the store for jobs without keys.
pub trait KeyStore<J: Job>: Send + Sync + 'static {
    /// Finds and checks a key. An error fails the job that asked for it.
    fn open(&self, key: J::Key) -> Result<KeySizes, J::Error>;

    /// Copies a key into host memory, from where devices load it faster. The engine asks for this when
    /// the keys in use do not fit a device together, or the key [streams](KeySizes::streams). After an error it goes on
    /// without the copy, and tries again later.
    fn fetch(&self, key: J::Key) -> Result<(), J::Error>;

    /// Frees the copy of a key that [`fetch`](Self::fetch) has made. No device streams from it.
    fn discard(&self, key: J::Key);

    /// Frees all that the host holds of a key.
    fn close(&self, key: J::Key);

    /// How an open key should lie now, if that can change. It is asked often, and must not block.
    fn report(&self, key: J::Key) -> Option<KeyReport> {
        let _ = key;
        None
    }

    /// Says what the budget holds for each open key, and how many of its bytes nothing holds. Loads and copies must stay
    /// within that, and within any lower figure that the store has reported since. It must not block.
    fn note_budget(&self, keys: &[(J::Key, Reserved)], unreserved: u64) {
        let _ = (keys, unreserved);
    }
}

impl<J: Job> KeyStore<J> for () {
    fn open(&self, _: J::Key) -> Result<KeySizes, J::Error> {
        Ok(KeySizes::default())
    }

    fn fetch(&self, _: J::Key) -> Result<(), J::Error> {
        Ok(())
    }

    fn discard(&self, _: J::Key) {}

    fn close(&self, _: J::Key) {}
}

/// The memory that a key takes, in bytes. Start from the default, which is none, and set fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KeySizes {
    /// What the loaded key takes of a device's [`room`](crate::Device::room). A key that takes none is never unloaded for
    /// another.
    pub device: u64,
    /// What proving with the key takes of a device's room, beside the key itself. Keys on one device share this
    /// working memory.
    pub working: u64,
    /// The least room with which a device can prove, by holding no other key and streaming this one. It is 0 if the
    /// key cannot stream.
    pub least: u64,
    /// What the key takes on the host, from its first load until it is closed.
    pub host: u64,
    /// What a [copy](KeyStore::fetch) of the key takes on the host. If this is 0, no copy is made, and one that is
    /// there is given up.
    pub copy: u64,
    /// Whether devices stream the key from its copy, so that it wants one even if it never leaves them. The store sees to
    /// it that such copies leave room for partitions.
    pub streams: bool,
}

/// How an open key should lie. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KeyReport {
    /// What it takes from now on. `host` is never less than what the key holds at the moment.
    pub sizes: KeySizes,
    /// Whether its copy should be made again, once no deadline is waiting.
    pub is_copy_outdated: bool,
    /// The devices that should load it again, once no deadline is waiting.
    pub misplaced_on: Vec<usize>,
    /// The devices that stream from its copy. They unload the key before that is discarded.
    pub copy_users: Vec<usize>,
    /// By device, the sizes of batch that suit the key as it lies there. A shorter batch is no quicker than the first, so
    /// idle devices divide partitions no further. The last takes the place of [`Device::batch_size`](crate::Device::batch_size).
    pub batch_sizes: BTreeMap<usize, RangeInclusive<usize>>,
    /// How long a batch reads the key from a disk, if it does, and if batches that run at the same time share their reads.
    /// A batch then waits for the jobs, partitions and devices that are about to be ready.
    pub shared_pass: Option<Duration>,
}

/// The bytes that the budget holds for a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reserved {
    /// For [`KeySizes::host`].
    pub host: u64,
    /// For [`KeySizes::copy`].
    pub copy: u64,
}
