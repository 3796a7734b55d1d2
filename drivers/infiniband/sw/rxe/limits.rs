// SPDX-License-Identifier: GPL-2.0

//! The limits that a device reports, and the counts that enforce them.

use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use rdma::sync::AccessOnce;
use roce::invariant::{holds, Exact};

/// The limits of one device.
#[derive(Clone, Copy)]
pub(crate) struct DeviceLimits {
    /// Of each of PDs, AHs, CQs, SRQs, QPs, regions and windows.
    pub(crate) objects: u32,
    /// Work requests in a send or receive queue.
    pub(crate) queue_depth: u32,
    pub(crate) cq_entries: u32,
    pub(crate) sges: u32,
    pub(crate) inline_bytes: u32,
    /// Outstanding READs and atomic operations of a QP, in each direction.
    pub(crate) reads: u8,
    pub(crate) fast_region_pages: u32,
    pub(crate) multicast_groups: u32,
}

impl DeviceLimits {
    /// What the driver's buffers have room for. No device may have more.
    pub(crate) const HIGHEST: Self = Self {
        objects: 1 << 20,
        queue_depth: 1 << 20,
        cq_entries: (1 << 22) - 1,
        sges: 32,
        inline_bytes: 512,
        reads: 128,
        fast_region_pages: 512,
        multicast_groups: 8192,
    };

    /// Fails with `EINVAL` if a work queue would be too deep, or its requests too wide.
    pub(crate) fn check_queue(&self, depth: u32, sges: u32) -> Result {
        if depth > self.queue_depth || sges > self.sges {
            return Err(EINVAL);
        }
        Ok(())
    }
}

pub(crate) const GIDS: c_int = 1024;
pub(crate) const MULTICAST_MEMBERS: usize = 56;

/// The bytes of received packets that one QP may hold, waiting or kept out of order.
pub(crate) const QP_PACKET_BYTES: u32 = 8 << 20;
/// The same for all QPs of a device.
pub(crate) const DEVICE_PACKET_BYTES: u32 = 256 << 20;
/// The workers that may wait for page faults of one context at a time.
pub(crate) const CONTEXT_FAULTS: u32 = 256;

/// A count that never passes its limit.
pub(crate) struct Quota {
    used: Atomic<u32>,
    limit: u32,
}

impl Quota {
    pub(crate) fn new(limit: u32) -> Self {
        Self {
            used: Atomic::new(0),
            limit,
        }
    }

    pub(crate) fn used(&self) -> u32 {
        self.used.read_once()
    }

    pub(crate) fn free(&self) -> u32 {
        self.limit.minus(self.used())
    }

    /// Takes `amount`, if that much is left.
    pub(crate) fn take(&self, amount: u32) -> bool {
        let mut used = self.used();
        while amount <= self.limit.minus(used) {
            match self.used.cmpxchg(used, used.plus(amount), Relaxed) {
                Ok(_) => return true,
                Err(found) => used = found,
            }
        }
        false
    }

    pub(crate) fn give_back(&self, amount: u32) {
        let before = self.used.fetch_sub(amount, Relaxed);
        holds(before >= amount);
    }

    /// Takes one for a new object, unless `create` then fails.
    pub(crate) fn admit<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.take(1) {
            return Err(ENOMEM);
        }
        let created = create();
        if created.is_err() {
            self.give_back(1);
        }
        created
    }
}

/// How many objects of each kind a device has.
pub(crate) struct ObjectCounts {
    pub(crate) pds: Quota,
    pub(crate) ahs: Quota,
    pub(crate) cqs: Quota,
    pub(crate) srqs: Quota,
    pub(crate) qps: Quota,
    pub(crate) regions: Quota,
    pub(crate) windows: Quota,
}

impl ObjectCounts {
    pub(crate) fn new(limits: &DeviceLimits) -> Self {
        Self {
            pds: Quota::new(limits.objects),
            ahs: Quota::new(limits.objects),
            cqs: Quota::new(limits.objects),
            srqs: Quota::new(limits.objects),
            qps: Quota::new(limits.objects),
            regions: Quota::new(limits.objects),
            windows: Quota::new(limits.objects),
        }
    }
}
