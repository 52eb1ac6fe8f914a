//! Takes each query's points from their origin to their place: a device, pinned memory or a file.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use blstrs::{G1Affine, G2Affine, Scalar};

use super::card::KeyCard;
use super::format;
use super::loaded::Key;
use super::pass::{Part, Pass};
use super::placement::{Place, Placement};
use super::points::Points;
use super::query::Query;
use super::ring::ReadRing;
use super::section::{Advance, Emit, Section, Storage, encode};
use super::source::{KeySource, Logarithms, Origin};
use super::table::Table;
use crate::Error;
use crate::base::options::Progress;
use crate::base::threads::{Stop, in_parallel};
use crate::driver::{Buffer, HostBuffer};
use crate::math::curve::{Curve, GroupId};

/// Multiples that do not stay on the device are made in this many pieces, so that a small card has room.
const PIECES_OF_MULTIPLES: usize = 32;

/// When the points that stream are checked to be on the curve. Each proof does it anyway, as it decodes them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamedCheck {
    /// Also by the load, which takes them all over the link for that.
    AtLoad,
    InProofs,
}

/// Moves keys, with a card's help if there is one.
#[derive(Clone, Copy)]
pub(crate) struct KeyLoader<'a> {
    pub(crate) card: Option<&'a KeyCard>,
    pub(crate) progress: &'a Progress,
}

