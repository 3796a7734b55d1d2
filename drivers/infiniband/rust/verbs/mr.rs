// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Unlike the other objects, these are allocated here and not by the core.

use super::wr::{scatter_list, Sge};
use super::{errno, pd::Pd, provider::Device, Object, Provider, Vtable};
use crate::memory::fast::{FastRegion, ListedRegion, ScatterList};
use crate::memory::{key_index, AccessFlags, AllMemory, FastPages, Lease, UserRange};
use crate::sys::{self, ib_mr, ib_pd, ib_udata};
use crate::{compat, invariant, macros::c_enum};
use core::mem::MaybeUninit;
use kernel::error::{from_result, VTABLE_DEFAULT_ERROR};
use kernel::{prelude::*, sync::Arc};

/// The memory that a new region is to cover.
pub enum Backing<'a> {
    /// Part of the calling process.
    User(UserRange<'a>),
    /// The [`super::Buffers`] of a kernel consumer's requests, and what it opens to peers.
    Dma(Option<AllMemory>),
    /// The pages that a kernel consumer registers later, by requests.
    Fast(FastPages),
}

/// A new memory region.
pub struct Created<T> {
    /// The provider's region.
    pub mr: Arc<T>,
    /// Its remote key. No other region of the device may have the same [`key_index`].
    pub rkey: u32,
    /// Its local key, with the same index. For a kernel consumer, `rkey` serves as both.
    pub lkey: u32,
}

/// What a re-registration changes.
pub struct Changes<'a, P: Provider> {
    /// The memory.
    pub range: Option<UserRange<'a>>,
    /// The protection domain.
    pub pd: Option<&'a Arc<P::Pd>>,
    /// The rights.
    pub access: Option<AccessFlags>,
}

c_enum! {
    /// What a consumer expects to do with paged memory.
    Advice {
        Read = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH,
        Write = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE,
        NoFault = IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT,
    }
}

/// What a consumer expects of a prefetch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefetch {
    /// The pages are there when the verb returns, or else it fails.
    Required,
    /// It is only a hint.
    BestEffort,
}

