// SPDX-License-Identifier: GPL-2.0

//! The memory that a kernel consumer opens to its peers by DMA address.
//!
//! A device without DMA is given kernel addresses as DMA addresses. A consumer that registers some
//! vouches for them, as it does to any adapter, and at most until it destroys the region.

use super::{Access, AccessFlags, Permission, View};
use kernel::prelude::*;
use kernel::sync::atomic::{AtomicFlag, Relaxed};
use kernel::sync::{rcu, Arc};

/// Says whether a kernel consumer's region still exists. Clones share the answer.
#[derive(Clone)]
pub(crate) struct Lease(Arc<AtomicFlag>);

impl Lease {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(AtomicFlag::new(true), GFP_KERNEL)?))
    }

    /// Whether the region exists. If so, [`Self::revoke`] does not return while the guard is held.
    #[inline]
    pub(super) fn is_valid(&self, _: &rcu::Guard) -> bool {
        self.0.load(Relaxed)
    }

    /// Returns when no view of the region is left. Sleeps if the provider has kept the memory.
    pub(crate) fn revoke(self) {
        self.0.store(false, Relaxed);
        let has_other_holders = Arc::into_unique_or_drop(self.0).is_none();
        if has_other_holders {
            rcu::synchronize_rcu();
        }
    }
}

/// What a consumer gives away by `IB_PD_UNSAFE_GLOBAL_RKEY`: every DMA address.
pub struct AllMemory {
    lease: Lease,
    permission: Permission,
}

impl AllMemory {
    /// What a DMA region with `rights` opens to peers, if anything.
    ///
    /// The right to write locally does not count. Every domain has it, and it covers only the
    /// buffers of requests.
    pub(crate) fn granted_by(rights: AccessFlags, lease: &Lease) -> Option<Self> {
        if !rights.contains(Access::RemoteRead) {
            return None;
        }
        let permission = if rights.contains(Access::RemoteWrite) {
            Permission::ReadWrite
        } else {
            Permission::ReadOnly
        };
        Some(Self {
            lease: lease.clone(),
            permission,
        })
    }

    /// All memory by DMA address, unless the region is gone. It is writable if the consumer has
    /// let peers write.
    #[inline]
    pub fn view<'a>(&'a self, rcu: &'a rcu::Guard) -> Option<View<'a>> {
        if !self.lease.is_valid(rcu) {
            return None;
        }
        // SAFETY: The consumer lets any peer access any address in this way. It cannot take that
        // back while the guard is held.
        Some(unsafe { View::of_addresses(0..usize::MAX, self.permission) })
    }
}
