// SPDX-License-Identifier: GPL-2.0

//! The memory behind regions and rings.

mod dma;
mod paged;
mod shared;
mod umem;

pub use dma::{DmaPages, KernelMemory, ScatterList};
pub use paged::{AddressSpace, PinnedPages};
pub use shared::{SharedBuffer, Vma};
pub use umem::{Umem, UserRange};

use crate::span::{Source, Target};

#[cfg(not(CONFIG_64BIT))]
compile_error!("a 64-bit kernel is needed: every page must have a kernel address");

/// Whether `address` is in the direct map, as every DMA address of a device without DMA is.
fn is_memory(address: usize) -> bool {
    // SAFETY: Any address may be asked about.
    unsafe { crate::sys::rs_virt_addr_valid(address) }
}

/// A range of bytes that lies in scattered pages.
///
/// # Invariants
///
/// With `pages`, byte `i < len` is at position `first + i` of those pages, each `1 << page_shift`
/// bytes long. Without, offsets are kernel addresses that a kernel consumer vouches for. The bytes
/// stay readable during `'a`, and writable if `writable`.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pages: Option<&'a [usize]>,
    page_shift: u32,
    first: usize,
    len: usize,
    writable: bool,
}

impl<'a> View<'a> {
    /// The address and length of the longest contiguous run at `offset`, up to `most` bytes.
    #[inline]
    fn run(&self, offset: u64, most: usize) -> Option<(usize, usize)> {
        let offset = offset as usize;
        let most = most.min(self.len.checked_sub(offset)?);
        let Some(pages) = self.pages else {
            let is_memory = most > 0 && is_memory(offset) && is_memory(offset + (most - 1));
            return is_memory.then_some((offset, most));
        };
        let page_size = 1 << self.page_shift;
        let position = self.first + offset;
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
        let (start, len) = self.run(offset, most)?;
        // SAFETY: The run is readable by the type invariant.
        Some(unsafe { Source::from_raw(start as *const u8, len) })
    }

    /// Between one and `most` contiguous bytes at `offset`, if they may be written.
    #[inline]
    pub fn target(&self, offset: u64, most: usize) -> Option<Target<'a>> {
        let (start, len) = self.run(offset, most).filter(|_| self.writable)?;
        // SAFETY: The run is writable by the type invariant, and is no Rust object.
        Some(unsafe { Target::from_raw(start as *mut u8, len) })
    }
}
