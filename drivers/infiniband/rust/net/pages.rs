// SPDX-License-Identifier: GPL-2.0

//! Memory for the payloads of outgoing datagrams.
//!
//! A fresh page must be allocated and cleared, which costs as much as filling it. So each CPU
//! keeps the pages it has used, and takes one again once the network has let go of it.

use crate::sys;
use core::ptr::{null_mut, NonNull};
use kernel::cpu::{nr_cpu_ids, CpuId};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Full};
use kernel::sync::{barrier, Arc};

/// The size to ask for first: the largest that the allocator hands out cheaply.
const PAGE_LEN: usize = 32 << 10;
/// The most that a CPU keeps, which it reaches only with that many in flight.
const PAGES_PER_CPU: usize = 16;
/// The payloads of two packets never share a cache line.
const CACHE_LINE: usize = 64;

/// Bytes of a page that have been given away.
pub(super) struct SharedBytes {
    /// A new counted reference to the page.
    pub(super) page: *mut sys::page,
    pub(super) offset: usize,
}

/// A compound page that is filled from the front.
///
/// # Invariants
///
/// `page` is a counted reference to `size` initialised bytes at `start`. Others who hold the page
/// look only at the first `used` bytes.
pub(super) struct Page {
    page: NonNull<sys::page>,
    start: *mut u8,
    size: usize,
    used: usize,
}

// SAFETY: A page may be written and released on any thread.
unsafe impl Send for Page {}

impl Page {
    /// A page of `PAGE_LEN` bytes if there is one, and else of at least `min_len`.
    fn allocate(min_len: usize) -> Option<Self> {
        let order_for = |len: usize| len.div_ceil(PAGE_SIZE).next_power_of_two().ilog2();
        Self::of_order(order_for(min_len.max(PAGE_LEN)))
            .or_else(|| Self::of_order(order_for(min_len)))
    }

    fn of_order(order: u32) -> Option<Self> {
        // SAFETY: The flags suit any context, and ask for a cleared compound page.
        let page = NonNull::new(unsafe { sys::rs_alloc_pages(sys::RS_GFP_PACKET_PAGES, order) })?;
        Some(Self {
            page,
            // SAFETY: The page is ours, and in the direct map.
            start: unsafe { sys::rs_packet_page_address(page.as_ptr()) }.cast(),
            size: PAGE_SIZE << order,
            used: 0,
        })
    }

    /// Starts again from the front if nobody else holds the page, and tells whether it did.
    fn reclaim(&mut self) -> bool {
        // SAFETY: Our reference keeps the page allocated.
        let is_unshared = unsafe { sys::rs_page_ref_count(self.page.as_ptr()) } == 1;
        if is_unshared {
            // With the branch, this orders our writes after the last holder's reads.
            barrier::smp_mb(barrier::Read);
            self.used = 0;
        }
        is_unshared
    }

    /// The bytes that nobody else looks at.
    #[inline]
    pub(super) fn unused(&mut self) -> &mut [u8] {
        // SAFETY: They are initialised and ours alone by the type invariant.
        unsafe { core::slice::from_raw_parts_mut(self.start.add(self.used), self.size - self.used) }
    }

    /// Gives away the next `len` unused bytes.
    pub(super) fn share(&mut self, len: usize) -> SharedBytes {
        let offset = self.used;
        self.used = (offset + len).next_multiple_of(CACHE_LINE).min(self.size);
        // SAFETY: Our reference keeps the count above zero.
        unsafe { sys::rs_get_packet_page(self.page.as_ptr()) };
        SharedBytes {
            page: self.page.as_ptr(),
            offset,
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: This gives up our counted reference.
        unsafe { sys::rs_put_packet_page(self.page.as_ptr()) };
    }
}

/// The pages of one CPU.
#[derive(Default)]
struct Pages {
    pages: [Option<Page>; PAGES_PER_CPU],
    /// The index of the page that is being filled.
    current: usize,
}

impl Pages {
    /// Finds a page of at least `len` bytes that the network has let go of, and empties it.
    fn reclaim(&mut self, len: usize) -> Option<usize> {
        for (index, page) in self.pages.iter_mut().enumerate() {
            if let Some(page) = page {
                if page.size >= len && page.reclaim() {
                    return Some(index);
                }
            }
        }
        None
    }
}

/// Where a CPU's pages are while no builder has them.
///
/// # Invariants
///
/// The pointer is null or an owned result of `KBox::into_raw`.
#[repr(align(64))]
struct Slot(Atomic<*mut Pages>);

impl Slot {
    fn replace(&self, pages: Option<KBox<Pages>>) -> Option<KBox<Pages>> {
        let new = pages.map_or(null_mut(), KBox::into_raw);
        let old = self.0.xchg(new, Full);
        if old.is_null() {
            return None;
        }
        // SAFETY: The exchange made the old box ours.
        Some(unsafe { KBox::from_raw(old) })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.replace(None);
    }
}

/// The pages from which [`Outgoing`](super::Outgoing) datagrams are built.
///
/// A builder takes its CPU's pages with it, so that it may sleep, move or be interrupted.
pub struct PagePool {
    slots: KVec<Slot>,
}

impl PagePool {
    /// A pool without pages. May sleep.
    pub fn new() -> Result<Arc<Self>> {
        let mut slots = KVec::new();
        for _ in 0..nr_cpu_ids() {
            slots.push(Slot(Atomic::new(null_mut())), GFP_KERNEL)?;
        }
        Ok(Arc::new(Self { slots }, GFP_KERNEL)?)
    }

    fn slot(&self) -> Option<&Slot> {
        self.slots.get(CpuId::current().as_u32() as usize)
    }
}

/// A CPU's pages, while a builder has them.
pub(super) struct CpuPages {
    pool: Arc<PagePool>,
    /// It is `None` only during the drop.
    pages: Option<KBox<Pages>>,
}

impl CpuPages {
    /// Takes this CPU's pages, or starts without any if another builder has them.
    pub(super) fn take(pool: &Arc<PagePool>) -> Option<Self> {
        let pages = match pool.slot()?.replace(None) {
            Some(pages) => pages,
            None => KBox::new(Pages::default(), GFP_ATOMIC | __GFP_NOWARN).ok()?,
        };
        Some(Self {
            pages: Some(pages),
            pool: pool.clone(),
        })
    }

    /// The page that is being filled.
    #[inline]
    pub(super) fn current(&mut self) -> Option<&mut Page> {
        let Pages { pages, current } = &mut **self.pages.as_mut()?;
        pages.get_mut(*current)?.as_mut()
    }

    /// Makes a page with `len` unused bytes the current one, if there is memory.
    pub(super) fn make_room(&mut self, len: usize) -> Option<()> {
        if let Some(page) = self.current() {
            page.reclaim();
            if page.unused().len() >= len {
                return Some(());
            }
        }
        let pages = self.pages.as_mut()?;
        if let Some(index) = pages.reclaim(len) {
            pages.current = index;
            return Some(());
        }
        // With no place free, the pool gives up a page that is still in flight.
        let free_place = pages.pages.iter().position(Option::is_none);
        let index = free_place.unwrap_or((pages.current + 1) % PAGES_PER_CPU);
        pages.current = index;
        *pages.pages.get_mut(index)? = Some(Page::allocate(len)?);
        Some(())
    }
}

impl Drop for CpuPages {
    fn drop(&mut self) {
        if let Some(slot) = self.pool.slot() {
            slot.replace(self.pages.take());
        }
    }
}
