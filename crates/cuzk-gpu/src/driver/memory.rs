//! Memory on the card.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::CUresult;

use super::calls::{self, Status};
use super::context::Context;
use crate::Error;

/// An address on the card, as a kernel's argument. Zero is null.
pub(crate) type Address = u64;

/// A slice of the card's memory. Kernels write through it, so it is not an exclusive borrow: what
/// orders the accesses is the stream.
pub(crate) struct Span<'a, T> {
    address: Address,
    len: usize,
    owner: PhantomData<&'a [T]>,
}

impl<'a> Span<'a, u8> {
    /// The first `len` items that these bytes hold.
    pub(crate) fn items<T>(self, len: usize) -> Span<'a, T> {
        Span { address: self.first(len * size_of::<T>()).address, len, owner: PhantomData }
    }
}

impl<T> Clone for Span<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Span<'_, T> {}

impl<'a, T> Span<'a, T> {
    pub(crate) fn address(self) -> Address {
        self.address
    }

    pub(crate) fn len(self) -> usize {
        self.len
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        let address = self.address + (range.start * size_of::<T>()) as u64;
        Self { address, len: range.len(), ..self }
    }

    pub(crate) fn first(self, len: usize) -> Self {
        self.slice(0..len)
    }

    pub(crate) fn skip(self, len: usize) -> Self {
        self.slice(len..self.len)
    }

    pub(crate) fn bytes(self) -> Span<'a, u8> {
        Span { address: self.address, len: self.len * size_of::<T>(), owner: PhantomData }
    }
}

/// An allocation on the card.
pub(crate) struct Buffer<T> {
    context: Arc<Context>,
    address: Address,
    len: usize,
    item: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self, Error> {
        context.bind()?;
        let needed = len * size_of::<T>();
        const OUT_OF_MEMORY: Status = Status::of(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let mut address = 0;
        let mut status = OUT_OF_MEMORY;
        if context.charge(needed) {
            // SAFETY: the driver writes one address, which the host never dereferences. It refuses a size of zero.
            let allocate = || unsafe { calls::cuMemAlloc_v2(&mut address, needed.max(1)) };
            status = context.requests.watch(allocate);
            if status != Status::SUCCESS {
                context.refund(needed);
            }
        }
        if status == OUT_OF_MEMORY {
            return Err(Error::CardMemory { needed, available: context.available_bytes()? });
        }
        status.doing("allocate memory")?;
        Ok(Self { context: context.clone(), address, len, item: PhantomData })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn span(&self) -> Span<'_, T> {
        Span { address: self.address, len: self.len, owner: PhantomData }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the address is ours, and the driver waits for kernels that may still use it.
        self.context.release(|| unsafe { calls::cuMemFree_v2(self.address) });
        self.context.refund(self.len * size_of::<T>());
    }
}

/// Working memory that grows to the largest size asked of it, and is then reused.
#[derive(Default)]
pub(crate) struct Reusable(Option<Buffer<u8>>);

impl Reusable {
    pub(crate) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |buffer| buffer.len)
    }

    /// An arena of at least `bytes`. If that takes a new allocation, the old one is freed first.
    pub(crate) fn arena(
        &mut self,
        context: &Arc<Context>,
        bytes: usize,
    ) -> Result<Arena<'_>, Error> {
        let buffer = match self.0.take().filter(|buffer| buffer.len >= bytes) {
            Some(buffer) => buffer,
            None => Buffer::new(context, bytes)?,
        };
        Ok(Arena { memory: self.0.insert(buffer).span(), used: 0 })
    }
}

/// Hands out consecutive spans. A copy hands out the same memory again, for a later step to reuse.
#[derive(Clone, Copy)]
pub(crate) struct Arena<'a> {
    memory: Span<'a, u8>,
    used: usize,
}

impl<'a> Arena<'a> {
    /// An arena without memory, whose spans must not be used. It is for reading [`Self::used`].
    pub(crate) fn measuring() -> Self {
        Self { memory: Span { address: 0, len: usize::MAX, owner: PhantomData }, used: 0 }
    }

    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// Skips whatever a copy of this arena has handed out.
    pub(crate) fn cover(&mut self, copy: Self) {
        self.used = self.used.max(copy.used);
    }

    pub(crate) fn take<T>(&mut self, len: usize) -> Span<'a, T> {
        let start = self.used.next_multiple_of(256);
        self.used = start + len * size_of::<T>();
        Span { address: self.memory.slice(start..self.used).address, len, owner: PhantomData }
    }
}