/// A provider's memory region. All operations may sleep.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a region.
    fn create(pd: &Arc<P::Pd>, memory: Backing<'_>, rights: AccessFlags) -> Result<Created<Self>>;

    /// Changes a process's region, which keeps its keys. On failure it is as it was.
    fn reregister(&self, _changes: Changes<'_, P>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Prefetches ranges of regions that are paged on demand.
    fn advise(_pd: &Arc<P::Pd>, _advice: Advice, _prefetch: Prefetch, _ranges: &[Sge]) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Ends all access to the memory and releases it. On failure the region lives on.
    fn destroy(&self) -> Result;
}

pub(super) struct Data<P: Provider> {
    provider: Arc<P::Mr>,
    /// Only a kernel consumer's region has one.
    lease: Option<Lease>,
    /// Only a fast-registration region has this.
    pub(super) fast: Option<ListedRegion>,
}

pub(super) type Mr<P> = Object<ib_mr, Data<P>>;

/// The memory for an `ib_mr`. It is allocated first, so that nothing can fail once the provider has
/// made its region.
struct Place<P: Provider>(KBox<MaybeUninit<Mr<P>>>);

impl<P: Provider> Place<P> {
    fn new() -> Result<Self> {
        Ok(Self(KBox::new(MaybeUninit::zeroed(), GFP_KERNEL_ACCOUNT)?))
    }

    /// Makes the region that the core gets, and later passes to `dereg_mr`.
    fn fill(self, data: Data<P>, lkey: u32, rkey: u32) -> *mut ib_mr {
        let mr = KBox::into_raw(self.0).cast::<ib_mr>();
        // SAFETY: The allocation is ours, and is a whole `Mr`. The core sets the other fields.
        unsafe {
            (*mr).lkey = lkey;
            (*mr).rkey = rkey;
            Mr::<P>::fill(mr, data);
        }
        mr
    }
}

/// Runs the body of an operation that returns a region or an error pointer.
fn mr_or_error(operation: impl FnOnce() -> Result<*mut ib_mr>) -> *mut ib_mr {
    operation().unwrap_or_else(Error::to_ptr)
}

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn reg_user_mr(
        pd: *mut ib_pd,
        start: u64,
        length: u64,
        iova: u64,
        access: c_int,
        dma_handle: *mut compat::ib_dmah,
        _: *mut ib_udata,
    ) -> *mut ib_mr {
        if !dma_handle.is_null() {
            return EOPNOTSUPP.to_ptr();
        }
        let range = UserRange {
            start,
            length,
            iova,
            // SAFETY: The domain holds its device, and `Opaque` is transparent.
            device: unsafe { &*(*pd).device.cast() },
        };
        // SAFETY: The command holds the domain.
        let pd = unsafe { Pd::<P>::get(pd) };
        mr_or_error(|| {
            let place = Place::<P>::new()?;
            let created = P::Mr::create(pd, Backing::User(range), (access as u32).into())?;
            let data = Data {
                provider: created.mr,
                lease: None,
                fast: None,
            };
            Ok(place.fill(data, created.lkey, created.rkey))
        })
    }

    unsafe extern "C" fn get_dma_mr(pd: *mut ib_pd, access: c_int) -> *mut ib_mr {
        // SAFETY: `ib_alloc_pd()` asks for the region once it has created the domain.
        let pd = unsafe { Pd::<P>::get(pd) };
        let rights = AccessFlags::from(access as u32);
        mr_or_error(|| {
            let place = Place::<P>::new()?;
            let lease = Lease::new()?;
            let memory = Backing::Dma(AllMemory::granted_by(rights, &lease));
            let created = P::Mr::create(pd, memory, rights)?;
            let data = Data {
                provider: created.mr,
                lease: Some(lease),
                fast: None,
            };
            Ok(place.fill(data, created.rkey, created.rkey))
        })
    }

    unsafe extern "C" fn alloc_mr(
        pd: *mut ib_pd,
        kind: sys::ib_mr_type,
        max_pages: u32,
    ) -> *mut ib_mr {
        // SAFETY: The domain holds its device, whose attributes are set at registration.
        let page_limit = unsafe { (*(*pd).device).attrs.max_fast_reg_page_list_len };
        if kind != sys::IB_MR_TYPE_MEM_REG || max_pages > page_limit {
            return EINVAL.to_ptr();
        }
        // SAFETY: The domain holds its device.
        let device = unsafe { Device::<P>::get((*pd).device) };
        // SAFETY: A domain's key does not change while the domain is in use.
        let dma_lkey = unsafe { (*pd).local_dma_lkey };
        // SAFETY: The consumer keeps the domain for as long as the region.
        let pd = unsafe { Pd::<P>::get(pd) };
        mr_or_error(|| {
            let place = Place::<P>::new()?;
            let lease = Lease::new()?;
            let region = FastRegion::new(max_pages)?;
            let pages = FastPages::new(region.clone(), max_pages, lease.clone())?;
            let created = P::Mr::create(pd, Backing::Fast(pages), AccessFlags::empty())?;
            let listed = if key_index(created.rkey) == key_index(dma_lkey) {
                // Addresses within this region would pass for DMA addresses.
                invariant::broken();
                Err(EINVAL)
            } else {
                device.fast_regions.list(created.rkey, region)
            };
            let listed = match listed {
                Ok(listed) => listed,
                Err(error) => {
                    created.mr.destroy()?;
                    return Err(error);
                }
            };
            let data = Data {
                provider: created.mr,
                lease: Some(lease),
                fast: Some(listed),
            };
            Ok(place.fill(data, created.rkey, created.rkey))
        })
    }

    unsafe extern "C" fn rereg_user_mr(
        mr: *mut ib_mr,
        mask: c_int,
        start: u64,
        length: u64,
        iova: u64,
        access: c_int,
        pd: *mut ib_pd,
        _: *mut ib_udata,
    ) -> *mut ib_mr {
        // SAFETY: The region is filled.
        let data = unsafe { Mr::<P>::get(mr) };
        // SAFETY: `pd` is the region's domain, or the new one if that is to change.
        let pd = unsafe { Pd::<P>::get(pd) };
        let range = UserRange {
            start,
            length,
            iova,
            // SAFETY: The region holds its device, and `Opaque` is transparent.
            device: unsafe { &*(*mr).device.cast() },
        };
        let is_in_mask = |flag| mask as u32 & flag != 0;
        let changes = Changes {
            range: is_in_mask(sys::IB_MR_REREG_TRANS).then_some(range),
            pd: is_in_mask(sys::IB_MR_REREG_PD).then_some(pd),
            access: is_in_mask(sys::IB_MR_REREG_ACCESS).then_some((access as u32).into()),
        };
        match data.provider.reregister(changes) {
            // Null tells the core that the region was changed in place.
            Ok(()) => core::ptr::null_mut(),
            Err(error) => error.to_ptr(),
        }
    }

    unsafe extern "C" fn map_mr_sg(
        mr: *mut ib_mr,
        list: *mut sys::scatterlist,
        entries: c_int,
        offset: *mut c_uint,
    ) -> c_int {
        // SAFETY: The region is filled.
        let data = unsafe { Mr::<P>::get(mr) };
        // INVARIANT: The list does not outlast this call.
        let list = ScatterList {
            mr,
            list,
            entries,
            offset,
        };
        from_result(|| {
            let fast = data.fast.as_ref().ok_or(EINVAL)?;
            Ok(fast.region.map(&list)? as c_int)
        })
    }

    unsafe extern "C" fn advise_mr(
        pd: *mut ib_pd,
        advice: sys::ib_uverbs_advise_mr_advice,
        flags: u32,
        list: *mut Sge,
        count: u32,
        _: *mut sys::uverbs_attr_bundle,
    ) -> c_int {
        let prefetch = if flags & sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0 {
            Prefetch::Required
        } else {
            Prefetch::BestEffort
        };
        // SAFETY: The command holds the domain.
        let pd = unsafe { Pd::<P>::get(pd) };
        errno(|| {
            let advice = advice.try_into()?;
            // SAFETY: The command holds the core's own copy of the list.
            let ranges = unsafe { scatter_list(list, count as c_int) }?;
            P::Mr::advise(pd, advice, prefetch, ranges)
        })
    }

    unsafe extern "C" fn dereg_mr(mr: *mut ib_mr, _: *mut ib_udata) -> c_int {
        errno(|| {
            // SAFETY: The region is filled, and stays so if this fails.
            unsafe { Mr::<P>::get(mr) }.provider.destroy()?;
            // SAFETY: The core has taken the region out of its lists, and leaves the rest to us.
            let data = unsafe { Mr::<P>::take(mr) };
            // SAFETY: It is the box of a `Place`.
            drop(unsafe { KBox::from_raw(mr.cast::<MaybeUninit<Mr<P>>>()) });
            drop(data.fast);
            drop(data.provider);
            if let Some(lease) = data.lease {
                lease.revoke();
            }
            Ok(())
        })
    }

    pub(super) fn install_mr(ops: &mut sys::ib_device_ops) {
        compat::set_reg_user_mr::<Self>(ops);
        ops.get_dma_mr = Some(Self::get_dma_mr);
        ops.alloc_mr = Some(Self::alloc_mr);
        ops.rereg_user_mr = P::Mr::HAS_REREGISTER.then_some(Self::rereg_user_mr);
        ops.map_mr_sg = Some(Self::map_mr_sg);
        ops.advise_mr = P::Mr::HAS_ADVISE.then_some(Self::advise_mr);
        ops.dereg_mr = Some(Self::dereg_mr);
    }
}

impl<P: Provider> compat::UserRegions for Vtable<P> {
    const REGISTER: compat::RegUserMr = Self::reg_user_mr;
}
