//! The log, on standard error.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::str::FromStr;
use std::time::{Duration, Instant};

use cuzk_gpu::Progress;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Directive;

/// A step is logged once it has taken this long, and again at this interval.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    #[serde(alias = "pretty")]
    Text,
    Json,
}

/// Filter directives, from a level and any `target=level` pairs, with commas between them.
#[derive(Clone, Debug)]
pub(crate) struct Level(String);

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let directive = |part: &str| match part.parse::<LevelFilter>() {
            // The Filecoin crates log every step at the info level.
            Ok(level) => Ok(format!("{},cuzk={level}", level.min(LevelFilter::WARN))),
            Err(_) if part.contains('=') && part.parse::<Directive>().is_ok() => Ok(part.into()),
            Err(_) => {
                Err(format!("`{part}` is not error, warn, info, debug, trace or `target=level`"))
            }
        };
        let directives = text.split(',').map(str::trim).map(directive);
        Ok(Self(directives.collect::<Result<Vec<_>, _>>()?.join(",")))
    }
}

pub(crate) fn start(level: Option<Level>, format: Format) {
    let ours = level.map_or("warn,cuzk=info".into(), |level| level.0);
    let directives = [ours, std::env::var("RUST_LOG").unwrap_or_default()].join(",");
    let builder = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(directives.trim_end_matches(',')))
        .with_writer(stderr)
        // It would report a closed or full standard error on standard error, and panic.
        .log_internal_errors(false)
        .with_ansi(format == Format::Text && stderr().is_terminal())
        .with_target(false);
    match format {
        Format::Text => builder.init(),
        Format::Json => builder.json().init(),
    }
}

/// Logs how far slow steps have got.
pub(crate) fn progress() -> Progress {
    let last_heard = Mutex::new(HashMap::<String, Instant>::new());
    Progress::new(move |step, share| {
        let mut last_heard = last_heard.lock();
        match last_heard.get_mut(step) {
            Some(last) if share > 0.0 && last.elapsed() < PROGRESS_INTERVAL => {}
            Some(last) if share > 0.0 => {
                *last = Instant::now();
                tracing::info!("{step}: {:.0}%", 100.0 * share);
            }
            _ => drop(last_heard.insert(step.into(), Instant::now())),
        }
    })
}
