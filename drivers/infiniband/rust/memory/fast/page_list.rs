// SPDX-License-Identifier: GPL-2.0

//! The pages that a kernel consumer maps onto a fast-registration region.

use crate::sys;
use core::ops::Range;
use kernel::error::to_result;
use kernel::prelude::*;

/// The arguments of a `map_mr_sg` call.
///
/// # Invariants
///
/// The call is still running.
pub(crate) struct ScatterList {
    pub(crate) mr: *mut sys::ib_mr,
    pub(crate) list: *mut sys::scatterlist,
    pub(crate) entries: c_int,
    pub(crate) offset: *mut c_uint,
}

/// A list of pages, with room that is allocated once.
pub(super) struct PageList {
    /// Kernel addresses, each of `1 << page_shift` bytes.
    pub(super) pages: KVec<usize>,
    pub(super) page_shift: u32,
    /// The mapped bytes, counted from the start of the first page.
    pub(super) bytes: Range<usize>,
}

/// Stands in for the region in a call of `ib_sg_to_pages()`. That passes its callback nothing but
/// the region, and itself uses only the region's page size, address and length.
#[repr(C)]
struct StandIn<'a> {
    mr: sys::ib_mr,
    pages: &'a mut KVec<usize>,
}

/// The callback of `ib_sg_to_pages()`.
///
/// # Safety
///
/// `mr` must point to a [`StandIn`] that nothing else is using.
unsafe extern "C" fn add_page(mr: *mut sys::ib_mr, address: u64) -> c_int {
    // SAFETY: The stand-in starts with the region, and has the only reference to the list.
    let pages = unsafe { &mut *(*mr.cast::<StandIn<'_>>()).pages };
    match pages.push_within_capacity(address as usize) {
        Ok(()) => 0,
        Err(_) => ENOMEM.to_errno(),
    }
}

impl PageList {
    /// An empty list with room for `capacity` pages. May sleep.
    pub(super) fn with_capacity(capacity: usize) -> Result<Self> {
        Ok(Self {
            pages: KVec::with_capacity(capacity, GFP_KERNEL)?,
            page_shift: 0,
            bytes: 0..0,
        })
    }

    fn clear(&mut self) {
        self.pages.clear();
        self.bytes = 0..0;
    }

    /// Becomes a copy of `other`, or empty if there is no room.
    pub(super) fn copy_from(&mut self, other: &Self) -> Result {
        self.clear();
        for &page in &other.pages {
            self.pages.push_within_capacity(page)?;
        }
        self.page_shift = other.page_shift;
        self.bytes = other.bytes.clone();
        Ok(())
    }

    /// Takes as much of `list` as fits and has no gap, and sets the region's address and length.
    /// Returns the number of entries that it took. Works in any context.
    pub(super) fn map(&mut self, list: &ScatterList) -> Result<u32> {
        self.clear();
        // SAFETY: The region is valid by the invariant of `ScatterList`.
        let page_size = unsafe { (*list.mr).page_size };
        if !page_size.is_power_of_two() {
            return Err(EINVAL);
        }
        let mut stand_in = StandIn {
            // SAFETY: All zeroes are a valid `ib_mr`.
            mr: unsafe { core::mem::zeroed() },
            pages: &mut self.pages,
        };
        stand_in.mr.page_size = page_size;
        let mr = (&raw mut stand_in).cast();
        // SAFETY: The list is valid by its invariant, and the callback gets the stand-in.
        let mapped = unsafe {
            sys::ib_sg_to_pages(mr, list.list, list.entries, list.offset, Some(add_page))
        };
        to_result(mapped)?;

        let iova = stand_in.mr.iova;
        let length = stand_in.mr.length;
        // SAFETY: The consumer lends us its region during the call.
        unsafe {
            (*list.mr).iova = iova;
            (*list.mr).length = length;
        }
        let offset_in_page = (iova & u64::from(page_size - 1)) as usize;
        self.page_shift = page_size.trailing_zeros();
        self.bytes = offset_in_page..offset_in_page + length as usize;
        Ok(mapped as u32)
    }
}
