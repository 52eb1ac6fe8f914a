//! What a command found, as aligned text or as JSON.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use cuzk_filecoin::internal::PartitionTimes;
use cuzk_gpu::internal::Traffic;
use serde_json::{Map, Value, json};

use crate::outcome::Outcome;
use crate::statistics::Spread;

#[derive(Default)]
pub(crate) struct Report {
    lines: Vec<(String, String)>,
    fields: Map<String, Value>,
}

impl Report {
    /// Only `text`, which in JSON stands under `key`.
    pub(crate) fn verbatim(key: &str, text: &str) -> Self {
        let fields = Map::from_iter([(key.into(), text.into())]);
        Self { lines: vec![(String::new(), text.trim_end().into())], fields }
    }

    /// An object that is printed as JSON in either form.
    pub(crate) fn json(value: Value) -> Result<Self> {
        Ok(Self {
            lines: vec![(String::new(), value.to_string())],
            fields: serde_json::from_value(value)?,
        })
    }

    /// Adds a line, and nothing to the JSON.
    pub(crate) fn line(&mut self, label: &str, text: String) -> &mut Self {
        self.lines.push((label.into(), text));
        self
    }

    /// The other way round.
    pub(crate) fn field(&mut self, key: &str, value: Value) -> &mut Self {
        self.fields.insert(key.into(), value);
        self
    }

    /// Adds a line. Its JSON key is the label in snake case, and then `unit`.
    pub(crate) fn add(&mut self, label: &str, unit: &str, text: String, value: Value) -> &mut Self {
        self.field(&(snake_case(label) + unit), value).line(label, text)
    }

    pub(crate) fn text(&mut self, label: &str, text: impl ToString) -> &mut Self {
        self.add(label, "", text.to_string(), text.to_string().into())
    }

    pub(crate) fn count(&mut self, label: &str, count: usize) -> &mut Self {
        self.add(label, "", count.to_string(), count.into())
    }

    pub(crate) fn bytes(&mut self, label: &str, bytes: usize) -> &mut Self {
        self.add(label, "_bytes", ByteSize(bytes as u64).to_string(), bytes.into())
    }

    pub(crate) fn byte_series(&mut self, label: &str, series: Vec<usize>) -> &mut Self {
        let texts =
            Vec::from_iter(series.iter().map(|&bytes| format!("{:.2}", ByteSize(bytes as u64))));
        self.add(label, "_bytes", texts.join(", "), series.into())
    }

    /// The bytes that moved for each of `proofs` proofs, between two readings of [`Target::traffic`](crate::target::Target::traffic).
    pub(crate) fn traffic(&mut self, readings: [Option<Traffic>; 2], proofs: usize) {
        if let [Some(before), Some(after)] = readings {
            self.bytes("over the link", (after.link_bytes - before.link_bytes) as usize / proofs);
            self.bytes("from key files", (after.disk_bytes - before.disk_bytes) as usize / proofs);
        }
    }

    pub(crate) fn share(&mut self, label: &str, share: f64) -> &mut Self {
        self.add(label, "_share", format!("{:.1}%", 100.0 * share), share.into())
    }

    pub(crate) fn time(&mut self, label: &str, time: Duration) -> &mut Self {
        self.add(label, "_seconds", show(time.as_secs_f64()), time.as_secs_f64().into())
    }

    /// The median and the range of some times.
    pub(crate) fn times(&mut self, label: &str, times: Vec<Duration>) -> &mut Self {
        let Some(spread) = Spread::of(times.iter().map(Duration::as_secs_f64)) else { return self };
        self.add(label, "_seconds", show_spread(spread), spread.into())
    }

    /// Each is the smallest time that this share of the times does not exceed.
    pub(crate) fn percentiles(&mut self, label: &str, mut times: Vec<Duration>) -> &mut Self {
        times.sort();
        let ranks = [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)]
            .map(|(name, percent)| (name, times[(times.len() * percent).div_ceil(100) - 1]));
        let text =
            ranks.map(|(name, time)| format!("{name} {}", show(time.as_secs_f64()))).join(", ");
        let value = ranks.map(|(name, time)| (name, time.as_secs_f64()));
        self.add(label, "_seconds", text, Value::from_iter(value))
    }

    /// The times of each stage of some proofs, under `name` if there is one.
    pub(crate) fn stages(&mut self, name: &str, outcomes: &[Outcome]) {
        for (index, (stage, _)) in outcomes[0].stages.iter().enumerate() {
            let times = outcomes.iter().map(|outcome| outcome.stages[index].1);
            self.times(&format!("  {}", format!("{name} {stage}").trim()), times.collect());
        }
    }

    /// The stages that partitions went through, and in JSON also each partition's.
    pub(crate) fn partitions(&mut self, partitions: &[PartitionTimes]) {
        let Some(first) = partitions.first() else { return };
        for (index, (stage, _)) in first.stages().into_iter().enumerate() {
            let times = Vec::from_iter(partitions.iter().map(|times| times.stages()[index].1));
            if times.iter().any(|time| !time.is_zero()) {
                self.times(&format!("partition {stage}"), times);
            }
        }
        let seconds =
            |(stage, time): (&str, Duration)| (snake_case(stage) + "_seconds", time.as_secs_f64());
        self.field(
            "partitions",
            partitions
                .iter()
                .map(|times| Value::from_iter(times.stages().into_iter().map(seconds)))
                .collect(),
        );
    }

    pub(crate) fn print(self, as_json: bool) -> Result<()> {
        let mut out = std::io::stdout().lock();
        if as_json {
            return Ok(writeln!(out, "{:#}", Value::Object(self.fields))?);
        }
        let width = self.lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        let width = if width == 0 { 0 } else { width + 2 };
        Ok(self.lines.iter().try_for_each(|(label, text)| writeln!(out, "{label:width$}{text}"))?)
    }
}

fn snake_case(label: &str) -> String {
    label
        .trim()
        .chars()
        .map(|c| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect()
}

pub(crate) fn show(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", 1000.0 * seconds) } else { format!("{seconds:.2} s") }
}

pub(crate) fn show_spread(Spread { median, min, max }: Spread) -> String {
    format!("{} ({} to {})", show(median), show(min), show(max))
}

impl From<Spread> for Value {
    fn from(Spread { median, min, max }: Spread) -> Self {
        json!({"median": median, "min": min, "max": max})
    }
}

pub(crate) fn device_name(card: Option<&cuzk_gpu::CardInfo>) -> String {
    card.map_or_else(
        || format!("CPU, {} threads", rayon::current_num_threads()),
        |card| card.name.clone(),
    )
}
