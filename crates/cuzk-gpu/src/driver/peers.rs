//! The process's open cards, any of which can pin memory for all of them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::context::Context;
use crate::Error;

/// The contexts that have not been given up.
static SOUND: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());
/// A card that has been silent for this long may be hung, and a call to pin with it might never return.
const DOUBTFUL_SILENCE: Duration = Duration::from_millis(250);

impl Context {
    /// Shares the context, and lets it stand in for others.
    pub(crate) fn enlist(self) -> Arc<Self> {
        let context = Arc::new(self);
        let mut sound = SOUND.lock();
        sound.retain(|other| other.strong_count() > 0);
        sound.push(Arc::downgrade(&context));
        context
    }

    /// Leaves this context's pinning to another card's from now on, as it has hung or is poisoned.
    pub(crate) fn give_up(&self) {
        SOUND.lock().retain(|other| !std::ptr::eq(other.as_ptr(), self));
    }

    /// This context, or if its card is silent, that of one which is not. Memory is then pinned for the other cards' work
    /// long before this one is given up.
    pub(super) fn or_answering(self: &Arc<Self>) -> Arc<Self> {
        let answers = |context: &Arc<Self>| context.requests.silence() < DOUBTFUL_SILENCE;
        if answers(self) {
            return self.clone();
        }
        let sound = SOUND.lock().clone();
        let mut others = sound.iter().filter_map(Weak::upgrade);
        let other = others.find(|other| other.info.ordinal != self.info.ordinal && answers(other));
        other.unwrap_or_else(|| self.clone())
    }

    /// Makes `call` with this context current, or with a stand-in if it has been given up or turns out to be poisoned.
    /// It returns the context that succeeded.
    pub(super) fn on_any_card(
        self: &Arc<Self>,
        mut call: impl FnMut() -> Result<(), Error>,
    ) -> Result<Arc<Self>, Error> {
        let mut context = self.or_stand_in();
        loop {
            let Err(error) = context.bind().and_then(|()| call()) else { return Ok(context) };
            if matches!(error, Error::Poisoned { .. }) {
                context.give_up();
            }
            let next = context.or_stand_in();
            if Arc::ptr_eq(&next, &context) {
                return Err(error);
            }
            context = next;
        }
    }

    /// The context to pin and unpin with: this one, unless it has been given up and another card has not.
    fn or_stand_in(self: &Arc<Self>) -> Arc<Self> {
        let sound = SOUND.lock().clone();
        if sound.iter().any(|other| other.as_ptr() == Arc::as_ptr(self)) {
            return self.clone();
        }
        let mut others = sound.iter().filter_map(Weak::upgrade);
        others.find(|other| other.info.ordinal != self.info.ordinal).unwrap_or_else(|| self.clone())
    }
}
