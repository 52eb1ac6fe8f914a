//! Brings a key's points onto a card, and back off it.

use std::sync::Arc;

use blstrs::Scalar;
use rayon::prelude::*;

use super::section::{Advance, Emit, Section};
use super::source::Logarithms;
use super::table::Table;
use crate::Error;
use crate::curve::Curve;
use crate::driver::{Arena, Buffer, Context, HostBuffer, Reusable, Span, Stream};
use crate::kernels::{Capacity, FixedBase, decode_points, encode_points};
use crate::plain::bytes_of_mut;
use crate::pool::Pool;
use crate::threads::in_parallel;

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
}

impl KeyCard {
    pub(crate) fn new(context: Arc<Context>, capacity: Capacity) -> Self {
        let staging = Pool::new(Some(context.clone()), None, &Default::default());
        Self { context, capacity, staging }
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
                if let Some(bytes) = section.in_memory() {
                    stream.upload(to.skip(start), &bytes[offset + start..][..len])?;
                    continue;
                }
                let scalars = TRANSFER.min(section.bytes()) / size_of::<Scalar>();
                let buffer = staging.take().map_or_else(|| self.staging.take(scalars), Ok)?;
                let filled = section
                    .fill(offset + start, buffer, move |buffer| &mut bytes_of_mut(buffer)[..len]);
                self.context.count_key_read();
                stream.upload(to.skip(start), &bytes_of_mut(staging.insert(filled?))[..len])?;
            }
            Ok(())
        })
    }

    /// Checks all of a section's points on the card, and keeps the first `resident` of them there.
    pub(super) fn read<G: Curve>(
        &self,
        section: &Section,
        resident: usize,
        advance: Advance<'_>,
    ) -> Result<Buffer<G>, Error> {
        let kept = Buffer::new(&self.context, resident)?;
        self.read_into(kept.span(), section, 0, advance)?;
        if resident < section.count {
            let step = (CHECKED / size_of::<G>()).min((section.count - resident).div_ceil(4));
            let scratch = Buffer::<G>::new(&self.context, step)?;
            for first in (resident..section.count).step_by(step) {
                let points = scratch.span().first(step.min(section.count - first));
                self.read_into(points, section, first, advance)?;
            }
        }
        Ok(kept)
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
        decode_points(&stream, points, section.allows_infinity, Some(first_bad.span()))?;
        match stream.fetch(first_bad.span())?[0] {
            u32::MAX => Ok(()),
            index => Err(section.bad_point(first + index as usize)),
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
