// SPDX-License-Identifier: GPL-2.0

//! A limit on how often something is logged.

use crate::sys;
use kernel::prelude::*;
use kernel::types::Opaque;

/// The kernel's rate limiter, which also logs how much it suppressed.
///
/// # Invariants
///
/// `state` is initialised.
#[pin_data]
pub struct RateLimit {
    #[pin]
    state: Opaque<sys::ratelimit_state>,
    name: &'static CStr,
}

// SAFETY: The state belongs to no thread.
unsafe impl Send for RateLimit {}
// SAFETY: `___ratelimit` changes the state atomically or under its lock.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Allows `burst` messages every `seconds`.
    pub fn new(name: &'static CStr, seconds: u8, burst: u16) -> impl PinInit<Self> {
        let interval = c_int::from(seconds) * sys::RS_HZ;
        let burst = c_int::from(burst);
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            state <- Opaque::ffi_init(|slot| unsafe {
                sys::rs_ratelimit_state_init(slot, interval, burst);
            }),
            name,
        })
    }

    /// Whether another message may be logged now.
    pub fn allows(&self) -> bool {
        // SAFETY: The state is initialised, and the name is a C string.
        unsafe { sys::___ratelimit(self.state.get(), self.name.as_char_ptr()) != 0 }
    }
}
