//! A card's primary context, its module, and the limit on its memory.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use parking_lot::Mutex;

use super::calls::{self, Status};
use super::cards::{self, CardInfo};
use super::meter::Meter;
use super::requests::Requests;
use crate::Error;

/// What CUDA itself takes of a card for a process, with a margin for the rounding of allocations.
pub const CONTEXT_BYTES: usize = 640 << 20;

/// A card's memory at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct CardUse {
    /// What no program uses.
    pub free: usize,
    /// What the prover and its express one hold: keys, circuits and working memory.
    pub held: usize,
    /// The most that they may hold.
    pub limit: usize,
}

pub(crate) struct Context {
    device: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    functions: Mutex<HashMap<String, sys::CUfunction>>,
    pub(crate) info: CardInfo,
    pub(super) pinning_refused: AtomicBool,
    /// Whether it has hung or is poisoned.
    pub(super) is_given_up: AtomicBool,
    /// The most that its buffers may take together.
    limit: usize,
    /// What the limit leaves for further buffers.
    allowance: AtomicUsize,
    /// Copies from the host to the card. A link carries both directions at once, so each has its own meter.
    pub(super) uploads: Meter,
    /// Copies from the card to the host.
    pub(super) downloads: Meter,
    pub(crate) requests: Requests,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Context {}
// SAFETY: the driver's calls are thread-safe, and all other shared state is atomic or locked.
unsafe impl Sync for Context {}

impl Context {
    /// The context will take at most `vram_limit` bytes of the card, with CUDA's own. Its copies are slowed to
    /// `link_speed` bytes a second, if that is given.
    pub(crate) fn open(
        ordinal: usize,
        vram_limit: Option<usize>,
        link_speed: Option<u64>,
    ) -> Result<Self, Error> {
        let count = cards::card_count()?;
        if ordinal >= count {
            let cause = format!("card {ordinal} was asked for, but CUDA sees {count} cards");
            return Err(Error::Unusable(cause));
        }
        let info = cards::describe_card(ordinal)?;
        let device = cards::device(ordinal)?;
        let mut context = null_mut();
        // SAFETY: `device` came from the driver. Dropping the result releases the context.
        unsafe { calls::cuDevicePrimaryCtxRetain(&mut context, device) }.doing("open the card")?;
        let limit = vram_limit.unwrap_or(usize::MAX).saturating_sub(CONTEXT_BYTES);
        Ok(Self {
            device,
            context,
            module: null_mut(),
            functions: Mutex::default(),
            info,
            pinning_refused: AtomicBool::new(false),
            is_given_up: AtomicBool::new(false),
            limit,
            allowance: limit.into(),
            uploads: Meter::new(link_speed),
            downloads: Meter::new(link_speed),
            requests: Requests::default(),
        })
    }

    /// Loads the context's one module, in which launches then find their kernels.
    ///
    /// # Safety
    ///
    /// `cubin` must be whole, as NVRTC wrote it: the driver takes its length from its headers.
    pub(crate) unsafe fn load_module(&mut self, cubin: &[u8]) -> Result<(), Error> {
        self.bind()?;
        let mut module = null_mut();
        // SAFETY: the caller vouches for the image.
        unsafe { calls::cuModuleLoadData(&mut module, cubin.as_ptr().cast()) }
            .doing("load the kernels")?;
        self.module = module;
        Ok(())
    }

    /// Makes this the calling thread's context.
    pub(super) fn bind(&self) -> Result<(), Error> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { calls::cuCtxSetCurrent(self.context) }.doing("select the card")
    }

    /// Makes a call with this context current. The card counts as silent until it returns.
    pub(super) fn ask(
        &self,
        action: &'static str,
        call: impl FnOnce() -> Status,
    ) -> Result<(), Error> {
        self.requests.watch(|| self.bind().and_then(|()| call().doing(action)))
    }

