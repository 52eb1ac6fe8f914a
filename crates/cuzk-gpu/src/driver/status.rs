//! The driver's status codes as errors.

use std::ffi::CStr;
use std::{fmt, ptr};

use cudarc::driver::sys::CUresult;

use super::calls::{Status, cuGetErrorName};
use crate::Error;

impl Status {
    pub(super) const SUCCESS: Self = Self::of(CUresult::CUDA_SUCCESS);

    /// Any failure as an error, which names what was being done.
    pub(super) fn doing(self, action: &'static str) -> Result<(), Error> {
        match self {
            Self::SUCCESS => Ok(()),
            _ if POISONS.contains(&self) => Err(Error::Poisoned { action, code: self.to_string() }),
            _ => Err(Error::Cuda { action, code: self.to_string() }),
        }
    }
}

/// The driver's own name for the status, or else its number.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = ptr::null();
        // SAFETY: the driver writes one pointer.
        match unsafe { cuGetErrorName(*self, &mut name) } {
            // SAFETY: on success that points to a static C string.
            Self::SUCCESS => f.write_str(&unsafe { CStr::from_ptr(name) }.to_string_lossy()),
            _ => write!(f, "CUDA error {}", self.0),
        }
    }
}

/// The errors after which every call on the context fails. Those that CUDA 12.0 lacks are numbers.
const POISONS: [Status; 17] = [
    Status::of(CUresult::CUDA_ERROR_ASSERT),
    Status::of(CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED),
    Status::of(CUresult::CUDA_ERROR_ECC_UNCORRECTABLE),
    Status::of(CUresult::CUDA_ERROR_EXTERNAL_DEVICE),
    Status::of(CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR),
    Status::of(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
    Status::of(CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION),
    Status::of(CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE),
    Status::of(CUresult::CUDA_ERROR_INVALID_PC),
    Status::of(CUresult::CUDA_ERROR_LAUNCH_FAILED),
    Status::of(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT),
    Status::of(CUresult::CUDA_ERROR_MISALIGNED_ADDRESS),
    Status::of(CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED),
    Status::of(CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE),
    // A card that has fallen off the bus gives this one.
    Status::of(CUresult::CUDA_ERROR_UNKNOWN),
    // CUDA_ERROR_CONTAINED and CUDA_ERROR_TENSOR_MEMORY_LEAK.
    Status(226),
    Status(721),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_code_is_an_error_and_some_poison_the_context() {
        for code in [226, 700, 721, 810, 911] {
            assert!(matches!(Status(code).doing("act"), Err(Error::Poisoned { .. })), "{code}");
        }
        for code in [1, 225, 915, 916, u32::MAX] {
            assert!(matches!(Status(code).doing("act"), Err(Error::Cuda { .. })), "{code}");
        }
    }
}
