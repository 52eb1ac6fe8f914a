//! `doctor`: checks what a start and the first requests would need, and says what to fix.

use std::fmt::Display;
use std::fs;
use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use cuzk_filecoin::internal::{
    Derivation, Streaming, check_key_file, derivation_advice, derived_path, key_path,
};
use cuzk_filecoin::{Budget, CircuitId, Config, Devices, Error, Service};
use cuzk_gpu::Backend;
use cuzk_gpu::internal::{driver_version, nvrtc_version};

const FETCH: &str =
    "Fetch Filecoin's parameters, as for Curio or Lotus, or name their directory with --params.";
const MAKE_ROOM: &str = "Raise gpus.vram_limit, memory.total_budget or the container's limit, or prove this kind elsewhere.";

struct Doctor<'a> {
    config: &'a Config,
    problems: usize,
}

pub(crate) fn run(config: &Config, preload: &[CircuitId]) -> Result<()> {
    let mut doctor = Doctor { config, problems: 0 };
    doctor.state_dir();
    let devices = doctor.devices();
    let budget = Budget::of(config);
    say(
        "ok",
        "memory",
        format!("the budget is {}, set by {}", ByteSize(budget.bytes), budget.source),
    );
    let service = devices.and_then(|devices| doctor.start(devices));
    doctor.keys(preload, service.as_ref());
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

    /// Returns those that work.
    fn devices(&mut self) -> Option<Devices> {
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
            return Some(Devices::Cpu);
        }
        if let Ok(Some(version)) = driver_version() {
            say("ok", "driver", format!("it supports CUDA {version}"));
        }
        let cards = Vec::from_iter(backends.into_iter().filter_map(|backend| self.card(backend)));
        (!cards.is_empty()).then_some(Devices::Cards(cards))
    }

    /// Returns its ordinal if it works.
    fn card(&mut self, backend: Backend) -> Option<String> {
        let Backend::Gpu(ordinal) = backend else { return None };
        let topic = &format!("card {ordinal}");
        let advice = "Mend that, or leave the card out of gpus.devices.";
        let prover = self
            .config
            .open_backend(backend)
            .map_err(|error| self.fail(topic, error, advice))
            .ok()?;
        let (card, free) = (prover.card()?, ByteSize(prover.free_card_bytes().unwrap_or(0) as u64));
        let total = ByteSize(card.total_bytes as u64);
        let text = format!(
            "{} ({}, {}) loads the kernels; {free} of {total} are free",
            card.name, card.arch, card.uuid
        );
        say("ok", topic, text);
        say("ok", topic, format!("its link moves {:.1} GB/s", prover.link_speed()? as f64 / 1e9));
        match nvrtc_version(&card.arch) {
            Ok(version) => say("ok", topic, format!("NVRTC {version} suits it and the driver")),
            Err(error) => say("note", topic, format!("only cached kernels can be used ({error})")),
        }
        Some(card.ordinal.to_string())
    }

    fn start(&mut self, devices: Devices) -> Option<Service> {
        let mut config = self.config.clone();
        config.devices = devices;
        let advice = "Check this user's limits on threads and memory.";
        Service::start(config).map_err(|error| self.fail("start", error, advice)).ok()
    }

    /// Checks the keys that have to be there, in the order in which they would take memory, and then any others.
    fn keys(&mut self, preload: &[CircuitId], service: Option<&Service>) {
        let dir = &self.config.params_dir;
        let is_there =
            |&circuit: &CircuitId| key_path(dir, circuit).is_ok_and(|path| path.exists());
        let others = CircuitId::all().filter(|circuit| !preload.contains(circuit)).filter(is_there);
        let circuits = Vec::from_iter(preload.iter().copied().chain(others));
        if circuits.is_empty() {
            self.fail("keys", format!("there is no key in {}", dir.display()), FETCH);
        }
        for circuit in circuits {
            if let Err(error) = self.key(circuit, service) {
                let advice = match error {
                    Error::Engine(_) => MAKE_ROOM,
                    _ => FETCH,
                };
                self.fail(&circuit.to_string(), error, advice);
            }
            // Only the preloaded keys are sure to be open beside the next.
            if let Some(service) = service.filter(|_| !preload.contains(&circuit)) {
                service.evict(circuit).ok();
            }
        }
    }

    fn key(&self, circuit: CircuitId, service: Option<&Service>) -> Result<(), Error> {
        let (path, topic) = (key_path(&self.config.params_dir, circuit)?, &circuit.to_string());
        check_key_file(&path, self.config)?;
        let streaming = service.map(|service| service.rehearse(circuit)).transpose()?.flatten();
        if self.config.allow_dev_keys {
            say("note", topic, "the key is there, and is not checked");
        } else {
            let bytes = ByteSize(path.metadata().map_or(0, |about| about.len()));
            say("ok", topic, format!("the key is Filecoin's, and has {bytes}"));
        }
        if let Some(source) = streaming {
            let speed = if source == Streaming::File { ", which is slower" } else { "" };
            let text =
                format!("with what is free of the cards now, the key streams from {source}{speed}");
            say("note", topic, text);
        }
        self.derived_key(circuit)
    }

    /// The daemon proves without a derived key, or with a bad one set aside, so neither is a failure.
    fn derived_key(&self, circuit: CircuitId) -> Result<(), Error> {
        let topic = &circuit.to_string();
        let path = derived_path(self.config, circuit);
        if !path.try_exists().unwrap_or(true) {
            derivation_advice(circuit).into_iter().for_each(|advice| say("note", topic, advice));
            return Ok(());
        }
        match Derivation::new(self.config, circuit)?.verify() {
            Ok(()) => say("ok", topic, format!("the derived key {} is whole", path.display())),
            Err(problem) => {
                say("note", topic, format!("{problem}; the original will be used"));
                say("", "", format!("Run `cuzk-daemon derive {circuit}` to replace it."));
            }
        }
        Ok(())
    }
}
