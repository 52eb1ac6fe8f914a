//! Full-size keys for dry cards. Their points are holes in their files, and take no memory in `/dev/shm`.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G2Affine};
use cuzk_synth::CompiledCircuit;
use group::prime::PrimeCurveAffine;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// With γ at infinity, a proof whose MSMs are all empty verifies.
fn verifying_key(circuit: &CompiledCircuit) -> Vec<u8> {
    let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
    let vk = VerifyingKey::<Bls12> {
        alpha_g1: g1,
        beta_g1: g1,
        beta_g2: g2,
        gamma_g2: G2Affine::identity(),
        delta_g1: g1,
        delta_g2: g2,
        ic: vec![g1; circuit.shape().inputs],
    };
    let mut bytes = Vec::new();
    vk.write(&mut bytes).unwrap();
    bytes
}

pub fn write_key(mut file: &File, circuit: &CompiledCircuit) {
    let (shape, used) = (circuit.shape(), circuit.densities());
    file.write_all(&verifying_key(circuit)).unwrap();
    let (in_a, in_b) = (
        shape.inputs + used.a_aux.count_ones(),
        used.b_inputs.count_ones() + used.b_aux.count_ones(),
    );
    for (count, size) in
        [(shape.domain() - 1, 96), (shape.aux, 96), (in_a, 96), (in_b, 96), (in_b, 192)]
    {
        file.write_all(&(count as u32).to_be_bytes()).unwrap();
        file.seek(SeekFrom::Current((count * size) as i64)).unwrap();
    }
    file.set_len(file.stream_position().unwrap()).unwrap();
}

/// The derived key that goes with [`write_key`]'s, as docs/formats.md specifies it.
pub fn write_derived_key(file: &File, circuit: &CompiledCircuit) {
    const BLOCK_POINTS: u32 = 4096;
    let shape = circuit.shape();
    let (domain, columns) = (shape.domain(), shape.inputs + shape.aux);
    let mut header = [
        &b"cuzk derived key"[..],
        &1u32.to_le_bytes(),
        &BLOCK_POINTS.to_le_bytes(),
        &blake2b_simd::blake2b(&verifying_key(circuit)).as_bytes()[..32],
        &circuit.layout().fingerprint(),
        &(domain as u64).to_le_bytes(),
        &(columns as u64).to_le_bytes(),
    ]
    .concat();
    header.extend(xxh3_64(&header).to_le_bytes());
    file.write_all_at(&header, 0).unwrap();

    let (zeros, mut end) = (vec![0; 96 * BLOCK_POINTS as usize], header.len());
    for (name, len) in [("shift", domain / 8), ("h", 96 * domain), ("l", 96 * columns)] {
        let first_seed = xxh3_64_with_seed(name.as_bytes(), xxh3_64(&header));
        for (index, start) in (0..).zip((0..len).step_by(zeros.len())) {
            let block = &zeros[..zeros.len().min(len - start)];
            let checksum = xxh3_64_with_seed(block, first_seed.wrapping_add(index));
            file.write_all_at(&checksum.to_le_bytes(), (end + block.len()) as u64).unwrap();
            end += block.len() + size_of_val(&checksum);
        }
    }
}
