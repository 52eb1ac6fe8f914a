//! Launches `cuda/keys.cuh`: key files to and from the card, and development keys.

use std::ops::Range;

use blstrs::Scalar;
use rayon::prelude::*;

use super::buckets::{Buckets, kernel};
use super::card::Card;
use super::feed::{TRANSFER, decode};
use super::host::HostBuffer;
use super::memory::{Arena, Buffer, Reusable, Span};
use super::stream::{BLOCK, CURVE_BLOCK, Grid, Stream, arguments};
use crate::Error;
use crate::cpu::Table;
use crate::curve::Curve;
use crate::key::{Advance, Section};

/// A section that stays on the host is checked in pieces of this many bytes.
const CHECKED: usize = 16 * TRANSFER;
/// Multiples of the generator that are made at a time.
const BATCH: usize = 1 << 22;
/// Points that share one inversion.
const POINTS_PER_INVERSION: usize = 64;

impl Card {
    /// Uploads a section as it is in the file, and decodes and checks it on the card.
    pub(crate) fn read_points<G: Curve>(
        &self,
        section: &Section,
        advance: Advance<'_>,
    ) -> Result<Buffer<G>, Error> {
        let points = Buffer::new(self.context(), section.count)?;
        self.read_into(points.span(), section, 0, advance)?;
        Ok(points)
    }

    /// The same without keeping the points.
    pub(crate) fn check_points<G: Curve>(
        &self,
        section: &Section,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        let piece = (CHECKED / size_of::<G>()).min(section.count.div_ceil(4)).max(1);
        let points = Buffer::<G>::new(self.context(), piece)?;
        (0..section.count).step_by(piece).try_for_each(|first| {
            self.read_into(
                points.span().first(piece.min(section.count - first)),
                section,
                first,
                advance,
            )
        })
    }

    fn read_into<G: Curve>(
        &self,
        points: Span<'_, G>,
        section: &Section,
        first: usize,
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        self.upload_section(section, first * size_of::<G>(), points.bytes(), advance)?;
        let (stream, first_bad) =
            (Stream::new(self.context())?, Buffer::from_slice(self.context(), &[u32::MAX])?);
        decode(&stream, points, Some(first_bad.span()))?;
        match stream.fetch(first_bad.span())?[0] {
            u32::MAX => Ok(()),
            index => Err(section.bad_point(first + index as usize)),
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
        let entries = batch * windows.count as usize;
        let lay_out = |arena: &mut _| {
            let buckets = Buckets::<G>::new(context, arena, entries, batch, 0)?;
            Ok::<(_, Span<'_, Scalar>, [Span<'_, u32>; 2]), Error>((
                buckets,
                arena.take(batch),
                [arena.take(entries), arena.take(batch)],
            ))
        };
        let mut measure = Arena::measuring();
        lay_out(&mut measure)?;
        let (buckets, values, [entries, ends]) =
            lay_out(&mut memory.arena(context, measure.used())?)?;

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
                entries.address(),
                ends.address()
            ];
            let grid = Grid::covering(len.div_ceil(POINTS_PER_INVERSION), CURVE_BLOCK);
            // SAFETY: `len` is at most the batch that everything was sized for, and `len` points follow
            // `out`. The table has an entry for every digit of every window.
            unsafe {
                stream.launch("key_list_multiples", Grid::covering(len, BLOCK), listing)?;
                buckets.sum(&stream, table.span(), entries, ends.first(len))?;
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
