//! What the engine drives: devices, and the store of their keys.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::Job;

/// Something that proves partitions.
pub trait Device<J: Job>: Send + Sync + 'static {
    /// How many threads call [`prove`](Self::prove) at once, with other than express jobs. With two, one
    /// can stage its partition while the other computes.
    fn workers(&self) -> usize {
        2
    }

    /// Whether the calls of its [`workers`](Self::workers) compute one at a time, as on a card. A background batch is
    /// then held until the call before it is nearly done, so that a job with a deadline need not wait for both.
    fn takes_turns(&self) -> bool {
        false
    }

    /// How many threads call [`prove`](Self::prove) at once with express jobs, in addition to the
    /// [`workers`](Self::workers).
    fn express_workers(&self) -> usize {
        1
    }

    /// How many bytes the device has for keys and working memory.
    fn room(&self) -> u64 {
        u64::MAX
    }

    /// How long a call to `prove` may take before the device counts as hung. Loading or unloading a key
    /// may take 15 times as long, and a batch as long as its partitions would. By default there is no limit.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// A count that grows while the device's calls wait for slow work on the host. Each change starts their
    /// [`patience`](Self::patience) again. It is asked often, and must not block.
    #[doc(hidden)]
    fn progress(&self) -> u64 {
        0
    }

    /// Tells the device that it is out of service for good, before its work moves to the others. It must not block.
    #[doc(hidden)]
    fn lost(&self) {}

    /// Puts an open key on the device. Once `stop` is set the key is no longer wanted, and any error
    /// will do.
    fn load(&self, key: J::Key, stop: &AtomicBool) -> Result<(), Fault<J::Error>> {
        let _ = (key, stop);
        Ok(())
    }

    /// Frees a key that no call is using.
    fn unload(&self, key: J::Key) {
        let _ = key;
    }

    /// Proves one partition. The job's key is loaded.
    fn prove(&self, job: &J, work: &J::Work) -> Result<J::Output, Fault<J::Error>>;

    /// The most partitions that [`prove_batch`](Self::prove_batch) should get. It is asked after each load
    /// of the key.
    fn batch_size(&self, key: J::Key) -> usize {
        let _ = key;
        1
    }

    /// Proves two or more partitions with one key, of any jobs in one lane, and returns their outputs in
    /// order. After `None` or a panic each is proved alone, so that an error falls on its own job.
    fn prove_batch(&self, batch: &[(&J, &J::Work)]) -> Option<Vec<J::Output>> {
        let _ = batch;
        None
    }

    /// Proves a batch, and may give it up with `None` once `stop` is set. Its partitions then go back to wait,
    /// and nothing counts against them or the device. Only a device that [takes turns](Self::takes_turns) is asked to.
    #[doc(hidden)]
    fn prove_batch_unless(
        &self,
        batch: &[(&J, &J::Work)],
        stop: &AtomicBool,
    ) -> Option<Vec<J::Output>> {
        let _ = stop;
        self.prove_batch(batch)
    }
}

/// A device's error, by what should follow.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault<E> {
    /// The job or its key is at fault, and the job fails.
    Job(E),
    /// The device is short of memory that it should have. It gives up its other keys, and the job tries
    /// again for [`Config::memory_wait`](crate::Config::memory_wait).
    Full(E),
    /// The device failed this once. The step is tried again, on another device if there is one.
    Device(E),
    /// The device cannot be used again. Its work moves to the others.
    Fatal(E),
    /// The device's copy of the key is no good, and another load would give a better one. The key is loaded again
    /// and the partition proved again, which counts against nobody. So a device must not report it without end.
    #[doc(hidden)]
    StaleKey,
    /// The engine had recalled the partition's batch for a job with a deadline. The partition is proved again.
    #[doc(hidden)]
    Recalled,
}

impl<E> Fault<E> {
    pub(crate) fn map<F>(self, convert: impl FnOnce(E) -> F) -> Fault<F> {
        match self {
            Self::Job(error) => Fault::Job(convert(error)),
            Self::Full(error) => Fault::Full(convert(error)),
            Self::Device(error) => Fault::Device(convert(error)),
            Self::Fatal(error) => Fault::Fatal(convert(error)),
            Self::StaleKey => Fault::StaleKey,
            Self::Recalled => Fault::Recalled,
        }
    }
}

/// The host's side of the keys. A key is opened before any other use, and closed after the last.
///
/// `()` is the store for jobs without keys.
pub trait KeyStore<J: Job>: Send + Sync + 'static {
    /// Finds and checks a key. An error fails the job that asked for it.
    fn open(&self, key: J::Key) -> Result<KeySizes, J::Error>;

    /// Copies a key into host memory, from where devices load it faster. The engine asks for this when
    /// the keys in use do not fit a device together. After an error it goes on without the copy.
    fn fetch(&self, key: J::Key) -> Result<(), J::Error>;

    /// Frees the copy of a key that [`fetch`](Self::fetch) has made.
    fn discard(&self, key: J::Key);

    /// Frees all that the host holds of a key.
    fn close(&self, key: J::Key);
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
    /// What the loaded key takes of a device's [`room`](Device::room). A key that takes none is never unloaded for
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
    /// What a [copy](KeyStore::fetch) of the key takes on the host. If this is 0, no copy is made.
    pub copy: u64,
}
