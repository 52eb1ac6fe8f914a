//! Signals, and the end of the process.
//!
//! They are blocked in every thread, and one thread waits for them. A handler would not do: for a part of each compile,
//! NVRTC replaces it with one that ends the process.

use std::io;
use std::mem::MaybeUninit;
use std::sync::mpsc;
use std::thread::Builder;

use libc::{SIGHUP, SIGINT, SIGTERM, c_int, sigset_t};
use tokio::sync::oneshot;

use crate::logging;

/// Ends the process without its exit handlers. CUDA's would shut the driver down under threads that still use it.
pub(crate) fn exit(code: i32) -> ! {
    logging::finish();
    // SAFETY: the call takes no pointer, and no code of the process runs after it.
    unsafe { libc::_exit(code) }
}

/// Has a signal end the process even if that is a container's first, which the kernel spares. This must come before any
/// other thread starts.
pub(crate) fn end_on_stop() -> io::Result<()> {
    if std::process::id() == 1 {
        let signals = BlockedSignals::block();
        Builder::new().name("signals".into()).spawn(move || exit(128 + signals.wait()))?;
    }
    Ok(())
}

/// Signals that stay pending until [`Self::wait`] takes them.
pub(crate) struct BlockedSignals(sigset_t);

impl BlockedSignals {
    /// Threads inherit the block, so this must come before any other thread starts.
    pub(crate) fn block() -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set before anything reads it, and the old mask may be null. None of the
        // calls fails for valid signals.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in [SIGHUP, SIGINT, SIGTERM] {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
            Self(set.assume_init())
        }
    }

    fn wait(&self) -> c_int {
        let mut signal = 0;
        // SAFETY: both pointers are valid for the call, which fails only for a set with an invalid signal.
        unsafe { libc::sigwait(&self.0, &mut signal) };
        signal
    }

    /// Is ready at the first SIGTERM or SIGINT, and a second ends the process. SIGHUP calls `reload`.
    pub(crate) fn first_stop(
        self,
        reload: impl Fn() + Send + 'static,
    ) -> io::Result<impl Future<Output = ()>> {
        let ((stop, stopped), (hang_up, hangups)) = (oneshot::channel(), mpsc::channel());
        // A reload reads files, and a stalled disk must not keep a stop from being heard.
        Builder::new()
            .name("reload".into())
            .spawn(move || hangups.iter().for_each(|()| reload()))?;
        Builder::new().name("signals".into()).spawn(move || {
            let wait_for_stop = || {
                while self.wait() == SIGHUP {
                    hang_up.send(()).ok();
                }
            };
            wait_for_stop();
            stop.send(()).ok();
            wait_for_stop();
            tracing::warn!("stopping at once");
            exit(1)
        })?;
        Ok(async { drop(stopped.await) })
    }
}
