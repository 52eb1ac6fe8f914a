//! The cards that ought to be there. They are kept in the state directory, since a card that has fallen off the bus is
//! not even seen by the next process.

use std::collections::BTreeSet;

use cuzk_gpu::Backend;
use cuzk_gpu::internal::describe_card;
use cuzk_synth::internal::StoredFile;
use parking_lot::Mutex;

use crate::{Card, Config, Error};

const FORMAT_VERSION: u32 = 1;

pub(super) struct Roster {
    /// It has the UUID of each card, a line for each.
    file: StoredFile,
    open: BTreeSet<String>,
    missing: Mutex<BTreeSet<String>>,
}

impl Roster {
    /// Compares the `open` cards with those that CUDA sees and those of earlier starts. Each choice of devices has its own
    /// list, so a card that is left out on purpose is not missed.
    pub(super) fn check(config: &Config, open: &[Card]) -> Result<Self, Error> {
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let identity = format!("cards of {:?} among {visible:?}", config.devices);
        let name = blake2b_simd::blake2b(identity.as_bytes()).to_hex();
        let path = config.state_dir.join("cards").join(&name[..16]);
        let file = StoredFile { path, version: FORMAT_VERSION, identity };
        let earlier = String::from_utf8(file.read().unwrap_or_default()).unwrap_or_default();
        let earlier = BTreeSet::from_iter(earlier.lines().map(String::from));

        let seen = config.devices.backends()?.into_iter().filter_map(|backend| {
            let Backend::Gpu(ordinal) = backend else { return None };
            Some(describe_card(ordinal).map_or(ordinal.to_string(), |card| card.uuid))
        });
        let open = BTreeSet::from_iter(open.iter().map(|card| card.info.uuid.clone()));
        let missing = &BTreeSet::from_iter(seen.chain(earlier.iter().cloned())) - &open;
        for card in &missing {
            tracing::error!(card, "a card is missing; if it is gone for good, drain it");
        }
        let is_new = !open.is_subset(&earlier);
        let this = Self { file, open, missing: missing.into() };
        if is_new {
            this.save();
        }
        Ok(this)
    }

    fn save(&self) {
        // An ordinal says nothing of which card it was.
        let missing = self.missing().into_iter().filter(|name| name.parse::<usize>().is_err());
        let all = Vec::from_iter(self.open.iter().cloned().chain(missing));
        self.file.write_or_warn(all.join("\n").as_bytes());
    }

    pub(super) fn missing(&self) -> Vec<String> {
        self.missing.lock().iter().cloned().collect()
    }

    /// No longer expects a missing card.
    pub(super) fn forget(&self, name: &str) {
        self.missing.lock().remove(name);
        self.save();
    }
}
