//! What `doctor` has found: printed as it goes, or as JSON at the end.

use std::fmt::Display;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Note,
    Fail,
}

#[derive(Serialize)]
struct Check {
    verdict: Verdict,
    topic: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

pub(super) struct Report {
    as_json: bool,
    checks: Vec<Check>,
    /// The measurements, for the JSON. The checks' texts have them too.
    figures: Vec<Value>,
}

impl Report {
    pub(super) fn new(as_json: bool) -> Self {
        Self { as_json, checks: Vec::new(), figures: Vec::new() }
    }

    pub(super) fn ok(&mut self, topic: impl Display, text: impl Display) {
        self.add(Verdict::Ok, topic, text, None);
    }

    /// Something that an operator should know, and that does not keep the host from proving.
    pub(super) fn note(&mut self, topic: impl Display, text: impl Display) {
        self.add(Verdict::Note, topic, text, None);
    }

    pub(super) fn fail(&mut self, topic: impl Display, problem: impl Display, advice: &str) {
        self.add(Verdict::Fail, topic, problem, Some(advice.into()));
    }

    pub(super) fn figure(&mut self, figure: Value) {
        self.figures.push(figure);
    }

    fn add(
        &mut self,
        verdict: Verdict,
        topic: impl Display,
        text: impl Display,
        advice: Option<String>,
    ) {
        let check = Check { verdict, topic: topic.to_string(), text: text.to_string(), advice };
        if !self.as_json {
            let word = match verdict {
                Verdict::Ok => "ok",
                Verdict::Note => "note",
                Verdict::Fail => "FAIL",
            };
            writeln!(stdout(), "{word:4}  {:12}  {}", check.topic, check.text).ok();
            if let Some(advice) = &check.advice {
                writeln!(stdout(), "{:20}{advice}", "").ok();
            }
        }
        self.checks.push(check);
    }

    /// Prints any JSON, and fails if a check has.
    pub(super) fn finish(self, role: &str) -> Result<()> {
        let failed = self.checks.iter().filter(|check| check.verdict == Verdict::Fail).count();
        if self.as_json {
            let report = json!({
                "version": crate::settings::BUILD,
                "role": role,
                "cores": std::thread::available_parallelism().map_or(0, usize::from),
                "passed": failed == 0,
                "checks": self.checks,
                "figures": self.figures,
            });
            writeln!(stdout(), "{report:#}")?;
        }
        ensure!(failed == 0, "{failed} of the checks failed");
        Ok(())
    }
}
