//! A card's primary context, with the kernels loaded.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;

use super::laps::Recent;
use super::precedence::Precedence;
use super::{compile, driver};
use crate::tuning::Tuning;
use crate::{CardInfo, Error, Options};

/// What CUDA itself takes of a card for a process, with a margin for the rounding of allocations.
pub const CONTEXT_BYTES: usize = 640 << 20;

/// Names what was being done when the driver failed.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|DriverError(code)| match POISONS.contains(&code) {
            true => Error::Poisoned { action, code: format!("{code:?}") },
            false => Error::Cuda { action, code: format!("{code:?}") },
        })
    }
}

/// The errors after which every call on the context fails. A card that has fallen off the bus gives
/// the last.
const POISONS: [CUresult; 13] = [
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUresult::CUDA_ERROR_UNKNOWN,
];

pub(crate) struct Context {
    device: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    functions: Mutex<HashMap<String, sys::CUfunction>>,
    pub(crate) info: CardInfo,
    pub(super) precedence: Precedence,
    pub(super) pinning_refused: AtomicBool,
    pub(crate) tuning: Tuning,
    pub(crate) recent: Recent,
    /// What the limit leaves for further buffers.
    allowance: AtomicUsize,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn open(ordinal: usize, options: &Options) -> Result<Self, Error> {
        let cards = driver::cards()?;
        let info = cards.get(ordinal).cloned().ok_or_else(|| {
            Error::Unusable(format!(
                "card {ordinal} was asked for, but CUDA sees {} cards",
                cards.len()
            ))
        })?;
        let device = driver::device(ordinal)?;
        // SAFETY: `device` came from the driver. Dropping `this` releases the context.
        let context = unsafe { result::primary_ctx::retain(device) }.doing("open the card")?;
        let mut this = Self {
            device,
            context,
            module: null_mut(),
            functions: Mutex::default(),
            info,
            precedence: Precedence::default(),
            pinning_refused: AtomicBool::new(false),
            tuning: options.tuning.clone(),
            recent: Recent::default(),
            allowance: options
                .vram_limit
                .unwrap_or(usize::MAX)
                .saturating_sub(CONTEXT_BYTES)
                .into(),
        };
        this.module = this.load_kernels(options)?;
        Ok(this)
    }

    fn load_kernels(&self, options: &Options) -> Result<sys::CUmodule, Error> {
        let arch = &self.info.arch;
        self.bind()?;
        // SAFETY: the image is NVRTC's output, fresh or under a checksum.
        let load = |cubin: &[u8]| unsafe { result::module::load_data(cubin.as_ptr().cast()) };

        let file = options.cache_dir.as_ref().map(|dir| compile::cache_file(arch, dir));
        // A cached image can fail to load if a newer CUDA than the driver's made it.
        if let Some(Ok(module)) =
            file.as_ref().and_then(|file| file.read()).map(|cubin| load(&cubin))
        {
            return Ok(module);
        }
        let newest_cuda = driver::driver_version()?.map_or(i32::MAX, |(major, _)| major);
        let advance = options.progress.step("compiling the kernels", 1);
        let cubin = compile::compile(arch, newest_cuda)?;
        advance(1);
        if let Some(file) = file {
            file.write_or_warn(&cubin);
        }
        load(&cubin).doing("load the kernels")
    }

    /// Makes this the calling thread's context.
    pub(super) fn bind(&self) -> Result<(), Error> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { result::ctx::set_current(self.context) }.doing("select the card")
    }

    /// Frees a driver object in a destructor, where failure can only be reported.
    pub(super) fn release(&self, free: impl FnOnce() -> Result<(), DriverError>) {
        match self.bind().and_then(|()| free().doing("free a resource")) {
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
        // SAFETY: the module is loaded for as long as `self` lives.
        let function =
            unsafe { result::module::get_function(self.module, symbol) }.doing("find a kernel")?;
        functions.insert(name.into(), function);
        Ok(function)
    }

    /// How many threads of `kernel`, in blocks of `block`, the whole card runs at once.
    pub(super) fn resident_threads(&self, kernel: &str, block: usize) -> Result<usize, Error> {
        let function = self.function(kernel)?;
        // SAFETY: the function belongs to the loaded module.
        let blocks = unsafe {
            result::occupancy::max_active_block_per_multiprocessor(function, block as i32, 0)
        };
        Ok(blocks.doing("size a launch")?.max(1) as usize * block * self.processors()?)
    }

    pub(super) fn processors(&self) -> Result<usize, Error> {
        driver::attribute(self.device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    /// The bytes that the memory can move for each multiprocessor in one of its cycles.
    pub(super) fn bytes_per_cycle(&self) -> Result<usize, Error> {
        let of = |attribute| driver::attribute(self.device, attribute);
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

    pub(crate) fn free_bytes(&self) -> Result<usize, Error> {
        self.bind()?;
        Ok(result::mem_get_info().doing("report its memory")?.0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.module.is_null() {
            // SAFETY: every stream holds the context, so no kernel of the module can still run.
            self.release(|| unsafe { result::module::unload(self.module) });
        }
        // SAFETY: this balances the retain in `open`.
        self.release(|| unsafe { result::primary_ctx::release(self.device) });
    }
}
