//! The process's open cards, any of which can pin memory for all of them.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::calls::Status;
use super::context::Context;
use crate::Error;

static OPEN: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
/// A card that has been silent for this long may be hung, and a call to pin with it might never return.
const DOUBTFUL_SILENCE: Duration = Duration::from_millis(250);

/// Why a call to pin or unpin has not succeeded.
pub(super) enum PinFailure {
    Failed(Error),
    /// Its card was given up first. The call may still act, at any time.
    Abandoned,
}

impl Context {
    /// Shares the context, and lets it stand in for others.
    pub(crate) fn enlist(self) -> Arc<Self> {
        let context = Arc::new(self);
        let mut open = OPEN.lock();
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&context));
        context
    }

    /// While a context is given up, as it has hung or is poisoned, another card's does its pinning.
    pub(crate) fn set_given_up(&self, is_given_up: bool) {
        self.is_given_up.store(is_given_up, Ordering::Relaxed);
    }

    fn is_sound(&self) -> bool {
        !self.is_given_up.load(Ordering::Relaxed)
    }

    /// This context if it `suits`, or else that of another card which does, if there is one.
    fn or_other(self: &Arc<Self>, suits: impl Fn(&Self) -> bool) -> Arc<Self> {
        if suits(self) {
            return self.clone();
        }
        let open = OPEN.lock().clone();
        let mut others = open.iter().filter_map(Weak::upgrade);
        let other = others.find(|other| other.info.ordinal != self.info.ordinal && suits(other));
        other.unwrap_or_else(|| self.clone())
    }

    /// This context, or if its card is silent, that of one which is not. Memory is then pinned for the other cards' work
    /// long before this one is given up.
    pub(super) fn or_answering(self: &Arc<Self>) -> Arc<Self> {
        self.or_other(|context| context.is_sound() && context.requests.silence() < DOUBTFUL_SILENCE)
    }

    /// Makes `call` with this context current, or with a stand-in if it has been given up or turns out to be poisoned.
    /// It returns the context that succeeded.
    pub(super) fn on_any_card(
        self: &Arc<Self>,
        action: &'static str,
        call: impl FnOnce() -> Status + Copy + Send + 'static,
    ) -> Result<Arc<Self>, PinFailure> {
        let mut context = self.or_other(Self::is_sound);
        loop {
            let Err(error) = context.ask_aside(action, call)? else { return Ok(context) };
            if matches!(error, Error::Poisoned { .. }) {
                context.set_given_up(true);
            }
            let next = context.or_other(Self::is_sound);
            if Arc::ptr_eq(&next, &context) {
                return Err(PinFailure::Failed(error));
            }
            context = next;
        }
    }

    /// Makes `call` on a thread of its own. Its caller may be working for another card, and must outlive a hang of this
    /// one.
    fn ask_aside(
        self: &Arc<Self>,
        action: &'static str,
        call: impl FnOnce() -> Status + Send + 'static,
    ) -> Result<Result<(), Error>, PinFailure> {
        let (context, (reply, answer)) = (self.clone(), mpsc::channel());
        let ask = move || drop(reply.send(context.ask(action, call)));
        let asking = thread::Builder::new().name("cuzk-pin".into()).spawn(ask);
        let asking = asking.map_err(|error| PinFailure::Failed(Error::Thread(error)))?;
        loop {
            match answer.recv_timeout(DOUBTFUL_SILENCE) {
                Ok(outcome) => {
                    // The thread must not be the last to hold the context, as the process may exit meanwhile.
                    asking.join().ok();
                    return Ok(outcome);
                }
                Err(RecvTimeoutError::Timeout) if self.is_sound() => {}
                Err(_) => return Err(PinFailure::Abandoned),
            }
        }
    }
}
