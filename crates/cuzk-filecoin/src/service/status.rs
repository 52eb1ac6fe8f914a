//! What a service says of itself.

use crate::residency::KeyPlace;
use crate::{Budget, Card, CircuitId};

/// A service at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Jobs, devices, keys and reserved memory.
    pub engine: cuzk_core::Status<CircuitId>,
    /// The open keys that are derived.
    pub derived: Vec<CircuitId>,
    /// The card of each device. There are none if the device is the CPU.
    pub cards: Vec<Card>,
    /// The cards that ought to be in use and are not, by UUID or else by ordinal: those that could not be opened, and
    /// those that are gone since an earlier start with this state directory.
    pub missing_cards: Vec<String>,
    /// How many partitions the devices work on at once.
    pub workers: usize,
    /// The bytes in the pool of host buffers, which are pinned if there is a card.
    pub pool_bytes: u64,
    /// The most host memory that the service holds.
    pub budget: Budget,
    /// Whether keys that are not Filecoin's are used too.
    #[doc(hidden)]
    pub allows_dev_keys: bool,
    /// Whether it is a front, whose one device is a fleet.
    #[doc(hidden)]
    pub is_front: bool,
    /// Where each open proving key lies.
    #[doc(hidden)]
    pub places: Vec<KeyPlace>,
    /// All pinned memory: the pool, the keys' copies, and the cards' other buffers.
    #[doc(hidden)]
    pub pinned_bytes: u64,
}
