// SPDX-License-Identifier: GPL-2.0

//! A spinning reader-writer lock that keeps softirqs off.

use crate::sys;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use kernel::prelude::*;
use kernel::types::{NotThreadSafe, Opaque};

/// A `rwlock_t` and its data. Not for use with interrupts off.
///
/// Readers may nest, even on one lock: with softirqs off they pass a waiting writer.
#[pin_data]
pub struct RwLock<T> {
    #[pin]
    lock: Opaque<sys::rwlock_t>,
    data: UnsafeCell<T>,
}

// SAFETY: The lock may be used and freed on any thread.
unsafe impl<T: Send> Send for RwLock<T> {}
// SAFETY: Readers share `&T` between threads, and a writer has `&mut T` alone.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// Puts `data` under a lock.
    pub fn new(data: T) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            lock <- Opaque::ffi_init(|slot| unsafe { sys::rs_rwlock_init(slot) }),
            data: UnsafeCell::new(data),
        })
    }

    /// Locks for reading.
    #[inline]
    pub fn read(&self) -> ReadGuard<'_, T> {
        // SAFETY: The lock is initialised.
        unsafe { sys::rs_read_lock_bh(self.lock.get()) };
        ReadGuard(self, NotThreadSafe)
    }

    /// Locks for writing, once every reader has left.
    #[inline]
    pub fn write(&self) -> WriteGuard<'_, T> {
        // SAFETY: The lock is initialised.
        unsafe { sys::rs_write_lock_bh(self.lock.get()) };
        WriteGuard(self, NotThreadSafe)
    }
}

/// A [`RwLock`] held for reading.
pub struct ReadGuard<'a, T>(&'a RwLock<T>, NotThreadSafe);

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: No writer runs while the guard exists.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The guard holds the lock for reading.
        unsafe { sys::rs_read_unlock_bh(self.0.lock.get()) };
    }
}

/// A [`RwLock`] held for writing.
pub struct WriteGuard<'a, T>(&'a RwLock<T>, NotThreadSafe);

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: Nobody else holds the lock.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: Nobody else holds the lock.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: The guard holds the lock for writing.
        unsafe { sys::rs_write_unlock_bh(self.0.lock.get()) };
    }
}
