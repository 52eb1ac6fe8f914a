//! Pippenger's method: digits, a sort, and buckets. No result is fetched here.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};

use super::affine::cut_for;
use super::capacity::Capacity;
use super::digits::{KeyRows, Pairing, Scalars};
use super::lines::Lines;
use super::lists::Points;
use super::msm::{Buckets, PAUSE_FROM};
use super::pieces::Cut;
use super::scan::Counts;
use super::sort::{Sort, Sorted};
use crate::Error;
use crate::driver::{Arena, Span, Stream};
use crate::math::curve::{Curve, GroupId};
use crate::math::windows::Windows;

/// Windows are sorted and summed in groups of two or more, with this many entries in G1 and half as many
/// in G2. The least fills the card. The most bounds the memory, and the time for which express work waits, and
/// still holds three windows of a full-size PoRep's H with a derived key.
const GROUP_ENTRIES: Range<usize> = 1 << 26..9 << 25;

/// With fewer entries affine additions gain 2 ms at most, and their memory would double the room that a card keeps for
/// WinningPoSt.
const FEWEST_AFFINE_ENTRIES: usize = 3 << 22;
/// If buckets have more pieces than this, adding each piece to a column and a row costs more than summing and
/// weighing the buckets in XYZZ coordinates.
const MOST_PIECES_FOR_LINES: usize = 8;

/// What an MSM's method depends on, beside its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmSettings {
    pub(crate) capacity: Capacity,
    /// Whether affine additions are the quicker ones on this card.
    pub(crate) prefers_affine: bool,
    /// Whether buckets are summed by affine additions. `None` chooses by the card and the size.
    pub(crate) affine_buckets: Option<bool>,
    /// Whether the host waits for each group of windows.
    pub(crate) waits_for_each_group: bool,
    /// How many runs an MSM's windows are shared among. No group has more windows than a run, so more shares take
    /// less memory.
    pub(crate) shares: u32,
    /// A group may have this many entries in G1 although two windows have fewer. Each group ends with kernels that
    /// leave the card nearly idle, and its additions share inversions, so larger ones are quicker.
    pub(crate) group_entries: usize,
}

impl MsmSettings {
    /// The windows for an MSM over this many `scalars`.
    pub(crate) fn windows_for(&self, scalars: usize) -> Windows {
        // Weighing a bucket takes two additions, and its first entry none. In XYZZ coordinates the two are full ones,
        // and run below the peak rate.
        let for_xyzz = Windows::for_msm(scalars, 4.0);
        match self.is_affine(scalars * for_xyzz.count as usize) {
            true => Windows::for_msm(scalars, 1.25),
            false => for_xyzz,
        }
    }

    /// Whether lists with this many `entries` are summed by affine additions.
    fn is_affine(&self, entries: usize) -> bool {
        let pays = || self.prefers_affine && entries >= FEWEST_AFFINE_ENTRIES;
        self.affine_buckets.unwrap_or_else(pays)
    }
}

/// The working memory of one MSM, or of several over the same points that are sorted and summed as one.
pub(crate) struct Msm<'a, G> {
    pub(crate) windows: Windows,
    /// About how many products in the base field take as long as the largest run that it has room for.
    pub(crate) products: f64,
    /// The memory after the sort's. The buckets may overwrite it, once a group is sorted.
    pub(super) beside_sort: Arena<'a>,
    msms: u32,
    shares: u32,
    windows_per_group: u32,
    waits_for_each_group: bool,
    sort: Sort<'a>,
    sorted: Sorted<'a>,
    /// With these, `buckets` sums the windows' columns and rows.
    lines: Option<Lines<'a, G>>,
    buckets: Buckets<'a, G>,
}

impl<'a, G: Curve> Msm<'a, G> {
    /// For up to `scalars` scalars, of which at most `used` have a point.
    pub(crate) fn new(
        settings: &MsmSettings,
        arena: &mut Arena<'a>,
        scalars: usize,
        used: usize,
    ) -> Self {
        Self::with_windows(settings, arena, settings.windows_for(used), 1, scalars, used)
    }

