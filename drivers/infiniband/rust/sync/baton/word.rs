// SPDX-License-Identifier: GPL-2.0

//! The lock-free protocol of a baton. It uses nothing of the kernel, so that a model checker can
//! run it on the host.

use super::{AtomicU32, Ordering};

const HELD: u32 = 1 << 31;
const WANTED: u32 = 1 << 30;
const EVENTS: u32 = WANTED - 1;

/// Who holds the baton, whether a sleeper wants it, and the events left for its holder.
pub(super) struct Word(AtomicU32);

/// What became of an attempt to let go.
pub(super) enum Release {
    /// The baton is free.
    Done,
    /// The baton is kept for the sleeper, who must be woken and inherits the events.
    WakeSleeper,
    /// Events have arrived, and the baton is still held.
    EventsPending,
}

impl Word {
    pub(super) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Leaves `events`, and takes the baton if nobody holds or wants it.
    #[inline]
    pub(super) fn signal(&self, events: u32) -> bool {
        let mut old = self.0.load(Ordering::Relaxed);
        loop {
            let free = old & (HELD | WANTED) == 0;
            let new = old | (events & EVENTS) | if free { HELD } else { 0 };
            // Written even when unchanged: that publishes what the events stand for.
            match self
                .0
                .compare_exchange_weak(old, new, Ordering::AcqRel, Ordering::Relaxed)
            {
                Ok(_) => return free,
                Err(current) => old = current,
            }
        }
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        self.0.load(Ordering::Relaxed) & EVENTS != 0
    }

    /// Collects the events. For the holder only.
    #[inline]
    pub(super) fn take_events(&self) -> u32 {
        self.0.fetch_and(!EVENTS, Ordering::Acquire) & EVENTS
    }

    /// Lets go unless events are pending and no sleeper would inherit them. For the holder only.
    #[inline]
    pub(super) fn try_release(&self) -> Release {
        match self
            .0
            .compare_exchange(HELD, 0, Ordering::Release, Ordering::Relaxed)
        {
            Ok(_) => Release::Done,
            Err(current) if current & WANTED == 0 => Release::EventsPending,
            Err(_) => self.release(),
        }
    }

    /// Lets go, leaving events for the next holder. For the holder only.
    #[inline]
    pub(super) fn release(&self) -> Release {
        if self.0.fetch_and(!HELD, Ordering::AcqRel) & WANTED == 0 {
            Release::Done
        } else {
            Release::WakeSleeper
        }
    }

    /// Keeps signallers from taking the baton. For one sleeper at a time.
    pub(super) fn want(&self) {
        self.0.fetch_or(WANTED, Ordering::Relaxed);
    }

    /// Takes the wanted baton if its holder has let go. For the sleeper only.
    pub(super) fn claim(&self) -> bool {
        let take = |old: u32| (old & HELD == 0).then_some((old | HELD) & !WANTED);
        self.0
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, take)
            .is_ok()
    }
}
