//! bellperson's SHA-256 gadget (FIPS 180-4), and Filecoin's two uses of it.

use blstrs::Scalar;
use cuzk_synth::Witness;

use super::to_bits;
use super::word::Word;

const INITIAL: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];

/// A label hashes this many parents, repeating the ones that it has.
pub(crate) const LABEL_PARENTS: usize = 37;

/// A node of tree D, from its children.
pub(crate) fn node(witness: &mut Witness, children: &[Scalar]) -> Scalar {
    children.iter().for_each(|&child| to_bits(witness, child));
    hash(witness, children.iter().flat_map(words).collect())
}

/// A node's label in a layer. The bits of `replica_id`, `node` and `parents` are already allocated.
pub(crate) fn label(
    witness: &mut Witness,
    replica_id: Scalar,
    layer: u32,
    node: u64,
    parents: &[Scalar],
) -> Scalar {
    let mut message = words(&replica_id).to_vec();
    message.extend([
        Word::constant(layer),
        Word::new((node >> 32) as u32, 0),
        Word::new(node as u32, 0),
    ]);
    message.resize(16, Word::constant(0));
    let parents: Vec<Word> = parents.iter().flat_map(words).collect();
    message.extend(parents.iter().cycle().take(8 * LABEL_PARENTS));
    hash(witness, message)
}

/// A field element's little-endian bytes as message words. Bit 255 is not allocated, but constant.
fn words(value: &Scalar) -> [Word; 8] {
    let bytes = value.to_bytes_le();
    std::array::from_fn(|i| {
        Word::new(u32::from_be_bytes(bytes.as_chunks().0[i]), if i == 7 { 0x80 } else { 0 })
    })
}

/// Hashes `message`, and packs the low 254 bits of the digest into a variable.
fn hash(witness: &mut Witness, mut message: Vec<Word>) -> Scalar {
    let bits = 32 * message.len() as u32;
    message.push(Word::constant(1 << 31));
    message.resize((message.len() + 2).next_multiple_of(16) - 1, Word::constant(0));
    message.push(Word::constant(bits));
    let state = message
        .chunks(16)
        .fold(INITIAL.map(Word::constant), |state, block| compress(witness, state, block));

    let mut digest: [u8; 32] = std::array::from_fn(|i| state[i / 4].value.to_be_bytes()[i % 4]);
    digest[31] &= 0x3f;
    // Every 254-bit integer is below the modulus.
    let packed = Scalar::from_bytes_le(&digest).unwrap_or(Scalar::from(0));
    witness.push_elements(&[packed]);
    packed
}

fn xor3(witness: &mut Witness, [x, y, z]: [Word; 3]) -> Word {
    x.xor(y, witness).xor(z, witness)
}

fn compress(witness: &mut Witness, state: [Word; 8], block: &[Word]) -> [Word; 8] {
    let mut w = [Word::constant(0); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let (early, late) = (w[i - 15], w[i - 2]);
        let s0 = xor3(witness, [early.rotate(7), early.rotate(18), early.shift(3)]);
        let s1 = xor3(witness, [late.rotate(17), late.rotate(19), late.shift(10)]);
        w[i] = Word::sum(&[&[w[i - 16], s0, w[i - 7], s1]], witness);
    }

    // The gadget keeps the new `a` and `e` as lists of terms, and sums each just before its first use.
    // So after the last round they merge with the state in one sum, not two.
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = state;
    let (mut t1, mut t2, mut old_d) = ([h; 5], [h; 2], d);
    for (round, (constant, word)) in ROUND_CONSTANTS.into_iter().zip(w).enumerate() {
        if round > 0 {
            e = Word::sum(&[&t1, &[old_d]], witness);
        }
        let s1 = xor3(witness, [6, 11, 25].map(|by| e.rotate(by)));
        let choice = Word::choose(e, f, g, witness);
        if round > 0 {
            a = Word::sum(&[&t1, &t2], witness);
        }
        let s0 = xor3(witness, [2, 13, 22].map(|by| a.rotate(by)));
        t1 = [h, s1, choice, Word::constant(constant), word];
        t2 = [s0, Word::majority(a, b, c, witness)];
        (h, g, f, old_d, d, c, b) = (g, f, e, d, c, b, a);
    }
    let terms: [[&[Word]; 2]; 8] = [
        [&t1, &t2],
        [&[b], &[]],
        [&[c], &[]],
        [&[d], &[]],
        [&t1, &[old_d]],
        [&[f], &[]],
        [&[g], &[]],
        [&[h], &[]],
    ];
    std::array::from_fn(|i| Word::sum(&[&[state[i]], terms[i][0], terms[i][1]], witness))
}
