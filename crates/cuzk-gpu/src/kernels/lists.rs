//! The types of `cuda/lists.cuh`: lists of points to be summed.

use super::launch::Agreement;
use crate::driver::{Address, Span};

pub(super) const AGREEMENTS: &[Agreement] = &[
    ("sizeof(Lists)", size_of::<ListArguments>()),
    ("sizeof(Points<Fp>)", size_of::<PointArguments>()),
];

/// Consecutive lists of entries. An entry is a point's index, whose top bit negates.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    /// Without these, entry `i` is `i`.
    pub(super) entries: Option<Span<'a, u32>>,
    /// Where each list ends. There is at least one.
    pub(super) ends: Span<'a, u32>,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct ListArguments {
    entries: Address,
    ends: Address,
    count: u32,
}

impl Lists<'_> {
    pub(super) fn arguments(self) -> ListArguments {
        ListArguments {
            entries: self.entries.map_or(0, Span::address),
            ends: self.ends.address(),
            count: self.ends.len() as u32,
        }
    }
}

/// The points that entries pick: those of `main`, and after them those of `extra`.
#[derive(Clone, Copy)]
pub(crate) struct Points<'a, G> {
    pub(super) main: Span<'a, G>,
    pub(super) extra: Span<'a, G>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PointArguments {
    main: Address,
    extra: Address,
    first_extra: u32,
}

impl<'a, G> From<Span<'a, G>> for Points<'a, G> {
    fn from(main: Span<'a, G>) -> Self {
        Self { main, extra: main.first(0) }
    }
}

impl<G> Points<'_, G> {
    pub(super) fn arguments(self) -> PointArguments {
        PointArguments {
            main: self.main.address(),
            extra: self.extra.address(),
            first_extra: self.main.len() as u32,
        }
    }
}
