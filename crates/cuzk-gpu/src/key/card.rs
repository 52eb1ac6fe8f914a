//! Brings a key's points onto a card, and back off it.

use std::sync::Arc;

use blstrs::Scalar;
use rayon::prelude::*;

use super::section::{Advance, Emit, Section};
use super::source::Logarithms;
use super::table::Table;
use crate::Error;
use crate::base::plain::bytes_of_mut;
use crate::base::threads::in_parallel;
use crate::driver::pool::Pool;
use crate::driver::{Arena, Buffer, Context, HostBuffer, Meter, Reusable, Span, Stream};
use crate::kernels::{Capacity, FixedBase, decode_points, encode_points};
use crate::math::curve::Curve;

/// Bytes that pass through pinned memory at a time. It is a whole number of points of either group.
const TRANSFER: usize = 192 << 16;
/// Bytes that are checked at a time, of points that do not stay on the card.
const CHECKED: usize = 16 * TRANSFER;
/// Multiples of the generator that are made at a time.
const MULTIPLES: usize = 1 << 22;
/// Logarithms that a CPU thread computes at a time.
const LOGARITHMS_PER_TASK: usize = 1 << 14;

/// What keys need of a card.
pub(crate) struct KeyCard {
    pub(crate) context: Arc<Context>,
    pub(crate) capacity: Capacity,
    /// Pinned memory for what comes from a file, and for what does not fit the card.
    pub(crate) staging: Pool,
    /// Reads of key files for this card.
    pub(crate) disk: Arc<Meter>,
}

impl KeyCard {
    pub(crate) fn new(context: Arc<Context>, capacity: Capacity, disk: Arc<Meter>) -> Self {
        let staging = Pool::new(Some(context.clone()), None, &Default::default());
        Self { context, capacity, staging, disk }
    }

    /// Fills `to` from `offset` bytes into a section, without decoding.
    pub(crate) fn upload(
        &self,
        section: &Section,
        offset: usize,
        to: Span<'_, u8>,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        in_parallel((0..to.len()).step_by(TRANSFER), |starts| {
            let stream = Stream::new(&self.context)?;
            let mut staging = None;
            for start in starts {
                let len = TRANSFER.min(to.len() - start);
                advance(len)?;
                if let Some(bytes) = section.in_memory(offset + start) {
                    stream.upload(to.skip(start), &bytes[..len])?;
                    continue;
                }
                let scalars = section.staging_len(TRANSFER).div_ceil(size_of::<Scalar>());
                let buffer = staging.take().map_or_else(|| self.staging.take(scalars), Ok)?;
                let (buffer, at) =
                    self.disk.pass(len, || section.stage(offset + start, len, buffer))?;
                stream
                    .upload(to.skip(start), &bytes_of_mut(staging.insert(buffer))[at..][..len])?;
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
        self.read_into(points.span(), section, 0, advance)?;
        Ok(points)
    }

    /// Checks a section's points from `first` on, without keeping them.
    pub(super) fn check<G: Curve>(
        &self,
        section: &Section,
        first: usize,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        let step = (CHECKED / size_of::<G>()).min((section.count - first).div_ceil(4));
        let scratch = Buffer::<G>::new(&self.context, step)?;
        (first..section.count).step_by(step).try_for_each(|first| {
            let points = scratch.span().first(step.min(section.count - first));
            self.read_into(points, section, first, advance)
        })
    }

    /// Fills `points` from a section's point `first` on, and checks them.
    fn read_into<G: Curve>(
        &self,
        points: Span<'_, G>,
        section: &Section,
        first: usize,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        self.upload(section, first * size_of::<G>(), points.bytes(), advance)?;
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
    let len = TRANSFER.min(points.bytes().len());
    let encoded = Buffer::<u8>::new(context, len)?;
    let mut staging = HostBuffer::new(Some(context), len)?;
    let step = TRANSFER / size_of::<G>();
    for first in (0..points.len()).step_by(step) {
        let points = points.slice(first..points.len().min(first + step));
        encode_points(&stream, points, encoded.span())?;
        let bytes = &mut staging[..points.bytes().len()];
        stream.download(encoded.span(), bytes)?;
        emit(bytes)?;
    }
    Ok(())
}
