//! The lines to and from Damocles. It waits without limit for the reply to each id, so even a bad line needs one.

use std::fmt;
use std::io::{self, BufRead, Read, Write, stdout};

use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};

use crate::base::error::Fault;

/// A line that is not blank, or the start of one that is too long.
pub(super) struct Line {
    bytes: Vec<u8>,
    limit: usize,
}

impl Line {
    /// `None` at the end of the input.
    pub(super) fn read(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Self>> {
        loop {
            let mut line = Self { bytes: Vec::new(), limit };
            if input.by_ref().take(limit as u64 + 1).read_until(b'\n', &mut line.bytes)? == 0 {
                return Ok(None);
            }
            if line.is_cut() || !line.text().is_empty() {
                return Ok(Some(line));
            }
        }
    }

    fn is_cut(&self) -> bool {
        self.bytes.len() > self.limit && !self.bytes.ends_with(b"\n")
    }

    fn text(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes).trim_ascii()
    }

    pub(super) fn json(&self) -> Result<&[u8], Fault> {
        match self.is_cut() {
            true => Err(format!("the line has more than {} MiB", self.limit >> 20)),
            false => Ok(self.text()),
        }
    }

    /// The task's id, whatever follows it. If there is none, this is 0, which Damocles never uses.
    pub(super) fn id(&self) -> u64 {
        struct Id<'a>(&'a mut u64);

        impl<'de> Visitor<'de> for Id<'_> {
            type Value = ();

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
                while let Some(name) = fields.next_key::<&str>()? {
                    if name == "id" {
                        *self.0 = fields.next_value()?;
                        break;
                    }
                    fields.next_value::<IgnoredAny>()?;
                }
                Ok(())
            }
        }

        let mut id = 0;
        // It fails at the fields that it leaves unread.
        serde_json::Deserializer::from_slice(self.text()).deserialize_map(Id(&mut id)).ok();
        id
    }

    /// Discards the rest of a line that is too long.
    pub(super) fn finish(self, input: &mut impl BufRead) -> io::Result<()> {
        if self.is_cut() {
            drop(self);
            input.skip_until(b'\n')?;
        }
        Ok(())
    }
}

pub(super) fn reply(id: u64, outcome: Result<Value, Fault>) {
    match &outcome {
        Ok(_) => tracing::info!("answered"),
        Err(error) => tracing::warn!(error, "failed"),
    }
    let line =
        json!({"id": id, "err_msg": outcome.as_ref().err(), "output": outcome.as_ref().ok()});
    if let Err(error) = writeln!(stdout().lock(), "{line}") {
        tracing::warn!(%error, "the reply cannot be written");
    }
}
