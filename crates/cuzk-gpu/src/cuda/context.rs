//! A card's primary context, with the kernels loaded.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs;
use std::ptr::null_mut;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;

use super::compile;
use crate::{CardInfo, Error, Options};

/// Names what was being done when the driver failed.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str) -> Result<T, Error>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|DriverError(code)| Error::Cuda { action, code: format!("{code:?}") })
    }
}

/// Whether the machine has a card for this process. One that is installed but has no working driver
/// is an error.
pub(crate) fn is_present() -> Result<bool, Error> {
    let without_driver = || {
        match has_nvidia_hardware() {
        true => Err(Error::Unusable("there is an NVIDIA card but no CUDA driver (libcuda.so.1); install it, or choose the CPU".into())),
        false => Ok(false),
    }
    };
    // SAFETY: this only tries to load the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return without_driver();
    }
    match result::init() {
        Ok(()) => Ok(result::device::get_count().doing("count the cards")? > 0),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(false),
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => without_driver(),
        Err(DriverError(code)) => {
            Err(Error::Unusable(format!("the driver failed to start: {code:?}")))
        }
    }
}

fn has_nvidia_hardware() -> bool {
    let mut devices = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    devices.any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        // Class 3 is display and 3D controllers.
        read("vendor").starts_with("0x10de") && read("class").starts_with("0x03")
    })
}

pub(crate) struct Context {
    device: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    functions: Mutex<HashMap<String, sys::CUfunction>>,
    ordinal: usize,
    name: String,
}

// SAFETY: the driver's handles are not tied to a thread, and its calls are thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn open(ordinal: usize, options: &Options) -> Result<Self, Error> {
        let count = match is_present()? {
            true => result::device::get_count().doing("count the cards")? as usize,
            false => 0,
        };
        if ordinal >= count {
            return Err(Error::Unusable(format!(
                "card {ordinal} was asked for, but CUDA sees {count} cards"
            )));
        }
        let device = result::device::get(ordinal as i32).doing("find the card")?;
        let name = result::device::get_name(device).doing("name the card")?;
        // SAFETY: `device` came from the driver. Dropping `this` releases the context.
        let context = unsafe { result::primary_ctx::retain(device) }.doing("open the card")?;
        let mut this = Self {
            device,
            context,
            module: null_mut(),
            functions: Mutex::default(),
            ordinal,
            name,
        };
        this.module = this.load_kernels(options)?;
        Ok(this)
    }

    fn load_kernels(&self, options: &Options) -> Result<sys::CUmodule, Error> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let arch = format!("sm_{major}{minor}");
        self.bind()?;
        // SAFETY: the image is NVRTC's output, fresh or under a checksum.
        let load = |cubin: &[u8]| unsafe { result::module::load_data(cubin.as_ptr().cast()) };

        let file = options.cache_dir.as_ref().map(|dir| compile::cache_file(&arch, dir));
        // A cached image can fail to load if a newer CUDA than the driver's made it.
        if let Some(Ok(module)) =
            file.as_ref().and_then(|file| file.read()).map(|cubin| load(&cubin))
        {
            return Ok(module);
        }
        let mut version = 0;
        // SAFETY: the driver writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().doing("report its version")?;
        let advance = options.progress.step("compiling the kernels", 1);
        let cubin = compile::compile(&arch, version / 1000)?;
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
        if let Err(error) = self.bind().and_then(|()| free().doing("free a resource")) {
            tracing::warn!(%error);
        }
    }

    fn attribute(&self, attribute: Attribute) -> Result<usize, Error> {
        // SAFETY: `device` came from the driver.
        let value = unsafe { result::device::get_attribute(self.device, attribute) };
        Ok(value.doing("describe the card")? as usize)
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
        let processors = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(blocks.doing("size a launch")?.max(1) as usize * block * processors)
    }

    /// A card that no longer answers is reported as having no memory.
    pub(crate) fn info(&self) -> CardInfo {
        let memory = self.bind().and_then(|()| result::mem_get_info().doing("report its memory"));
        let (free_bytes, total_bytes) = memory.unwrap_or_default();
        CardInfo { ordinal: self.ordinal, name: self.name.clone(), total_bytes, free_bytes }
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
