//! A key from bellperson's parameters in memory.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use bellperson::groth16::Parameters;
use blstrs::Bls12;

use super::{Footprint, Key, KeyImage, KeySource, file};
use crate::steps::points;
use crate::{Error, Prover};

pub(crate) fn import(prover: &Prover, parameters: &Parameters<Bls12>) -> Result<Key, Error> {
    let Parameters { vk, h, l, a, b_g1, b_g2 } = parameters;
    if !(h.len() + 1).is_power_of_two() || b_g1.len() != b_g2.len() {
        return Err(Error::Length("the lengths of the parameters' sections do not agree".into()));
    }
    let footprint = Footprint::new([h, l, a, b_g1].map(|section| section.len()));
    let (stays, room) = footprint.place(prover, 0)?;
    if stays == [true; 5] {
        let [h, l, a, b_g1] = [h, l, a, b_g1].map(|section| points(prover, section));
        return Ok(Key::new(vk.clone(), [h?, l?, a?, b_g1?], points(prover, b_g2)?, room));
    }
    let write = |out: &mut dyn std::io::Write| parameters.write(out).map_err(Error::Write);
    let image =
        KeyImage::written(prover, Path::new("(parameters)"), file::length(vk, footprint), write)?;
    file::read(prover, KeySource::Image(&image), 0, &AtomicBool::new(false))
}
