mod pass;
mod side_list;

use std::fmt;
use std::ops::DerefMut;

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use crate::Bits;
use crate::ranks::NotedRanks;
use crate::slices::split;
use side_list::SideList;

/// The values of a circuit's variables, packed.
///
/// Each aux variable has a bit in [`ones`](Self::ones) and a bit in [`wide`](Self::wide). A wide
/// variable's value is in [`elements`](Self::elements), in variable order. Any other variable is 0
/// or 1, as `ones` says. So a boolean costs two bits, and a circuit with no booleans pays under 1%.
///
/// Fill it with [`generate`](Self::generate), or write a generator that pushes the variables in the
/// order in which the circuit allocates them. Two witnesses are equal if their values are.
pub struct Witness {
    inputs: Vec<Scalar>,
    ones: Bits,
    wide: Bits,
    elements: SideList,
    /// Of `wide`. They are noted as blocks are appended, so that planning a batch need not read its witnesses.
    wide_ranks: NotedRanks,
}

impl Witness {
    /// A witness that holds only input 0, the constant one.
    pub fn new() -> Self {
        Self {
            inputs: vec![Scalar::ONE],
            ones: Bits::default(),
            wide: Bits::default(),
            elements: SideList::default(),
            wide_ranks: NotedRanks::default(),
        }
    }

    /// Like [`new`](Self::new), but the field elements go into `buffer`, for example pinned memory.
    /// If they outgrow it they move to the heap.
    pub fn with_buffer(buffer: impl DerefMut<Target = [Scalar]> + Send + Sync + 'static) -> Self {
        Self { elements: SideList::lent(Box::new(buffer)), ..Self::new() }
    }

    /// Forgets everything but the constant one, and keeps the memory.
    pub fn clear(&mut self) {
        self.inputs.truncate(1);
        self.ones.clear();
        self.wide.clear();
        self.elements.clear();
        self.wide_ranks = NotedRanks::default();
    }

    /// The public inputs, starting with the constant one.
    pub fn inputs(&self) -> &[Scalar] {
        &self.inputs
    }

    /// The number of aux variables.
    pub fn aux_len(&self) -> usize {
        self.ones.len()
    }

    /// The aux variables that are one and not wide.
    pub fn ones(&self) -> &Bits {
        &self.ones
    }

    /// The aux variables whose value is in [`elements`](Self::elements).
    pub fn wide(&self) -> &Bits {
        &self.wide
    }

    /// What is known of the ranks of [`wide`](Self::wide).
    #[doc(hidden)]
    pub fn wide_ranks(&self) -> &NotedRanks {
        &self.wide_ranks
    }

    /// The values of the wide variables. They may include zeros and ones.
    pub fn elements(&self) -> &[Scalar] {
        self.elements.as_slice()
    }

