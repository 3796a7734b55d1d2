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
use word::{OnSignals, Reservation, Unlock, Word};

/// How long a waiter spins before it takes the owner to be asleep.
const FIRST_SPIN: Delta = Delta::from_micros(100);
/// It spins twice as long each time that it finds another owner, up to this.
const LAST_SPIN: Delta = Delta::from_micros(6400);

/// A `T` with one owner at a time, which may sleep if its context may.
///
/// The fast path never waits: whoever finds the lock held leaves *signals* for the owner, which are
/// the low 29 bits of a `u32`, and goes on. A slow path can wait for the lock, one task at a time.
///
/// # Invariants
///
/// Only whoever has locked `word` touches `data`. Only the holder of `waiter` waits for `word`.
///
/// # Examples
///
/// No signal is lost, because the owner cannot unlock before it has taken them all.
///
/// ```
/// use rdma::sync::OwnerLock;
///
/// const HAS_WORK: u32 = 1;
///
/// fn notify(steps: &OwnerLock<u64>) {
///     let Some(mut owner) = steps.signal_or_lock(HAS_WORK) else {
///         // The present owner will do the work.
///         return;
///     };
///     loop {
///         if owner.take_signals() & HAS_WORK != 0 {
///             *owner += 1;
///         }
///         match owner.try_unlock() {
///             Ok(()) => return,
///             Err(still_owner) => owner = still_owner,
///         }
///     }
/// }
/// ```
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

    /// Leaves `signals`, and takes the lock if it is free. Works in any context.
    #[inline]
    pub fn signal_or_lock(&self, signals: u32) -> Option<OwnerGuard<'_, T>> {
        if self.word.signal_or_lock(signals) {
            Some(OwnerGuard::new(self))
        } else {
            None
        }
    }

    /// Takes the lock, and returns with preemption disabled. May sleep until then.
    ///
    /// While the caller spins, it reserves the lock, which keeps signallers from taking it. It
    /// gives the reservation up while it sleeps, so that they are not held up. But if it has been
    /// passed over many times, it keeps the reservation, so that it cannot starve.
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
        // A failure asks for a wake-up. That is harmless: a later waiter checks its condition.
        self.spin(FIRST_SPIN)
    }

    /// Spins for the lock, and asks to be woken if that takes longer than `limit`. The caller must
    /// hold `waiter`.
    fn spin(&self, limit: Delta) -> Option<(PreemptGuard, OwnerGuard<'_, T>)> {
        let preemption = preempt_disable();
        let start = Instant::<Monotonic>::now();
        self.word.reserve();
        while self.word.is_held() && start.elapsed() < limit && !preemption.need_resched() {
            kernel::processor::cpu_relax();
        }
        let reservation = if limit == LAST_SPIN {
            Reservation::Keep
        } else {
            Reservation::GiveUp
        };
        if self.word.lock_or_sleep(reservation) {
            Some((preemption, OwnerGuard::new(self)))
        } else {
            None
        }
    }

    /// The address by which the waiter sleeps and is woken.
    fn wait_key(&self) -> *mut c_void {
        core::ptr::from_ref(&self.word).cast_mut().cast()
    }

    /// Unlocks for the guard, and wakes the waiter if need be.
    #[inline]
    fn unlock(&self, on_signals: OnSignals) -> Unlock {
        let outcome = self.word.unlock(on_signals);
        if let Unlock::WakeWaiter = outcome {
            // `wake_up_var` looks for waiters without a lock.
            smp_mb(Full);
            // SAFETY: The address serves only as a key.
            unsafe { sys::wake_up_var(self.wait_key()) };
        }
        outcome
    }
}

/// A held [`OwnerLock`].
///
/// Dropping it unlocks even if signals are pending. They then wait until somebody signals again.
///
/// # Invariants
///
/// The guard has locked the word of its lock, and unlocks it once.
pub struct OwnerGuard<'a, T> {
    lock: &'a OwnerLock<T>,
    _data: PhantomData<&'a mut T>,
}

impl<'a, T> OwnerGuard<'a, T> {
    /// The caller must have just locked the word.
    #[inline]
    fn new(lock: &'a OwnerLock<T>) -> Self {
        Self {
            lock,
            _data: PhantomData,
        }
    }

    /// Collects the signals left so far.
    #[inline]
    pub fn take_signals(&mut self) -> u32 {
        self.lock.word.take_signals()
    }

    /// Whether there are signals to collect.
    #[inline]
    pub fn has_signals(&self) -> bool {
        self.lock.word.signals() != 0
    }

    /// Unlocks, unless signals are pending that no waiter is there to inherit.
    #[inline]
    pub fn try_unlock(self) -> Result<(), Self> {
        let held = ManuallyDrop::new(self);
        match held.lock.unlock(OnSignals::StayLocked) {
            Unlock::Done | Unlock::WakeWaiter => Ok(()),
            Unlock::SignalsPending => Err(ManuallyDrop::into_inner(held)),
        }
    }
}

impl<T> Deref for OwnerGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The guard has the word, so every other reference borrows from the guard too.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> DerefMut for OwnerGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The guard has the word and is borrowed exclusively, so no other reference exists.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T> Drop for OwnerGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.unlock(OnSignals::Leave);
    }
}