    /// Frees a driver object in a destructor, where failure can only be reported.
    pub(super) fn release(&self, free: impl FnOnce() -> Status) {
        match self.ask("free a resource", free) {
            // The call that first met the poison has reported it.
            Ok(()) | Err(Error::Poisoned { .. }) => {}
            Err(error) => tracing::warn!(%error),
        }
    }

    pub(super) fn function(&self, name: &str) -> Result<sys::CUfunction, Error> {
        self.bind()?;
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(name) {
            return Ok(function);
        }
        let symbol = CString::new(name).unwrap_or_default();
        let mut function = null_mut();
        // SAFETY: the module is loaded for as long as `self` lives, and the driver writes one handle.
        let find =
            || unsafe { calls::cuModuleGetFunction(&mut function, self.module, symbol.as_ptr()) };
        self.requests.watch(find).doing("find a kernel")?;
        functions.insert(name.into(), function);
        Ok(function)
    }

    /// How many threads of `kernel`, in blocks of `block`, the whole card runs at once.
    pub(crate) fn resident_threads(&self, kernel: &str, block: usize) -> Result<usize, Error> {
        let function = self.function(kernel)?;
        let mut blocks = 0;
        // SAFETY: the function belongs to the loaded module, and the driver writes one integer.
        unsafe {
            calls::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                block as i32,
                0,
            )
        }
        .doing("size a launch")?;
        Ok(blocks.max(1) as usize * block * self.processors()?)
    }

    /// Lets launches of the `kernels` ask for all the shared memory that a block can have, and returns how much that
    /// is. It leaves each kernel a little for the variables that it declares.
    pub(crate) fn allow_most_shared_memory(&self, kernels: &[&str]) -> Result<usize, Error> {
        const DECLARED_BYTES: usize = 256;
        let of_a_block = Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = cards::attribute(self.device, of_a_block)?.saturating_sub(DECLARED_BYTES);
        for kernel in kernels {
            // SAFETY: the function belongs to the loaded module.
            unsafe { calls::cuFuncSetAttribute(self.function(kernel)?, limit, bytes as i32) }
                .doing("size a launch")?;
        }
        Ok(bytes)
    }

    pub(crate) fn processors(&self) -> Result<usize, Error> {
        cards::attribute(self.device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    /// A multiprocessor's cycles in a second.
    pub(crate) fn clock(&self) -> Result<usize, Error> {
        Ok(1000 * cards::attribute(self.device, Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?)
    }

    /// The bytes that the memory can move for each multiprocessor in one of its cycles.
    pub(crate) fn bytes_per_cycle(&self) -> Result<usize, Error> {
        let of = |attribute| cards::attribute(self.device, attribute);
        // The memory moves data on both edges of its clock.
        let bandwidth = of(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
            * of(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
            / 4;
        Ok(bandwidth / (self.processors()? * of(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?).max(1))
    }

    /// Counts `bytes` against the limit, if they are within it.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let take = |allowance: usize| allowance.checked_sub(bytes);
        self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.allowance.fetch_add(bytes, Ordering::Relaxed);
    }

    /// What is free and within the limit.
    pub(crate) fn available_bytes(&self) -> Result<usize, Error> {
        Ok(self.free_bytes()?.min(self.allowance.load(Ordering::Relaxed)))
    }

    pub(crate) fn usage(&self) -> Result<CardUse, Error> {
        let held = self.limit - self.allowance.load(Ordering::Relaxed);
        Ok(CardUse { free: self.free_bytes()?, held, limit: self.limit })
    }

    pub(crate) fn free_bytes(&self) -> Result<usize, Error> {
        let mut free = 0;
        // SAFETY: the driver writes two integers.
        self.ask("report its memory", || unsafe { calls::cuMemGetInfo_v2(&mut free, &mut 0) })?;
        Ok(free)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.module.is_null() {
            // SAFETY: every stream holds the context, so no kernel of the module can still run.
            self.release(|| unsafe { calls::cuModuleUnload(self.module) });
        }
        // SAFETY: this balances the retain in `open`.
        self.release(|| unsafe { calls::cuDevicePrimaryCtxRelease_v2(self.device) });
    }
}
