// SPDX-License-Identifier: GPL-2.0

//! FLUSH to and from the C driver, whose ICRC for that opcode covers the packet twice.
//!
//! Both forms of the ICRC are accepted. A path sends the standard form until a FLUSH has to be sent
//! again. From then on it sends each FLUSH in both forms: the peer drops the one that it cannot
//! verify, or takes it for a duplicate.

use kernel::sync::atomic::{Atomic, Relaxed};
use roce::Psn;

/// The path has not sent a FLUSH yet.
const NONE_SENT: u32 = u32::MAX;
/// The path has had to send a FLUSH again.
const BOTH_FORMS: u32 = u32::MAX - 1;

/// Decides in which forms a path sends FLUSH. One CPU at a time uses it.
pub(super) struct FlushForms {
    /// The PSN of the latest FLUSH, or [`NONE_SENT`], or [`BOTH_FORMS`].
    state: Atomic<u32>,
}

impl FlushForms {
    pub(super) fn new() -> Self {
        Self {
            state: Atomic::new(NONE_SENT),
        }
    }

    /// Records that a FLUSH with `psn` is being sent.
    pub(super) fn on_flush(&self, psn: Psn) {
        let needs_both = match self.state.load(Relaxed) {
            NONE_SENT => false,
            BOTH_FORMS => true,
            // A PSN that is not after the latest one belongs to a retransmission.
            latest => Psn::new(latest).since(psn) < roce::MAX_WINDOW,
        };
        let state = if needs_both { BOTH_FORMS } else { psn.get() };
        self.state.store(state, Relaxed);
    }

    /// Whether a FLUSH is sent in the C driver's form as well as in the standard one.
    pub(super) fn needs_both(&self) -> bool {
        self.state.load(Relaxed) == BOTH_FORMS
    }
}
