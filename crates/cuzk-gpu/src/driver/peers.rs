//! The process's open cards, any of which can pin memory for all of them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::context::Context;

/// The contexts that have not been given up.
static SOUND: Mutex<Vec<Weak<Context>>> = Mutex::new(Vec::new());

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

    /// The context to pin and unpin with: this one, unless it has been given up and another card has not.
    pub(super) fn or_stand_in(self: &Arc<Self>) -> Arc<Self> {
        let sound = SOUND.lock().clone();
        if sound.iter().any(|other| other.as_ptr() == Arc::as_ptr(self)) {
            return self.clone();
        }
        let mut others = sound.iter().filter_map(Weak::upgrade);
        others.find(|other| other.info.ordinal != self.info.ordinal).unwrap_or_else(|| self.clone())
    }
}
