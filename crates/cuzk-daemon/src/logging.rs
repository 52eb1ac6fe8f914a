//! The log, on standard error. A thread of its own writes it, so a reader that stalls holds up no job.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write, stderr};
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cuzk_gpu::Progress;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Directive;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, reload};

/// A step is logged once it has taken this long, and again at this interval.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Lines beyond this many that are still to be written are dropped.
const QUEUED_LINES: usize = 4096;

/// Dropping it writes the last lines, or gives up after a second.
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);
static LOG: OnceLock<Log> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    /// As in Curio's own daemon, any name but `json` is this.
    #[default]
    #[serde(other)]
    Text,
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
            // A target alone has every level. A single word is more likely a level with a typo.
            Err(_) if part.contains(['_', ':']) && part.parse::<Directive>().is_ok() => {
                Ok(format!("{part}=trace"))
            }
            Err(_) => {
                Err(format!("`{part}` is not error, warn, info, debug, trace or `target=level`"))
            }
        };
        let directives =
            text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(directive);
        Ok(Self(directives.collect::<Result<Vec<_>, _>>()?.join(",")))
    }
}

/// What a running log offers.
struct Log {
    dropped: ErrorCounter,
    filter: reload::Handle<EnvFilter, Registry>,
}

fn filter(level: Option<Level>) -> EnvFilter {
    let ours = level.map_or("warn,cuzk=info".into(), |level| level.0);
    let directives = [ours, std::env::var("RUST_LOG").unwrap_or_default()].join(",");
    EnvFilter::new(directives.trim_end_matches(','))
}

pub(crate) fn start(level: Option<Level>, format: Format) {
    let queue =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("cuzk-log");
    let (queue, guard) = queue.finish(stderr());
    *WRITER.lock() = Some(guard);
    let (filter, handle) = reload::Layer::new(filter(level));
    LOG.set(Log { dropped: queue.error_counter(), filter: handle }).ok();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(Output { queue, is_journal: is_journal(), prefix: "" })
        // It would report a closed or full standard error on standard error, and panic.
        .log_internal_errors(false)
        .with_ansi(format == Format::Text && stderr().is_terminal())
        .with_target(false);
    let registry = Registry::default().with(filter);
    match format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json()).init(),
    }
}

pub(crate) fn set_level(level: Option<Level>) {
    LOG.get().map(|log| log.filter.reload(filter(level)));
}

pub(crate) fn dropped_lines() -> u64 {
    LOG.get().map_or(0, |log| log.dropped.dropped_lines() as u64)
}

/// Whether standard error is systemd's journal, by the test that systemd.exec(5) gives.
fn is_journal() -> bool {
    let own = rustix::fs::fstat(stderr()).map(|own| format!("{}:{}", own.st_dev, own.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

/// The log's queue. For the journal, each line starts with its priority, as sd-daemon(3) describes.
#[derive(Clone)]
struct Output {
    queue: NonBlocking,
    is_journal: bool,
    prefix: &'static str,
}

impl MakeWriter<'_> for Output {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }

    fn make_writer_for(&self, event: &tracing::Metadata<'_>) -> Self {
        let prefix = match *event.level() {
            _ if !self.is_journal => "",
            tracing::Level::ERROR => "<3>",
            tracing::Level::WARN => "<4>",
            tracing::Level::INFO => "<6>",
            _ => "<7>",
        };
        Self { prefix, ..self.clone() }
    }
}

impl Write for Output {
    /// Each call has one whole event.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let lines = event.split_inclusive(|&byte| byte == b'\n');
        let parts = Vec::from_iter(lines.flat_map(|line| [self.prefix.as_bytes(), line]));
        self.queue.write_all(&parts.concat())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.queue.flush()
    }
}

/// Writes the lines that are still queued.
pub(crate) fn finish() {
    WRITER.lock().take();
}

/// A slow step that is under way.
struct Step {
    last_logged: Instant,
    /// The first report of work, from which the pace is measured. A resumed step starts with a leap.
    first: Option<(Instant, f64)>,
}

impl Step {
    /// Notes that `share` is done at `now`, and returns the line to log if one is due.
    fn hear(&mut self, share: f64, now: Instant) -> Option<String> {
        let (since, start) = *self.first.get_or_insert((now, share));
        if now - self.last_logged < PROGRESS_INTERVAL {
            return None;
        }
        self.last_logged = now;
        let percent = format!("{:.0}%", 100.0 * share);
        if share <= start || share >= 1.0 {
            return Some(percent);
        }
        let left = (now - since).as_secs_f64() * (1.0 - share) / (share - start);
        let left = humantime::format_duration(Duration::from_secs(left.ceil() as u64));
        Some(format!("{percent}, about {left} left"))
    }
}

/// Logs how far slow steps have got, and how long they will still take.
pub(crate) fn progress() -> Progress {
    let steps = Mutex::new(HashMap::<String, Step>::new());
    Progress::new(move |name, share| {
        let mut steps = steps.lock();
        let now = Instant::now();
        match steps.get_mut(name) {
            Some(step) if share > 0.0 => {
                if let Some(line) = step.hear(share, now) {
                    tracing::info!("{name}: {line}");
                }
            }
            _ => drop(steps.insert(name.into(), Step { last_logged: now, first: None })),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_goes_by_the_pace_since_a_step_resumed() {
        let start = Instant::now();
        let mut step = Step { last_logged: start, first: None };
        let mut hear = |seconds, share| step.hear(share, start + Duration::from_secs(seconds));
        assert_eq!(hear(0, 0.5), None);
        assert_eq!(hear(60, 0.625).unwrap(), "62%, about 3m left");
        assert_eq!(hear(61, 0.75), None);
        assert_eq!(hear(99, 1.0).unwrap(), "100%");
    }
}
