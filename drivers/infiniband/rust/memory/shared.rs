// SPDX-License-Identifier: GPL-2.0

//! Buffers that user space maps.

use crate::span::Target;
use crate::sys;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use kernel::error::to_result;
use kernel::mm::virt::{flags, VmaNew};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;

/// Zeroed pages, charged to the caller's cgroup. May be dropped in a softirq, or where sleeping is
/// allowed.
///
/// # Invariants
///
/// `start` is an owned `vmalloc` area of `len` bytes, a multiple of the page size.
///
/// # Examples
///
/// A producer writes an entry, and then publishes it through an index at the buffer's start.
///
/// ```
/// use core::sync::atomic::Ordering;
/// use kernel::prelude::*;
/// use rdma::memory::SharedBuffer;
/// use rdma::span::Source;
///
/// fn ring_with_one_entry(entry: &[u8; 64]) -> Result<SharedBuffer> {
///     let ring = SharedBuffer::new(4096)?;
///     ring.span(64, entry.len()).copy_from(Source::from(&entry[..]));
///     ring.word::<0>().store(1, Ordering::Release);
///     Ok(ring)
/// }
/// ```
pub struct SharedBuffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: Any thread may free a `vmalloc` area.
unsafe impl Send for SharedBuffer {}
// SAFETY: The bytes are reached only through spans and atomics, which allow for other writers.
unsafe impl Sync for SharedBuffer {}

impl SharedBuffer {
    /// Allocates at least `len` bytes. May sleep.
    pub fn new(len: usize) -> Result<Self> {
        let len = len
            .max(1)
            .checked_next_multiple_of(PAGE_SIZE)
            .ok_or(ENOMEM)?;
        // SAFETY: The size is not zero.
        let start = unsafe { sys::rs_vzalloc_account(len) };
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            len,
        })
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Up to `len` bytes from `offset` on: fewer where the buffer ends first.
    ///
    /// Spans may overlap, on any threads. To each of them the others are like the process, which
    /// may write anything at any time.
    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> Target<'_> {
        let offset = offset.min(self.len);
        // SAFETY: The range lies in the buffer, to which no Rust reference exists.
        unsafe { Target::from_raw(self.start.as_ptr().add(offset), len.min(self.len - offset)) }
    }

    /// The 32-bit word at `OFFSET`, in the first page.
    ///
    /// It is one of Rust's atomics and not the kernel's, because the process keeps to C11's memory
    /// model.
    #[inline]
    pub fn word<const OFFSET: usize>(&self) -> &AtomicU32 {
        const { assert!(OFFSET < PAGE_SIZE && OFFSET % size_of::<u32>() == 0) };
        // SAFETY: The word is aligned and inside the buffer, which has at least one page.
        unsafe { AtomicU32::from_ptr(self.start.as_ptr().add(OFFSET).cast()) }
    }

    /// Fills the mapping that a process is making. The mapping holds the pages itself, so it may
    /// outlive this buffer and the module.
    pub fn map(&self, vma: &VmaNew) -> Result {
        let len = vma.end() - vma.start();
        if len > self.len || vma.flags() & flags::SHARED == 0 {
            return Err(EINVAL);
        }
        vma.set_dontexpand();
        vma.set_dontdump();
        for offset in (0..len).step_by(PAGE_SIZE) {
            // SAFETY: The offset lies in the buffer and in the area, whose lock `mmap` holds.
            to_result(unsafe {
                let page = sys::vmalloc_to_page(self.start.as_ptr().add(offset).cast());
                sys::vm_insert_page(vma.as_ptr().cast(), vma.start() + offset, page)
            })?;
        }
        Ok(())
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        // SAFETY: We own the area. Mappings hold references to their pages.
        unsafe { sys::vfree(self.start.as_ptr().cast()) };
    }
}
