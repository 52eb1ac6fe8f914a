//! Host memory that a card can copy from at full speed.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys;
use memmap2::{Advice, MmapMut};

use super::calls;
use super::context::Context;
use super::peers::PinFailure;
use crate::Error;
use crate::base::plain::Plain;
use crate::base::threads::in_parallel;

/// Memory is pinned and copied in pieces that end at multiples of this. While the driver pins, or a
/// copy engine copies, every other thread's call waits: a piece takes about a millisecond. So however large
/// a buffer is, its card does not seem silent.
const PIECE: usize = 64 << 20;
const PAGE: usize = 4096;

/// The ranges of the bytes of `values` that are one piece each. The driver refuses a copy that spans two pinned ones.
pub(super) fn pieces<T>(values: &[T]) -> impl Iterator<Item = Range<usize>> + use<T> {
    let address = values.as_ptr().addr();
    let len = size_of_val(values);
    let end_of = move |start: usize| len.min(start + PIECE - (address + start) % PIECE);
    let starts = std::iter::successors(Some(0), move |&start| Some(end_of(start)));
    starts.take_while(move |&start| start < len).map(move |start| start..end_of(start))
}

/// Zeroed pages, which are pinned if there is a card and the system allows it. They are cached, not
/// write-combined, because the CPU reads them too.
pub(crate) struct HostBuffer<T> {
    pages: ManuallyDrop<MmapMut>,
    len: usize,
    /// The context that has pinned each piece, as far as they are pinned.
    pinned: Vec<Arc<Context>>,
    /// Whether a hung driver may yet pin a piece.
    is_in_doubt: bool,
    item: PhantomData<T>,
}

impl<T: Plain> HostBuffer<T> {
    pub(crate) fn new(context: Option<&Arc<Context>>, len: usize) -> Result<Self, Error> {
        let needed = len.saturating_mul(size_of::<T>());
        let pages = MmapMut::map_anon(needed.max(1)).map_err(|_| Error::HostMemory { needed })?;
        // Only for speed: it halves the time of the first touch.
        pages.advise(Advice::HugePage).ok();
        let mut this = Self {
            pages: ManuallyDrop::new(pages),
            len,
            pinned: Vec::new(),
            is_in_doubt: false,
            item: PhantomData,
        };
        if let Some(context) = context {
            // The driver would fault the pages in on one thread, with its lock held.
            in_parallel(this.pages.chunks_mut(PIECE), |chunks| {
                chunks.for_each(|chunk| chunk.iter_mut().step_by(PAGE).for_each(touch));
                Ok(())
            })?;
            match this.pin(context) {
                Ok(()) => {}
                Err(PinFailure::Failed(error)) => warn_once(&context.pinning_refused, &error),
                Err(PinFailure::Abandoned) => this.is_in_doubt = true,
            }
        }
        Ok(this)
    }

    fn pin(&mut self, context: &Arc<Context>) -> Result<(), PinFailure> {
        for (start, len) in addresses_of_pieces(&mut self.pages) {
            // SAFETY: the piece is mapped until `drop` has unregistered it, and for ever if the call is abandoned.
            let pin = move || unsafe {
                calls::cuMemHostRegister_v2(
                    start as *mut c_void,
                    len,
                    sys::CU_MEMHOSTREGISTER_PORTABLE,
                )
            };
            self.pinned.push(context.or_answering().on_any_card("pin memory", pin)?);
        }
        Ok(())
    }
}

/// Each piece's address, as a number that another thread can have, and its length.
fn addresses_of_pieces(pages: &mut [u8]) -> impl Iterator<Item = (usize, usize)> + use<> {
    let start = pages.as_mut_ptr().expose_provenance();
    pieces(pages).map(move |piece| (start + piece.start, piece.len()))
}

fn touch(byte: &mut u8) {
    // SAFETY: a reference is valid for a write.
    unsafe { std::ptr::write_volatile(byte, 0) };
}

fn warn_once(warned: &AtomicBool, error: &Error) {
    if !warned.swap(true, Ordering::Relaxed) {
        tracing::warn!(%error, "cannot pin memory, so uploads will be slower");
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `new` mapped `len` items at a page's start, and any bytes are a `T`.
        unsafe { std::slice::from_raw_parts(self.pages.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: `new` mapped `len` items at a page's start, any bytes are a `T`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pages.as_mut_ptr().cast(), self.len) }
    }
}

impl<T> Drop for HostBuffer<T> {
    fn drop(&mut self) {
        let mut pinned = addresses_of_pieces(&mut self.pages).zip(&self.pinned);
        let unpinned = pinned.try_for_each(|((start, _), context)| {
            // SAFETY: `pin` registered this piece, and every copy waits until it is done.
            let unpin = move || unsafe { calls::cuMemHostUnregister(start as *mut c_void) };
            context.on_any_card("unpin memory", unpin).map(drop)
        });
        // Pages that the driver still has stay mapped. It would take a later buffer at their address for them.
        match unpinned {
            // SAFETY: nothing uses `pages` after this.
            Ok(()) if !self.is_in_doubt => unsafe { ManuallyDrop::drop(&mut self.pages) },
            // The hang or the poison has been reported.
            Ok(()) | Err(PinFailure::Abandoned | PinFailure::Failed(Error::Poisoned { .. })) => {}
            Err(PinFailure::Failed(error)) => tracing::warn!(%error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_a_slice_and_end_where_those_of_the_whole_buffer_do() {
        let buffer = HostBuffer::<u8>::new(None, 3 * PIECE).unwrap();
        let ends = Vec::from_iter(pieces(&buffer).map(|piece| piece.end));
        for (start, len) in [(0, 0), (5, 1), (ends[0] - 1, 2), (ends[0], PIECE), (7, 2 * PIECE)] {
            let mut at = 0;
            for piece in pieces(&buffer[start..start + len]) {
                assert!(piece.start == at && (1..=PIECE).contains(&piece.len()));
                assert!(ends.iter().all(|end| !(start + at + 1..start + piece.end).contains(end)));
                at = piece.end;
            }
            assert_eq!(at, len);
        }
    }
}
