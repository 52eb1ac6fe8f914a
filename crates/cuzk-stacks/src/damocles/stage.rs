use std::fmt;
use std::str::FromStr;

use cuzk_filecoin::internal::quoted;

use crate::Error;

/// A stage of Damocles that makes a SNARK. Its text form is Damocles's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// `c2`: a PoRep.
    C2,
    /// `snap_prove`: a SnapDeals update.
    SnapProve,
    /// `window_post`: a whole WindowPoSt, from the sectors' files.
    WindowPost,
    /// `winning_post`: a WinningPoSt, from its sector's files.
    WinningPost,
}

impl Stage {
    /// The most bytes in a line. Those of a non-interactive PoRep and of a SnapDeals update have about 500 and 35 MB, and
    /// a PoSt's has about 300 bytes for each sector.
    pub(super) fn longest_line(self) -> usize {
        match self {
            Self::C2 => 640 << 20,
            Self::SnapProve => 64 << 20,
            Self::WindowPost | Self::WinningPost => 16 << 20,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["c2", "snap_prove", "window_post", "winning_post"][*self as usize])
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let stages = [Self::C2, Self::SnapProve, Self::WindowPost, Self::WinningPost];
        let usual = name.trim().to_lowercase().replace('-', "_");
        let stage = stages.into_iter().find(|stage| stage.to_string() == usual);
        stage.ok_or_else(|| Error::Stage(quoted(name)))
    }
}
