//! Reads the names of kinds, sizes and circuits.

use std::fmt;
use std::str::FromStr;

use crate::{CircuitId, Error, Kind, SectorSize};

/// The choice whose text form is `name`, in any case.
pub(crate) fn parse_name<T: fmt::Display>(
    name: &str,
    choices: impl Iterator<Item = T> + Clone,
) -> Result<T, Error> {
    choices.clone().find(|choice| choice.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names: Vec<_> = choices.map(|choice| choice.to_string()).collect();
        Error::UnknownName { name: name.into(), expected: names.join(", ") }
    })
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        // These are the names in a status, and with underscores in the metrics.
        match &*name.to_lowercase().replace('_', "-") {
            "porep-c2" => Ok(Self::PoRep),
            "snap-update" => Ok(Self::Snap),
            "window-post" => Ok(Self::WindowPost),
            "winning-post" => Ok(Self::WinningPost),
            _ => parse_name(name, Self::ALL.into_iter()),
        }
    }
}

impl FromStr for SectorSize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_name(name, Self::ALL.into_iter())
    }
}

impl FromStr for CircuitId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_name(name, Self::all())
    }
}
