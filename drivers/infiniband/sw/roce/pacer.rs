// SPDX-License-Identifier: GPL-2.0

//! A rate limit for packets that nothing acknowledges: READ responses, UC and UD.

use crate::invariant::Exact;
use crate::{Config, Host, Nanos};

/// Spaces packets out after a sign of congestion, and speeds up again with each that is sent.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    /// The time between packets, in nanoseconds. It is 0 while there is no limit.
    interval: u32,
    /// How many packets must be sent before the interval may double again.
    holdoff: u32,
    /// Nothing may be sent before this time.
    resume_at: Nanos,
    /// A sender has been turned away, and needs a call at `resume_at`.
    has_waiter: bool,
    /// Since when the host's transmit queue has had no room.
    full_since: Option<Nanos>,
}

impl Pacer {
    /// How many packets may be sent now.
    #[inline]
    pub(crate) fn allowance(&mut self, now: Nanos, config: &Config) -> u32 {
        self.has_waiter = now < self.resume_at;
        if self.has_waiter {
            return 0;
        }
        match config.pace_tick.checked_div(self.interval) {
            Some(packets) => packets.max(1).min(config.max_burst),
            None => config.max_burst,
        }
    }

    /// Whether the sender must wait, for its pace or for room in the host's transmit queue.
    #[inline]
    pub(crate) fn must_wait<H: Host>(&mut self, now: Nanos, host: &mut H) -> bool {
        if now >= self.resume_at {
            if host.has_room() {
                self.full_since = None;
                return false;
            }
            // Nothing tells us when there is room again, so we poll. A queue that has long been
            // full belongs to a slow link, and can be polled less often.
            let full_for = now.saturating_sub(*self.full_since.get_or_insert(now));
            let config = host.config();
            let wait = (full_for / 2).max(config.min_queue_poll);
            self.resume_at = now.plus(wait.min(config.max_queue_poll));
        }
        self.has_waiter = true;
        true
    }

    /// `packets` have been sent. The next must wait for their time, and the pace quickens a little.
    #[inline]
    pub(crate) fn on_send(&mut self, now: Nanos, packets: u32, config: &Config) {
        if self.interval == 0 {
            return;
        }
        let time = self.interval.times(packets);
        self.resume_at = self.resume_at.max(now).plus(time.into());
        self.holdoff = self.holdoff.saturating_sub(packets);
        self.interval = self.interval.minus(time / config.pace_decay);
        if self.interval < config.min_pace / 2 {
            self.interval = 0;
            self.holdoff = 0;
        }
    }

    /// Halves the rate, unless that has just been done.
    pub(crate) fn slow_down(&mut self, config: &Config) {
        if self.holdoff == 0 {
            let doubled = self.interval.times(2);
            self.interval = doubled.max(config.min_pace).min(config.max_pace);
            self.holdoff = config.pace_holdoff;
        }
    }

    /// When to try again, if a sender has been turned away since this was last asked.
    #[inline]
    pub(crate) fn take_deadline(&mut self) -> Option<Nanos> {
        let had_waiter = core::mem::take(&mut self.has_waiter);
        had_waiter.then_some(self.resume_at)
    }
}
