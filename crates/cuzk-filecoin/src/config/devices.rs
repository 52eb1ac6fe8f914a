//! Which devices a service uses.

use std::collections::BTreeSet;
use std::str::FromStr;

use cuzk_gpu::Backend;
use cuzk_gpu::internal::{card_count, describe_card};

use crate::Error;

/// Where proofs are computed. Its text form is `auto`, `cpu`, or cards with commas between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Devices {
    /// Every card, or the CPU if the machine has none.
    #[default]
    Auto,
    /// The CPU, even if the machine has cards.
    Cpu,
    /// These cards, each by its CUDA ordinal or by its UUID as `nvidia-smi -L` prints it. No other card
    /// is opened. An empty list is like `Auto`.
    Cards(Vec<String>),
}

impl FromStr for Devices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            _ => Self::Cards(
                text.split(',').map(str::trim).map(parse_card_name).collect::<Result<_, _>>()?,
            ),
        })
    }
}

/// Fails unless `name` has the form of a card's ordinal or UUID.
fn parse_card_name(name: &str) -> Result<String, Error> {
    let is_uuid = |prefix: &str| name.get(..4).is_some_and(|own| own.eq_ignore_ascii_case(prefix));
    if name.parse::<usize>().is_err() && !is_uuid("GPU-") && !is_uuid("MIG-") {
        return Err(Error::UnknownName {
            name: name.into(),
            expected: "auto, cpu, a card's ordinal, or its UUID from `nvidia-smi -L`".into(),
        });
    }
    Ok(name.to_owned())
}

impl Devices {
    /// The backends that these devices stand for on this machine. There is at least one, and none comes twice.
    #[doc(hidden)]
    pub fn backends(&self) -> Result<Vec<Backend>, Error> {
        let ordinals = match self {
            Self::Cpu => BTreeSet::new(),
            Self::Cards(names) if !names.is_empty() => {
                names.iter().map(|name| ordinal_of(name)).collect::<Result<_, _>>()?
            }
            Self::Auto | Self::Cards(_) => (0..card_count()?).collect(),
        };
        let backends = Vec::from_iter(ordinals.into_iter().map(Backend::Gpu));
        Ok(if backends.is_empty() { vec![Backend::Cpu] } else { backends })
    }
}

/// The ordinal of the card with this ordinal or UUID. It is found even if another card has failed.
fn ordinal_of(name: &str) -> Result<usize, Error> {
    let count = card_count()?;
    if let Some(ordinal) = name.parse().ok().filter(|&ordinal| ordinal < count) {
        return Ok(ordinal);
    }
    let cards = Vec::from_iter((0..count).filter_map(|ordinal| describe_card(ordinal).ok()));
    if let Some(card) = cards.iter().find(|card| card.is_named(name)) {
        return Ok(card.ordinal);
    }
    let seen = cards.iter().map(|card| format!("{} ({})", card.ordinal, card.uuid));
    let seen = seen.reduce(|a, b| format!("{a}, {b}")).unwrap_or("none".into());
    let hint = if name.starts_with("MIG-") { "; name it in CUDA_VISIBLE_DEVICES too" } else { "" };
    Err(cuzk_gpu::Error::Unusable(format!("there is no card {name}; CUDA sees {seen}{hint}"))
        .into())
}
