//! The configuration file. docs/configuration.md describes its keys.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use cuzk_filecoin::{CircuitId, Config, Route};
use cuzk_rpc::Address;
use serde::Deserialize;
use serde_with::{DisplayFromStr, serde_as};
use tracing::level_filters::LevelFilter;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ConfigFile {
    pub(crate) daemon: Daemon,
    pub(crate) srs: Srs,
    memory: Memory,
    synthesis: Synthesis,
    pub(crate) logging: Logging,
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Daemon {
    #[serde_as(as = "Option<DisplayFromStr>")]
    pub(crate) listen: Option<Address>,
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Srs {
    param_cache: Option<PathBuf>,
    #[serde_as(as = "Vec<DisplayFromStr>")]
    pub(crate) preload: Vec<CircuitId>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Memory {
    total_budget: Budget,
}

/// A size, or `None` for `auto`.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "String")]
struct Budget(Option<u64>);

impl TryFrom<String> for Budget {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<ByteSize>() {
            Ok(size) => Ok(Self(Some(size.as_u64()))),
            Err(_) if text == "auto" => Ok(Self(None)),
            Err(_) => Err(format!("`{text}` is neither `auto` nor a size such as `64GiB`")),
        }
    }
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Synthesis {
    #[serde_as(as = "Option<DisplayFromStr>")]
    route: Option<Route>,
}

#[serde_as]
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Logging {
    #[serde_as(as = "Option<DisplayFromStr>")]
    pub(crate) level: Option<LevelFilter>,
}

impl ConfigFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(toml::from_str(&std::fs::read_to_string(path)?)?);
        read().with_context(|| format!("cannot read the configuration in {}", path.display()))
    }

    /// `config`, with what the file sets.
    pub(crate) fn apply(&self, mut config: Config) -> Config {
        config.params_dir = self.srs.param_cache.clone().unwrap_or(config.params_dir);
        config.memory_budget = self.memory.total_budget.0.unwrap_or(config.memory_budget);
        config.route = self.synthesis.route.unwrap_or(config.route);
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<ConfigFile, String> {
        toml::from_str(text).map_err(|error| error.to_string())
    }

    #[test]
    fn the_example_sets_every_key_also_with_a_bom_and_crlf() {
        let example = include_str!("../cuzk.example.toml");
        for text in [example, &format!("\u{feff}{}", example.replace('\n', "\r\n"))] {
            let file = parse(text).unwrap();
            assert_eq!(
                (file.daemon.listen.clone(), file.logging.level),
                (Some(Address::default()), Some(LevelFilter::INFO))
            );
            assert_eq!(file.srs.preload, ["winning-32g".parse().unwrap()]);
            let config = file.apply(Config::default());
            assert_eq!(config.params_dir, Path::new("/var/tmp/filecoin-proof-parameters"));
            assert_eq!(
                (config.route, config.memory_budget),
                (Route::Compiled, Config::default().memory_budget)
            );
        }
    }

    #[test]
    fn sizes_and_routes_have_their_values() {
        for (size, bytes) in [("1TiB", 1 << 40), ("200G", 200_000_000_000), ("1.5 GiB", 3 << 29)] {
            let file =
                parse(&format!("memory.total_budget = '{size}'\nsynthesis.route = 'assignment'"))
                    .unwrap();
            let config = file.apply(Config::default());
            assert_eq!((config.memory_budget, config.route), (bytes, Route::Assignment));
        }
    }

    #[test]
    fn a_mistake_is_an_error_with_its_line_and_what_would_do() {
        for (text, hint) in [
            ("[memory]\ntotal_budgte = '1G'", "total_budget"),
            ("[memory]\ntotal_budget = '1 GiBs'", "64GiB"),
            ("[synthesis]\nroute = 'fast'", "compiled, assignment"),
            ("[srs]\npreload = ['porep-16g']", "porep-32g"),
        ] {
            let message = parse(text).unwrap_err();
            assert!(message.contains("line 2") && message.contains(hint), "{message}");
        }
    }
}
