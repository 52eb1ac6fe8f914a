//! Kinds, sizes and circuits.

use std::fmt;
use std::time::Duration;

use cuzk_core::Priority;

/// The time between two blocks on Filecoin's chain. A WinningPoSt that takes longer makes no block.
pub const EPOCH: Duration = Duration::from_secs(30);

/// A kind of proof. Its text form is `porep`, `snap`, `wpost` or `winning`. Curio's `porep-c2`,
/// `snap-update`, `window-post` and `winning-post` are read too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// The second phase of a seal commitment: interactive, synthetic or non-interactive.
    PoRep,
    /// A SnapDeals update.
    Snap,
    /// One partition of a WindowPoSt.
    WindowPost,
    /// A WinningPoSt.
    WinningPost,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] =
        [Self::PoRep, Self::Snap, Self::WindowPost, Self::WinningPost];

    /// Whether it is a WindowPoSt or a WinningPoSt, which have deadlines. The other kinds are sealing.
    pub fn is_post(self) -> bool {
        matches!(self, Self::WindowPost | Self::WinningPost)
    }

    /// The priority of a request that names none.
    pub fn priority(self) -> Priority {
        match self {
            Self::PoRep | Self::Snap => Priority::Normal,
            Self::WindowPost => Priority::High,
            Self::WinningPost => Priority::Critical,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["porep", "snap", "wpost", "winning"][*self as usize])
    }
}

/// A sector size. Its text form is `2KiB`, `8MiB`, `512MiB`, `32GiB` or `64GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SectorSize {
    /// 2 KiB, for tests.
    KiB2,
    /// 8 MiB, for tests.
    MiB8,
    /// 512 MiB, for tests.
    MiB512,
    /// 32 GiB.
    GiB32,
    /// 64 GiB.
    GiB64,
}

impl SectorSize {
    pub(crate) const ALL: [Self; 5] =
        [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        [2 << 10, 8 << 20, 512 << 20, 32 << 30, 64 << 30][self as usize]
    }

    /// The number of 32-byte nodes.
    pub(crate) fn nodes(self) -> u64 {
        self.bytes() / 32
    }
}

impl fmt::Display for SectorSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"][*self as usize])
    }
}

/// A circuit, and so a key. Its text form is like `porep-32g`, `wpost-512m` or `winning-2k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CircuitId {
    /// The kind of proof.
    pub kind: Kind,
    /// The sector size.
    pub size: SectorSize,
}

impl CircuitId {
    /// Every circuit.
    #[doc(hidden)]
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Kind::ALL.into_iter().flat_map(|kind| SectorSize::ALL.map(|size| Self { kind, size }))
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind, ["2k", "8m", "512m", "32g", "64g"][self.size as usize])
    }
}