    /// The value of each aux variable, in order.
    pub fn aux(&self) -> impl Iterator<Item = Scalar> + '_ {
        let mut elements = self.elements().iter();
        (0..self.aux_len()).filter_map(move |index| match self.wide.get(index) {
            true => elements.next().copied(),
            false if self.ones.get(index) => Some(Scalar::ONE),
            false => Some(Scalar::ZERO),
        })
    }

    /// The bytes that the values take.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(self.inputs())
            + 2 * size_of_val(self.ones.words())
            + size_of_val(self.elements())
    }

    /// Appends a public input.
    pub fn push_input(&mut self, value: Scalar) {
        self.inputs.push(value);
    }

    /// Appends `count` boolean variables: the low bits of `bits`, lowest first, and then zeros.
    #[inline]
    pub fn push_bits(&mut self, bits: u64, count: usize) {
        self.ones.push(bits, count.min(64));
        self.ones.push_run(false, count.saturating_sub(64));
        self.wide.push_run(false, count);
    }

    /// Appends variables as wide ones, whatever their values.
    pub fn push_elements(&mut self, values: &[Scalar]) {
        self.grow(values.len(), 0).0.copy_from_slice(values);
    }

    /// Appends `aux` wide variables and `inputs` inputs, and returns their values for the caller to overwrite.
    #[inline]
    fn grow(&mut self, aux: usize, inputs: usize) -> (&mut [Scalar], &mut [Scalar]) {
        self.ones.push_run(false, aux);
        self.wide.push_run(true, aux);
        let first_input = self.inputs.len();
        self.inputs.resize(first_input + inputs, Scalar::ZERO);
        (self.elements.grow(aux), &mut self.inputs[first_input..])
    }

    /// Appends one variable in the smallest form that holds its value.
    #[inline]
    pub fn push(&mut self, value: Scalar) {
        match as_bit(&value) {
            Some(bit) => self.push_bits(bit.into(), 1),
            None => self.push_elements(&[value]),
        }
    }

    /// Appends what `block` pushes for each index in `0..count`, in order. Blocks run in parallel.
    pub fn push_blocks(&mut self, count: usize, block: impl Fn(usize, &mut Witness) + Sync) {
        // Working in waves bounds the temporary memory, however many blocks there are.
        let wave = count.min(8 * rayon::current_num_threads());
        let mut parts: Vec<Witness> = (0..wave).map(|_| Witness::new()).collect();
        for first in (0..count).step_by(wave.max(1)) {
            let parts = &mut parts[..wave.min(count - first)];
            parts.par_iter_mut().enumerate().for_each(|(index, part)| {
                part.clear();
                block(first + index, part);
            });
            self.append(parts.iter());
        }
    }

    /// Appends `count` copies of `block`.
    #[doc(hidden)]
    pub fn push_repeats(&mut self, block: &Witness, count: usize) {
        self.append(std::iter::repeat_n(block, count));
    }

    fn append<'a>(&mut self, parts: impl Iterator<Item = &'a Witness> + Clone + Send) {
        let lengths = parts.clone().map(|part| part.elements().len());
        let targets = split(self.elements.grow(lengths.clone().sum()), lengths);
        rayon::scope(|scope| {
            for (target, part) in targets.into_iter().zip(parts.clone()) {
                scope.spawn(|_| target.copy_from_slice(part.elements()));
            }
            for part in parts {
                self.inputs.extend_from_slice(&part.inputs[1..]);
                self.ones.append(&part.ones);
                self.wide.append(&part.wide);
                self.wide_ranks.extend(&self.wide);
            }
        });
    }

    /// For each word of `wide`, the number of wide variables before it.
    pub(crate) fn ranks(&self) -> Vec<u32> {
        let counts = self.wide.words().iter().map(|word| word.count_ones());
        counts.scan(0, |total, count| Some(std::mem::replace(total, *total + count))).collect()
    }

    /// Adds `coefficient` times aux variable `index` to `sum`, given [`Self::ranks`].
    #[inline]
    pub(crate) fn add_aux(
        &self,
        ranks: &[u32],
        index: usize,
        coefficient: &Scalar,
        sum: &mut Scalar,
    ) {
        let (word, bit) = (index / 64, 1 << (index % 64));
        let wide = self.wide.words()[word];
        if wide & bit != 0 {
            let rank = ranks[word] + (wide & (bit - 1)).count_ones();
            *sum += self.elements()[rank as usize] * coefficient;
        } else if self.ones.words()[word] & bit != 0 {
            *sum += coefficient;
        }
    }
}

/// A scalar's Montgomery limbs: a cheap key for hashing and comparing.
#[inline]
pub(crate) fn limbs(value: &Scalar) -> [u64; 4] {
    blst::blst_fr::from(*value).l
}

#[inline]
pub(crate) fn as_bit(value: &Scalar) -> Option<bool> {
    match limbs(value) {
        [0, 0, 0, 0] => Some(false),
        other => (other == limbs(&Scalar::ONE)).then_some(true),
    }
}

impl Default for Witness {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for Witness {
    fn eq(&self, other: &Self) -> bool {
        self.inputs == other.inputs && self.aux().eq(other.aux())
    }
}

/// Shows sizes only: the values are secret.
impl fmt::Debug for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Witness")
            .field("inputs", &self.inputs.len())
            .field("aux", &self.aux_len())
            .field("wide", &self.elements().len())
            .finish()
    }
}
