//! CUDA's driver and NVRTC behind safe types: contexts, streams, memory and pinning. It knows no kernel.

mod calls;
mod cards;
mod context;
mod express;
mod host;
mod memory;
mod meter;
mod nvrtc;
mod peers;
pub(crate) mod pool;
mod requests;
mod status;
mod stream;
mod transfer;

pub use cards::{CardInfo, CudaVersion, card_count, cards, describe_card, driver_version};
pub(crate) use context::Context;
pub use context::{CONTEXT_BYTES, CardUse};
pub(crate) use express::ExpressGate;
pub(crate) use host::HostBuffer;
pub(crate) use memory::{Address, Arena, Buffer, Reusable, Span};
pub(crate) use meter::Meter;
pub(crate) use nvrtc::Nvrtc;
pub use nvrtc::nvrtc_version;
pub(crate) use stream::{Event, Grid, Stream, arguments};
