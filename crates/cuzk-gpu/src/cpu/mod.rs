//! The CPU twin: the same steps as the card's, in their plainest parallel form.

mod msm;
mod ntt;
mod protocol;
mod side;

pub(crate) use msm::msm;
pub(crate) use ntt::{Roots, quotient, slope};
pub(crate) use protocol::Cpu;
pub(crate) use side::SideMsm;
