//! What goes into a proof, and how its sums are assembled, on either device.

pub(crate) mod assembly;
pub(crate) mod assignment;
pub(crate) mod inputs;
pub(crate) mod pending;
