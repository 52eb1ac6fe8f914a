//! One line on the terminal that says what is going on. Without a terminal it shows nothing.

use std::time::Duration;

use cuzk_gpu::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const STEPS: u64 = 1000;

pub(crate) struct Bars(ProgressBar);

impl Bars {
    pub(crate) fn new() -> Self {
        let bar = ProgressBar::new(STEPS);
        bar.enable_steady_tick(Duration::from_millis(100));
        show(&bar, "", None);
        Self(bar)
    }

    /// Announces a step whose length is not known.
    pub(crate) fn begin(&self, name: &str) {
        show(&self.0, name, None);
    }

    /// Shows the prover's steps as bars.
    pub(crate) fn listener(&self) -> Progress {
        let bar = self.0.clone();
        Progress::new(move |name, share| show(&bar, name, Some(share)))
    }
}

fn show(bar: &ProgressBar, name: &str, share: Option<f64>) {
    if name.is_empty() || bar.message() != name {
        let template = match share {
            Some(_) => "{spinner} {msg:24} {bar:40} {percent:>3}% {elapsed}",
            None => "{spinner} {msg} {elapsed}",
        };
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        bar.set_message(name.to_owned());
        bar.reset_elapsed();
    }
    bar.set_position((share.unwrap_or(0.0) * STEPS as f64) as u64);
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
