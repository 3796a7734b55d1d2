// SPDX-License-Identifier: GPL-2.0

//! Memory regions: pinned, paged on demand, DMA and fast-registration.

use super::{Accessor, Extent, Mkey, Pages, Pd, PdId, RequiredAccess, Role};
use crate::memory::pager::Paging;
use kernel::prelude::*;
use kernel::sync::atomic::Acquire;
use kernel::sync::{new_spinlock_irq, Arc};
use rdma::memory::{Access, AccessFlags, AddressSpace, DmaPages, ScatterList, UserRange};
use rdma::verbs::mr::{Advice, Backing};
use rdma::verbs::wr::Sge;
use roce::invariant::Exact;
use roce::{Fault, Range, Reason, Rkey};

/// How much a prefetch pins at a time.
const PREFETCH_STEP: u32 = 256 << 10;

/// What the next registration of a fast-registration region will cover.
pub(super) struct Staged {
    pub(super) pages: DmaPages,
    /// The address of its first byte, and their number.
    bounds: (u64, u64),
}

fn check_rights(rights: AccessFlags) -> Result {
    let is_supported = !rights.contains(Access::ZeroBased);
    is_supported.then_some(()).ok_or(EOPNOTSUPP)
}

/// Pins `range`, or prepares to page it.
fn user_extent(range: &UserRange<'_>, rights: AccessFlags) -> Result<Extent> {
    let Some(last) = range.length.checked_sub(1) else {
        return Ok(Extent::whole(range.iova, 0, Pages::Empty));
    };
    (range.start.checked_add(range.length))
        .and(range.iova.checked_add(last))
        .ok_or(EINVAL)?;
    let mut extent = Extent::whole(range.iova, range.length, Pages::None);
    // An implicit region needs no special case: it is the range from 0 of length `u64::MAX`.
    if rights.contains(Access::OnDemand) {
        extent.memory = Pages::Paged(Arc::new(AddressSpace::current()?, GFP_KERNEL_ACCOUNT)?);
        extent.start = range.start;
    } else {
        extent.memory = Pages::Pinned(Arc::new(range.pin(rights)?, GFP_KERNEL_ACCOUNT)?);
    }
    check_memory(&extent.memory, rights).map(|()| extent)
}

/// Checks that `memory` can bear `rights`.
fn check_memory(memory: &Pages, rights: AccessFlags) -> Result {
    let writes = rights.contains_any(Access::LocalWrite | Access::MwBind);
    let persists = rights.contains(Access::FlushPersistent);
    match memory {
        Pages::Pinned(_) if rights.contains(Access::OnDemand) => Err(EINVAL),
        Pages::Pinned(umem) if writes && !umem.is_writable() => Err(EACCES),
        Pages::Pinned(umem) if persists && !umem.is_persistent() => Err(EINVAL),
        Pages::Empty | Pages::Pinned(_) | Pages::Paged(_) => Ok(()),
        Pages::None | Pages::Dma(_) | Pages::Fast(_) => Err(EINVAL),
    }
}

impl Mkey {
    fn create_fast(pd: &Pd, pages: u32) -> Result<(Arc<Self>, u32)> {
        if pages > pd.keys.device.limits.fast_region_pages {
            return Err(EINVAL);
        }
        let list = || DmaPages::with_capacity(pages as usize);
        let (pages, bounds) = (list()?, (0, 0));
        let staged = Staged { pages, bounds };
        let role = Role::FastRegion(KBox::pin_init(new_spinlock_irq!(staged), GFP_KERNEL)?);
        let extent = Extent::whole(0, 0, Pages::Fast(list()?));
        Self::create(pd, role, AccessFlags::empty(), extent)
    }

    /// Notes the bounds of the fast registration being posted, and checks its new `key`. For any
    /// context.
    pub(crate) fn stage(&self, key: u32, iova: u64, length: u64) -> Result {
        match &self.role {
            Role::FastRegion(staged) if key >> super::INDEX_SHIFT == self.index => {
                staged.lock().bounds = (iova, length);
                Ok(())
            }
            _ => Err(EINVAL),
        }
    }

