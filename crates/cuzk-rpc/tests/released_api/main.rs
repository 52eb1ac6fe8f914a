//! A user of the first release of cuzk's five libraries. It names every documented item with its exact type, so a
//! change that stops it from compiling breaks someone's program. Add to it, and never change it to suit a release.
//!
//! It is a test of `cuzk-rpc` because that crate depends on the other four.

#![allow(clippy::type_complexity)] // Signatures are written out on purpose.

#[macro_use]
mod names;

mod circuit;
mod core;
mod filecoin;
mod gpu;
mod proto;
mod rpc;
mod synth;

type Outcome = Result<(), Box<dyn std::error::Error>>;
