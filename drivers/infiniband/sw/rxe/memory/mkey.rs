// SPDX-License-Identifier: GPL-2.0

//! Memory keys: what regions and windows have in common.
//!
//! A key is a random 24-bit index into the device's table, and eight bits that the consumer may
//! change. Every access holds its key's lock for reading, and revoking a key takes that lock for
//! writing. So no access is still running when a revocation returns.

mod access;
mod region;
mod window;

pub(crate) use access::Residency;
pub(super) use access::{local_range, Accessor, Mapping, RequiredAccess};

use super::{MkeyTable, Pd, PdId};
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed};
use kernel::sync::Arc;
use kernel::types::ScopeGuard;
use rdma::memory::{key_index, AccessFlags, AddressSpace, AllMemory, FastPages, Umem};
use rdma::sync::RwLock;
use rdma::verbs::mw;
use roce::{Fault, Reason};

/// The bits of a key that the consumer may change.
const CONSUMER_BITS: u32 = 0xff;

/// A region or a window.
#[pin_data]
pub(crate) struct Mkey {
    pub(crate) table: Arc<MkeyTable>,
    /// Its place in the table, which is the upper 24 bits of its keys.
    index: u32,
    role: Role,
    /// It has left the table, where another may now have its index.
    removed: Atomic<bool>,
    /// How many windows are bound to this region.
    windows: Atomic<u32>,
    #[pin]
    state: RwLock<MkeyState>,
}

/// A region or a window that has just been made.
pub(crate) struct NewKey {
    pub(crate) mkey: Arc<Mkey>,
    pub(crate) rkey: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A process's region, or a kernel consumer's DMA region.
    Region,
    /// A kernel consumer's region whose pages come and go by REG_MR and invalidation.
    FastRegion,
    Window(mw::Kind),
}

/// What a key allows at present.
struct MkeyState {
    rkey: u32,
    /// The bits in which a region's lkey differs from its rkey.
    lkey_bits: u8,
    pd: PdId,
    /// The one QP through which a type 2 window may be used.
    qp: Option<u32>,
    /// False for a window that is not bound, and a fast region that is not registered.
    is_valid: bool,
    rights: AccessFlags,
    extent: Extent,
    /// Keeps a window's region registered. It must be dropped after `extent`: releasing the
    /// memory may sleep, so the region has to be its last holder.
    binding: Option<window::Binding>,
}

/// The bytes that a key covers.
struct Extent {
    /// The address by which requests name the first byte.
    iova: u64,
    length: u64,
    /// Where the first byte is in `memory`.
    start: u64,
    memory: Pages,
}

enum Pages {
    /// An unbound window, or a key that has been removed.
    None,
    /// A process's region of no bytes.
    Empty,
    Pinned(Arc<Umem>),
    /// Memory that is paged on demand. Places in it are the process's own addresses.
    Paged(Arc<AddressSpace>),
    /// The buffers of a kernel consumer's requests, and all memory if it has a global rkey.
    Dma(Option<AllMemory>),
    Fast(FastPages),
}

impl Extent {
    const EMPTY: Self = Self::whole(0, 0, Pages::None);

    /// An extent that begins where `memory` does.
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
        if offset.checked_add(len)? > self.length {
            return None;
        }
        self.start.checked_add(offset)
    }
}

impl MkeyState {
    #[inline]
    fn lkey(&self) -> u32 {
        self.rkey ^ u32::from(self.lkey_bits)
    }

    /// Checks that a QP of `pd` may name this by `lkey`.
    #[inline]
    fn check_lkey(&self, lkey: u32, pd: PdId) -> Result<(), Fault> {
        self.check_name(lkey, self.lkey(), pd)
    }

    /// Checks that a QP of `pd` may name this by `rkey`.
    #[inline]
    fn check_rkey(&self, rkey: u32, pd: PdId) -> Result<(), Fault> {
        self.check_name(rkey, self.rkey, pd)
    }

    #[inline]
    fn check_name(&self, given: u32, expected: u32, pd: PdId) -> Result<(), Fault> {
        if given != expected {
            return Err(Fault::new(Reason::UnknownKey, given));
        }
        if self.pd != pd {
            return Err(Fault::new(Reason::ForeignKey, given));
        }
        Ok(())
    }

