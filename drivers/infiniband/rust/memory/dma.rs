// SPDX-License-Identifier: GPL-2.0

//! The memory of kernel consumers.
//!
//! A device without DMA is given kernel addresses as DMA addresses. Consumers are trusted, as by
//! any adapter, to keep what they name alive until the work that uses it has completed.

use super::View;
use crate::sys;
use core::marker::PhantomData;
use kernel::error::to_result;
use kernel::prelude::*;

/// The right to use DMA addresses as they come. Made only for a kernel consumer's DMA region.
pub struct KernelMemory(());

impl KernelMemory {
    /// # Safety
    ///
    /// A kernel consumer must be asking for a DMA region.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }

    /// All memory, by DMA address.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View {
            pages: None,
            page_shift: 0,
            first: 0,
            len: usize::MAX,
            writable: true,
        }
    }
}

/// The page list of a fast-registration region.
///
/// # Invariants
///
/// The fields describe memory that a kernel consumer mapped, as those of a [`View`] do.
pub struct DmaPages {
    pages: KVec<usize>,
    page_shift: u32,
    first: usize,
    len: usize,
}

impl DmaPages {
    /// An empty list with room for `capacity` pages. May sleep.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        let pages = KVec::with_capacity(capacity, GFP_KERNEL)?;
        Ok(Self {
            pages,
            page_shift: 0,
            first: 0,
            len: 0,
        })
    }

    /// Becomes a copy of `other`, or empty if there is no room.
    pub fn copy_from(&mut self, other: &Self) -> Result {
        self.len = 0;
        self.pages.clear();
        for &page in &other.pages {
            self.pages.push_within_capacity(page)?;
        }
        (self.page_shift, self.first, self.len) = (other.page_shift, other.first, other.len);
        Ok(())
    }

    /// The mapped bytes.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View {
            pages: Some(&self.pages),
            page_shift: self.page_shift,
            first: self.first,
            len: self.len,
            writable: true,
        }
    }
}

/// The scatter list that a consumer maps onto a fast-registration region.
///
/// # Invariants
///
/// The pointers are the arguments of a running `map_mr_sg` call.
pub struct ScatterList<'a> {
    mr: *mut sys::ib_mr,
    list: *mut sys::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
    _verb: PhantomData<&'a ()>,
}

impl ScatterList<'_> {
    /// # Safety
    ///
    /// The arguments must be those of a `map_mr_sg` call that outlasts the result.
    pub(crate) unsafe fn new(
        mr: *mut sys::ib_mr,
        list: *mut sys::scatterlist,
        entries: c_int,
        offset: *mut c_uint,
    ) -> Self {
        Self {
            mr,
            list,
            entries,
            offset,
            _verb: PhantomData,
        }
    }

    /// Fills `pages` with as much of the list as fits and has no gap. Returns the number of
    /// entries mapped. For any context.
    pub fn map(self, pages: &mut DmaPages) -> Result<u32> {
        /// `ib_sg_to_pages` passes its callback nothing but the region, and uses only its
        /// geometry, so it is given a stand-in with the list behind it.
        #[repr(C)]
        struct StandIn<'a> {
            mr: sys::ib_mr,
            pages: &'a mut KVec<usize>,
        }

        /// # Safety
        ///
        /// `mr` must point to a `StandIn` that nothing else is using.
        unsafe extern "C" fn add_page(mr: *mut sys::ib_mr, address: u64) -> c_int {
            // SAFETY: By the requirement above.
            let pages = unsafe { &mut *(*mr.cast::<StandIn<'_>>()).pages };
            pages
                .push_within_capacity(address as usize)
                .map_or(ENOMEM.to_errno(), |()| 0)
        }

        // SAFETY: The region is valid by the type invariant.
        let page_size = unsafe { (*self.mr).page_size };
        if !page_size.is_power_of_two() {
            return Err(EINVAL);
        }
        pages.len = 0;
        pages.pages.clear();
        let mut stand_in = StandIn {
            // SAFETY: All zeroes are a valid `ib_mr`.
            mr: unsafe { core::mem::zeroed() },
            pages: &mut pages.pages,
        };
        stand_in.mr.page_size = page_size;
        // SAFETY: The list is valid by the type invariant, and the callback gets the stand-in.
        let mapped = unsafe {
            sys::ib_sg_to_pages(
                (&raw mut stand_in).cast(),
                self.list,
                self.entries,
                self.offset,
                Some(add_page),
            )
        };
        to_result(mapped)?;
        let (iova, length) = (stand_in.mr.iova, stand_in.mr.length);
        // SAFETY: The consumer lends us its region during the call.
        unsafe { ((*self.mr).iova, (*self.mr).length) = (iova, length) };
        pages.page_shift = page_size.trailing_zeros();
        pages.first = (iova & u64::from(page_size - 1)) as usize;
        pages.len = length as usize;
        Ok(mapped as u32)
    }
}
