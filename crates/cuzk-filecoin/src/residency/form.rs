//! Whether a key is used in its original or its derived form.
//!
//! An invalid proof with a derived key is the fault of the key or of the card. To learn which, that card alone is tried
//! with the original. The key is set aside only if the card then succeeds, and nothing has spoken for the key meanwhile.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::keys::FileVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Original,
    Derived(FileVersion),
}

/// Which device has made a proof, and with which form of the key.
#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    pub(super) site: usize,
    pub(super) form: Form,
    /// Whether some of its sums were kept from another device.
    pub(super) is_shared: bool,
}

/// What is known of the derived key's file. A new version of the file starts afresh.
#[derive(Default)]
pub(super) struct DerivedKey {
    /// `None` if there is no file.
    pub(super) version: Option<FileVersion>,
    standing: Standing,
    /// Whether any proof made with it has verified.
    has_proved: bool,
    /// The devices whose latest proof with it was invalid.
    doubts: BTreeMap<usize, Doubt>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    #[default]
    InUse,
    /// With `None`, it stays aside until the file changes.
    Aside { until: Option<Instant> },
}

#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// The device was blamed, since the key has proved before.
    Blamed,
    /// The device proves with the original until it succeeds.
    OnTrial { is_key_suspect: bool },
}

/// What follows from a proof's verification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    /// The derived key has no part in the outcome.
    Nothing,
    /// The proof is invalid, and its device is not to be blamed yet.
    DeviceExcused,
    KeyAtFault,
}

impl DerivedKey {
    pub(super) fn new(version: Option<FileVersion>) -> Self {
        Self { version, ..Self::default() }
    }

    /// The form of the key's copy, and of every device that is not on trial.
    pub(super) fn form(&self) -> Form {
        self.version
            .filter(|_| self.standing == Standing::InUse)
            .map_or(Form::Original, Form::Derived)
    }

    pub(super) fn form_on(&self, device: usize) -> Form {
        match self.doubts.get(&device) {
            Some(Doubt::OnTrial { .. }) => Form::Original,
            Some(Doubt::Blamed) | None => self.form(),
        }
    }

    /// Stops using the key, for a `pause` or until the file changes. Returns whether it was in use as `form`.
    pub(super) fn set_aside(&mut self, form: Form, pause: Option<Duration>) -> bool {
        let was_in_use = form != Form::Original && form == self.form();
        if was_in_use {
            self.standing = Standing::Aside { until: pause.map(|pause| Instant::now() + pause) };
            self.doubts.clear();
        }
        was_in_use
    }

    /// Puts this `version` of the file to use.
    pub(super) fn take_up(&mut self, version: Option<FileVersion>) {
        let has_proved = self.has_proved && version == self.version;
        *self = Self { has_proved, ..Self::new(version) };
    }

    pub(super) fn is_pause_over(&self) -> bool {
        matches!(self.standing, Standing::Aside { until: Some(until) } if until <= Instant::now())
    }

    pub(super) fn has_proved(&self) -> bool {
        self.has_proved
    }

    /// Weighs a proof that `device` has made with the key in this `form`.
    pub(super) fn weigh(&mut self, device: usize, form: Form, is_valid: bool) -> Finding {
        const CLEARED: Doubt = Doubt::OnTrial { is_key_suspect: false };
        const SUSPECT: Doubt = Doubt::OnTrial { is_key_suspect: true };
        let doubt = self.doubts.get(&device).copied();
        match (form, is_valid, doubt) {
            (Form::Original, true, Some(SUSPECT)) => return Finding::KeyAtFault,
            (Form::Original, true, Some(CLEARED)) => _ = self.doubts.remove(&device),
            (Form::Original, false, Some(SUSPECT)) => _ = self.doubts.insert(device, CLEARED),
            (Form::Original, ..) => {}
            // The device has yet to load the form that it should have.
            (Form::Derived(_), ..) if form != self.form_on(device) => {
                return if is_valid { Finding::Nothing } else { Finding::DeviceExcused };
            }
            (Form::Derived(_), true, _) => {
                self.has_proved = true;
                self.doubts.remove(&device);
                self.doubts
                    .values_mut()
                    .filter(|other| **other == SUSPECT)
                    .for_each(|other| *other = CLEARED);
            }
            (Form::Derived(_), false, None) if self.has_proved => {
                _ = self.doubts.insert(device, Doubt::Blamed)
            }
            (Form::Derived(_), false, _) => {
                self.doubts.insert(device, SUSPECT);
                return Finding::DeviceExcused;
            }
        }
        Finding::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::Finding::{DeviceExcused, KeyAtFault, Nothing};
    use super::*;

    /// The findings, if each device proves with the form that it should have. It must end with the derived key in use.
    fn findings<const N: usize>(proofs: [(usize, bool); N]) -> [Finding; N] {
        let mut key = DerivedKey::new(Some(FileVersion::default()));
        let findings =
            proofs.map(|(device, is_valid)| key.weigh(device, key.form_on(device), is_valid));
        assert_ne!(key.form(), Form::Original);
        findings
    }

    #[test]
    fn the_key_is_at_fault_only_if_the_card_succeeds_without_it_and_no_other_does_with_it() {
        assert_eq!(findings([(0, false), (0, true)]), [DeviceExcused, KeyAtFault]);
        assert_eq!(
            findings([(0, false), (0, false), (0, true)]),
            [DeviceExcused, Nothing, Nothing]
        );
        assert_eq!(findings([(0, false), (1, true), (0, true)]), [DeviceExcused, Nothing, Nothing]);
    }

    #[test]
    fn a_key_that_has_proved_is_doubted_only_at_a_cards_second_failure_in_a_row() {
        assert_eq!(findings([(0, true), (0, false), (0, true), (0, false)]), [Nothing; 4]);
        let twice = findings([(0, true), (0, false), (0, false), (0, true)]);
        assert_eq!(twice, [Nothing, Nothing, DeviceExcused, KeyAtFault]);
    }
}
