// SPDX-License-Identifier: GPL-2.0

//! A spinlock that keeps softirqs off.

use crate::sys;
use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::lock::{spinlock::SpinLockBackend, Backend, Lock};

/// A spinlock for data shared with softirqs. Not for use with interrupts off.
pub type BhLock<T> = Lock<T, BhLockBackend>;

/// Makes the initialiser of a [`BhLock`], with a lock class of its own.
#[macro_export]
macro_rules! new_bh_lock {
    ($inner:expr $(,)?) => {
        $crate::sync::BhLock::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

/// The `spin_lock_bh()` family as a lock backend.
pub struct BhLockBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and the default `relock` locks the same way.
unsafe impl Backend for BhLockBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    #[inline]
    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The state is that of a `SpinLock`, whose `init` requires what this one does.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The caller passes an initialised lock.
        unsafe { sys::rs_spin_lock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: The caller passes an initialised lock.
        let is_locked = unsafe { sys::rs_spin_trylock_bh(ptr.cast()) } != 0;
        is_locked.then_some(())
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, _guard_state: &()) {
        // SAFETY: The caller holds the lock.
        unsafe { sys::rs_spin_unlock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(_ptr: *mut Self::State) {
        #[cfg(CONFIG_LOCKDEP)]
        // SAFETY: `init` has made it a lock of that backend too.
        unsafe {
            SpinLockBackend::assert_is_held(_ptr);
        }
    }
}
