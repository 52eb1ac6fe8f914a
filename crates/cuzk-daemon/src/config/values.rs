//! The kinds of value in the configuration file. Each is checked as it is read, so an error has its line.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk_filecoin::Devices;
use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A value that is written as a string.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A number of bytes with its unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .map_err(|_| format!("`{text}` is not a size such as `64GiB`"))
    }
}

/// A size, or `None` for `auto`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeOrAuto(pub(crate) Option<u64>);

impl FromStr for SizeOrAuto {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Size>() {
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self(None)),
            Ok(Size(0)) => {
                Err("nothing can be proved with no memory; write `auto` for no limit of its own"
                    .into())
            }
            Ok(Size(bytes @ ..1_000_000)) if text.trim().parse::<u64>().is_ok() => {
                Err(format!("that is {bytes} bytes; add a unit, as in `{bytes}GiB`"))
            }
            Ok(Size(bytes)) => Ok(Self(Some(bytes))),
            Err(message) => Err(message + ", or `auto`"),
        }
    }
}

/// A time with its unit, or a number of seconds as Curio's own daemon takes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time(Duration);

impl FromStr for Time {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.trim().parse().map(Duration::from_secs);
        seconds.or_else(|_| humantime::parse_duration(text)).map(Self)
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

/// A network, or one address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Network(pub(crate) IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("`{text}` is not an address, or a network such as `10.0.0.0/8`"))
    }
}

/// A file's permissions, in octal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode(pub(crate) u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.map(Self).ok_or_else(|| format!("`{text}` is not a mode in octal, such as `660`"))
    }
}

/// A string that no error quotes.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Secret(pub(crate) String);

impl TryFrom<toml::Value> for Secret {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.as_str().map(|text| Self(text.into())).ok_or("it has to be a string in quotes")
    }
}

/// A card's ordinal or UUID.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct CardName(pub(crate) String);

impl TryFrom<toml::Value> for CardName {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let name = value.as_str().map_or_else(|| value.to_string(), String::from);
        match name.parse() {
            Ok(Devices::Cards(names)) if names == [&*name] => Ok(Self(name)),
            _ => Err(format!("`{name}` is not a card's ordinal, or its UUID from `nvidia-smi -L`")),
        }
    }
}
