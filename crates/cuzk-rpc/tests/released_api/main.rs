//! A user of cuzk's released libraries. It names what their documentation and the manual show, with exact types, so a
//! change that stops it from compiling breaks someone's program. An item leaves it only with its upgrade step in
//! `CHANGELOG.md`.
//!
//! It is a test of `cuzk-rpc` because that crate depends on the other four.

#![allow(clippy::type_complexity)] // Signatures are written out on purpose.

#[macro_use]
mod names;

mod circuit;
mod core;
mod filecoin;
mod gpu;
mod manual;
mod proto;
mod rpc;
mod stored;
mod synth;

type Outcome = Result<(), Box<dyn std::error::Error>>;
