//! The signals of a daemon or a worker.
//!
//! They are blocked in every thread, and one thread waits for them. A handler would not do: for a part of each compile,
//! NVRTC replaces it with one that ends the process.

use std::io;
use std::mem::MaybeUninit;

use libc::{SIGHUP, SIGINT, SIGTERM, c_int, sigset_t};
use tokio::sync::oneshot;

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

    /// Waits for SIGTERM or SIGINT. By default SIGHUP ends a process in silence, and systemd takes that for a clean exit.
    fn wait_for_stop(&self) {
        while self.wait() == SIGHUP {
            tracing::info!("SIGHUP is ignored; the configuration is read at a restart");
        }
    }

    /// Is ready at the first SIGTERM or SIGINT. A second calls `stop_at_once`.
    pub(crate) fn first_stop(
        self,
        stop_at_once: fn(),
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        let (sender, receiver) = oneshot::channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            self.wait_for_stop();
            sender.send(()).ok();
            self.wait_for_stop();
            tracing::warn!("stopping at once");
            stop_at_once();
        })?;
        Ok(async { drop(receiver.await) })
    }
}
