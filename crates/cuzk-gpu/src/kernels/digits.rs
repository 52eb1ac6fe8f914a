//! Launches `cuda/digits.cuh`: from scalars to the keys that an MSM sorts by.

use std::ops::Range;

use blstrs::Scalar;

use super::launch::{Agreement, BLOCK};
use crate::Error;
use crate::driver::{Address, Grid, Span, Stream, arguments};
use crate::math::windows::Windows;

pub(super) const AGREEMENTS: &[Agreement] =
    &[("sizeof(Windows)", size_of::<Windows>()), ("sizeof(KeyRows)", size_of::<KeyRows>())];

/// The keys of a group of windows: for each window, a row for each of the MSMs that are sorted together.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct KeyRows {
    keys: Address,
    row_len: u32,
    first_window: u32,
    end_window: u32,
    msms: u32,
}

impl KeyRows {
    pub(super) fn new(keys: Span<'_, u32>, row_len: usize, group: Range<u32>, msms: u32) -> Self {
        Self {
            keys: keys.first(row_len * group.len() * msms as usize).address(),
            row_len: row_len as u32,
            first_window: group.start,
            end_window: group.end,
            msms,
        }
    }
}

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

    /// Queues the filling of those `rows` that belong to MSM number `msm`. A key is a digit's bucket, or all ones
    /// for none.
    ///
    /// # Safety
    ///
    /// The rows' memory must be live.
    pub(super) unsafe fn write_keys(
        self,
        stream: &Stream,
        windows: Windows,
        rows: KeyRows,
        msm: u32,
    ) -> Result<(), Error> {
        assert!(msm < rows.msms && self.count <= rows.row_len as usize);
        let Self { values, stride, count, pairing } = self;
        let values =
            values.first(count.checked_sub(1).map_or(0, |last| last * stride + 1)).address();
        let list = match pairing {
            Pairing::Listed(list) => list.first(count).address(),
            Pairing::InOrder | Pairing::Reversed(_) => 0,
        };
        let arguments = arguments![values, stride as u32, list, count as u32, windows, rows, msm];
        let grid = Grid::covering(rows.row_len as usize, BLOCK);
        // SAFETY: `first` has checked the lengths of the values, the list and the rows.
        unsafe { stream.launch("msm_digits", grid, arguments) }
    }
}
