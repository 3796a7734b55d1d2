// SPDX-License-Identifier: GPL-2.0

//! Memory keys: what regions and windows have in common.
//!
//! A key is a random 24-bit index into the device's table, and eight bits that the consumer may
//! change. Every access holds its key's lock for reading, so whoever has taken it for writing to
//! revoke it knows that none is still running. Accesses that come later wait for the writer.

mod access;
mod region;
mod window;

pub(super) use access::{local_range, Accessor, Mapping, RequiredAccess};

use super::{MkeyTable, Pd, PdId};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed};
use kernel::sync::{Arc, SpinLockIrq};
use rdma::memory::{AccessFlags, AddressSpace, AllMemory, DmaPages, Umem};
use rdma::sync::RwLock;
use rdma::verbs::mw;
use roce::{Fault, Reason};

const INDEX_SHIFT: u32 = 8;

/// A region or a window.
#[pin_data]
pub(crate) struct Mkey {
    pub(crate) table: Arc<MkeyTable>,
    index: u32,
    role: Role,
    /// It has left the table, where another may now have its index.
    removed: Atomic<bool>,
    /// The windows bound to this region.
    windows: Atomic<u32>,
    #[pin]
    state: RwLock<MkeyState>,
}

enum Role {
    /// A user's region, or a kernel consumer's DMA region.
    Region,
    FastRegion(Pin<KBox<SpinLockIrq<region::Staged>>>),
    Window(mw::Kind),
}

/// What a key allows at present.
struct MkeyState {
    key: u32,
    /// The bits in which a region's lkey differs from `key`.
    lkey_bits: u8,
    pd: PdId,
    /// The one QP through which a type 2 window may be used.
    qp: Option<u32>,
    valid: bool,
    rights: AccessFlags,
    extent: Extent,
    /// Keeps a window's region registered. Dropped after `extent`, so that the region lets go of
    /// the memory last, where it may sleep.
    binding: Option<window::Binding>,
}

/// The `length` bytes that are named from `iova` on, and lie in `memory` from `start` on.
struct Extent {
    iova: u64,
    length: u64,
    start: u64,
    memory: Pages,
}

enum Pages {
    None,
    /// A process's region of no bytes.
    Empty,
    Pinned(Arc<Umem>),
    Paged(Arc<AddressSpace>),
    Dma(Option<AllMemory>),
    Fast(DmaPages),
}

impl Extent {
    const EMPTY: Self = Self::whole(0, 0, Pages::None);

    const fn whole(iova: u64, length: u64, memory: Pages) -> Self {
        Self {
            iova,
            length,
            start: 0,
            memory,
        }
    }

    /// Where in `memory` the `len` bytes at `address` start, if they are all inside.
    #[inline]
    fn locate(&self, address: u64, len: u64) -> Option<u64> {
        let offset = address.checked_sub(self.iova)?;
        (offset.checked_add(len)? <= self.length).then(|| self.start.checked_add(offset))?
    }
}

impl MkeyState {
    #[inline]
    fn lkey(&self) -> u32 {
        self.key ^ u32::from(self.lkey_bits)
    }

    /// Checks that this is what the rkey or lkey `key` names, for a QP of `pd`.
    #[inline]
    fn identify(&self, key: u32, is_rkey: bool, pd: PdId) -> Result<(), Fault> {
        if key != if is_rkey { self.key } else { self.lkey() } {
            Err(Fault::new(Reason::UnknownKey, key))
        } else if self.pd != pd {
            Err(Fault::new(Reason::ForeignKey, key))
        } else {
            Ok(())
        }
    }

    /// Takes the consumer's eight bits from `key`.
    fn rename(&mut self, key: u32) {
        self.key = (self.key & !0xff) | (key & 0xff);
    }
}

/// What a number is as a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Unknown,
    LkeyOnly,
    RkeyOnly,
    Both,
}

impl MkeyTable {
    pub(crate) fn kind_of(&self, key: u32) -> KeyKind {
        let Ok(entry) = Mkey::find(self, key) else {
            return KeyKind::Unknown;
        };
        let state = entry.state.read();
        match (key == state.lkey(), key == state.key) {
            (false, false) => KeyKind::Unknown,
            (true, false) => KeyKind::LkeyOnly,
            (false, true) => KeyKind::RkeyOnly,
            (true, true) => KeyKind::Both,
        }
    }
}

impl Mkey {
    /// Publishes a new key, and returns it with its value.
    fn create(
        pd: &Pd,
        role: Role,
        rights: AccessFlags,
        extent: Extent,
    ) -> Result<(Arc<Self>, u32)> {
        let keys = &pd.keys.entries;
        let key = loop {
            let key = pd.keys.device.numbers.draw_key();
            match keys.reserve(key >> INDEX_SHIFT, GFP_KERNEL) {
                // At most one index in eight is in use.
                Err(error) if error == EBUSY => {}
                reserved => break reserved.map(|()| key)?,
            }
        };
        let index = key >> INDEX_SHIFT;
        let state = MkeyState {
            key,
            lkey_bits: 0,
            pd: pd.id,
            qp: None,
            valid: matches!(role, Role::Region),
            rights,
            extent,
            binding: None,
        };
        let entry = pin_init!(Self {
            table: pd.keys.clone(),
            index,
            role,
            removed: Atomic::new(false),
            windows: Atomic::new(0),
            state <- RwLock::new(state),
        });
        let publish = |it: &Arc<Self>| keys.publish(index, it.clone(), GFP_KERNEL_ACCOUNT);
        Arc::pin_init(entry, GFP_KERNEL_ACCOUNT)
            .and_then(|entry| publish(&entry).map(|()| (entry, key)))
            .inspect_err(|_| keys.remove(index))
    }

    /// Finds the region or window that `key` may name.
    fn find(table: &MkeyTable, key: u32) -> Result<Arc<Self>, Fault> {
        (table.entries.get(key >> INDEX_SHIFT)).ok_or(Fault::new(Reason::UnknownKey, key))
    }

    /// Ends all access and leaves the table, unless windows are bound. May sleep.
    pub(crate) fn remove(&self) -> Result {
        let mut state = self.state.write();
        if self.windows.load(Acquire) > 0 {
            return Err(EBUSY);
        }
        state.valid = false;
        let extent = core::mem::replace(&mut state.extent, Extent::EMPTY);
        let binding = state.binding.take();
        self.removed.store(true, Relaxed);
        drop((state, extent, binding));
        if let Role::FastRegion(staged) = &self.role {
            // Pages that are kept make deregistration wait for a grace period.
            staged.lock().pages.clear();
        }
        self.table.entries.remove(self.index);
        Ok(())
    }

    /// Invalidates a fast-registration region or a type 2 window, for the QP `qpn` of `pd`.
    pub(crate) fn invalidate(pd: &Pd, qpn: u32, key: u32) -> Result<(), Fault> {
        let entry = Self::find(&pd.keys, key)?;
        let mut state = entry.state.write();
        state.identify(key, true, pd.id)?;
        if state.qp.is_some_and(|owner| owner != qpn) {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        match entry.role {
            Role::FastRegion(_) => state.valid = false,
            Role::Window(mw::Kind::Type2) => state.unbind(),
            Role::Region | Role::Window(mw::Kind::Type1) => {
                return Err(Fault::new(Reason::KeyState, key))
            }
        }
        Ok(())
    }
}
