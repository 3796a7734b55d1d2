// SPDX-License-Identifier: GPL-2.0

//! Memory regions: pinned, paged on demand, DMA and fast-registration.

use super::{Accessor, Extent, Key, Memory, Need, Role};
use crate::device::Device;
use crate::limits;
use crate::pd::Pd;
use core::sync::atomic::Ordering;
use kernel::prelude::*;
use kernel::sync::{new_spinlock_irq, Arc};
use rdma::abi::*;
use rdma::memory::{AddressSpace, DmaPages, ScatterList, UserRange};
use rdma::verbs::mr::{self, Advice, Backing, Changes};
use rdma::verbs::request::Sge;
use roce::{Fault, Range, Reason, Rkey};

/// How much a prefetch pins at a time.
const PREFETCH_STEP: u32 = 256 << 10;

/// What the next registration of a fast-registration region will grant.
pub(super) struct Staged {
    pages: DmaPages,
    iova: u64,
    length: u64,
}

fn check_rights(rights: u32) -> Result {
    if rights & IB_ZERO_BASED == 0 {
        Ok(())
    } else {
        Err(EOPNOTSUPP)
    }
}

/// Pins `range`, or prepares to page it.
fn user_extent(range: &UserRange<'_>, rights: u32) -> Result<Extent> {
    let UserRange {
        start,
        length,
        iova,
        ..
    } = *range;
    if length == 0
        || start.checked_add(length).is_none()
        || iova.checked_add(length.wrapping_sub(1)).is_none()
    {
        return Err(EINVAL);
    }
    // An implicit region needs no special case: it is the range from 0 of length `u64::MAX`.
    if rights & IB_ACCESS_ON_DEMAND != 0 {
        let memory = Memory::Paged(Arc::new(AddressSpace::current()?, GFP_KERNEL_ACCOUNT)?);
        return Ok(Extent {
            iova,
            length,
            start,
            memory,
        });
    }
    let umem = range.pin(rights)?;
    if rights & IB_ACCESS_FLUSH_PERSISTENT != 0 && !umem.is_persistent() {
        return Err(EINVAL);
    }
    Ok(Extent::whole(
        iova,
        length,
        Memory::Pinned(Arc::new(umem, GFP_KERNEL_ACCOUNT)?),
    ))
}

/// Checks that memory registered earlier can bear new `rights`.
fn check_memory(memory: &Memory, rights: u32) -> Result {
    let writes = rights & (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_MW_BIND) != 0;
    match memory {
        Memory::Pinned(_) if rights & IB_ACCESS_ON_DEMAND != 0 => Err(EINVAL),
        Memory::Pinned(umem) if writes && !umem.is_writable() => Err(EACCES),
        Memory::Pinned(umem)
            if rights & IB_ACCESS_FLUSH_PERSISTENT != 0 && !umem.is_persistent() =>
        {
            Err(EINVAL)
        }
        Memory::Pinned(_) | Memory::Paged(_) => Ok(()),
        Memory::None | Memory::Kernel(_) | Memory::Fast(_) => Err(EINVAL),
    }
}

impl Key {
    fn create_fast(pd: &Pd, pages: u32) -> Result<(Arc<Self>, u32)> {
        if pages > limits::FAST_REGION_PAGES {
            return Err(EINVAL);
        }
        let list = || DmaPages::with_capacity(pages as usize);
        let staged = Staged {
            pages: list()?,
            iova: 0,
            length: 0,
        };
        let role = Role::FastRegion(KBox::pin_init(new_spinlock_irq!(staged), GFP_KERNEL)?);
        Self::create(
            pd,
            role,
            0,
            Extent::whole(0, 0, Memory::Fast(list()?)),
            false,
        )
    }

    /// Notes the bounds of the fast registration being posted, and checks its new `key`. For any
    /// context.
    pub(crate) fn stage(&self, key: u32, iova: u64, length: u64) -> Result {
        match &self.role {
            Role::FastRegion(staged) if key >> super::INDEX_SHIFT == self.index => {
                let mut staged = staged.lock();
                (staged.iova, staged.length) = (iova, length);
                Ok(())
            }
            _ => Err(EINVAL),
        }
    }

