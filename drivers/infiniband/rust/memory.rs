// SPDX-License-Identifier: GPL-2.0

//! The memory behind regions and rings.

mod dma;
mod paged;
mod shared;
mod umem;

pub(crate) use dma::Registration;
pub use dma::{AllMemory, DmaPages, ScatterList};
pub use paged::{AddressSpace, PinError, PinnedPages};
pub use shared::SharedBuffer;
pub use umem::{Umem, UserRange};

use crate::macros::c_flags;
use crate::span::{Source, Target};
use crate::sys;
use core::ops::Range;
use kernel::page::PAGE_SHIFT;

#[cfg(not(CONFIG_64BIT))]
compile_error!("a 64-bit kernel is needed: every page must have a kernel address");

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
}

/// A range of bytes that lies in scattered pages.
///
/// # Invariants
///
/// With `pages`, byte `i < len` is at position `first + i` of those pages, each `1 << page_shift`
/// bytes long. Without, it is at kernel address `first + i`, if that is in the direct map. The
/// bytes stay readable during `'a`, and writable if `writable`.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pages: Option<&'a [usize]>,
    page_shift: u32,
    first: usize,
    len: usize,
    writable: bool,
}

impl<'a> View<'a> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariants, with pages of the kernel's own size.
    #[inline]
    pub(crate) unsafe fn new(pages: Option<&'a [usize]>, bytes: Range<usize>, write: bool) -> Self {
        Self {
            pages,
            page_shift: PAGE_SHIFT as u32,
            first: bytes.start,
            len: bytes.len(),
            writable: write,
        }
    }

    /// The address and length of the contiguous bytes at `offset`, up to `most` of them.
    #[inline]
    fn contiguous(&self, offset: u64, most: usize) -> Option<(usize, usize)> {
        let most = most.min(self.len.checked_sub(offset as usize)?);
        let position = self.first + offset as usize;
        let Some(pages) = self.pages else {
            // SAFETY: `virt_addr_valid()` only compares its argument.
            let is_ram = |address| unsafe { sys::rs_virt_addr_valid(address) };
            let is_ram = most > 0 && is_ram(position) && is_ram(position + (most - 1));
            return is_ram.then_some((position, most));
        };
        let page_size = 1 << self.page_shift;
        let (page, following) = pages.get(position >> self.page_shift..)?.split_first()?;
        let within = position & (page_size - 1);
        let start = page + within;
        let mut len = page_size - within;
        for &next in following {
            if len >= most || next != start.wrapping_add(len) {
                break;
            }
            len += page_size;
        }
        (most > 0).then_some((start, len.min(most)))
    }

    /// Between one and `most` contiguous bytes at `offset`, to be read.
    #[inline]
    pub fn source(&self, offset: u64, most: usize) -> Option<Source<'a>> {
        let (start, len) = self.contiguous(offset, most)?;
        // SAFETY: The bytes are readable by the type invariant.
        Some(unsafe { Source::from_raw(start as *const u8, len) })
    }

    /// Between one and `most` contiguous bytes at `offset`, if they may be written.
    #[inline]
    pub fn target(&self, offset: u64, most: usize) -> Option<Target<'a>> {
        let (start, len) = self.contiguous(offset, most).filter(|_| self.writable)?;
        // SAFETY: The bytes are writable by the type invariant, and are no Rust object.
        Some(unsafe { Target::from_raw(start as *mut u8, len) })
    }
}
