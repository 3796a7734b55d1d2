// SPDX-License-Identifier: GPL-2.0

//! Letting short GSO batches share a run of softirqs.
//!
//! Sending raises a softirq, in which a queue is served or a virtual link delivers. Left alone, it
//! runs after every batch. With two packets in each, the CPU then goes back and forth between the
//! whole sending path and the whole receiving one.

use rdma::sync::{local_bh_disable, BhGuard};

/// Softirqs run after this many bytes, so that the receiver works while the rest are written.
const MAX_DEFERRED_BYTES: usize = 32 << 10;

/// Dropping it lets softirqs run.
pub(super) struct DeferredSoftirqs {
    /// A sender that may sleep between batches must leave them on.
    may_sleep: bool,
    guard: Option<BhGuard>,
    bytes: usize,
}

impl DeferredSoftirqs {
    #[inline]
    pub(super) fn new(may_sleep: bool) -> Self {
        Self {
            may_sleep,
            guard: None,
            bytes: 0,
        }
    }

    /// A batch of `bytes` is about to be sent, and another will follow.
    #[inline]
    pub(super) fn sending(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.guard.is_none() && !self.may_sleep && (1..MAX_DEFERRED_BYTES).contains(&bytes) {
            self.guard = Some(local_bh_disable());
        }
    }

    /// It has been sent.
    #[inline]
    pub(super) fn sent(&mut self) {
        if self.bytes >= MAX_DEFERRED_BYTES {
            self.run();
        }
    }

    #[inline]
    pub(super) fn run(&mut self) {
        (self.guard, self.bytes) = (None, 0);
    }
}