impl KeyLoader<'_> {
    /// Checks every point that comes from a file and stays, and the others as `check` says.
    pub(crate) fn load(
        self,
        source: &KeySource,
        placement: Placement,
        check: StreamedCheck,
        stop: Stop<'_>,
    ) -> Result<Key, Error> {
        let skipped = match check {
            StreamedCheck::AtLoad => 0,
            StreamedCheck::InProofs => placement.streamed_bytes(&source.layout),
        };
        let count = self.progress.step("loading the key", source.layout.bytes() - skipped);
        let advance = |bytes| {
            count(bytes);
            stop.check()
        };
        let g1 = self.load_group(source, &placement, check, &advance)?;
        let g2 = self.load_group(source, &placement, check, &advance)?;
        let KeySource { vk, layout, shift, .. } = source.clone();
        Ok(Key { vk, layout, shift, placement, g1, g2, verifier: Default::default() })
    }

    fn load_group<G: Curve>(
        self,
        source: &KeySource,
        placement: &Placement,
        check: StreamedCheck,
        advance: Advance<'_>,
    ) -> Result<BTreeMap<Query, Points<G>>, Error> {
        let queries = source.layout.queries().filter(|query| query.group() == G::GROUP);
        let load = |query| self.load_query(source, query, placement.places[&query], check, advance);
        queries.map(|query| Ok((query, load(query)?))).collect()
    }

    fn load_query<G: Curve>(
        self,
        source: &KeySource,
        query: Query,
        place: Place,
        check: StreamedCheck,
        advance: Advance<'_>,
    ) -> Result<Points<G>, Error> {
        advance(0)?;
        let origin = &source.origins[&query];
        let count = source.layout.count(query);
        let (Some(card), Place::Card { resident }) = (self.card, place) else {
            return Self { card: None, ..self }.whole(origin, count, advance);
        };
        if resident == count {
            return self.whole(origin, count, advance);
        }
        let section = match origin {
            Origin::Encoded(section) => section.clone(),
            Origin::Points(_) | Origin::Multiples(_) => {
                self.pin_query(source, query, 0, &|_| Ok(()))?
            }
        };
        if check == StreamedCheck::AtLoad {
            card.check::<G>(&section, resident, advance)?;
        }
        Ok(Points::streamed(card.read(&section, resident, advance)?, section))
    }

    /// All `count` points of `origin`, on the device.
    fn whole<G: Curve>(
        self,
        origin: &Origin,
        count: usize,
        advance: Advance<'_>,
    ) -> Result<Points<G>, Error> {
        match (origin, self.card) {
            (Origin::Encoded(section), None) => {
                Ok(Points::host(section.decode(0..count, advance)?.into()))
            }
            (Origin::Encoded(section), Some(card)) => {
                card.read(section, count, advance).map(Points::card)
            }
            (Origin::Points(points), _) => {
                advance(count * size_of::<G>())?;
                self.points(typed(points))
            }
            (Origin::Multiples(logarithms), _) => {
                // A stop takes effect at the next query.
                let advance = |points: usize| drop(advance(points * size_of::<G>()));
                self.with_table(&Table::new(count), count, &**logarithms, &advance)
            }
        }
    }

    /// Puts `points` on the device.
    fn points<G: Curve>(self, points: Arc<Vec<G>>) -> Result<Points<G>, Error> {
        match self.card {
            Some(card) => Buffer::from_slice(&card.context, &points).map(Points::card),
            None => Ok(Points::host(points)),
        }
    }

    /// `count` multiples of the generator, on the device. `name` is the step's, for people.
    pub(crate) fn multiples<G: Curve>(
        self,
        name: &str,
        count: usize,
        logarithms: &Logarithms<'_>,
    ) -> Result<Points<G>, Error> {
        self.with_table(&Table::new(count), count, logarithms, &self.progress.step(name, count))
    }

    fn with_table<G: Curve>(
        self,
        table: &Table<G>,
        count: usize,
        logarithms: &Logarithms<'_>,
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<Points<G>, Error> {
        match self.card {
            Some(card) => card.multiples(table, count, logarithms, advance).map(Points::card),
            None => Ok(Points::host(table.multiples(count, logarithms, advance).into())),
        }
    }

    /// Copies into host memory what would stream with a `placement`, or without one all of `source`. The memory is
    /// pinned if there is a card.
    pub(crate) fn pin(
        self,
        source: &KeySource,
        placement: Option<&Placement>,
    ) -> Result<KeySource, Error> {
        let layout = &source.layout;
        let total = placement.map_or(layout.bytes(), |placement| placement.streamed_bytes(layout));
        let count = self.progress.step("reading the key", total);
        let advance = |bytes| {
            count(bytes);
            Ok(())
        };
        let mut pinned = source.clone();
        for (&query, origin) in &mut pinned.origins {
            let first = match placement.map(|placement| placement.places[&query]) {
                None => 0,
                Some(Place::Card { resident }) if resident < layout.count(query) => resident,
                Some(Place::Card { .. } | Place::Host) => continue,
            };
            *origin = Origin::Encoded(self.pin_query(source, query, first, &advance)?);
        }
        Ok(pinned)
    }

    /// A section whose points from `first` on are in host memory. Without a file, all of them are.
    fn pin_query(
        self,
        source: &KeySource,
        query: Query,
        first: usize,
        advance: Advance<'_>,
    ) -> Result<Section, Error> {
        let count = source.layout.count(query);
        let size = query.group().point_bytes();
        let context = self.card.map(|card| &card.context);
        if let Origin::Encoded(section) = &source.origins[&query] {
            let mut bytes = HostBuffer::new(context, (count - first) * size)?;
            self.read_end(section, &mut bytes, advance)?;
            return Ok(Section { pinned_end: Some(bytes.into()), ..section.clone() });
        }
        let mut bytes = HostBuffer::new(context, count * size)?;
        let mut rest = &mut bytes[..];
        self.encode(source, query, &mut |piece| {
            rest.write_all(piece).map_err(Error::Write)?;
            advance(piece.len())
        })?;
        let allows_infinity = query.is_derived(source.layout.basis);
        let storage = Storage::Memory(bytes.into());
        Ok(Section::new(source.path.clone(), query, count, allows_infinity, storage))
    }

    /// Fills `out` with a section's last bytes.
    fn read_end(
        self,
        section: &Section,
        out: &mut [u8],
        advance: Advance<'_>,
    ) -> Result<(), Error> {
        let bytes = section.bytes() - out.len()..section.bytes();
        let whole = vec![Part { section: Some(section), bytes, class: 0 }];
        let pass = match self.card {
            Some(card) => card.pass(whole),
            None => Pass::new(whole, &ReadRing::of_one_prover(None), None, &Arc::default()),
        }?;
        let mut rest = out;
        let with_room = |stretch: Range<usize>| {
            let room = rest.split_off_mut(..stretch.len()).unwrap_or_default();
            (stretch, room)
        };
        in_parallel(pass.stretches(0).into_iter().map(with_room), |stretches| {
            for (stretch, mut room) in stretches {
                pass.take(0, stretch, advance, |bytes| {
                    room.write_all(bytes).map_err(Error::Write)
                })?;
            }
            Ok(())
        })
    }

    /// Writes a key in bellperson's format, without loading it.
    pub(crate) fn write(self, source: &KeySource, writer: &mut dyn Write) -> Result<(), Error> {
        let advance = self.progress.step("writing the key", source.layout.bytes());
        format::write(&source.vk, &source.layout, writer, |query, emit| {
            self.encode(source, query, &mut |piece| {
                advance(piece.len());
                emit(piece)
            })
        })
    }

    /// Passes a query's points on in a key file's encoding.
    pub(crate) fn encode(
        self,
        source: &KeySource,
        query: Query,
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let origin = &source.origins[&query];
        let count = source.layout.count(query);
        match query.group() {
            GroupId::G1 => self.encode_origin::<G1Affine>(origin, count, emit),
            GroupId::G2 => self.encode_origin::<G2Affine>(origin, count, emit),
        }
    }

    fn encode_origin<G: Curve>(
        self,
        origin: &Origin,
        count: usize,
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let logarithms = match origin {
            Origin::Encoded(section) => return section.copy_to(emit),
            Origin::Points(points) => return encode(&typed::<G>(points), emit),
            Origin::Multiples(logarithms) => logarithms,
        };
        let table = Table::<G>::new(count);
        let step = count.div_ceil(PIECES_OF_MULTIPLES).max(1);
        (0..count).step_by(step).try_for_each(|first| {
            let logarithms = |range: Range<usize>, out: &mut [Scalar]| {
                logarithms(first + range.start..first + range.end, out)
            };
            self.with_table(&table, step.min(count - first), &logarithms, &|_| ())?.encode(emit)
        })
    }
}

/// The vector in an [`Origin::Points`].
fn typed<G: Curve>(points: &Arc<dyn Any + Send + Sync>) -> Arc<Vec<G>> {
    points.clone().downcast().expect("a query's points are of its group")
}