    /// Carries out a fast registration under `key`, for a QP of `pd`.
    pub(crate) fn register(pd: &Pd, key: u32, rights: AccessFlags) -> Result<(), Fault> {
        let misuse = Fault::new(Reason::KeyState, key);
        let entry = Self::find(&pd.keys, key)?;
        let mut state = entry.state.write();
        let state = &mut *state;
        if state.pd != pd.id {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        let (Role::FastRegion(staged), Pages::Fast(pages), false) =
            (&entry.role, &mut state.extent.memory, state.valid)
        else {
            return Err(misuse);
        };
        let staged = staged.lock();
        pages.copy_from(&staged.pages).map_err(|_| misuse)?;
        (state.extent.iova, state.extent.length) = staged.bounds;
        (state.rights, state.valid) = (rights, true);
        state.rename(key);
        Ok(())
    }

    pub(crate) fn prefetch(pd: &Pd, sge: &Sge, advice: Advice, wait: bool) -> Result {
        let accessor = Accessor {
            pd: pd.id,
            qpn: 0,
            required: match advice {
                Advice::Write => RequiredAccess::LocalWrite(None),
                _ => RequiredAccess::LocalRead(None),
            },
            paging: Paging::Awaited,
        };
        let range = Range {
            address: sge.addr,
            rkey: Rkey(sge.lkey),
            len: sge.length,
        };
        let errno = |fault: Fault| match fault.reason {
            Reason::UnknownKey | Reason::InvalidKey | Reason::KeyState => ENOENT,
            Reason::ForeignKey | Reason::Forbidden => EPERM,
            Reason::WouldBlock => EAGAIN,
            _ => EFAULT,
        };
        let entry = Self::find(&pd.keys, sge.lkey).map_err(errno)?;
        if !entry.check(&accessor, range).map_err(errno)? {
            return Err(EINVAL);
        }
        // Present pages are ready for use as they are.
        if advice == Advice::NoFault {
            return Ok(());
        }
        let mut offsets = (0..range.len).step_by(PREFETCH_STEP as usize);
        let faulted = offsets.try_for_each(|offset| {
            rdma::work::cond_resched();
            let part = range.part(offset, PREFETCH_STEP.min(range.len.minus(offset)));
            entry.open(&accessor, part, |_| Ok(()))
        });
        faulted.or_else(|fault| if wait { Err(errno(fault)) } else { Ok(()) })
    }

    pub(crate) fn new_region(
        pd: &Pd,
        backing: Backing<'_>,
        rights: AccessFlags,
    ) -> Result<(Arc<Self>, u32)> {
        check_rights(rights)?;
        let extent = match backing {
            Backing::User(range) => user_extent(&range, rights)?,
            Backing::Dma(all) => Extent::whole(0, u64::MAX, Pages::Dma(all)),
            Backing::Fast(pages) => return Self::create_fast(pd, pages),
        };
        Self::create(pd, Role::Region, rights, extent)
    }

    /// Gives a process's new region an lkey that differs from its rkey.
    pub(crate) fn split_keys(&self) {
        // Not a low bit: tests of error paths make a wrong key by adding 1.
        self.state.write().lkey_bits = 0x80;
    }

    /// The lkey of a process's region.
    pub(crate) fn user_lkey(&self) -> Option<u32> {
        let state = self.state.read();
        match state.extent.memory {
            Pages::Empty | Pages::Pinned(_) | Pages::Paged(_) => Some(state.lkey()),
            Pages::None | Pages::Dma(_) | Pages::Fast(_) => None,
        }
    }

    pub(crate) fn change(
        &self,
        pd: Option<PdId>,
        range: Option<UserRange<'_>>,
        rights: Option<AccessFlags>,
    ) -> Result {
        let rights = rights.unwrap_or_else(|| self.state.read().rights);
        check_rights(rights)?;
        // Declared first, so that whichever memory loses is released after the lock.
        let mut other = range.map(|range| user_extent(&range, rights)).transpose()?;
        let mut state = self.state.write();
        if self.windows.load(Acquire) > 0 {
            return Err(EBUSY);
        }
        match &mut other {
            Some(extent) => core::mem::swap(&mut state.extent, extent),
            None => check_memory(&state.extent.memory, rights)?,
        }
        state.rights = match state.extent.memory {
            Pages::Paged(_) => rights | Access::OnDemand,
            _ => rights,
        };
        state.pd = pd.unwrap_or(state.pd);
        Ok(())
    }

    pub(crate) fn map_pages(&self, list: ScatterList<'_>) -> Result<u32> {
        match &self.role {
            Role::FastRegion(staged) => list.map(&mut staged.lock().pages),
            _ => Err(EINVAL),
        }
    }
}
