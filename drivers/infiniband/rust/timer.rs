// SPDX-License-Identifier: GPL-2.0

//! A one-shot high-resolution timer that expires in a softirq.

use crate::sys;
use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::types::Opaque;

/// Nanoseconds on the monotonic clock.
#[inline]
pub fn now() -> u64 {
    // SAFETY: It may be called at any time outside an NMI.
    unsafe { bindings::ktime_get() as u64 }
}

/// What a [`Timer`] wakes.
pub trait Expiry: Send + Sync + Sized + 'static {
    /// Called in a softirq. It may start the timer again, but must not drop it.
    fn expired(this: &Arc<Self>);
}

#[repr(C)]
struct Inner<T> {
    timer: Opaque<sys::hrtimer>,
    target: Arc<T>,
}

/// A timer, and a reference to its target. Dropping it waits for a running expiry.
///
/// # Invariants
///
/// The `hrtimer` is set up, and never leaves its box.
pub struct Timer<T: Expiry>(KBox<Inner<T>>);

// SAFETY: An `hrtimer` may be started and cancelled on any thread, and the target is shareable.
unsafe impl<T: Expiry> Send for Timer<T> {}
// SAFETY: As above.
unsafe impl<T: Expiry> Sync for Timer<T> {}

impl<T: Expiry> Timer<T> {
    /// A stopped timer. May sleep.
    pub fn new(target: Arc<T>) -> Result<Self> {
        /// # Safety
        ///
        /// Only for the expiry of the timer in an `Inner<T>`.
        unsafe extern "C" fn expired<T: Expiry>(timer: *mut sys::hrtimer) -> sys::hrtimer_restart {
            // SAFETY: The timer is the first field of an `Inner`, whose drop waits for us.
            T::expired(unsafe { &(*timer.cast::<Inner<T>>()).target });
            sys::HRTIMER_NORESTART
        }

        let timer = Opaque::zeroed();
        let inner = KBox::new(Inner { timer, target }, GFP_KERNEL_ACCOUNT)?;
        let clock = bindings::CLOCK_MONOTONIC as sys::clockid_t;
        // SAFETY: The timer is at its final address.
        unsafe {
            sys::hrtimer_setup(
                inner.timer.get(),
                Some(expired::<T>),
                clock,
                sys::HRTIMER_MODE_ABS_SOFT,
            )
        };
        Ok(Self(inner))
    }

    /// Expires once between `deadline` (see [`now`]) and `slack` nanoseconds later, instead of at
    /// any time set before.
    pub fn start(&self, deadline: u64, slack: u64) {
        let deadline = i64::try_from(deadline).unwrap_or(i64::MAX);
        // SAFETY: The timer is set up by the type invariant.
        unsafe {
            sys::hrtimer_start_range_ns(
                self.0.timer.get(),
                deadline,
                slack,
                sys::HRTIMER_MODE_ABS_SOFT,
            )
        };
    }
}

impl<T: Expiry> Drop for Timer<T> {
    fn drop(&mut self) {
        // SAFETY: The timer is set up by the type invariant.
        unsafe { sys::hrtimer_cancel(self.0.timer.get()) };
    }
}
