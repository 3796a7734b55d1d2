// SPDX-License-Identifier: GPL-2.0

//! A spinning reader-writer lock that keeps softirqs off.

use super::{AccessOnce, BhLock};
use crate::{new_bh_lock, sys};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::types::{NotThreadSafe, Opaque};

/// A `rwlock_t` and its data. Not for use with interrupts off.
///
/// A bare `rwlock_t` lets readers that have softirqs off go ahead of a waiting writer, so a steady
/// stream of them starves it. Here they queue behind the writer.
///
/// # Invariants
///
/// `raw` is initialised, and guards `data`.
#[pin_data]
pub struct RwLock<T> {
    #[pin]
    raw: Opaque<sys::rwlock_t>,
    /// A writer holds this while it waits.
    #[pin]
    wait_lock: BhLock<()>,
    /// Lets readers skip `wait_lock`. A reader that reads a stale value merely goes ahead of the
    /// writer.
    writer_waits: Atomic<bool>,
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
            raw <- Opaque::ffi_init(|slot| unsafe { sys::rs_rwlock_init(slot) }),
            wait_lock <- new_bh_lock!(()),
            writer_waits: Atomic::new(false),
            data: UnsafeCell::new(data),
        })
    }

    /// Locks for reading, after any writer that waits. Not for a caller that holds any `RwLock`.
    #[inline]
    pub fn read(&self) -> ReadGuard<'_, T> {
        if self.writer_waits.read_once() {
            // The writer has the lock by the time that it lets go of this one.
            drop(self.wait_lock.lock());
        }
        self.read_at_once()
    }

    /// Locks for reading, unless a writer waits. The caller may be reading any `RwLock` already,
    /// even this one, and so be what that writer waits for.
    #[inline]
    pub fn read_nested(&self) -> Option<ReadGuard<'_, T>> {
        if self.writer_waits.read_once() {
            return None;
        }
        Some(self.read_at_once())
    }

    /// Locks for reading, even ahead of a writer that waits.
    #[inline]
    fn read_at_once(&self) -> ReadGuard<'_, T> {
        // SAFETY: The lock is initialised by the type invariant; the guard unlocks it.
        unsafe { sys::rs_read_lock_bh(self.raw.get()) };
        ReadGuard {
            lock: self,
            _not_send: NotThreadSafe,
        }
    }

    /// Locks for writing, once the present readers have left.
    #[inline]
    pub fn write(&self) -> WriteGuard<'_, T> {
        let _waiting = self.wait_lock.lock();
        self.writer_waits.write_once(true);
        // SAFETY: The lock is initialised.
        unsafe { sys::rs_write_lock_bh(self.raw.get()) };
        self.writer_waits.write_once(false);
        WriteGuard {
            lock: self,
            _not_send: NotThreadSafe,
        }
    }
}

/// A [`RwLock`] held for reading.
///
/// # Invariants
///
/// This thread holds the lock for reading.
pub struct ReadGuard<'a, T> {
    lock: &'a RwLock<T>,
    _not_send: NotThreadSafe,
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The lock keeps other writers out, and this guard is borrowed.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this thread holds the lock for reading.
        unsafe { sys::rs_read_unlock_bh(self.lock.raw.get()) };
    }
}

/// A [`RwLock`] held for writing.
///
/// # Invariants
///
/// This thread holds the lock for writing.
pub struct WriteGuard<'a, T> {
    lock: &'a RwLock<T>,
    _not_send: NotThreadSafe,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The lock keeps other writers out, and this guard is borrowed.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this thread holds the lock for writing.
        unsafe { sys::rs_write_unlock_bh(self.lock.raw.get()) };
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The lock keeps everybody else out, and this guard is borrowed exclusively.
        unsafe { &mut *self.lock.data.get() }
    }
}
