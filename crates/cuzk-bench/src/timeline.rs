//! `--timeline`: a service's latest steps, as a trace for Perfetto and as a waterfall.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use cuzk_filecoin::Service;
use serde_json::{Value, json};

use crate::waterfall::{self, Bar, Row};

/// Writes `path` with the extensions `json`, `html` and `svg`.
pub(crate) fn write(service: &Service, path: &Path) -> Result<()> {
    let rows = rows(service);
    let picture = waterfall::picture(&rows);
    for (extension, content) in
        [("json", trace(&rows).to_string()), ("html", waterfall::page(&picture)), ("svg", picture)]
    {
        let path = path.with_extension(extension);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn rows(service: &Service) -> Vec<Row> {
    let (mut spans, mut rows) = (service.timeline(), Vec::<Row>::new());
    let origin = spans.first().map_or_else(Instant::now, |first| first.start);
    let mut add = |name: String, stage: String, start: Instant, end: Instant| {
        let bar = Bar {
            stage,
            start: (start - origin).as_secs_f64(),
            length: (end - start).as_secs_f64(),
        };
        match rows.iter_mut().find(|row| row.name == name) {
            Some(row) => row.bars.push(bar),
            None => rows.push(Row { name, bars: vec![bar] }),
        }
    };
    for (device, steps) in service.card_steps().into_iter().enumerate() {
        for step in steps.into_iter().filter(|step| step.start >= origin) {
            let name = format!("card {device}{}", if step.is_express { ", express" } else { "" });
            add(name, step.name.into(), step.start, step.start + step.length);
        }
    }
    spans.sort_by_key(|span| (span.job, span.partition));
    for span in spans {
        let partition =
            span.partition.map_or(String::new(), |index| format!(", partition {index}"));
        let (name, end) = (
            format!("{} job {}{partition}", span.key, span.job),
            span.end.unwrap_or_else(Instant::now),
        );
        add(name, span.stage.to_string(), span.start, end);
    }
    rows
}

/// Chrome's trace event format, with a thread for each row.
fn trace(rows: &[Row]) -> Value {
    let events = rows.iter().zip(1..).flat_map(|(row, thread): (_, usize)| {
        let name = json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": thread, "args": {"name": row.name}});
        let bars = row.bars.iter().map(move |bar| {
            // Whole microseconds, or rounding would make neighbours overlap.
            let [start, end] = [bar.start, bar.start + bar.length].map(|time| (1e6 * time).round() as u64);
            json!({"ph": "X", "name": bar.stage, "pid": 1, "tid": thread, "ts": start, "dur": end - start})
        });
        std::iter::once(name).chain(bars)
    });
    json!({"traceEvents": Value::from_iter(events)})
}
