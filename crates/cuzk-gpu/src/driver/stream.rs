//! Streams, and the events that time them.

use std::any::Any;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::calls;
use super::context::Context;
use super::express::ExpressGate;
use super::host::pieces;
use super::memory::Span;
use crate::Error;
use crate::base::plain::Plain;

/// The shape of a launch.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    blocks: [usize; 3],
    block: usize,
    shared_bytes: usize,
}

impl Grid {
    /// At least `threads` threads, in blocks of `block`.
    pub(crate) fn covering(threads: usize, block: usize) -> Self {
        Self { blocks: [threads.div_ceil(block), 1, 1], block, shared_bytes: 0 }
    }

    /// Repeats the grid for each `blockIdx.y` below `y`.
    pub(crate) fn times(self, y: usize) -> Self {
        Self { blocks: [self.blocks[0], y, 1], ..self }
    }

    /// Gives each block this much shared memory, beside what the kernel declares.
    pub(crate) fn with_shared_memory(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// A kernel's argument list, from values of the types that the kernel declares.
macro_rules! arguments {
    ($($value:expr),*) => { &[$(&$value as &dyn std::any::Any),*] };
}
pub(crate) use arguments;

/// A queue of work on the card. Launches return at once; uploads and downloads wait until they are done.
pub(crate) struct Stream {
    context: Arc<Context>,
    stream: CUstream,
    /// Where the stream pauses, unless it never does.
    gate: Option<Arc<ExpressGate>>,
    /// Where [`Self::pause`] was last called.
    last_pause: Cell<Option<Event>>,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Stream {}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        Self::with_priority(context, 0)
    }

    /// A stream whose blocks the card starts before any others.
    pub(crate) fn express(context: &Arc<Context>) -> Result<Self, Error> {
        // Lower numbers go first, and the driver clamps this one to the card's range.
        Self::with_priority(context, -100)
    }

    /// A stream that waits at each [`pause`](Self::pause) while `gate` is claimed.
    pub(crate) fn behind(context: &Arc<Context>, gate: Arc<ExpressGate>) -> Result<Self, Error> {
        let mut stream = Self::new(context)?;
        stream.gate = Some(gate);
        Ok(stream)
    }

    fn with_priority(context: &Arc<Context>, priority: i32) -> Result<Self, Error> {
        let mut stream = null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle.
        let create = || unsafe { calls::cuStreamCreateWithPriority(&mut stream, flags, priority) };
        context.ask("create a stream", create)?;
        Ok(Self { context: context.clone(), stream, gate: None, last_pause: Cell::new(None) })
    }

    /// Waits here for any express work. The host stays one pause ahead of the card, so the card never
    /// runs dry, and express work waits for the kernels between three pauses at most.
    pub(crate) fn pause(&self) -> Result<(), Error> {
        let Some(gate) = &self.gate else { return Ok(()) };
        if let Some(earlier) = self.last_pause.replace(Some(self.mark()?)) {
            earlier.wait()?;
        }
        gate.yield_to_express();
        Ok(())
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Queues `kernel`, unless the grid is empty.
    ///
    /// # Safety
    ///
    /// The arguments must match the kernel's in order and layout, and everything that it reaches
    /// through them must be in bounds.
    pub(crate) unsafe fn launch(
        &self,
        kernel: &str,
        grid: Grid,
        arguments: &[&dyn Any],
    ) -> Result<(), Error> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let function = self.context.function(kernel)?;
        let [x, y, z] = grid.blocks.map(|count| count as u32);
        let block = grid.block as u32;
        let mut pointers: Vec<_> =
            arguments.iter().map(|&value| std::ptr::from_ref(value).cast_mut().cast()).collect();
        let pointers = pointers.as_mut_ptr();
        // SAFETY: the handles are live, the driver only reads the arguments, and the caller vouches for them.
        let launch = || unsafe {
            calls::cuLaunchKernel(
                function,
                x,
                y,
                z,
                block,
                1,
                1,
                grid.shared_bytes as u32,
                self.stream,
                pointers,
                null_mut(),
            )
        };
        self.context.requests.watch_work(launch).doing("launch a kernel")
    }

    pub(crate) fn fill<T>(&self, span: Span<'_, T>, byte: u8) -> Result<(), Error> {
        if span.len() == 0 {
            return Ok(());
        }
        // SAFETY: a span is in bounds.
        self.context.ask("fill memory", || unsafe {
            calls::cuMemsetD8Async(span.address(), byte, span.bytes().len(), self.stream)
        })
    }

    /// Queues a copy within the card, to the start of `to`. The spans must not overlap.
    pub(crate) fn copy<T>(&self, to: Span<'_, T>, from: Span<'_, T>) -> Result<(), Error> {
        if from.len() == 0 {
            return Ok(());
        }
        let to = to.first(from.len()).address();
        // SAFETY: a span is in bounds, and `first` has checked the length.
        self.context.ask("copy memory", || unsafe {
            calls::cuMemcpyDtoDAsync_v2(to, from.address(), from.bytes().len(), self.stream)
        })
    }

    /// Copies `values` to the start of `to`.
    pub(crate) fn upload<T>(&self, to: Span<'_, T>, values: &[T]) -> Result<(), Error> {
        let to = to.first(values.len()).address();
        pieces(values).try_for_each(|piece| {
            let to = to + piece.start as u64;
            let from = values.as_ptr().wrapping_byte_add(piece.start);
            self.context.uploads.pass(piece.len(), || {
                // SAFETY: `first` has checked the length, and `values` is borrowed until the copy is done.
                self.context.ask("upload", || unsafe {
                    calls::cuMemcpyHtoDAsync_v2(to, from.cast(), piece.len(), self.stream)
                })?;
                self.wait()
            })
        })
    }

    /// Fills `out` from the start of `from`.
    pub(crate) fn download<T: Plain>(&self, from: Span<'_, T>, out: &mut [T]) -> Result<(), Error> {
        // A copy to pageable memory would spin until the kernels before it are done.
        self.wait()?;
        let from = from.first(out.len()).address();
        pieces(out).try_for_each(|piece| {
            let to = out.as_mut_ptr().wrapping_byte_add(piece.start);
            let from = from + piece.start as u64;
            self.context.downloads.pass(piece.len(), || {
                // SAFETY: `first` has checked the length, any bytes are a `T`, and `out` is borrowed until the
                // copy is done.
                self.context.ask("download", || unsafe {
                    calls::cuMemcpyDtoHAsync_v2(to.cast(), from, piece.len(), self.stream)
                })?;
                self.wait()
            })
        })
    }

    pub(crate) fn fetch<T: Plain>(&self, from: Span<'_, T>) -> Result<Vec<T>, Error> {
        // SAFETY: any bytes are a `T`.
        let mut out = vec![unsafe { std::mem::zeroed() }; from.len()];
        self.download(from, &mut out)?;
        Ok(out)
    }

    /// Marks the point after the work that is queued so far.
    pub(crate) fn mark(&self) -> Result<Event, Error> {
        let (mut event, flags) = (null_mut(), CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32);
        // SAFETY: the driver writes one handle.
        let create = || unsafe { calls::cuEventCreate(&mut event, flags) };
        self.context.ask("create an event", create)?;
        let event = Event { context: self.context.clone(), event };
        // SAFETY: both handles are live.
        let record = || unsafe { calls::cuEventRecord(event.event, self.stream) };
        self.context.requests.watch(record).doing("record an event")?;
        Ok(event)
    }

    /// Returns once the card has done the queued work, or has failed and given it up. It does so whatever the result,
    /// so the memory that a copy borrows is free afterwards.
    pub(crate) fn wait(&self) -> Result<(), Error> {
        match self.mark() {
            // Waiting for an event sleeps, where synchronising the stream spins on a core.
            Ok(event) => event.wait(),
            Err(_) => {
                // SAFETY: the stream is live.
                let wait = || unsafe { calls::cuStreamSynchronize(self.stream) };
                self.context.requests.watch_work(wait).doing("finish its work")
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live.
        self.context.release(|| unsafe { calls::cuStreamSynchronize(self.stream) });
        // SAFETY: the stream is ours, and is not used again.
        self.context.release(|| unsafe { calls::cuStreamDestroy_v2(self.stream) });
    }
}

pub(crate) struct Event {
    context: Arc<Context>,
    event: CUevent,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Event {}

impl Event {
    pub(crate) fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is live.
        let wait = || unsafe { calls::cuEventSynchronize(self.event) };
        self.context.requests.watch_work(wait).doing("finish its work")
    }

    /// Waits for this event, and returns the time from `earlier` to it.
    pub(crate) fn since(&self, earlier: &Event) -> Result<Duration, Error> {
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the driver writes one number.
        unsafe { calls::cuEventElapsedTime(&mut milliseconds, earlier.event, self.event) }
            .doing("read a timer")?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.context.release(|| unsafe { calls::cuEventDestroy_v2(self.event) });
    }
}
