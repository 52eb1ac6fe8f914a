//! The driver itself, and the cards that it sees. Nothing here opens a card.

use std::fs;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::status::Doing;
use crate::Error;

/// A card that CUDA sees.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CardInfo {
    /// CUDA's number for it.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// As `nvidia-smi -L` prints it, starting with `GPU-`.
    pub uuid: String,
    /// Its architecture, such as `sm_90`.
    pub arch: String,
    /// All of its memory.
    pub total_bytes: usize,
}

/// The cards, without opening any. There are none on a machine without NVIDIA hardware. A card that is
/// installed but has no working driver is an error.
pub fn cards() -> Result<Vec<CardInfo>, Error> {
    let count = match start()? {
        true => result::device::get_count().doing("count the cards")? as usize,
        false => 0,
    };
    (0..count).map(describe).collect()
}

/// The newest CUDA that the driver supports, as its major and minor version, or `None` without a driver.
pub fn driver_version() -> Result<Option<(i32, i32)>, Error> {
    if !start()? {
        return Ok(None);
    }
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().doing("report its version")?;
    Ok(Some((version / 1000, version % 1000 / 10)))
}

/// Whether there is a driver with a card.
fn start() -> Result<bool, Error> {
    // SAFETY: this only tries to load the driver's library.
    let started = unsafe { sys::is_culib_present() }.then(result::init);
    match started {
        Some(Ok(())) => Ok(true),
        Some(Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE))) => Ok(false),
        None | Some(Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY))) => {
            let advice = "there is an NVIDIA card but no CUDA driver (libcuda.so.1); install it, or choose the CPU";
            if has_nvidia_hardware() { Err(Error::Unusable(advice.into())) } else { Ok(false) }
        }
        Some(Err(DriverError(code))) => {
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

pub(super) fn device(ordinal: usize) -> Result<sys::CUdevice, Error> {
    result::device::get(ordinal as i32).doing("find the card")
}

pub(super) fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<usize, Error> {
    // SAFETY: the driver checks `device`, and writes one integer.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.doing("describe the card")? as usize)
}

fn describe(ordinal: usize) -> Result<CardInfo, Error> {
    let device = device(ordinal)?;
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let mut uuid = String::from("GPU");
    for (index, byte) in
        result::device::get_uuid(device).doing("name the card")?.bytes.iter().enumerate()
    {
        uuid +=
            &format!("{}{:02x}", if [0, 4, 6, 8, 10].contains(&index) { "-" } else { "" }, byte);
    }
    Ok(CardInfo {
        ordinal,
        name: result::device::get_name(device).doing("name the card")?,
        uuid,
        arch: format!("sm_{major}{minor}"),
        // SAFETY: `device` came from the driver.
        total_bytes: unsafe { result::device::total_mem(device) }.doing("describe the card")?,
    })
}
