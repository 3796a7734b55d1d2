// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Unlike the other objects, these are allocated by the provider's side.

use super::request::{sges, Sge};
use super::{errno, operations, pd, Object};
use crate::device::Provider;
use crate::memory::{KernelMemory, ScatterList, UserRange};
use crate::sys;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use kernel::error::from_result;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The memory that a new region is to cover.
pub enum Backing<'a> {
    /// Part of the calling process.
    User(UserRange<'a>),
    /// Every DMA address.
    Kernel(KernelMemory),
    /// Pages that the consumer maps later.
    Fast {
        /// How many, at most.
        pages: u32,
    },
}

/// What a re-registration changes.
pub struct Changes<'a, P: Provider> {
    /// The memory.
    pub range: Option<UserRange<'a>>,
    /// The protection domain.
    pub pd: Option<&'a Arc<P::Pd>>,
    /// The `IB_ACCESS_*` rights.
    pub access: Option<u32>,
}

/// What a consumer expects of paged memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Advice {
    /// It will be read.
    Read,
    /// It will be written.
    Write,
    /// Only pages that are present matter.
    NoFault,
}

/// A provider's memory region. All but `map` may sleep.
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a region with `IB_ACCESS_*` rights, and returns it with its key.
    fn create(pd: &Arc<P::Pd>, backing: Backing<'_>, access: u32) -> Result<(Arc<Self>, u32)>;

    /// Changes a user's region, which keeps its key. On failure it is as it was.
    fn change(&self, changes: Changes<'_, P>) -> Result;

    /// Prepares the next fast registration, and returns the number of entries mapped. For any
    /// context.
    fn map(&self, list: ScatterList<'_>) -> Result<u32>;

    /// Prefetches `ranges` of paged regions. With `wait`, failure to do so is an error.
    fn advise(pd: &Arc<P::Pd>, advice: Advice, wait: bool, ranges: &[Sge]) -> Result;

    /// Ends all access to the memory and releases it. On failure the region lives on.
    fn destroy(&self) -> Result;
}

type Mr<P> = Object<sys::ib_mr, Arc<<P as Provider>::Mr>>;

/// # Safety
///
/// `mr` must be a created region of `P` during `'a`.
pub(super) unsafe fn data<'a, P: Provider>(mr: *mut sys::ib_mr) -> &'a Arc<P::Mr> {
    // SAFETY: By the requirement above.
    unsafe { Mr::<P>::get(mr) }
}

/// # Safety
///
/// `pd` must be a live domain of `P`.
unsafe fn create<P: Provider>(
    pd: *mut sys::ib_pd,
    backing: Backing<'_>,
    access: c_int,
) -> *mut sys::ib_mr {
    let allocate = || {
        let memory = KBox::new(MaybeUninit::<Mr<P>>::zeroed(), GFP_KERNEL_ACCOUNT)?;
        // SAFETY: By the requirement above.
        let (data, key) = P::Mr::create(unsafe { pd::data::<P>(pd) }, backing, access as u32)?;
        let mr = KBox::into_raw(memory).cast::<sys::ib_mr>();
        // SAFETY: The allocation is ours, and is a whole `Mr`. The core sets the other fields.
        unsafe {
            ((*mr).lkey, (*mr).rkey) = (key, key);
            Mr::<P>::fill(mr, data);
        }
        Ok(mr)
    };
    allocate().unwrap_or_else(Error::to_ptr)
}

operations! {
    fn create_user<P>(pd: *mut sys::ib_pd, start: u64, length: u64, iova: u64, access: c_int, dma_handle: *mut sys::ib_dmah, _user: *mut sys::ib_udata) -> *mut sys::ib_mr {
        if !dma_handle.is_null() {
            return EOPNOTSUPP.to_ptr();
        }
        // SAFETY: The domain is the argument of this call, and holds its device.
        unsafe { create::<P>(pd, Backing::User(UserRange::new((*pd).device, start, length, iova)), access) }
    }

    fn create_dma<P>(pd: *mut sys::ib_pd, access: c_int) -> *mut sys::ib_mr {
        // SAFETY: The domain is the argument of this call, which user space cannot make.
        unsafe { create::<P>(pd, Backing::Kernel(KernelMemory::new()), access) }
    }

    fn create_fast<P>(pd: *mut sys::ib_pd, kind: sys::ib_mr_type, pages: u32) -> *mut sys::ib_mr {
        if kind != sys::IB_MR_TYPE_MEM_REG {
            return EINVAL.to_ptr();
        }
        // SAFETY: The domain is the argument of this call.
        unsafe { create::<P>(pd, Backing::Fast { pages }, 0) }
    }

    fn change<P>(mr: *mut sys::ib_mr, mask: c_int, start: u64, length: u64, iova: u64, access: c_int, pd: *mut sys::ib_pd, _user: *mut sys::ib_udata) -> *mut sys::ib_mr {
        let asked = |flag| mask as u32 & flag != 0;
        // SAFETY: These are the arguments of this call, and the region holds its device.
        let (data, range, pd) = unsafe { (data::<P>(mr), UserRange::new((*mr).device, start, length, iova), pd::data::<P>(pd)) };
        let changes = Changes {
            range: asked(sys::IB_MR_REREG_TRANS).then_some(range),
            pd: asked(sys::IB_MR_REREG_PD).then_some(pd),
            access: asked(sys::IB_MR_REREG_ACCESS).then_some(access as u32),
        };
        // Null tells the core that the region was changed in place.
        data.change(changes).map_or_else(Error::to_ptr, |()| null_mut())
    }

    fn map<P>(mr: *mut sys::ib_mr, list: *mut sys::scatterlist, entries: c_int, offset: *mut c_uint) -> c_int {
        // SAFETY: These are the arguments of this call.
        from_result(|| Ok(unsafe { data::<P>(mr).map(ScatterList::new(mr, list, entries, offset)) }? as c_int))
    }

    fn advise<P>(pd: *mut sys::ib_pd, advice: sys::ib_uverbs_advise_mr_advice, flags: u32, list: *mut sys::ib_sge, count: u32, _command: *mut sys::uverbs_attr_bundle) -> c_int {
        errno(|| {
            let advice = match advice {
                sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Advice::Read,
                sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Advice::Write,
                sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Advice::NoFault,
                _ => return Err(EOPNOTSUPP),
            };
            // SAFETY: These are the arguments of this call.
            let (pd, ranges) = unsafe { (pd::data::<P>(pd), sges(list, count as c_int)?) };
            P::Mr::advise(pd, advice, flags & sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0, ranges)
        })
    }

    fn destroy<P>(mr: *mut sys::ib_mr, _user: *mut sys::ib_udata) -> c_int {
        errno(|| {
            // SAFETY: The region is the argument of this call.
            unsafe { data::<P>(mr) }.destroy()?;
            // SAFETY: This is the last use of the region, which `create` boxed. The core has
            // already taken it out of its own lists.
            unsafe {
                drop(Mr::<P>::take(mr));
                drop(KBox::from_raw(mr.cast::<MaybeUninit<Mr<P>>>()));
            }
            Ok(())
        })
    }
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.reg_user_mr = Some(create_user::<P>);
    ops.get_dma_mr = Some(create_dma::<P>);
    ops.alloc_mr = Some(create_fast::<P>);
    ops.rereg_user_mr = Some(change::<P>);
    ops.map_mr_sg = Some(map::<P>);
    ops.advise_mr = Some(advise::<P>);
    ops.dereg_mr = Some(destroy::<P>);
}
