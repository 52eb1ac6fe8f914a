//! Streams, and the events that time them.

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::context::{Context, Doing};
use super::host::pieces;
use super::memory::Span;
use crate::Error;
use crate::plain::Plain;

/// Threads in a block, as in `cuda/platform.cuh`.
pub(super) const BLOCK: usize = 256;
/// The same for the kernels that add points.
pub(super) const CURVE_BLOCK: usize = 128;

/// The shape of a launch.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) blocks: [usize; 3],
    pub(super) block: usize,
}

impl Grid {
    /// At least `threads` threads, in blocks of `block`.
    pub(super) fn covering(threads: usize, block: usize) -> Self {
        Self { blocks: [threads.div_ceil(block), 1, 1], block }
    }

    /// The same again for each `y`.
    pub(super) fn times(self, y: usize) -> Self {
        Self { blocks: [self.blocks[0], y, 1], ..self }
    }
}

/// A kernel's argument list, from values of the types that the kernel declares.
macro_rules! arguments {
    ($($value:expr),*) => { &[$(&$value as &dyn std::any::Any),*] };
}
pub(super) use arguments;

/// A queue of work on the card. Launches return at once; copies wait until they are done.
pub(super) struct Stream {
    context: Arc<Context>,
    stream: CUstream,
    is_express: bool,
    /// Where [`Self::pause`] was last called.
    last_pause: Cell<Option<Event>>,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Stream {}

impl Stream {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        Self::in_lane(context, false)
    }

    /// The card starts an express stream's blocks before any others.
    pub(super) fn in_lane(context: &Arc<Context>, is_express: bool) -> Result<Self, Error> {
        context.bind()?;
        // Lower numbers go first, and the driver clamps this one to the card's range.
        let (mut stream, priority) = (std::ptr::null_mut(), if is_express { -100 } else { 0 });
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle.
        unsafe { sys::cuStreamCreateWithPriority(&mut stream, flags, priority) }
            .result()
            .doing("create a stream")?;
        Ok(Self { context: context.clone(), stream, is_express, last_pause: Cell::new(None) })
    }

    /// Waits here for any express proof. The host stays one pause ahead of the card, so the card never
    /// runs dry, and an express proof waits for the work between three pauses at most.
    pub(super) fn pause(&self) -> Result<(), Error> {
        if !self.is_express {
            self.last_pause.replace(Some(self.mark()?)).map_or(Ok(()), |earlier| earlier.wait())?;
            self.context.precedence.give_way();
        }
        Ok(())
    }

    pub(super) fn is_express(&self) -> bool {
        self.is_express
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Queues `kernel`, unless the grid is empty.
    ///
    /// # Safety
    ///
    /// The arguments must match the kernel's in order and layout, and everything that it reaches
    /// through them must be in bounds.
    pub(super) unsafe fn launch(
        &self,
        kernel: &str,
        grid: Grid,
        arguments: &[&dyn Any],
    ) -> Result<(), Error> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let function = self.context.function(kernel)?;
        let (blocks, block) =
            (grid.blocks.map(|count| count as u32).into(), (grid.block as u32, 1, 1));
        let mut pointers: Vec<_> =
            arguments.iter().map(|&value| std::ptr::from_ref(value).cast_mut().cast()).collect();
        // SAFETY: the handles are live, the driver only reads the arguments, and the caller vouches for them.
        unsafe { result::launch_kernel(function, blocks, block, 0, self.stream, &mut pointers) }
            .doing("launch a kernel")
    }

    pub(super) fn fill<T>(&self, span: Span<'_, T>, byte: u8) -> Result<(), Error> {
        if span.len() == 0 {
            return Ok(());
        }
        self.context.bind()?;
        // SAFETY: a span is in bounds.
        unsafe { result::memset_d8_async(span.address(), byte, span.bytes().len(), self.stream) }
            .doing("fill memory")
    }

    /// Copies `values` to the start of `to`.
    pub(super) fn upload<T>(&self, to: Span<'_, T>, values: &[T]) -> Result<(), Error> {
        let to = to.first(values.len()).address();
        self.context.bind()?;
        pieces(values).try_for_each(|piece| {
            let (to, from) =
                (to + piece.start as u64, values.as_ptr().wrapping_byte_add(piece.start));
            // SAFETY: `first` has checked the length, and `values` is borrowed until the copy is done.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), piece.len(), self.stream) }
                .result()
                .doing("upload")?;
            self.wait()
        })
    }

    /// Fills `out` from the start of `from`.
    pub(super) fn download<T: Plain>(&self, from: Span<'_, T>, out: &mut [T]) -> Result<(), Error> {
        // A copy to pageable memory would spin until the kernels before it are done.
        self.wait()?;
        let from = from.first(out.len()).address();
        pieces(out).try_for_each(|piece| {
            let (to, from) =
                (out.as_mut_ptr().wrapping_byte_add(piece.start), from + piece.start as u64);
            // SAFETY: `first` has checked the length, any bytes are a `T`, and `out` is borrowed until the
            // copy is done.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, piece.len(), self.stream) }
                .result()
                .doing("download")?;
            self.wait()
        })
    }

    pub(super) fn fetch<T: Plain>(&self, from: Span<'_, T>) -> Result<Vec<T>, Error> {
        // SAFETY: any bytes are a `T`.
        let mut out = vec![unsafe { std::mem::zeroed() }; from.len()];
        self.download(from, &mut out)?;
        Ok(out)
    }

    /// Marks the point after the work that is queued so far.
    pub(super) fn mark(&self) -> Result<Event, Error> {
        self.context.bind()?;
        let event = result::event::create(CUevent_flags::CU_EVENT_BLOCKING_SYNC)
            .doing("create an event")?;
        let event = Event { context: self.context.clone(), event };
        // SAFETY: both handles are live.
        unsafe { result::event::record(event.event, self.stream) }.doing("record an event")?;
        Ok(event)
    }

    /// Sleeps until the queued work is done. Synchronising the stream itself would spin on a core.
    pub(super) fn wait(&self) -> Result<(), Error> {
        self.mark()?.wait()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again.
        self.context.release(|| unsafe {
            result::stream::synchronize(self.stream).and(result::stream::destroy(self.stream))
        });
    }
}

pub(super) struct Event {
    context: Arc<Context>,
    event: CUevent,
}

// SAFETY: as for a stream.
unsafe impl Send for Event {}

impl Event {
    pub(super) fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is live.
        unsafe { result::event::synchronize(self.event) }.doing("finish its work")
    }

    /// Waits for this event, and returns the time from `earlier` to it.
    pub(super) fn since(&self, earlier: &Event) -> Result<Duration, Error> {
        self.wait()?;
        // SAFETY: both events are live.
        let milliseconds =
            unsafe { result::event::elapsed(earlier.event, self.event) }.doing("read a timer")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.context.release(|| unsafe { result::event::destroy(self.event) });
    }
}