    /// For `msms` MSMs with these windows. Each has up to `scalars` scalars, of which at most `used` have a point.
    pub(crate) fn with_windows(
        settings: &MsmSettings,
        arena: &mut Arena<'a>,
        windows: Windows,
        msms: u32,
        scalars: usize,
        used: usize,
    ) -> Self {
        let MsmSettings { capacity, waits_for_each_group, shares, group_entries, .. } = *settings;
        let keys_per_window = (scalars * msms as usize).max(1);
        let most_entries =
            (2 * keys_per_window).max(group_entries).clamp(GROUP_ENTRIES.start, GROUP_ENTRIES.end)
                * size_of::<G1Affine>()
                / size_of::<G>();
        let groups = (windows.count as usize).div_ceil((most_entries / keys_per_window).max(1));
        let windows_per_group =
            windows.count.div_ceil(groups as u32).min((windows.count / shares).max(1));
        let interleaved = windows.interleaved(msms);
        let rows = windows_per_group * msms;
        let entries = used * rows as usize;
        let buckets = interleaved.buckets(0..rows);
        let cut = settings.is_affine(entries).then(|| cut_for::<G>(&capacity, entries, buckets));
        let for_lines = cut.filter(|cut| cut.expected_pieces() <= MOST_PIECES_FOR_LINES * buckets);
        let sorted = Sorted { entries: arena.take(entries), ends: Counts::new(arena, buckets) };
        // The sort is over before the buckets are summed, so the two share their memory.
        let mut for_sort = *arena;
        let sort = Sort::new(&capacity, &mut for_sort, interleaved, rows, scalars, used);
        let (lines, sums) = match for_lines {
            None => (None, Buckets::new(&capacity, arena, entries, buckets, cut.is_some())),
            Some(cut) => {
                let lines = Lines::new(&capacity, arena, interleaved, rows, cut);
                let mut for_sums = lines.after_lists;
                let lists = interleaved.lines(rows).buckets(0..2 * rows);
                let sums =
                    Buckets::new(&capacity, &mut for_sums, 2 * cut.most_pieces(), lists, true);
                arena.cover(for_sums);
                (Some(lines), sums)
            }
        };
        arena.cover(for_sort);
        let groups = f64::from(interleaved.count) / f64::from(rows * shares);
        let products = products::<G>(&capacity, groups, entries, buckets, cut, lines.is_some());
        Self {
            windows,
            products,
            beside_sort: for_sort,
            msms,
            shares,
            windows_per_group,
            waits_for_each_group,
            sort,
            sorted,
            lines,
            buckets: sums,
        }
    }

    /// Queues a single MSM. [`Windows::combine`] gives its value from `out`.
    ///
    /// # Safety
    ///
    /// The pairing must give at most `used` of the scalars a point, and each such index must be in `points`.
    pub(crate) unsafe fn run(
        &self,
        stream: &Stream,
        points: Span<'_, G>,
        scalars: Scalars<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the pairing.
        unsafe {
            self.run_groups(stream, points.into(), &[scalars], scalars.count, scalars.pairing, out)
        }
    }

