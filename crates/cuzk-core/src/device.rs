//! The devices that the engine drives.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::{Health, Job};

/// Something that proves partitions. A panic in a load or a proof, or a wrong number of outputs, is a [`Fault::Device`].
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

    /// How many calls it takes beyond its [`workers`](Self::workers), for the deadline lane alone.
    #[doc(hidden)]
    fn deadline_workers(&self) -> usize {
        0
    }

    /// How many bytes the device has for keys and working memory.
    fn room(&self) -> u64 {
        u64::MAX
    }

    /// How much of its [`room`](Self::room) other programs leave. Keys share the device only if they fit this. It is
    /// asked often, and must not block.
    fn room_now(&self) -> u64 {
        u64::MAX
    }

    /// How long a call to `prove` may take before the device counts as hung. Loading or unloading a key
    /// may take 15 times as long, and a batch as long as its partitions would. By default there is no limit.
    ///
    /// With a limit, an express partition that has been on the device for a second is also given to another, and the
    /// first valid output wins.
    fn patience(&self) -> Option<Duration> {
        None
    }

    /// A count that grows while the device's calls wait for slow work on the host. Each change starts their
    /// [`patience`](Self::patience) again. It is asked often, and must not block.
    #[doc(hidden)]
    fn progress(&self) -> u64 {
        0
    }

    /// How long the hardware itself has left its oldest request unanswered, if the device can tell. It is then hung once
    /// that exceeds its [`patience`](Self::patience), and any call may go 15 times as long without progress, whatever its
    /// size. It is asked often, and must not block.
    #[doc(hidden)]
    fn silence(&self) -> Option<Duration> {
        None
    }

    /// Tells the device that it has been lost, drained or resumed, before any work moves. It must not block.
    #[doc(hidden)]
    fn note_health(&self, health: &Health) {
        let _ = health;
    }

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

    /// Proves partitions with one key, of any jobs in one lane, and returns their outputs in order. The engine makes all
    /// of its calls through this, and by default it calls [`prove`](Self::prove) for each.
    ///
    /// After a [`Fault::Job`] or a panic each partition is proved alone, so that the error falls on its own job. Any
    /// other fault counts once for the batch. A device that [takes turns](Self::takes_turns) has `stop` set when a job
    /// with a deadline needs it. It may then give the batch up with a `Fault::Job`, which counts against nobody.
    fn prove_batch(
        &self,
        batch: &[(&J, &J::Work)],
        stop: &AtomicBool,
    ) -> Result<Vec<J::Output>, Fault<J::Error>> {
        let _ = stop;
        batch.iter().map(|(job, work)| self.prove(job, work)).collect()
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
    /// The key should lie otherwise than it does. The engine takes the store's [report](crate::KeyStore::report), loads
    /// the key again and repeats the step. That counts against nobody, so a device must not say it without end.
    StaleKey,
}

impl<E> Fault<E> {
    pub(crate) fn map<F>(self, convert: impl FnOnce(E) -> F) -> Fault<F> {
        match self {
            Self::Job(error) => Fault::Job(convert(error)),
            Self::Full(error) => Fault::Full(convert(error)),
            Self::Device(error) => Fault::Device(convert(error)),
            Self::Fatal(error) => Fault::Fatal(convert(error)),
            Self::StaleKey => Fault::StaleKey,
        }
    }
}
