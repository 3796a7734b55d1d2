// SPDX-License-Identifier: GPL-2.0

//! Memory for the payloads of outgoing datagrams.
//!
//! A fresh page must be allocated and cleared, which costs as much as filling it. So each CPU
//! keeps the pages it has used, and takes one again once the network has let go of it.

use crate::sys;
use core::ptr::{null_mut, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};
use kernel::cpu::{nr_cpu_ids, CpuId};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The size to ask for first: the largest that the allocator hands out cheaply.
const PAGE_LEN: usize = 32 << 10;
/// The most that a CPU keeps, which it reaches only with that many in flight.
const PAGES_PER_CPU: usize = 16;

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
    fn allocate(at_least: usize) -> Option<Self> {
        let order = |len: usize| len.div_ceil(PAGE_SIZE).next_power_of_two().ilog2();
        let least_order = order(at_least);
        let best_order = least_order.max(order(PAGE_LEN));
        [best_order, least_order].into_iter().find_map(|order| {
            // SAFETY: The flags suit any context, and ask for a cleared compound page.
            let page = unsafe { sys::rs_alloc_pages(sys::RS_GFP_PACKET_PAGES, order) };
            let page = NonNull::new(page)?;
            Some(Self {
                page,
                // SAFETY: The page is ours, and in the direct map.
                start: unsafe { sys::rs_packet_page_address(page.as_ptr()) }.cast(),
                size: PAGE_SIZE << order,
                used: 0,
            })
        })
    }

    /// Starts again from the front if nobody else holds the page, and tells whether it did.
    fn reclaim(&mut self) -> bool {
        // SAFETY: We hold the page.
        let alone = unsafe { sys::rs_page_ref_count(self.page.as_ptr()) } == 1;
        if alone {
            core::sync::atomic::fence(Ordering::Acquire);
            self.used = 0;
        }
        alone
    }

    /// The bytes that nobody else looks at.
    #[inline]
    pub(super) fn unused(&mut self) -> &mut [u8] {
        // SAFETY: They are initialised and ours alone by the type invariant.
        unsafe { core::slice::from_raw_parts_mut(self.start.add(self.used), self.size - self.used) }
    }

    /// Gives away the next `len` unused bytes: a new reference to the page, and their offset.
    pub(super) fn share(&mut self, len: usize) -> (*mut sys::page, usize) {
        let offset = self.used;
        self.used = (offset + len).next_multiple_of(64).min(self.size);
        // SAFETY: We hold the page.
        unsafe { sys::rs_get_packet_page(self.page.as_ptr()) };
        (self.page.as_ptr(), offset)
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
    current: usize,
}

impl Pages {
    #[inline]
    fn current(&mut self) -> Option<&mut Page> {
        self.pages.get_mut(self.current)?.as_mut()
    }

    fn make_room(&mut self, len: usize) -> Option<()> {
        if let Some(page) = self.current() {
            page.reclaim();
            if page.unused().len() >= len {
                return Some(());
            }
        }
        let reclaims = |page: &mut Page| page.size >= len && page.reclaim();
        let mut pages = self.pages.iter_mut();
        if let Some(idle) = pages.position(|slot| slot.as_mut().is_some_and(reclaims)) {
            self.current = idle;
            return Some(());
        }
        let empty = self.pages.iter().position(Option::is_none);
        self.current = empty.unwrap_or((self.current + 1) % PAGES_PER_CPU);
        *self.pages.get_mut(self.current)? = Some(Page::allocate(len)?);
        Some(())
    }
}

/// # Invariants
///
/// The pointer is null or an owned result of `KBox::into_raw`.
#[derive(Default)]
#[repr(align(64))]
struct Slot(AtomicPtr<Pages>);

impl Slot {
    fn replace(&self, pages: Option<KBox<Pages>>) -> Option<KBox<Pages>> {
        let new = pages.map_or(null_mut(), KBox::into_raw);
        let old = self.0.swap(new, Ordering::AcqRel);
        // SAFETY: The swap made the old box ours.
        (!old.is_null()).then(|| unsafe { KBox::from_raw(old) })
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
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        Ok(Arc::new(Self { slots }, GFP_KERNEL)?)
    }

    fn slot(&self) -> Option<&Slot> {
        self.slots.get(CpuId::current().as_u32() as usize)
    }
}

/// A CPU's pages, while a builder has them.
pub(super) struct Loan {
    pool: Arc<PagePool>,
    pages: Option<KBox<Pages>>,
}

impl Loan {
    pub(super) fn take(pool: &Arc<PagePool>) -> Option<Self> {
        let fresh = || KBox::new(Pages::default(), GFP_ATOMIC | __GFP_NOWARN).ok();
        Some(Self {
            pages: Some(pool.slot()?.replace(None).or_else(fresh)?),
            pool: pool.clone(),
        })
    }

    /// The page that is being filled.
    #[inline]
    pub(super) fn current(&mut self) -> Option<&mut Page> {
        self.pages.as_mut()?.current()
    }

    /// Makes a page with `len` unused bytes the current one, if there is memory.
    pub(super) fn make_room(&mut self, len: usize) -> Option<()> {
        self.pages.as_mut()?.make_room(len)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(slot) = self.pool.slot() {
            slot.replace(self.pages.take());
        }
    }
}
