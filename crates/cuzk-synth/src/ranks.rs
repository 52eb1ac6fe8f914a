//! Counts the set bits before places in a long vector of bits, without reading all of it.

use crate::Bits;

/// The words from one noted rank to the next.
const RUN: usize = 256;

/// For a vector of bits that only grows, how many are set up to the end of each of its first runs of words.
#[derive(Clone, Debug, Default)]
pub struct NotedRanks(Vec<usize>);

impl NotedRanks {
    /// Notes the runs that `bits` has completed since the last call.
    pub(crate) fn extend(&mut self, bits: &Bits) {
        let mut rank = self.0.last().copied().unwrap_or(0);
        for run in bits.words()[self.0.len() * RUN..bits.len() / 64].chunks_exact(RUN) {
            rank += count(run);
            self.0.push(rank);
        }
    }

    /// The set bits of `bits` before each of some ascending `words`. What is not noted is counted.
    pub fn before(&self, bits: &Bits, words: impl Iterator<Item = usize>) -> Vec<usize> {
        let (mut counted, mut rank) = (0, 0);
        Vec::from_iter(words.map(|word| {
            let word = word.min(bits.words().len());
            let runs = self.0.len().min(word / RUN);
            if runs * RUN > counted {
                (counted, rank) = (runs * RUN, self.0[runs - 1]);
            }
            rank += count(&bits.words()[counted..word]);
            counted = word;
            rank
        }))
    }
}

fn count(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_those_of_a_plain_count_however_much_is_noted() {
        let (mut bits, mut noted) = (Bits::default(), NotedRanks::default());
        for part in 0..40u64 {
            (0..part * 7 % 90).for_each(|k| bits.push(k.wrapping_mul(0x9e37_79b9_7f4a_7c15), 61));
            if part % 3 == 0 {
                noted.extend(&bits);
            }
            for step in [1, 100, RUN, 700] {
                let places = (0..2000).step_by(step);
                let plain = |word: usize| count(&bits.words()[..word.min(bits.words().len())]);
                assert_eq!(noted.before(&bits, places.clone()), Vec::from_iter(places.map(plain)));
            }
        }
        assert!(noted.0.len() > 3);
    }
}
