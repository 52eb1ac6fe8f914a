//! The mathematics that the card and its twin share: the two groups, the domain, and an MSM's windows.

pub(crate) mod curve;
pub(crate) mod domain;
pub(crate) mod windows;
