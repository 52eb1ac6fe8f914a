//! The few NVRTC calls that compile a cubin. cudarc's binding looks for one major version of the
//! library, chosen at build time, and one binary has to work with CUDA 12 and 13.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use libloading::Library;

use super::cards::driver_version;
use crate::Error;

type Program = *mut c_void;
type Strings = *const *const c_char;

pub(crate) struct Nvrtc(Library);

/// The major and minor version of the NVRTC that would compile the kernels for this machine's driver.
pub fn nvrtc_version() -> Result<(i32, i32), Error> {
    let newest = driver_version().ok().flatten().map_or(i32::MAX, |(major, _)| major);
    let nvrtc = Nvrtc::load(newest)?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the type is that of nvrtc.h, and the call writes two integers.
    check(unsafe {
        let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
            nvrtc.function(c"nvrtcVersion")?;
        version(&mut major, &mut minor)
    })?;
    Ok((major, minor))
}

impl Nvrtc {
    /// Loads the newest library whose major version is at most `newest`: a driver cannot run the
    /// output of a later one.
    pub(crate) fn load(newest: i32) -> Result<Self, Error> {
        let versions =
            (12..=newest.clamp(12, 20)).rev().map(|major| format!("libnvrtc.so.{major}"));
        let names = versions.chain(["libnvrtc.so".into()]);
        let mut paths =
            names.flat_map(|name| [name.clone(), format!("/usr/local/cuda/lib64/{name}")]);
        // SAFETY: loading NVRTC runs no initialiser that needs anything of the caller.
        let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
        library.map(Self).ok_or_else(|| {
            Error::Compile("NVRTC was not found; install it from CUDA 12 or 13, or add its directory to LD_LIBRARY_PATH".into())
        })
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
        let symbol = unsafe { self.0.get::<F>(name.to_bytes_with_nul()) };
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
