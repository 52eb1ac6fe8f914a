//! Which methods suit a card, and the record of the times that this follows from.

use std::fmt;
use std::time::{Duration, SystemTime};

use cuzk_synth::internal::StoredFile;

use super::capacity::Capacity;

/// With slower memory than this, in bytes for each cycle of a multiprocessor, a card that has not been timed is taken
/// to wait for it. An H100 has 12, and GeForce cards 3 to 7.
const FAST_MEMORY: usize = 10;
/// Affine additions take more memory, so they have to take less than this share of the time.
const AFFINE_MARGIN: f64 = 0.97;
/// A candidate's two best samples may differ by this factor on a card that nothing else is using.
const STEADY: f64 = 1.05;
/// A steady rival can spoil a trial unnoticed, so one is repeated after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// The methods that trade memory traffic for products, and so suit some cards only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Methods {
    /// Whether large MSMs take affine additions, and not XYZZ ones.
    pub affine_buckets: bool,
    /// Whether a transform makes more and shorter passes.
    pub short_passes: bool,
    /// The times that they follow from. Without those, they follow from the card's nominal bandwidth.
    pub times: Option<CandidateTimes>,
}

/// The best time of each candidate on one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CandidateTimes {
    /// Of an MSM with XYZZ additions, and with affine ones.
    pub msm: [Duration; 2],
    /// Of a transform with long passes, and with short ones.
    pub transform: [Duration; 2],
    /// When the last trial ended.
    pub taken: SystemTime,
}

impl Methods {
    /// The quickest methods by the `record` of a card's times, or by a rule of thumb if there is none.
    pub(crate) fn of(capacity: &Capacity, record: Option<&StoredFile>) -> Self {
        let has_fast_memory = capacity.bytes_per_cycle() >= FAST_MEMORY;
        let untimed =
            Self { affine_buckets: has_fast_memory, short_passes: has_fast_memory, times: None };
        let times = record.and_then(|file| CandidateTimes::decode(&file.read()?));
        times.map_or(untimed, Self::quickest)
    }

    fn quickest(times: CandidateTimes) -> Self {
        let ([xyzz, affine], [long, short]) = (times.msm, times.transform);
        Self {
            affine_buckets: affine < xyzz.mul_f64(AFFINE_MARGIN),
            short_passes: short < long,
            times: Some(times),
        }
    }

    /// Whether the card has not been timed, or not lately.
    pub(crate) fn is_trial_due(&self) -> bool {
        let is_recent =
            |times: CandidateTimes| times.taken.elapsed().is_ok_and(|age| age < TRUSTED_FOR);
        !self.times.is_some_and(is_recent)
    }

    /// The methods after a `trial`, which go into any `record`. Other work on a card can only add time, so each
    /// candidate keeps the best time that it has ever had.
    pub(crate) fn after(self, trial: CandidateTimes, record: Option<&StoredFile>) -> Self {
        let earlier = self.times.unwrap_or(trial);
        let best = |a: [Duration; 2], b: [Duration; 2]| [a[0].min(b[0]), a[1].min(b[1])];
        let times = CandidateTimes {
            msm: best(earlier.msm, trial.msm),
            transform: best(earlier.transform, trial.transform),
            taken: trial.taken,
        };
        record.inspect(|file| file.write_or_warn(&times.encode()));
        Self::quickest(times)
    }
}

impl fmt::Display for Methods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let additions = if self.affine_buckets { "affine" } else { "XYZZ" };
        let passes = if self.short_passes { "short" } else { "long" };
        write!(f, "{additions} additions and {passes} NTT passes")?;
        let Some(CandidateTimes { msm: [xyzz, affine], transform: [long, short], .. }) = self.times
        else {
            return write!(f, ", by its bandwidth until it is timed");
        };
        write!(
            f,
            ", as timed: XYZZ {xyzz:.1?}, affine {affine:.1?}, long {long:.1?}, short {short:.1?}"
        )
    }
}

impl CandidateTimes {
    /// The best of a candidate's `samples`, unless they show that something else was using the card.
    pub(crate) fn steady_best(mut samples: Vec<Duration>) -> Option<Duration> {
        samples.sort();
        let [best, second] = *samples.first_chunk()?;
        (second <= best.mul_f64(STEADY)).then_some(best)
    }

    /// The four times and the date, each in nanoseconds as a little-endian u64.
    fn encode(&self) -> Vec<u8> {
        let date = self.taken.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let all = self.msm.into_iter().chain(self.transform).chain([date]);
        all.flat_map(|time| (time.as_nanos() as u64).to_le_bytes()).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 5] = bytes.as_chunks().0.try_into().ok()?;
        let [xyzz, affine, long, short, date] =
            words.map(|word| Duration::from_nanos(u64::from_le_bytes(word)));
        let taken = SystemTime::UNIX_EPOCH + date;
        Some(Self { msm: [xyzz, affine], transform: [long, short], taken })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(msm: [u64; 2], transform: [u64; 2], days_ago: u64) -> CandidateTimes {
        CandidateTimes {
            msm: msm.map(Duration::from_millis),
            transform: transform.map(Duration::from_millis),
            taken: SystemTime::now() - Duration::from_secs(days_ago * 24 * 3600),
        }
    }

    fn choice(methods: Methods) -> [bool; 3] {
        [methods.affine_buckets, methods.short_passes, methods.is_trial_due()]
    }

    #[test]
    fn a_trial_overrules_the_rule_of_thumb_and_outlives_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let file = StoredFile { path: dir.path().join("times"), version: 1, identity: "".into() };
        let start = || Methods::of(&Capacity::of_an_h100(), Some(&file));
        assert_eq!(choice(start()), [true, true, true]);
        let timed = start().after(trial([100, 98], [30, 31], 0), Some(&file));
        assert_eq!((choice(timed), start()), ([false, false, false], timed));
        std::fs::write(&file.path, "damaged").unwrap();
        assert_eq!(choice(start()), [true, true, true]);
    }

    #[test]
    fn a_spoilt_trial_is_mended_by_the_next_and_spoils_no_earlier_one() {
        let (spoilt, quiet) = (trial([50, 90], [30, 60], 8), trial([50, 40], [30, 26], 0));
        let misled = Methods::of(&Capacity::of_an_h100(), None).after(spoilt, None);
        assert_eq!(choice(misled), [false, false, true]);
        let mended = misled.after(quiet, None);
        assert_eq!(choice(mended), [true, true, false]);
        assert_eq!(choice(mended.after(spoilt, None))[..2], [true, true]);
    }

    #[test]
    fn a_record_from_the_future_is_due() {
        let ahead =
            CandidateTimes { taken: SystemTime::now() + TRUSTED_FOR, ..trial([2, 1], [2, 1], 0) };
        assert!(Methods::quickest(ahead).is_trial_due());
    }

    #[test]
    fn samples_count_only_if_the_two_best_agree() {
        let best = |samples: [u64; 3]| {
            CandidateTimes::steady_best(samples.map(Duration::from_millis).into())
        };
        assert_eq!(best([300, 101, 100]), Some(Duration::from_millis(100)));
        assert_eq!(best([100, 130, 131]), None);
    }
}