    /// Carries out a fast registration under `key`, for a QP of `pd`.
    pub(crate) fn register(pd: &Pd, key: u32, rights: u32) -> Result<(), Fault> {
        let misuse = Fault::new(Reason::KeyState, key);
        let entry = Self::find(&pd.device, key)?;
        let mut grant = entry.grant.write();
        let grant = &mut *grant;
        if grant.pd != pd.id {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        let (Role::FastRegion(staged), Memory::Fast(pages), false) =
            (&entry.role, &mut grant.extent.memory, grant.valid)
        else {
            return Err(misuse);
        };
        let staged = staged.lock();
        pages.copy_from(&staged.pages).map_err(|_| misuse)?;
        (grant.extent.iova, grant.extent.length) = (staged.iova, staged.length);
        (grant.rights, grant.valid) = (rights, true);
        grant.rename(key);
        Ok(())
    }

    fn prefetch(pd: &Pd, sge: &Sge, advice: Advice, wait: bool) -> Result {
        let accessor = Accessor {
            pd: pd.id,
            qpn: 0,
            may_sleep: true,
        };
        let need = if advice == Advice::Write {
            Need::LOCAL_WRITE
        } else {
            Need::LOCAL_READ
        };
        let range = Range {
            address: sge.address,
            rkey: Rkey(sge.key),
            len: sge.length,
        };
        let errno = |fault: Fault| match fault.reason {
            Reason::UnknownKey | Reason::InvalidKey | Reason::KeyState => ENOENT,
            Reason::ForeignKey | Reason::Forbidden => EPERM,
            Reason::WouldBlock => EAGAIN,
            _ => EFAULT,
        };
        let entry = Self::find(&pd.device, sge.key).map_err(errno)?;
        if !entry.check(accessor, range, need).map_err(errno)? {
            return Err(EINVAL);
        }
        // Present pages are ready for use as they are.
        if advice == Advice::NoFault {
            return Ok(());
        }
        let faulted = (0..range.len)
            .step_by(PREFETCH_STEP as usize)
            .try_for_each(|offset| {
                rdma::work::yield_if_due();
                let part = range.part(offset, PREFETCH_STEP.min(range.len.wrapping_sub(offset)));
                entry.open(accessor, part, need, |_| Ok(()))
            });
        faulted.or_else(|fault| if wait { Err(errno(fault)) } else { Ok(()) })
    }
}

impl mr::Operations<Device> for Key {
    fn create(pd: &Arc<Pd>, backing: Backing<'_>, rights: u32) -> Result<(Arc<Self>, u32)> {
        check_rights(rights)?;
        pd.device.census.regions.admit(|| {
            let extent = match backing {
                Backing::User(range) => user_extent(&range, rights)?,
                Backing::Kernel(memory) => Extent::whole(0, u64::MAX, Memory::Kernel(memory)),
                Backing::Fast { pages } => return Self::create_fast(pd, pages),
            };
            Self::create(pd, Role::Region, rights, extent, true)
        })
    }

    fn change(&self, changes: Changes<'_, Device>) -> Result {
        let rights = changes.access.unwrap_or_else(|| self.grant.read().rights);
        check_rights(rights)?;
        // Declared first, so that whichever memory loses is released after the lock.
        let mut other = changes
            .range
            .map(|range| user_extent(&range, rights))
            .transpose()?;
        let mut grant = self.grant.write();
        if self.windows.load(Ordering::Acquire) > 0 {
            return Err(EBUSY);
        }
        match &mut other {
            Some(extent) => core::mem::swap(&mut grant.extent, extent),
            None => check_memory(&grant.extent.memory, rights)?,
        }
        let is_paged = matches!(grant.extent.memory, Memory::Paged(_));
        grant.rights = rights | if is_paged { IB_ACCESS_ON_DEMAND } else { 0 };
        grant.pd = changes.pd.map_or(grant.pd, |pd| pd.id);
        Ok(())
    }

    fn map(&self, list: ScatterList<'_>) -> Result<u32> {
        match &self.role {
            Role::FastRegion(staged) => list.map(&mut staged.lock().pages),
            _ => Err(EINVAL),
        }
    }

    fn advise(pd: &Arc<Pd>, advice: Advice, wait: bool, ranges: &[Sge]) -> Result {
        ranges
            .iter()
            .try_for_each(|sge| Self::prefetch(pd, sge, advice, wait))
    }

    fn destroy(&self) -> Result {
        self.retire()
            .inspect(|()| self.device.census.regions.give_back(1))
    }
}
