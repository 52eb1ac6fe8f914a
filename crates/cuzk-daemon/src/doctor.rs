//! `doctor`: checks what a start and the first requests would need, and says what to fix.

use std::fmt::Display;
use std::fs;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cuzk_filecoin::internal::{RESERVED_BYTES, check_key_file, key_path};
use cuzk_filecoin::{Budget, CircuitId, Config, Kind};
use cuzk_gpu::Backend;
use cuzk_gpu::internal::{driver_version, nvrtc_version};

/// About what a 32 or 64 GiB proof needs beside its key, on the card and on the host.
const LARGE_WORKING_BYTES: (u64, u64) = (16 << 30, 8 << 30);
/// The least of a card with which it can prove, by streaming its key.
const LARGE_LEAST_BYTES: u64 = (9 << 30) + RESERVED_BYTES - (192 << 20);
/// A key above this size is for such proofs.
const LARGE_KEY: u64 = 30 << 30;

struct Doctor<'a> {
    config: &'a Config,
    problems: usize,
}

pub(crate) fn run(config: &Config, preload: &[CircuitId]) -> Result<()> {
    let mut doctor = Doctor { config, problems: 0 };
    doctor.state_dir();
    let largest_card = doctor.devices();
    let budget = Budget::of(config);
    say(
        "ok",
        "memory",
        format!("the budget is {}, set by {}", ByteSize(budget.bytes), budget.source),
    );
    doctor.keys(preload, largest_card, budget.bytes);
    ensure!(doctor.problems == 0, "{} of the checks failed", doctor.problems);
    Ok(())
}

fn say(verdict: &str, topic: &str, text: impl Display) {
    writeln!(stdout(), "{verdict:4}  {topic:12}  {text}").ok();
}

impl Doctor<'_> {
    fn fail(&mut self, topic: &str, problem: impl Display, advice: &str) {
        self.problems += 1;
        say("FAIL", topic, problem);
        say("", "", advice);
    }

    fn state_dir(&mut self) {
        let dir = &self.config.state_dir;
        match fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir)?.write_all(b"cuzk")) {
            Ok(()) => say("ok", "state", format!("{} is writable", dir.display())),
            Err(error) => self.fail(
                "state",
                format!("cannot write to {}: {error}", dir.display()),
                "Give this user the directory, free some space, or choose another with --state-dir.",
            ),
        }
    }

    /// Returns the most memory that may be used of a card that works.
    fn devices(&mut self) -> Option<u64> {
        let backends = self.config.devices.backends().unwrap_or_else(|error| {
            self.fail(
                "driver",
                error,
                "Check that `nvidia-smi -L` lists the cards, or pass --device cpu.",
            );
            Vec::new()
        });
        if backends == [Backend::Cpu] {
            say(
                "note",
                "cards",
                "none is in use, so proofs run on the CPU, which is too slow for 32 GiB sectors",
            );
            return None;
        }
        if let Ok(Some((major, minor))) = driver_version() {
            say("ok", "driver", format!("it supports CUDA {major}.{minor}"));
            match nvrtc_version() {
                Ok((major, minor)) => say("ok", "NVRTC", format!("version {major}.{minor}")),
                Err(error) => {
                    say("note", "NVRTC", format!("only cached kernels can be used ({error})"))
                }
            }
        }
        backends.into_iter().filter_map(|backend| self.card(backend)).max()
    }

    fn card(&mut self, backend: Backend) -> Option<u64> {
        let advice =
            "Install the driver and NVRTC of CUDA 12 or 13, or leave the card out of gpus.devices.";
        let prover = self
            .config
            .open_backend(backend)
            .map_err(|error| self.fail("card", error, advice))
            .ok()?;
        let (card, free) = (prover.card()?, ByteSize(prover.free_card_bytes().unwrap_or(0) as u64));
        let total = ByteSize(card.total_bytes as u64);
        let text = format!(
            "{} ({}, {}) loads the kernels; {free} of {total} are free",
            card.name, card.arch, card.uuid
        );
        say("ok", &format!("card {}", card.ordinal), text);
        Some(total.as_u64().min(self.config.vram_limit.unwrap_or(u64::MAX)))
    }

    /// Checks the keys that are there, and those that have to be.
    fn keys(&mut self, preload: &[CircuitId], largest_card: Option<u64>, budget: u64) {
        let (dir, mut checked) = (&self.config.params_dir, 0);
        let fetch = "Fetch Filecoin's parameters, as for Curio or Lotus, or name their directory with --params.";
        for circuit in CircuitId::all() {
            let (Ok(path), topic) = (key_path(dir, circuit), &circuit.to_string()) else {
                continue;
            };
            if !path.exists() && !preload.contains(&circuit) {
                continue;
            }
            checked += 1;
            let bytes = path.metadata().map_or(0, |about| about.len());
            let (on_card, on_host) = if bytes > LARGE_KEY { LARGE_WORKING_BYTES } else { (0, 0) };
            let on_host = if circuit.kind == Kind::WindowPost { on_host } else { on_host / 4 };
            let needs = |bytes, place, room| {
                format!("it needs about {} {place}, and has {}", ByteSize(bytes), ByteSize(room))
            };
            match (check_key_file(&path, self.config), largest_card) {
                (Err(error), _) => self.fail(topic, error, fetch),
                (_, Some(room)) if bytes > LARGE_KEY && LARGE_LEAST_BYTES > room => self.fail(
                    topic,
                    needs(LARGE_LEAST_BYTES, "on a card", room),
                    "Raise gpus.vram_limit, or prove this kind on a larger card.",
                ),
                _ if on_host > budget => self.fail(
                    topic,
                    needs(on_host, "on the host", budget),
                    "Raise memory.total_budget or the container's limit.",
                ),
                _ if self.config.allow_dev_keys => {
                    say("note", topic, "the key is there, and is not checked")
                }
                _ => {
                    say("ok", topic, format!("the key is Filecoin's, and has {}", ByteSize(bytes)))
                }
            }
            if largest_card.is_some_and(|room| bytes + on_card > room) {
                let source = if bytes + on_host + on_host < budget {
                    "pinned memory"
                } else {
                    "its file, which is slower"
                };
                say("note", topic, format!("the key fits no card, and streams from {source}"));
            }
        }
        if checked == 0 {
            self.fail("keys", format!("there is no key in {}", dir.display()), fetch);
        }
    }
}
