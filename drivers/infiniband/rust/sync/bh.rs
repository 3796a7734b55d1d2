// SPDX-License-Identifier: GPL-2.0

//! Keeping softirqs off this CPU.

use crate::sys;
use kernel::types::NotThreadSafe;

/// Defers this CPU's softirqs until it is dropped. Its holder must not sleep.
///
/// # Invariants
///
/// It stands for one call of `local_bh_disable` by this task.
#[must_use = "softirqs are enabled again when the guard is dropped"]
pub struct BhGuard(NotThreadSafe);

/// Disables softirqs. Not for use with interrupts off.
#[inline]
pub fn local_bh_disable() -> BhGuard {
    // SAFETY: It only raises a count, which the guard lowers again.
    unsafe { sys::rs_local_bh_disable() };
    BhGuard(NotThreadSafe)
}

impl Drop for BhGuard {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this undoes a call that this task made.
        unsafe { sys::rs_local_bh_enable() };
    }
}