    /// Whether this is a type 2 window that another QP than `qpn` has bound.
    #[inline]
    fn belongs_to_another_qp(&self, qpn: u32) -> bool {
        self.qp.is_some_and(|owner| owner != qpn)
    }

    /// Takes the consumer's eight bits from `key`.
    fn rename(&mut self, key: u32) {
        self.rkey = (self.rkey & !CONSUMER_BITS) | (key & CONSUMER_BITS);
    }
}

/// Whether a number is an lkey, an rkey, both or neither.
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
        let is_lkey = key == state.lkey();
        let is_rkey = key == state.rkey;
        if is_lkey && is_rkey {
            KeyKind::Both
        } else if is_lkey {
            KeyKind::LkeyOnly
        } else if is_rkey {
            KeyKind::RkeyOnly
        } else {
            KeyKind::Unknown
        }
    }

    /// Draws a key whose index is free, and reserves that index.
    fn reserve_key(&self) -> Result<u32> {
        // At most one index in eight is in use, so this takes few tries.
        loop {
            let key = self.device.numbers.draw_key();
            match self.entries.reserve(key_index(key), GFP_KERNEL) {
                Ok(()) => return Ok(key),
                Err(EBUSY) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Mkey {
    /// Makes a key, and adds it to the table.
    fn create(pd: &Pd, role: Role, rights: AccessFlags, extent: Extent) -> Result<NewKey> {
        let rkey = pd.keys.reserve_key()?;
        let index = key_index(rkey);
        let reservation = ScopeGuard::new(|| pd.keys.entries.remove(index));
        let state = MkeyState {
            rkey,
            lkey_bits: 0,
            pd: pd.id,
            qp: None,
            is_valid: role == Role::Region,
            rights,
            extent,
            binding: None,
        };
        let mkey = pin_init!(Self {
            table: pd.keys.clone(),
            index,
            role,
            removed: Atomic::new(false),
            windows: Atomic::new(0),
            state <- RwLock::new(state),
        });
        let mkey = Arc::pin_init(mkey, GFP_KERNEL_ACCOUNT)?;
        let entries = &pd.keys.entries;
        entries.publish(index, mkey.clone(), GFP_KERNEL_ACCOUNT)?;
        reservation.dismiss();
        Ok(NewKey { mkey, rkey })
    }

    /// Finds the region or window that has the index of `key`.
    fn find(table: &MkeyTable, key: u32) -> Result<Arc<Self>, Fault> {
        let mkey = table.entries.get(key_index(key));
        mkey.ok_or(Fault::new(Reason::UnknownKey, key))
    }

    /// Ends all access and leaves the table. Fails with `EBUSY` while windows are bound. May sleep.
    pub(crate) fn remove(&self) -> Result {
        let mut state = self.state.write();
        if self.windows.load(Acquire) > 0 {
            return Err(EBUSY);
        }
        state.is_valid = false;
        let extent = core::mem::replace(&mut state.extent, Extent::EMPTY);
        let binding = state.binding.take();
        self.removed.store(true, Relaxed);
        // Releasing the memory may sleep, so it comes after the unlock.
        drop(state);
        drop(extent);
        drop(binding);
        self.table.entries.remove(self.index);
        Ok(())
    }

    /// Invalidates a fast-registration region or a type 2 window, for the QP `qpn` of `pd`.
    ///
    /// `close` closes a region's pages, in the name of the request or the message that asks for it.
    pub(super) fn invalidate(
        pd: &Pd,
        qpn: u32,
        key: u32,
        close: impl FnOnce(&mut FastPages) -> Result,
    ) -> Result<(), Fault> {
        let misuse = Fault::new(Reason::KeyState, key);
        let mkey = Self::find(&pd.keys, key)?;
        let mut state = mkey.state.write();
        state.check_rkey(key, pd.id)?;
        if state.belongs_to_another_qp(qpn) {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        if mkey.role == Role::Window(mw::Kind::Type2) {
            state.unbind();
            return Ok(());
        }
        let Pages::Fast(pages) = &mut state.extent.memory else {
            return Err(misuse);
        };
        close(pages).map_err(|_| misuse)?;
        state.is_valid = false;
        Ok(())
    }
}