    /// Queues an MSM for each of `scalars`. `lists` has a row for each of them, all of one length, with each
    /// scalar's point or all ones for none. [`Windows::combine_interleaved`] gives the values from `out`.
    ///
    /// # Safety
    ///
    /// A row must give at most `used` of its scalars a point, and each such index must be in `points`.
    pub(crate) unsafe fn run_listed(
        &self,
        stream: &Stream,
        points: Points<'_, G>,
        scalars: &[Span<'_, Scalar>],
        lists: Span<'_, u32>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let row_len = lists.len() / scalars.len();
        let paired = scalars.iter().enumerate().map(|(msm, &values)| {
            Scalars::all(values, Pairing::Listed(lists.skip(msm * row_len).first(values.len())))
        });
        let paired = Vec::from_iter(paired);
        // SAFETY: the caller vouches for the lists.
        unsafe { self.run_groups(stream, points, &paired, row_len, Pairing::Listed(lists), out) }
    }

    /// # Safety
    ///
    /// `pairing` must be that of each of `scalars` in turn, in rows of `row_len`, and be as [`Self::run`] requires.
    unsafe fn run_groups(
        &self,
        stream: &Stream,
        points: Points<'_, G>,
        scalars: &[Scalars<'_>],
        row_len: usize,
        pairing: Pairing<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        assert_eq!(scalars.len(), self.msms as usize);
        for group in (0..self.shares).flat_map(|share| self.groups(share)) {
            let rows = KeyRows::new(self.keys(), row_len, group.clone(), self.msms);
            // SAFETY: a digit's magnitude is at most its window's number of buckets. The caller vouches for
            // the pairing.
            unsafe {
                for (msm, own) in (0..).zip(scalars) {
                    own.write_keys(stream, self.windows, rows, msm)?;
                }
                self.sum_keys(stream, group, points, row_len, pairing, out)?;
            }
        }
        Ok(())
    }

    /// The groups of windows in one of the shares.
    pub(super) fn groups(&self, share: u32) -> impl Iterator<Item = Range<u32>> {
        let [start, end] = [share, share + 1].map(|share| self.windows.count * share / self.shares);
        let len = self.windows_per_group;
        (start..end).step_by(len as usize).map(move |first| first..end.min(first + len))
    }

    /// Where the keys of a group go.
    pub(crate) fn keys(&self) -> Span<'a, u32> {
        self.sort.keys
    }

    /// Queues the sort and the sums for one group, whose rows in [`Self::keys`] have `count` keys each.
    ///
    /// # Safety
    ///
    /// Each key must be all ones or one of its window's buckets. At most `used` in a row may be the latter, and
    /// the pairing must give each of those an index into `points`.
    pub(crate) unsafe fn sum_keys(
        &self,
        stream: &Stream,
        group: Range<u32>,
        points: Points<'_, G>,
        count: usize,
        pairing: Pairing<'_>,
        out: Span<'_, G::Curve>,
    ) -> Result<(), Error> {
        let rows = group.start * self.msms..group.end * self.msms;
        // SAFETY: `with_windows` has made room for the entries, and for those of any lines.
        unsafe {
            let mut lists = self.sort.run(stream, rows.clone(), count, pairing, self.sorted)?;
            let mut points = points;
            if let Some(lines) = &self.lines {
                if self.sorted.entries.len() >= PAUSE_FROM {
                    stream.pause()?;
                }
                (points, lists) = lines.list(stream, rows.clone(), points, lists)?;
            }
            self.buckets.sum(stream, points, lists)?;
        }
        let windows = self.windows.interleaved(self.msms);
        self.buckets.reduce(stream, windows, rows, self.lines.is_some(), out)?;
        if self.waits_for_each_group { stream.wait() } else { Ok(()) }
    }
}

/// The time of a run of `groups` groups of windows, as a number of products in the base field. Each group has these
/// `entries` and `buckets`. The figures are fitted to an H100's times, from 2^20 to 2^27 scalars, and include the sort.
fn products<G: Curve>(
    capacity: &Capacity,
    groups: f64,
    entries: usize,
    buckets: usize,
    cut: Option<Cut>,
    has_lines: bool,
) -> f64 {
    let [entries, buckets] = [entries, buckets].map(|count| count as f64);
    let each_group = match cut.map(|cut| cut.expected_pieces() as f64) {
        None => 9.4 * entries + 36.0 * buckets,
        Some(pieces) if has_lines => 7.0 * entries + 10.0 * pieces,
        Some(pieces) => 7.0 * entries + 4.0 * pieces + 36.0 * buckets,
    };
    // Its last kernels have too few threads to fill a card, and take this many seconds whatever the size.
    let (factor, latency) = match G::GROUP {
        GroupId::G1 => (1.0, 0.001),
        GroupId::G2 => (3.2, 0.002),
    };
    factor * groups * each_group + latency * capacity.products_per_second()
}
