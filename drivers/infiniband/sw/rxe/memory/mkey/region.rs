// SPDX-License-Identifier: GPL-2.0

//! Memory regions: pinned, paged on demand, DMA and fast-registration.

use super::{Accessor, Extent, Mkey, NewKey, Pages, Pd, PdId, RequiredAccess, Residency, Role};
use crate::memory::pager::Paging;
use kernel::prelude::*;
use kernel::sync::atomic::Acquire;
use kernel::sync::Arc;
use rdma::memory::{Access, AccessFlags, AddressSpace, UserRange};
use rdma::verbs::mr::{Advice, Backing, Prefetch};
use rdma::verbs::wr::Sge;
use roce::invariant::Exact;
use roce::{Fault, Range, Reason, Rkey};

/// How much a prefetch pins at a time.
const PREFETCH_STEP: u32 = 256 << 10;

/// Refuses the flags that only a window may have.
fn check_rights(rights: AccessFlags) -> Result {
    if rights.contains(Access::ZeroBased) {
        return Err(EOPNOTSUPP);
    }
    Ok(())
}

/// Pins `range`, or prepares to page it.
fn user_extent(range: &UserRange<'_>, rights: AccessFlags) -> Result<Extent> {
    let Some(last_offset) = range.length.checked_sub(1) else {
        return Ok(Extent::whole(range.iova, 0, Pages::Empty));
    };
    let wraps_around = range.start.checked_add(range.length).is_none()
        || range.iova.checked_add(last_offset).is_none();
    if wraps_around {
        return Err(EINVAL);
    }
    let mut extent = Extent::whole(range.iova, range.length, Pages::None);
    // An implicit region needs no special case: it is the range from 0 of length `u64::MAX`.
    if rights.contains(Access::OnDemand) {
        extent.memory = Pages::Paged(Arc::new(AddressSpace::current()?, GFP_KERNEL_ACCOUNT)?);
        extent.start = range.start;
    } else {
        extent.memory = Pages::Pinned(Arc::new(range.pin(rights)?, GFP_KERNEL_ACCOUNT)?);
    }
    check_memory(&extent.memory, rights)?;
    Ok(extent)
}

/// Checks that `memory` is a process's, and is fit for `rights`.
fn check_memory(memory: &Pages, rights: AccessFlags) -> Result {
    let must_be_writable = rights.contains_any(Access::LocalWrite | Access::MwBind);
    let must_be_persistent = rights.contains(Access::FlushPersistent);
    match memory {
        Pages::Pinned(_) if rights.contains(Access::OnDemand) => Err(EINVAL),
        Pages::Pinned(umem) if must_be_writable && !umem.is_writable() => Err(EACCES),
        Pages::Pinned(umem) if must_be_persistent && !umem.is_persistent() => Err(EINVAL),
        Pages::Empty | Pages::Pinned(_) | Pages::Paged(_) => Ok(()),
        Pages::None | Pages::Dma(_) | Pages::Fast(_) => Err(EINVAL),
    }
}

/// What `ibv_advise_mr` returns for a failed access.
fn prefetch_error(fault: Fault) -> Error {
    match fault.reason {
        Reason::UnknownKey | Reason::InvalidKey | Reason::KeyState => ENOENT,
        Reason::ForeignKey | Reason::Forbidden => EPERM,
        Reason::WouldBlock => EAGAIN,
        _ => EFAULT,
    }
}

impl Mkey {
    pub(crate) fn new_region(pd: &Pd, backing: Backing<'_>, rights: AccessFlags) -> Result<NewKey> {
        check_rights(rights)?;
        match backing {
            Backing::User(range) => {
                Self::create(pd, Role::Region, rights, user_extent(&range, rights)?)
            }
            Backing::Dma(all_memory) => {
                let extent = Extent::whole(0, u64::MAX, Pages::Dma(all_memory));
                Self::create(pd, Role::Region, rights, extent)
            }
            Backing::Fast(pages) => {
                let extent = Extent::whole(0, 0, Pages::Fast(pages));
                Self::create(pd, Role::FastRegion, rights, extent)
            }
        }
    }

    /// Carries out a REG_MR request with the new `key`, for a QP of `pd`.
    pub(crate) fn register(pd: &Pd, key: u32, rights: AccessFlags) -> Result<(), Fault> {
        let misuse = Fault::new(Reason::KeyState, key);
        let mkey = Self::find(&pd.keys, key)?;
        let mut state = mkey.state.write();
        if state.pd != pd.id {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        // A region must be invalidated before it is registered again.
        if state.is_valid {
            return Err(misuse);
        }
        let Pages::Fast(pages) = &mut state.extent.memory else {
            return Err(misuse);
        };
        let bounds = pages.register().map_err(|_| misuse)?;
        state.extent.iova = bounds.iova;
        state.extent.length = bounds.length;
        state.rights = rights;
        state.is_valid = true;
        state.rename(key);
        Ok(())
    }

    /// Faults in the pages of `sge`, whose region must be paged on demand.
    pub(crate) fn prefetch(pd: &Pd, sge: &Sge, advice: Advice, prefetch: Prefetch) -> Result {
        let accessor = Accessor {
            pd: pd.id,
            // Only a window looks at the QP's number, and no window has an lkey.
            qpn: 0,
            required: match advice {
                Advice::Write => RequiredAccess::LocalWrite(None),
                Advice::Read | Advice::NoFault => RequiredAccess::LocalRead(None),
            },
            paging: Paging::Awaited,
        };
        let range = Range {
            address: sge.addr,
            rkey: Rkey(sge.lkey),
            len: sge.length,
        };
        let mkey = Self::find(&pd.keys, sge.lkey).map_err(prefetch_error)?;
        if mkey.check(&accessor, range).map_err(prefetch_error)? != Residency::OnDemand {
            return Err(EINVAL);
        }
        // There is no page table to fill, so pages that are present need nothing.
        if advice == Advice::NoFault {
            return Ok(());
        }
        for offset in (0..range.len).step_by(PREFETCH_STEP as usize) {
            rdma::work::cond_resched();
            let part = range.part(offset, PREFETCH_STEP.min(range.len.minus(offset)));
            // Opening the range faults its pages in.
            if let Err(fault) = mkey.open(&accessor, part, |_| Ok(())) {
                return match prefetch {
                    Prefetch::Required => Err(prefetch_error(fault)),
                    Prefetch::BestEffort => Ok(()),
                };
            }
        }
        Ok(())
    }

    /// Gives a process's new region an lkey that differs from its rkey.
    pub(crate) fn split_keys(&self) {
        // They differ in a high bit, because tests of error paths make a wrong key by adding 1.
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

    /// Re-registers a process's region. Fails with `EBUSY` while windows are bound to it.
    pub(crate) fn change(
        &self,
        pd: Option<PdId>,
        range: Option<UserRange<'_>>,
        rights: Option<AccessFlags>,
    ) -> Result {
        let rights = rights.unwrap_or_else(|| self.state.read().rights);
        check_rights(rights)?;
        // This ends up holding the old memory, or the new if the change fails. Releasing that may
        // sleep, so it is declared before the guard, and is therefore dropped after it.
        let mut other_extent = match range {
            Some(range) => Some(user_extent(&range, rights)?),
            None => None,
        };
        let mut state = self.state.write();
        if self.windows.load(Acquire) > 0 {
            return Err(EBUSY);
        }
        match &mut other_extent {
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
}
