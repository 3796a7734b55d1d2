// SPDX-License-Identifier: GPL-2.0

//! The limits that are the same for every profile, and the counts that enforce limits.

use kernel::sync::atomic::{Atomic, Relaxed};
use rdma::sync::AccessOnce;
use roce::invariant::{holds, Exact};
use rxe_common::profile::{Excess, Profile};

pub(crate) const FAST_REGION_PAGES: u32 = 512;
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
}

/// How many objects of one kind a device has.
pub(crate) struct ObjectCount {
    /// The profile's key for their limit.
    key: &'static str,
    quota: Quota,
}

impl ObjectCount {
    fn new(key: &'static str, limit: u32) -> Self {
        Self {
            key,
            quota: Quota::new(limit),
        }
    }

    /// Counts a new object, unless there are as many as the profile allows.
    pub(crate) fn add(&self) -> Result<(), Excess> {
        if !self.quota.take(1) {
            return Err(Excess::Objects {
                key: self.key,
                limit: self.quota.limit,
            });
        }
        Ok(())
    }

    pub(crate) fn remove(&self) {
        self.quota.give_back(1);
    }
}

pub(crate) struct ObjectCounts {
    pub(crate) pds: ObjectCount,
    pub(crate) ahs: ObjectCount,
    pub(crate) cqs: ObjectCount,
    pub(crate) srqs: ObjectCount,
    pub(crate) qps: ObjectCount,
    pub(crate) regions: ObjectCount,
    pub(crate) windows: ObjectCount,
}

impl ObjectCounts {
    pub(crate) fn new(profile: &Profile) -> Self {
        Self {
            pds: ObjectCount::new("max_pd", profile.max_pd),
            ahs: ObjectCount::new("max_ah", profile.max_ah),
            cqs: ObjectCount::new("max_cq", profile.max_cq),
            srqs: ObjectCount::new("max_srq", profile.max_srq),
            qps: ObjectCount::new("max_qp", profile.max_qp),
            regions: ObjectCount::new("max_mr", profile.max_mr),
            windows: ObjectCount::new("max_mw", profile.max_mw),
        }
    }
}
