// SPDX-License-Identifier: GPL-2.0

//! The memory behind regions and rings.
//!
//! Each kind of region has a type that holds its memory, and lends it out as a [`View`].

mod dma;
pub(crate) mod fast;
mod paged;
mod shared;
mod umem;
mod view;

pub use dma::AllMemory;
pub(crate) use dma::Lease;
pub use fast::{Bounds, FastPages};
pub use paged::{AddressSpace, PinError, PinnedPages};
pub use shared::SharedBuffer;
pub use umem::{Umem, UserRange};
pub use view::{Permission, View};

use crate::macros::c_flags;
use crate::sys;

#[cfg(not(CONFIG_64BIT))]
compile_error!("a 64-bit kernel is needed: every page must have a kernel address");

/// The upper 24 bits of a key, which name its region. A consumer may change the other eight.
#[inline]
pub const fn key_index(key: u32) -> u32 {
    key >> 8
}

c_flags! {
    /// What may be done with a region, and how it is kept.
    AccessFlags(u32) of Access {
        LocalWrite = IB_ACCESS_LOCAL_WRITE,
        RemoteWrite = IB_ACCESS_REMOTE_WRITE,
        RemoteRead = IB_ACCESS_REMOTE_READ,
        RemoteAtomic = IB_ACCESS_REMOTE_ATOMIC,
        MwBind = IB_ACCESS_MW_BIND,
        ZeroBased = IB_ZERO_BASED,
        OnDemand = IB_ACCESS_ON_DEMAND,
        FlushGlobal = IB_ACCESS_FLUSH_GLOBAL,
        FlushPersistent = IB_ACCESS_FLUSH_PERSISTENT,
        RelaxedOrdering = IB_ACCESS_RELAXED_ORDERING,
    }
}

impl AccessFlags {
    /// Whether the core knows every flag.
    pub fn is_supported(self) -> bool {
        self.0 & !sys::IB_ACCESS_SUPPORTED == 0
    }

    /// Whether these rights let anybody change the memory.
    #[inline]
    pub fn permission(self) -> Permission {
        if self.contains_any(Access::LocalWrite | Access::RemoteWrite | Access::RemoteAtomic) {
            Permission::ReadWrite
        } else {
            Permission::ReadOnly
        }
    }
}
