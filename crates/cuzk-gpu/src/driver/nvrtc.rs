//! The few NVRTC calls that compile a cubin. cudarc's binding looks for one major version of the
//! library, chosen at build time, and one binary has to work with CUDA 12 and 13.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use libloading::Library;

use super::cards::{CudaVersion, driver_version};
use crate::Error;

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The oldest NVRTC that can compile the kernels for any card.
const OLDEST_MAJOR: i32 = 12;
/// Libraries are looked for by name up to this major version.
const NEWEST_MAJOR: i32 = 20;

pub(crate) struct Nvrtc {
    library: Library,
    pub(crate) version: CudaVersion,
}

/// The version of the NVRTC that would compile the kernels for `arch` and this machine's driver.
pub fn nvrtc_version(arch: &str) -> Result<CudaVersion, Error> {
    Ok(Nvrtc::load(arch, driver_version()?)?.version)
}

/// The first CUDA that knows an architecture, as far as that is later than 12.0.
fn first_cuda_for(arch: &str) -> CudaVersion {
    let (major, minor) = match arch {
        "sm_100" | "sm_101" | "sm_120" => (12, 8),
        "sm_103" | "sm_121" => (12, 9),
        "sm_88" | "sm_110" => (13, 0),
        _ => (OLDEST_MAJOR, 0),
    };
    CudaVersion { major, minor }
}

impl Nvrtc {
    /// Loads the newest library that knows `arch`, and whose output the `driver` can run if there is one.
    pub(crate) fn load(arch: &str, driver: Option<CudaVersion>) -> Result<Self, Error> {
        let oldest = first_cuda_for(arch);
        let newest_major = driver.map_or(i32::MAX, |driver| driver.major);
        // Every name is tried, so that a library that will not do can be named.
        let names = (OLDEST_MAJOR..=NEWEST_MAJOR).rev().map(|major| format!("libnvrtc.so.{major}"));
        let names = names.chain(["libnvrtc.so".into()]);
        let paths = names.flat_map(|name| [name.clone(), format!("/usr/local/cuda/lib64/{name}")]);
        let mut found = None;
        for nvrtc in paths.filter_map(|path| Self::open(&path)) {
            if nvrtc.version >= oldest && nvrtc.version.major <= newest_major {
                return Ok(nvrtc);
            }
            found = Some(nvrtc.version);
        }
        let problem = match (found, driver) {
            (None, _) => "NVRTC was not found".into(),
            (Some(found), Some(driver)) if found.major > driver.major => {
                format!("NVRTC {found} is too new for a driver of CUDA {driver}")
            }
            (Some(found), _) => format!("NVRTC {found} is too old for {arch}"),
        };
        let range = match driver {
            Some(driver) => format!("{oldest} to {}.x", driver.major),
            None => format!("{oldest} or later"),
        };
        Err(Error::Compile(format!(
            "{problem}; install NVRTC from CUDA {range}, or add its directory to LD_LIBRARY_PATH"
        )))
    }

    fn open(path: &str) -> Option<Self> {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let mut version = CudaVersion { major: 0, minor: 0 };
        // SAFETY: loading NVRTC runs no initialiser that needs anything of the caller. The function's type is that
        // of nvrtc.h, and it writes two integers.
        unsafe {
            let library = Library::new(path).ok()?;
            let get_version = *library.get::<GetVersion>("nvrtcVersion").ok()?;
            check(get_version(&mut version.major, &mut version.minor)).ok()?;
            Some(Self { library, version })
        }
    }

    /// Compiles `main`, which may include the named `headers`.
    pub(crate) fn cubin(
        &self,
        main: &str,
        headers: &[(&str, &str)],
        options: &[String],
    ) -> Result<Vec<u8>, Error> {
        type Create = unsafe extern "C" fn(
            *mut Program,
            *const c_char,
            *const c_char,
            c_int,
            Strings,
            Strings,
        ) -> c_int;
        type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
        type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

        let main = CStrings::new([main].into_iter())?;
        let names = CStrings::new(headers.iter().map(|header| header.0))?;
        let texts = CStrings::new(headers.iter().map(|header| header.1))?;
        let options = CStrings::new(options.iter().map(String::as_str))?;
        // SAFETY: the types are those of nvrtc.h, every string and array outlives the calls, and the
        // program is used only between its creation and its destruction.
        unsafe {
            let create: Create = self.function(c"nvrtcCreateProgram")?;
            let compile: Compile = self.function(c"nvrtcCompileProgram")?;
            let destroy: Destroy = self.function(c"nvrtcDestroyProgram")?;
            let mut program = null_mut();
            check(create(
                &mut program,
                main.pointers[0],
                c"kernels.cu".as_ptr(),
                texts.len(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            ))?;
            let result = match compile(program, options.len(), options.pointers.as_ptr()) {
                0 => self.output(program, c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN"),
                _ => self
                    .output(program, c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog")
                    .and_then(|log| {
                        let log = String::from_utf8_lossy(&log);
                        Err(Error::Compile(log.trim_end_matches(['\0', '\n']).into()))
                    }),
            };
            destroy(&mut program);
            result
        }
    }

    /// # Safety
    ///
    /// `F` must be the function's type, and the result must not outlive `self`.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F, Error> {
        // SAFETY: the caller vouches for the type.
        let symbol = unsafe { self.library.get::<F>(name.to_bytes_with_nul()) };
        symbol.map(|symbol| *symbol).map_err(|error| Error::Compile(error.to_string()))
    }

    /// # Safety
    ///
    /// `program` must be live, and the names those of a matching pair of NVRTC's getters.
    unsafe fn output(&self, program: Program, size: &CStr, get: &CStr) -> Result<Vec<u8>, Error> {
        // SAFETY: such getters have these types, and the buffer has the size that the first reports.
        unsafe {
            let size: unsafe extern "C" fn(Program, *mut usize) -> c_int = self.function(size)?;
            let get: unsafe extern "C" fn(Program, *mut u8) -> c_int = self.function(get)?;
            let mut len = 0;
            check(size(program, &mut len))?;
            let mut bytes = vec![0; len];
            check(get(program, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}

fn check(status: c_int) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        _ => Err(Error::Compile(format!("NVRTC returned status {status}"))),
    }
}

/// An array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new<'a>(strings: impl Iterator<Item = &'a str>) -> Result<Self, Error> {
        let owned: Result<Vec<_>, _> = strings.map(CString::new).collect();
        let owned = owned.map_err(|error| Error::Compile(error.to_string()))?;
        Ok(Self { pointers: owned.iter().map(|string| string.as_ptr()).collect(), _owned: owned })
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }
}
