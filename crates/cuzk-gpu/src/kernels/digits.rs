//! Launches `cuda/digits.cuh`: from scalars to the keys that an MSM sorts by.

use std::ops::Range;

use blstrs::Scalar;

use super::launch::{Agreement, BLOCK};
use crate::Error;
use crate::driver::{Grid, Span, Stream, arguments};
use crate::windows::Windows;

pub(super) const AGREEMENTS: &[Agreement] = &[("sizeof(Windows)", size_of::<Windows>())];

/// Which point a scalar belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Pairing<'a> {
    /// Scalar `i` belongs to point `i`.
    InOrder,
    /// Scalar `i` belongs to the point whose index has this many bits of `i` reversed.
    Reversed(u32),
    /// Scalar `i` belongs to the point that the list names, or to none where it has `u32::MAX`.
    Listed(Span<'a, u32>),
}

/// `count` scalars, `stride` apart from the start of `values`.
#[derive(Clone, Copy)]
pub(crate) struct Scalars<'a> {
    pub(crate) values: Span<'a, Scalar>,
    pub(crate) stride: usize,
    pub(crate) count: usize,
    pub(crate) pairing: Pairing<'a>,
}

impl<'a> Scalars<'a> {
    pub(crate) fn all(values: Span<'a, Scalar>, pairing: Pairing<'a>) -> Self {
        Self { values, stride: 1, count: values.len(), pairing }
    }

    /// Queues a row of `keys` for each window of `group`. A key is a digit's bucket, or all ones for none.
    pub(super) fn write_keys(
        self,
        stream: &Stream,
        windows: Windows,
        group: Range<u32>,
        keys: Span<'_, u32>,
    ) -> Result<(), Error> {
        let Self { values, stride, count, pairing } = self;
        let values = values.first((count * stride).saturating_sub(stride - 1)).address();
        let list = match pairing {
            Pairing::Listed(list) => list.first(count).address(),
            Pairing::InOrder | Pairing::Reversed(_) => 0,
        };
        let keys = keys.first(count * group.len()).address();
        let Range { start, end } = group;
        let arguments =
            arguments![values, stride as u32, list, count as u32, windows, start, end, keys];
        // SAFETY: `first` has checked the lengths of the values, the list and the keys.
        unsafe { stream.launch("msm_digits", Grid::covering(count, BLOCK), arguments) }
    }
}
