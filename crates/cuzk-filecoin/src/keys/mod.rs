//! Keys and compiled circuits: finding, trusting and making them.

mod catalog;
mod circuits;
mod derivation;
mod development;
mod digest;
mod files;
mod links;
mod provider;

use crate::Config;
pub(crate) use catalog::require_any;
pub use catalog::{
    KeyPart, Published, check_aggregation_key, check_proving_key, present_circuits,
    published_files, read_verifying_key,
};
pub(crate) use circuits::CircuitCache;
pub use circuits::compiled_circuit;
pub(crate) use derivation::DeadlineFlag;
pub use derivation::{Derivation, derivation_advice};
use development::DevelopmentKeys;
pub use development::{write_development_keys, write_trapdoor_derivation};
pub(crate) use digest::reread_key_file;
pub use digest::{check_key_file, read_digest, remember_digest};
use files::FileKeys;
#[cfg(feature = "verifier")]
pub(crate) use files::KeyFiles;
pub(crate) use files::derived_version;
pub use files::{derived_path, key_path};
pub use links::check_links;
pub(crate) use provider::{FileVersion, KeyProvider};

/// The provider that `config` asks for.
pub(crate) fn provider(config: &Config) -> Box<dyn KeyProvider> {
    match config.development_seed {
        None => Box::new(FileKeys(config.clone())),
        Some(seed) => Box::new(DevelopmentKeys::new(config, seed)),
    }
}
