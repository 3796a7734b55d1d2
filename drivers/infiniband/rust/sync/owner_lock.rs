// SPDX-License-Identifier: GPL-2.0

//! Exclusive access that the fast path never waits for.

mod word;

use super::{preempt_disable, AccessOnce, PreemptGuard};
use crate::sys;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Full, Relaxed, Release};
use kernel::sync::{barrier::smp_mb, new_mutex, Mutex};
use kernel::time::{Delta, Instant, Monotonic};
use word::{Unlock, Word};

/// How long a waiter spins before it takes the owner to be asleep.
const FIRST_SPIN: Delta = Delta::from_micros(100);
/// It spins twice as long each time that it finds another owner, up to this.
const LAST_SPIN: Delta = Delta::from_micros(6400);

/// A `T` with one owner at a time, which may sleep if its context may. Whoever finds it held leaves
/// signals, the low 29 bits of a `u32`, and goes on.
///
/// # Invariants
///
/// Only whoever has locked `word` touches `data`. Only the holder of `waiter` waits for `word`.
#[pin_data]
pub struct OwnerLock<T> {
    word: Word,
    #[pin]
    waiter: Mutex<()>,
    data: UnsafeCell<T>,
}

// SAFETY: One thread at a time reaches the data, which `T: Send` allows.
unsafe impl<T: Send> Sync for OwnerLock<T> {}

impl<T> OwnerLock<T> {
    /// A free lock over what `make` returns. It is called late, so that large data is not moved
    /// about the stack.
    pub fn new(make: impl FnOnce() -> T) -> impl PinInit<Self> {
        pin_init!(Self { word: Word::new(), waiter <- new_mutex!(()), data: make().into() })
    }

    /// Leaves `signals`, and takes the lock if it is free. For any context.
    #[inline]
    pub fn signal_or_lock(&self, signals: u32) -> Option<OwnerGuard<'_, T>> {
        let locked = self.word.signal_or_lock(signals);
        locked.then(|| OwnerGuard(self, PhantomData))
    }

    /// Takes the lock, with preemption disabled from before that moment. May sleep until then.
    ///
    /// A reservation stops everybody as ownership does, so the caller has one only while it spins.
    /// Only when sleeping owners have passed it again and again does it keep one in its own sleep.
    pub fn lock(&self) -> (PreemptGuard, OwnerGuard<'_, T>) {
        /// # Safety
        ///
        /// `word` must point to a live `Word`.
        unsafe extern "C" fn is_woken(word: *mut c_void) -> bool {
            // SAFETY: The caller guarantees that it is live, and a word is only ever shared.
            unsafe { &*word.cast::<Word>() }.is_woken()
        }

        let _only_waiter = self.waiter.lock();
        let mut spin = FIRST_SPIN;
        loop {
            if let Some(guards) = self.spin(spin) {
                return guards;
            }
            // SAFETY: The condition is given the key, which is the word, while `self` is borrowed.
            unsafe { sys::rs_wait_var_event(self.wait_key(), Some(is_woken)) };
            spin = LAST_SPIN.min(spin * 2);
        }
    }

    /// As [`Self::lock`], but gives up where that would sleep. For process context.
    pub fn try_lock(&self) -> Option<(PreemptGuard, OwnerGuard<'_, T>)> {
        let _only_waiter = self.waiter.try_lock()?;
        // The wake-up that a failure asks for finds nobody, or a waiter who looks again.
        self.spin(FIRST_SPIN)
    }

    /// For the holder of `waiter`. If it does not get the lock within `limit`, it asks to be woken.
    fn spin(&self, limit: Delta) -> Option<(PreemptGuard, OwnerGuard<'_, T>)> {
        let (preemption, start) = (preempt_disable(), Instant::<Monotonic>::now());
        self.word.reserve();
        while self.word.is_held() && start.elapsed() < limit && !preemption.need_resched() {
            kernel::processor::cpu_relax();
        }
        let is_locked = self.word.lock_or_sleep(limit == LAST_SPIN);
        is_locked.then(|| (preemption, OwnerGuard(self, PhantomData)))
    }

    fn wait_key(&self) -> *mut c_void {
        core::ptr::from_ref(&self.word).cast_mut().cast()
    }

    /// For the guard. Tells whether it has unlocked.
    #[inline]
    fn unlock(&self, force: bool) -> bool {
        let outcome = self.word.unlock(force);
        if let Unlock::WakeWaiter = outcome {
            // `wake_up_var` looks for waiters without a lock.
            smp_mb(Full);
            // SAFETY: The address serves only as a key.
            unsafe { sys::wake_up_var(self.wait_key()) };
        }
        !matches!(outcome, Unlock::SignalsPending)
    }
}

/// A held [`OwnerLock`]. Dropping it leaves pending signals: see that somebody signals afterwards.
///
/// # Invariants
///
/// The guard has locked the word of its lock, and unlocks it once.
pub struct OwnerGuard<'a, T>(&'a OwnerLock<T>, PhantomData<&'a mut T>);

impl<T> OwnerGuard<'_, T> {
    /// Collects the signals left so far.
    #[inline]
    pub fn take_signals(&mut self) -> u32 {
        self.0.word.take_signals()
    }

    /// Whether there are signals to collect.
    #[inline]
    pub fn has_signals(&self) -> bool {
        self.0.word.signals() != 0
    }

    /// Unlocks, unless signals are pending that no waiter is there to inherit.
    #[inline]
    pub fn try_unlock(self) -> Result<(), Self> {
        let held = ManuallyDrop::new(self);
        match held.0.unlock(false) {
            true => Ok(()),
            false => Err(ManuallyDrop::into_inner(held)),
        }
    }
}

impl<T> Deref for OwnerGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The guard has the word, so every other reference borrows from the guard too.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for OwnerGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The guard has the word and is borrowed exclusively, so no other reference exists.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for OwnerGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.unlock(true);
    }
}
