// SPDX-License-Identifier: GPL-2.0

//! On-demand paging.
//!
//! A software provider has no page table of its own to keep true. It pins pages for the length of
//! one copy, as direct I/O does, and so needs no MMU notifier and no memory per page.

use super::{Permission, View};
use crate::sys;
use core::{ops::Range, ptr::null_mut};
use kernel::alloc::AllocError;
use kernel::error::to_result;
use kernel::mm::{Mm, MmWithUser};
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;
use kernel::sync::aref::ARef;

/// The address space of a process, which may have exited. Not to be dropped last in a softirq.
pub struct AddressSpace(ARef<Mm>);

impl AddressSpace {
    /// That of the calling process.
    pub fn current() -> Result<Self> {
        let task = current!();
        let mm: &Mm = task.mm().ok_or(EINVAL)?;
        Ok(Self(mm.into()))
    }

    /// Faults in and pins `len` bytes at `address`.
    ///
    /// This sleeps for as long as a file system, or the process's userfaultfd handler, takes.
    pub fn pin(
        &self,
        address: u64,
        len: usize,
        permission: Permission,
    ) -> Result<PinnedPages, PinError> {
        self.pin_with(address, len, permission, Self::fault_in)
    }

    /// Pins `len` bytes at `address`, if that takes no page fault. May sleep, but not for a fault.
    pub fn pin_present(
        &self,
        address: u64,
        len: usize,
        permission: Permission,
    ) -> Option<PinnedPages> {
        self.pin_with(address, len, permission, Self::find_present)
            .ok()
    }

    /// Calls `pin_some` until all pages of the range are pinned.
    fn pin_with(
        &self,
        address: u64,
        len: usize,
        permission: Permission,
        pin_some: fn(&MmWithUser, usize, c_uint, &mut [*mut sys::page]) -> Result<usize>,
    ) -> Result<PinnedPages, PinError> {
        let unmapped = PinError::Unmapped { address };
        let offset = address as usize % PAGE_SIZE;
        let start = address as usize - offset;
        let end = offset.checked_add(len).ok_or(unmapped)?;
        let count = end.div_ceil(PAGE_SIZE);
        let flags = match permission {
            Permission::ReadOnly => 0,
            Permission::ReadWrite => sys::RS_FOLL_WRITE,
        };
        // Tearing the address space down is left to a worker.
        let user = MmWithUser::into_mmput_async(self.0.mmget_not_zero().ok_or(unmapped)?);

        let mut pinned = PinnedPages {
            pages: KVec::from_elem(null_mut(), count, GFP_KERNEL)?,
            pinned: 0,
            addresses: KVec::with_capacity(count, GFP_KERNEL)?,
            bytes: offset..end,
            permission,
        };
        // A call that stops short does not say why, but the next one does.
        while pinned.pinned < count {
            let next = start.wrapping_add(pinned.pinned * PAGE_SIZE);
            match pin_some(&user, next, flags, &mut pinned.pages[pinned.pinned..]) {
                Ok(more @ 1..) => pinned.pinned += more,
                Err(ENOMEM | EINTR) => return Err(PinError::Again),
                // A file system may report a read that a signal cut short as a bad page.
                _ if current!().signal_pending() => return Err(PinError::Again),
                _ => {
                    let address = address.max(next as u64);
                    return Err(PinError::Unmapped { address });
                }
            }
        }
        for &page in &pinned.pages {
            // SAFETY: The page is pinned.
            let address = unsafe { sys::rs_page_address(page) }.addr();
            pinned.addresses.push(address, GFP_KERNEL)?;
        }
        Ok(pinned)
    }

    /// Fills `pages` from the front, and returns how many it pinned.
    fn fault_in(
        user: &MmWithUser,
        start: usize,
        flags: c_uint,
        pages: &mut [*mut sys::page],
    ) -> Result<usize> {
        let mm = user.as_raw().cast();
        // SAFETY: `user` keeps the address space in use.
        to_result(unsafe { sys::rs_mmap_read_lock_killable(mm) })?;
        // Only a fault that may release the lock can wait for userfaultfd.
        let mut is_locked = 1;
        // SAFETY: The lock is held, and `pages` has room.
        let pinned = unsafe {
            let list = pages.as_mut_ptr();
            sys::pin_user_pages_remote(mm, start, pages.len(), flags, list, &mut is_locked)
        };
        if is_locked != 0 {
            // SAFETY: The call has left the lock held.
            unsafe { sys::rs_mmap_read_unlock(mm) };
        }
        count_or_error(pinned)
    }

    /// As [`Self::fault_in`], but it stops at a page that is missing.
    fn find_present(
        user: &MmWithUser,
        start: usize,
        flags: c_uint,
        pages: &mut [*mut sys::page],
    ) -> Result<usize> {
        // Whoever has the lock may be waiting for a fault.
        let _guard = user.mmap_read_trylock().ok_or(EAGAIN)?;
        let mm = user.as_raw().cast();
        let flags = flags | sys::RS_FOLL_NOFAULT;
        // SAFETY: The lock is held, and `pages` has room. With a null `locked` it stays held.
        count_or_error(unsafe {
            let list = pages.as_mut_ptr();
            sys::pin_user_pages_remote(mm, start, pages.len(), flags, list, null_mut())
        })
    }
}

fn count_or_error(result: c_long) -> Result<usize> {
    usize::try_from(result).map_err(|_| Error::from_errno(result as c_int))
}

/// Why pages could not be pinned.
#[derive(Clone, Copy)]
pub enum PinError {
    /// Memory was short or a signal came, which says nothing about the range.
    Again,
    /// The process has ended, or has no memory that allows the access.
    Unmapped {
        /// The first byte that cannot be reached.
        address: u64,
    },
}

impl From<AllocError> for PinError {
    fn from(_: AllocError) -> Self {
        Self::Again
    }
}

/// Pages pinned for a short while. Dropping them marks writable ones dirty, and may sleep.
///
/// # Invariants
///
/// The first `pinned` of `pages` are pinned as `permission` says. Once all of them are, `addresses`
/// gets their kernel addresses.
pub struct PinnedPages {
    pages: KVec<*mut sys::page>,
    pinned: usize,
    addresses: KVec<usize>,
    bytes: Range<usize>,
    permission: Permission,
}

impl PinnedPages {
    /// The pinned bytes.
    pub fn view(&self) -> View<'_> {
        // SAFETY: The pages stay pinned while `self` is borrowed, and `pin_with` listed them all.
        unsafe {
            View::of_pages(
                &self.addresses,
                PAGE_SHIFT as u32,
                self.bytes.clone(),
                self.permission,
            )
        }
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        let pages = self.pages.as_mut_ptr();
        let is_dirty = self.permission == Permission::ReadWrite;
        // SAFETY: So many pages are pinned, by the type invariant.
        unsafe { sys::unpin_user_pages_dirty_lock(pages, self.pinned, is_dirty) };
    }
}
