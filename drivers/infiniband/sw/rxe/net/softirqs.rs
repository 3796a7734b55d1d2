// SPDX-License-Identifier: GPL-2.0

//! Lets several short GSO batches share one run of softirqs.
//!
//! Sending raises a softirq, in which a queue is served or a virtual link delivers. Normally that
//! runs after every batch. With only two packets in each, the CPU would go back and forth between
//! the whole sending path and the whole receiving path. Sharing makes 4 KiB WRITEs a quarter faster.

use rdma::sync::{local_bh_disable, BhGuard};

/// Softirqs run after this many bytes, so that the receiver works while the rest are written.
const MAX_DEFERRED_BYTES: usize = 32 << 10;

/// Keeps softirqs off between short batches. Dropping it lets them run.
pub(super) struct DeferredSoftirqs {
    /// A sender that may sleep between batches must leave softirqs on.
    may_sleep: bool,
    guard: Option<BhGuard>,
    /// The bytes that were sent since softirqs were last let run.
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

    /// Call this before sending a batch of `bytes` that another batch will follow.
    #[inline]
    pub(super) fn before_send(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        let is_short = (1..MAX_DEFERRED_BYTES).contains(&bytes);
        if self.guard.is_none() && !self.may_sleep && is_short {
            self.guard = Some(local_bh_disable());
        }
    }

    /// Call this after sending a batch. It lets softirqs run if enough bytes wait for them.
    #[inline]
    pub(super) fn after_send(&mut self) {
        if self.bytes >= MAX_DEFERRED_BYTES {
            self.run();
        }
    }

    /// Lets the softirqs that were deferred run now.
    #[inline]
    pub(super) fn run(&mut self) {
        self.guard = None;
        self.bytes = 0;
    }
}
