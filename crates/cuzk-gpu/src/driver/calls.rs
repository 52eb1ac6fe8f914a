//! The driver's functions, with cudarc's types for their arguments.
//!
//! cudarc's own functions return an enum of the status codes of one CUDA version. A newer driver has more, and a
//! value outside an enum is undefined behaviour. These return the plain number.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUfunction_attribute, CUmodule, CUresult, CUstream, CUuuid,
};
use libloading::Library;

/// What a call to the driver has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[repr(transparent)]
pub(super) struct Status(pub(super) c_uint);

impl Status {
    pub(super) const fn of(known: CUresult) -> Self {
        Self(known as c_uint)
    }
}

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // The driver always has the first name. The toolkit's stub, which is only for linking, has the second.
    let names = ["libcuda.so.1", "libcuda.so"];
    // SAFETY: loading the driver runs no initialiser that needs anything of the caller.
    names.into_iter().find_map(|name| unsafe { Library::new(name) }.ok())
});

pub(super) fn is_installed() -> bool {
    LIBRARY.is_some()
}

/// Declares functions as cuda.h does. One that the driver lacks returns `CUDA_ERROR_NOT_FOUND`.
macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        /// # Safety
        ///
        /// The arguments must be as CUDA's documentation of this function requires.
        pub(super) unsafe fn $name($($argument: $kind),*) -> Status {
            type Function = unsafe extern "C" fn($($kind),*) -> Status;
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
                // SAFETY: the type is that of cuda.h, and the library is never unloaded.
                let symbol = unsafe { LIBRARY.as_ref()?.get::<Function>(stringify!($name)) };
                symbol.ok().map(|symbol| *symbol)
            });
            match *FUNCTION {
                // SAFETY: the caller vouches for the arguments.
                Some(function) => unsafe { function($($argument),*) },
                None => Status::of(CUresult::CUDA_ERROR_NOT_FOUND),
            }
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(status: Status, name: *mut *const c_char);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, block: c_int, shared_bytes: usize
    );
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemsetD8Async(to: CUdeviceptr, byte: u8, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamSynchronize(stream: CUstream);
    cuStreamDestroy_v2(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventDestroy_v2(event: CUevent);
}
