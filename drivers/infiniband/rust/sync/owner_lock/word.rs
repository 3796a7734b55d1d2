// SPDX-License-Identifier: GPL-2.0

//! The lock-free protocol of an `OwnerLock`. It takes its atomics from its parent, so that a model
//! checker can run it on the host.

use super::{AccessOnce, Acquire, Atomic, Full, Relaxed, Release};

/// Somebody owns the lock.
const HELD: u32 = 1 << 31;
/// The waiter is next, and inherits the signals.
const RESERVED: u32 = 1 << 30;
/// The waiter sleeps until the owner unlocks.
const SLEEPING: u32 = 1 << 29;
/// The bits that are left for signals.
const SIGNALS: u32 = SLEEPING - 1;

/// The state of the lock, and the signals left for its owner. There is one waiter at a time.
///
/// Each change starts from the likeliest value of the word, which saves a load.
pub(super) struct Word(Atomic<u32>);

/// What an owner does about signals that no waiter is there to inherit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnSignals {
    StayLocked,
    /// They wait for the next owner.
    Leave,
}

/// What became of an attempt to unlock.
pub(super) enum Unlock {
    Done,
    /// It is unlocked, and the caller must wake the waiter.
    WakeWaiter,
    /// The lock is still held.
    SignalsPending,
}

/// What the waiter does with its reservation while it sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reservation {
    Keep,
    GiveUp,
}

impl Word {
    pub(super) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Leaves `signals`, and takes the lock unless it is held or reserved. Returns whether it has
    /// taken the lock.
    #[inline]
    pub(super) fn signal_or_lock(&self, signals: u32) -> bool {
        let mut old = 0;
        loop {
            let mut new = old | (signals & SIGNALS);
            if old & RESERVED == 0 {
                new |= HELD;
            }
            // It is written even when unchanged: that publishes the work that the signals stand
            // for.
            match self.0.cmpxchg(old, new, Full) {
                Ok(_) => return old & (HELD | RESERVED) == 0,
                Err(current) => old = current,
            }
        }
    }

    #[inline]
    pub(super) fn signals(&self) -> u32 {
        self.0.read_once() & SIGNALS
    }

    /// Returns the signals, and clears them. Only the owner may call this.
    #[inline]
    pub(super) fn take_signals(&self) -> u32 {
        let signals = self.signals();
        if signals != 0 {
            // Nobody else clears these bits, so they are still set.
            self.0.fetch_sub(signals, Acquire);
        }
        signals
    }

    /// Unlocks, unless signals are pending and `on_signals` says to stay. Only the owner may call this.
    #[inline]
    pub(super) fn unlock(&self, on_signals: OnSignals) -> Unlock {
        let mut old = HELD;
        loop {
            let has_unclaimed_signals = old & SIGNALS != 0 && old & RESERVED == 0;
            if has_unclaimed_signals && on_signals == OnSignals::StayLocked {
                return Unlock::SignalsPending;
            }
            match self.0.cmpxchg(old, old & !(HELD | SLEEPING), Release) {
                Ok(_) if old & SLEEPING != 0 => return Unlock::WakeWaiter,
                Ok(_) => return Unlock::Done,
                Err(current) => old = current,
            }
        }
    }

    /// Keeps signallers from taking the lock. For the waiter.
    pub(super) fn reserve(&self) {
        let mut old = 0;
        while let Err(current) = self.0.cmpxchg(old, old | RESERVED, Relaxed) {
            old = current;
        }
    }

    /// Takes the lock if it is free, and else asks to be woken. Returns whether it has taken the
    /// lock. For the waiter.
    pub(super) fn lock_or_sleep(&self, reservation: Reservation) -> bool {
        let mut old = RESERVED;
        loop {
            let is_free = old & HELD == 0;
            let new = if is_free {
                (old & !RESERVED) | HELD
            } else if reservation == Reservation::Keep {
                old | SLEEPING
            } else {
                (old & !RESERVED) | SLEEPING
            };
            match self.0.cmpxchg(old, new, Acquire) {
                Ok(_) => return is_free,
                Err(current) => old = current,
            }
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.0.read_once() & HELD != 0
    }

    /// Whether the owner has unlocked since the waiter asked to be woken.
    pub(super) fn is_woken(&self) -> bool {
        self.0.read_once() & SLEEPING == 0
    }
}
