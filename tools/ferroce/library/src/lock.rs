// SPDX-License-Identifier: GPL-2.0

//! A mutex. It is the C library's, so that ThreadSanitizer sees it.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::ops::{Deref, DerefMut};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// While this exists, `pthread_cancel()` cannot end the thread, which would leave locks held.
pub struct Uncancellable {
    old_state: c_int,
}

impl Uncancellable {
    pub fn new() -> Self {
        let mut old_state = 0;
        // SAFETY: The pointer is that of a variable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut old_state) };
        Self { old_state }
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: The state is one that the thread has had.
        unsafe { pthread_setcancelstate(self.old_state, &mut 0) };
    }
}

/// It must not move once it has been locked.
pub struct Lock<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    /// The holder's.
    uncancellable: Cell<Option<Uncancellable>>,
    data: UnsafeCell<T>,
}

// SAFETY: Only the thread that holds the mutex uses the other fields. The pointers in the library's
// data are to memory that all threads share.
unsafe impl<T> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(data: T) -> Self {
        Self {
            mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            uncancellable: Cell::new(None),
            data: UnsafeCell::new(data),
        }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let uncancellable = Uncancellable::new();
        // SAFETY: The mutex is initialized, and does not move.
        unsafe { libc::pthread_mutex_lock(self.mutex.get()) };
        self.uncancellable.set(Some(uncancellable));
        Guard(self)
    }

    /// Gives back the guard of a lock that is held across calls of the program.
    ///
    /// # Safety
    ///
    /// This thread holds the lock, and has [kept](Guard::keep_locked) it locked.
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self)
    }

    /// Unlocks, and forgets the data, whoever held the lock.
    ///
    /// # Safety
    ///
    /// No other thread exists, as in the child of a `fork()`.
    pub unsafe fn reset(&self, data: T) {
        // SAFETY: Nothing else uses either. The old data may be half changed, so it is not dropped.
        unsafe {
            self.mutex.get().write(libc::PTHREAD_MUTEX_INITIALIZER);
            self.uncancellable.as_ptr().write(None);
            self.data.get().write(data);
        }
    }
}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Guard<'_, T> {
    /// Leaves the lock held, for [`Lock::resume`].
    pub fn keep_locked(self) {
        core::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The guard holds the mutex.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The guard holds the mutex, and is borrowed exclusively.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        let _until_unlocked = self.0.uncancellable.take();
        // SAFETY: The guard holds the mutex.
        unsafe { libc::pthread_mutex_unlock(self.0.mutex.get()) };
    }
}
