/// A growable bit vector. Bit `i` is bit `i % 64` of word `i / 64`; bits past the end are clear.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    words: Vec<u64>,
    len: usize,
}

impl Bits {
    /// `len` copies of `bit`.
    pub fn repeat(bit: bool, len: usize) -> Self {
        let word = if bit { u64::MAX } else { 0 };
        let mut bits = Self { words: vec![word; len / 64], len: len - len % 64 };
        bits.push(word, len % 64);
        bits
    }

    /// The number of bits.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bits.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bits, 64 to a word.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// Bit `index`, or false past the end.
    #[inline]
    pub fn get(&self, index: usize) -> bool {
        let word = self.words.get(index / 64);
        word.is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    /// The number of set bits.
    pub fn count_ones(&self) -> usize {
        self.words.iter().map(|w| w.count_ones() as usize).sum()
    }

    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.len = 0;
    }

    #[inline]
    pub(crate) fn set(&mut self, index: usize) {
        self.words[index / 64] |= 1 << (index % 64);
    }

    /// Appends the low `count` bits of `bits`, lowest first. `count` is at most 64.
    #[inline]
    pub(crate) fn push(&mut self, bits: u64, count: usize) {
        if count == 0 {
            return;
        }
        let bits = bits & (u64::MAX >> (64 - count));
        let used = self.len % 64;
        match self.words.last_mut() {
            Some(last) if used != 0 => {
                *last |= bits << used;
                if used + count > 64 {
                    self.words.push(bits >> (64 - used));
                }
            }
            _ => self.words.push(bits),
        }
        self.len += count;
    }

    pub(crate) fn push_run(&mut self, bit: bool, count: usize) {
        let word = if bit { u64::MAX } else { 0 };
        for start in (0..count).step_by(64) {
            self.push(word, (count - start).min(64));
        }
    }

    /// Appends all of `other`.
    #[doc(hidden)]
    pub fn append(&mut self, other: &Self) {
        for (index, &word) in other.words.iter().enumerate() {
            self.push(word, (other.len - index * 64).min(64));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn pushes_and_appends_match_a_vector_of_bools() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let (mut all, mut plain) = (Bits::default(), Vec::new());
        for _ in 0..200 {
            let mut part = Bits::default();
            for _ in 0..rng.gen_range(0..4) {
                let (word, count): (u64, usize) = (rng.r#gen(), rng.gen_range(0..=64));
                part.push(word, count);
                plain.extend((0..count).map(|i| word >> i & 1 == 1));
            }
            all.append(&part);
        }
        let read: Vec<bool> = (0..all.len()).map(|i| all.get(i)).collect();
        assert_eq!(read, plain);
        assert_eq!(all.count_ones(), plain.iter().filter(|&&b| b).count());
        assert_eq!(all.words().len(), plain.len().div_ceil(64));
    }
}
