//! Which devices a service uses.

use std::str::FromStr;

use cuzk_gpu::Backend;

use crate::Error;

/// Where proofs are computed. Its text form is `auto`, `cpu`, or cards with commas between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Devices {
    /// Every card, or the CPU if the machine has none.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// These cards, each by its CUDA ordinal or by its UUID as `nvidia-smi -L` prints it. No other card
    /// is opened. An empty list is like `Auto`.
    Cards(Vec<String>),
}

impl FromStr for Devices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let card = |name: &str| match name.parse::<usize>().is_ok() || name.starts_with("GPU-") {
            true => Ok(name.to_owned()),
            false => Err(Error::UnknownName {
                name: name.into(),
                expected: "auto, cpu, a card's ordinal, or its UUID from `nvidia-smi -L`".into(),
            }),
        };
        Ok(match text {
            "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            _ => Self::Cards(text.split(',').map(str::trim).map(card).collect::<Result<_, _>>()?),
        })
    }
}

impl Devices {
    /// At least one, and none twice.
    #[doc(hidden)]
    pub fn backends(&self) -> Result<Vec<Backend>, Error> {
        let (cards, mut chosen) = match self {
            Self::Cpu => return Ok(vec![Backend::Cpu]),
            Self::Auto | Self::Cards(_) => (cuzk_gpu::cards()?, Vec::new()),
        };
        if let Self::Cards(names) = self {
            for name in names {
                let card = cards.iter().find(|card| {
                    name.parse() == Ok(card.ordinal) || name.eq_ignore_ascii_case(&card.uuid)
                });
                chosen.push(card.ok_or_else(|| {
                    let seen = cards.iter().map(|card| format!("{} ({})", card.ordinal, card.uuid));
                    let seen = seen.reduce(|a, b| format!("{a}, {b}")).unwrap_or("none".into());
                    cuzk_gpu::Error::Unusable(format!("there is no card {name}; CUDA sees {seen}"))
                })?);
            }
        }
        let is_chosen = |ordinal| chosen.is_empty() || chosen.iter().any(|c| c.ordinal == ordinal);
        let backends = Vec::from_iter((0..cards.len()).filter(|&n| is_chosen(n)).map(Backend::Gpu));
        Ok(if backends.is_empty() { vec![Backend::Cpu] } else { backends })
    }
}
