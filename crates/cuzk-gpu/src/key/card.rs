//! Brings a key's points onto a card, and back off it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use blstrs::Scalar;
use rayon::prelude::*;

use super::pass::{Part, Pass};
use super::ring::ReadRing;
use super::section::{Advance, Emit, LONGEST_PIECE, Section};
use super::source::Logarithms;
use super::table::Table;
use crate::Error;
use crate::base::threads::in_parallel;
use crate::driver::pool::Pool;
use crate::driver::{Arena, Buffer, Context, HostBuffer, Reusable, Span, Stream};
use crate::kernels::{Capacity, FixedBase, decode_points, encode_points};
use crate::math::curve::Curve;

/// The bytes in a part of a load, and those that are checked at a time of points that do not stay on the card.
const PART: usize = 16 * LONGEST_PIECE;
/// Multiples of the generator that are made at a time.
const MULTIPLES: usize = 1 << 22;
/// Logarithms that a CPU thread computes at a time.
const LOGARITHMS_PER_TASK: usize = 1 << 14;

/// What keys need of a card.
pub(crate) struct KeyCard {
    pub(crate) context: Arc<Context>,
    pub(crate) capacity: Capacity,
    /// Pinned memory for a quotient's vector that does not fit the card.
    pub(crate) staging: Pool,
    pub(crate) ring: ReadRing,
    /// What the ring has read because this card was the first to want it.
    pub(crate) disk_bytes: Arc<AtomicU64>,
}

impl KeyCard {
    pub(crate) fn new(context: Arc<Context>, capacity: Capacity, ring: ReadRing) -> Self {
        let staging = Pool::new(Some(context.clone()), None, &Default::default());
        Self { context, capacity, staging, ring, disk_bytes: Arc::default() }
    }

    /// Begins to read `parts` ahead.
    pub(crate) fn pass<'a>(&self, parts: Vec<Part<'a>>) -> Result<Pass<'a>, Error> {
        Pass::new(parts, &self.ring, Some(&self.context), &self.disk_bytes)
    }

    /// Copies the `part` whose turn it is to the start of `to`, without decoding.
    pub(crate) fn upload(
        &self,
        pass: &Pass<'_>,
        part: usize,
        to: Span<'_, u8>,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        in_parallel(pass.stretches(part).into_iter(), |stretches| {
            let stream = Stream::new(&self.context)?;
            for stretch in stretches {
                let to = to.skip(stretch.start - pass.start_of(part));
                pass.take(part, stretch, advance, |bytes| stream.upload(to, bytes))?;
            }
            Ok(())
        })
    }

    /// The first `count` points of a section, checked and on the card.
    pub(super) fn read<G: Curve>(
        &self,
        section: &Section,
        count: usize,
        advance: Advance<'_>,
    ) -> Result<Buffer<G>, Error> {
        let points = Buffer::new(&self.context, count)?;
        let bytes = points.span().bytes();
        let mut pass = self.pass(Part::cut(section, 0..bytes.len(), PART))?;
        while let Some(part) = pass.next() {
            self.upload(&pass, part, bytes.skip(pass.start_of(part)), advance)?;
        }
        self.decode(points.span(), section, 0)?;
        Ok(points)
    }

    /// Checks a section's points from `first` on, without keeping them.
    pub(super) fn check<G: Curve>(
        &self,
        section: &Section,
        first: usize,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        let size = size_of::<G>();
        let step = (PART / size).min((section.count - first).div_ceil(4));
        let scratch = Buffer::<G>::new(&self.context, step)?;
        let mut pass = self.pass(Part::cut(section, first * size..section.bytes(), step * size))?;
        while let Some(part) = pass.next() {
            let first = pass.start_of(part) / size;
            let points = scratch.span().first(step.min(section.count - first));
            self.upload(&pass, part, points.bytes(), advance)?;
            self.decode(points, section, first)?;
        }
        Ok(())
    }

    /// Decodes and checks `points`, which are a section's from its point `first` on.
    fn decode<G: Curve>(
        &self,
        points: Span<'_, G>,
        section: &Section,
        first: usize,
    ) -> Result<(), Error> {
        let stream = Stream::new(&self.context)?;
        let first_bad = Buffer::from_slice(&self.context, &[u32::MAX])?;
        decode_points(&stream, points, first, section.allows_infinity, first_bad.span())?;
        match stream.fetch(first_bad.span())?[0] {
            u32::MAX => Ok(()),
            index => Err(section.judge_report(index as usize)),
        }
    }

    /// `count` multiples of the generator. [`Table::multiples`] is its twin.
    pub(super) fn multiples<G: Curve>(
        &self,
        table: &Table<G>,
        count: usize,
        logarithms: &Logarithms<'_>,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Buffer<G>, Error> {
        let context = &self.context;
        let stream = Stream::new(context)?;
        let points = Buffer::<G>::new(context, count)?;
        let entries = Buffer::from_slice(context, &table.entries)?;
        let step = MULTIPLES.min(count);
        let mut staging = HostBuffer::<Scalar>::new(Some(context), step)?;
        let mut measure = Arena::measuring();
        FixedBase::<G>::new(&self.capacity, &mut measure, table.windows, step);
        let mut memory = Reusable::default();
        let mut arena = memory.arena(context, measure.used())?;
        let fixed_base = FixedBase::new(&self.capacity, &mut arena, table.windows, step);

        for first in (0..count).step_by(MULTIPLES) {
            let scalars = &mut staging[..step.min(count - first)];
            scalars.par_chunks_mut(LOGARITHMS_PER_TASK).enumerate().for_each(|(task, out)| {
                let start = first + task * LOGARITHMS_PER_TASK;
                logarithms(start..start + out.len(), out);
            });
            fixed_base.multiply(&stream, entries.span(), scalars, points.span().skip(first))?;
            advance(scalars.len());
        }
        stream.wait()?;
        Ok(points)
    }
}

/// Passes `points` on in a key file's encoding.
pub(super) fn write_points<G: Curve>(points: &Buffer<G>, emit: Emit<'_>) -> Result<(), Error> {
    let context = points.context();
    let points = points.span();
    let stream = Stream::new(context)?;
    let len = LONGEST_PIECE.min(points.bytes().len());
    let encoded = Buffer::<u8>::new(context, len)?;
    let mut staging = HostBuffer::new(Some(context), len)?;
    let step = LONGEST_PIECE / size_of::<G>();
    for first in (0..points.len()).step_by(step) {
        let points = points.slice(first..points.len().min(first + step));
        encode_points(&stream, points, encoded.span())?;
        let bytes = &mut staging[..points.bytes().len()];
        stream.download(encoded.span(), bytes)?;
        emit(bytes)?;
    }
    Ok(())
}
