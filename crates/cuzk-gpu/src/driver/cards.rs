//! The driver itself, and the cards that it sees. Nothing here opens a card.

use std::ffi::CStr;
use std::{fmt, fs};

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute, CUresult, CUuuid};

use super::calls::{self, Status};
use crate::Error;

/// The oldest CUDA that compiles and runs the kernels.
const OLDEST_CUDA: CudaVersion = CudaVersion { major: 12, minor: 0 };

/// A release of CUDA. A driver runs what any NVRTC up to its own major version has compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    /// The 12 of 12.4.
    pub major: i32,
    /// The 4 of 12.4.
    pub minor: i32,
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A card that CUDA sees.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CardInfo {
    /// CUDA's number for it.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// As `nvidia-smi -L` prints it, starting with `GPU-`, or for a MIG instance with `MIG-`.
    pub uuid: String,
    /// Its architecture, such as `sm_90`.
    pub arch: String,
    /// All of its memory.
    pub total_bytes: usize,
    /// The UUID of the whole card, of which this may be a MIG instance.
    whole: String,
}

impl CardInfo {
    /// Whether `name` is this card's ordinal or UUID, or the UUID of the card that it is an instance of.
    pub fn is_named(&self, name: &str) -> bool {
        name.parse() == Ok(self.ordinal)
            || [&self.uuid, &self.whole].iter().any(|uuid| name.eq_ignore_ascii_case(uuid))
    }
}

/// The cards, without opening any. There are none on a machine without NVIDIA hardware. A card that is
/// installed but has no working driver is an error.
pub fn cards() -> Result<Vec<CardInfo>, Error> {
    (0..card_count()?).map(describe_card).collect()
}

/// How many cards CUDA sees, whether they work or not.
pub fn card_count() -> Result<usize, Error> {
    let mut count = 0;
    if driver_version()?.is_some() {
        // SAFETY: the driver writes one integer.
        unsafe { calls::cuDeviceGetCount(&mut count) }.doing("count the cards")?;
    }
    Ok(count as usize)
}

/// The newest CUDA that the driver supports, or `None` on a machine without a card. A driver that is too old for
/// the kernels is an error.
pub fn driver_version() -> Result<Option<CudaVersion>, Error> {
    // SAFETY: the call takes no pointer.
    let started = calls::is_installed().then(|| unsafe { calls::cuInit(0) });
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    if !has_started(started, has_nvidia_hardware, visible.as_deref()).map_err(Error::Unusable)? {
        return Ok(None);
    }
    let mut number = 0;
    // SAFETY: the driver writes one integer.
    unsafe { calls::cuDriverGetVersion(&mut number) }.doing("report its version")?;
    let version = CudaVersion { major: number / 1000, minor: number % 1000 / 10 };
    if version < OLDEST_CUDA {
        return Err(Error::Unusable(format!(
            "the driver supports CUDA {version}, and cuzk needs {OLDEST_CUDA}; install driver 525 or later"
        )));
    }
    Ok(Some(version))
}

/// Whether there is a driver with a card. `init` is what `cuInit` returned, if there is a driver, and `visible` is
/// `CUDA_VISIBLE_DEVICES`.
fn has_started(
    init: Option<Status>,
    has_hardware: impl FnOnce() -> bool,
    visible: Option<&str>,
) -> Result<bool, String> {
    const NO_DEVICE: Status = Status::of(CUresult::CUDA_ERROR_NO_DEVICE);
    const STUB: Status = Status::of(CUresult::CUDA_ERROR_STUB_LIBRARY);
    let cause = match (init, visible) {
        (Some(Status::SUCCESS), _) => return Ok(true),
        // These two values are the usual ways to hide every card on purpose.
        (Some(NO_DEVICE), Some("" | "-1")) => return Ok(false),
        (Some(NO_DEVICE), Some(list)) => {
            format!("the driver sees none with CUDA_VISIBLE_DEVICES={list:?}; correct that")
        }
        (Some(NO_DEVICE), None) => {
            "the driver sees none; load its kernel module, so that `nvidia-smi -L` lists the card"
                .into()
        }
        (None | Some(STUB), _) => "no CUDA driver (libcuda.so.1); install it".into(),
        (Some(status), _) => return Err(format!("the driver failed to start: {status}")),
    };
    match has_hardware() {
        true => Err(format!("there is an NVIDIA card but {cause}, or choose the CPU")),
        false => Ok(false),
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

pub(super) fn device(ordinal: usize) -> Result<CUdevice, Error> {
    let mut device = 0;
    // SAFETY: the driver checks the ordinal, and writes one handle.
    unsafe { calls::cuDeviceGet(&mut device, ordinal as i32) }.doing("find the card")?;
    Ok(device)
}

pub(super) fn attribute(device: CUdevice, attribute: Attribute) -> Result<usize, Error> {
    let mut value = 0;
    // SAFETY: the driver checks `device`, and writes one integer.
    unsafe { calls::cuDeviceGetAttribute(&mut value, attribute, device) }
        .doing("describe the card")?;
    Ok(value as usize)
}

/// One of the cards, without opening it.
pub fn describe_card(ordinal: usize) -> Result<CardInfo, Error> {
    let device = device(ordinal)?;
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let mut name = [0u8; 256];
    let [mut whole, mut own] = [CUuuid { bytes: [0; 16] }; 2];
    let mut total_bytes = 0;
    // SAFETY: the driver checks `device`, and each call writes within the one value that it is given.
    unsafe {
        calls::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device).doing("name the card")?;
        calls::cuDeviceGetUuid(&mut whole, device).doing("name the card")?;
        calls::cuDeviceGetUuid_v2(&mut own, device).doing("name the card")?;
        calls::cuDeviceTotalMem_v2(&mut total_bytes, device).doing("describe the card")?;
    }
    let uuid = uuid_text(if own.bytes == whole.bytes { "GPU" } else { "MIG" }, own);
    let whole = uuid_text("GPU", whole);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
    Ok(CardInfo { ordinal, name, uuid, arch: format!("sm_{major}{minor}"), total_bytes, whole })
}

fn uuid_text(prefix: &str, id: CUuuid) -> String {
    let digits = id.bytes.iter().enumerate().map(|(index, byte)| {
        let dash = if [0, 4, 6, 8, 10].contains(&index) { "-" } else { "" };
        format!("{dash}{byte:02x}")
    });
    prefix.to_owned() + &String::from_iter(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_the_driver_does_not_see_is_an_error_unless_it_is_hidden_on_purpose() {
        let no_device =
            |has_hardware, visible| has_started(Some(Status(100)), || has_hardware, visible);
        assert!(no_device(true, None).unwrap_err().contains("load its kernel module"));
        assert!(no_device(true, Some("7")).unwrap_err().contains("CUDA_VISIBLE_DEVICES=\"7\""));
        assert_eq!(no_device(true, Some("")), Ok(false));
        assert_eq!(no_device(false, None), Ok(false));
        assert!(has_started(None, || true, None).unwrap_err().contains("no CUDA driver"));
        assert_eq!(has_started(None, || false, None), Ok(false));
    }
}
