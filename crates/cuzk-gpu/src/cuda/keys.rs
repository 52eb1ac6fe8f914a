//! Launches `cuda/keys.cuh`: key files to and from the card, and development keys.

use std::ops::Range;

use blstrs::Scalar;
use rayon::prelude::*;

use super::card::Card;
use super::host::HostBuffer;
use super::memory::{Arena, Buffer, Reusable, Span};
use super::msm::{Buckets, kernel};
use super::stream::{BLOCK, CURVE_BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::cpu::Table;
use crate::curve::Curve;
use crate::key::Section;
use crate::threads::in_parallel;

/// Bytes that pass through pinned memory at a time. It is a whole number of points of either group.
const TRANSFER: usize = 192 << 16;
/// Multiples of the generator that are made at a time.
const BATCH: usize = 1 << 22;
/// Points that share one inversion.
const POINTS_PER_INVERSION: usize = 64;

impl Card {
    /// Uploads a section as it is in the file, and decodes and checks it on the card.
    pub(crate) fn read_points<G: Curve>(
        &self,
        section: &Section<'_>,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Buffer<G>, Error> {
        let context = self.context();
        let points = Buffer::<G>::new(context, section.count)?;
        let bytes = points.span().bytes();
        in_parallel((0..bytes.len()).step_by(TRANSFER), |offsets| {
            let (stream, in_memory) = (Stream::new(context)?, section.in_memory());
            let staged = if in_memory.is_some() { 0 } else { TRANSFER.min(bytes.len()) };
            let mut staging = HostBuffer::new(Some(context), staged)?;
            for offset in offsets {
                let len = TRANSFER.min(bytes.len() - offset);
                section.check_wanted()?;
                let piece = match in_memory {
                    Some(whole) => &whole[offset..offset + len],
                    None => {
                        section.read_at(offset, &mut staging[..len]).map(|()| &staging[..len])?
                    }
                };
                stream.upload(bytes.skip(offset), piece)?;
                advance(len);
            }
            Ok(())
        })?;

        let (stream, first_bad) =
            (Stream::new(context)?, Buffer::from_slice(context, &[u32::MAX])?);
        let arguments =
            arguments![bytes.address(), section.count as u32, first_bad.span().address()];
        // SAFETY: there are `count` points and one index.
        unsafe {
            stream.launch(
                &kernel::<G>("decode"),
                Grid::covering(section.count, CURVE_BLOCK),
                arguments,
            )
        }?;
        match stream.fetch(first_bad.span())?[0] {
            u32::MAX => Ok(points),
            index => Err(section.bad_point(index as usize)),
        }
    }

    /// The twin of [`Table::multiples`].
    pub(crate) fn multiples<G: Curve>(
        &self,
        table: &Table<G>,
        count: usize,
        scalars: &(dyn Fn(Range<usize>, &mut [Scalar]) + Sync),
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Buffer<G>, Error> {
        let (context, windows, batch) = (self.context(), table.windows, BATCH.min(count));
        let (stream, points) = (Stream::new(context)?, Buffer::<G>::new(context, count)?);
        let table = Buffer::from_slice(context, &table.entries)?;
        let mut staging = HostBuffer::<Scalar>::new(Some(context), batch)?;
        let mut memory = Reusable::default();
        let lay_out = |arena: &mut _| {
            let buckets = Buckets::<G>::new(context, arena, batch * windows.count as usize, batch)?;
            Ok::<(_, Span<'_, Scalar>, Span<'_, u32>), Error>((
                buckets,
                arena.take(batch),
                arena.take(batch),
            ))
        };
        let mut measure = Arena::measuring();
        lay_out(&mut measure)?;
        let (buckets, values, ends) = lay_out(&mut memory.arena(context, measure.used())?)?;

        for first in (0..count).step_by(BATCH) {
            let len = BATCH.min(count - first);
            staging[..len].par_chunks_mut(1 << 14).enumerate().for_each(|(chunk, out)| {
                let start = first + (chunk << 14);
                scalars(start..start + out.len(), out);
            });
            stream.upload(values, &staging[..len])?;
            let out = points.span().skip(first).address();
            let listing = arguments![
                values.address(),
                len as u32,
                windows,
                buckets.entries.address(),
                ends.address()
            ];
            let grid = Grid::covering(len.div_ceil(POINTS_PER_INVERSION), CURVE_BLOCK);
            // SAFETY: `len` is at most the batch that everything was sized for, and `len` points follow
            // `out`. The table has an entry for every digit of every window.
            unsafe {
                stream.launch("key_list_multiples", Grid::covering(len, BLOCK), listing)?;
                buckets.sum(&stream, table.span(), ends.first(len))?;
                stream.launch(
                    &kernel::<G>("normalize"),
                    grid,
                    arguments![buckets.sums.address(), len as u32, out],
                )?;
            }
            advance(len);
        }
        stream.wait()?;
        Ok(points)
    }
}

/// Passes `points` to `emit` in a key file's encoding, a piece at a time.
pub(crate) fn write_points<G: Curve>(
    points: &Buffer<G>,
    emit: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (context, points, piece) = (points.context(), points.span(), TRANSFER / size_of::<G>());
    let (stream, encoded) = (Stream::new(context)?, Buffer::<u8>::new(context, TRANSFER)?);
    let mut staging = HostBuffer::new(Some(context), TRANSFER)?;
    for first in (0..points.len()).step_by(piece) {
        let len = piece.min(points.len() - first);
        let arguments =
            arguments![points.skip(first).address(), len as u32, encoded.span().address()];
        // SAFETY: `len` points follow `first`, and they fit one transfer.
        unsafe {
            stream.launch(&kernel::<G>("encode"), Grid::covering(len, CURVE_BLOCK), arguments)
        }?;
        let bytes = &mut staging[..len * size_of::<G>()];
        stream.download(encoded.span(), bytes)?;
        emit(bytes)?;
    }
    Ok(())
}
