// SPDX-License-Identifier: GPL-2.0

//! User memory pinned for the life of a region.

use super::{AccessFlags, Permission, View};
use crate::sys;
use core::{ops::Range, ptr::NonNull};
use kernel::device::Device;
use kernel::error::from_err_ptr;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::types::Opaque;

/// The part of the calling process that it asks to register.
pub struct UserRange<'a> {
    /// The address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub length: u64,
    /// The address by which work requests name the first byte.
    pub iova: u64,
    pub(crate) device: &'a Opaque<sys::ib_device>,
}

impl UserRange<'_> {
    /// Pins the range, for writing if `access` calls for it. May sleep.
    pub fn pin(&self, access: AccessFlags) -> Result<Umem> {
        let start = self.start as usize;
        let len = self.length as usize;
        let access = access.0 as c_int;
        let device = self.device.get();
        // SAFETY: It only tests flags.
        let permission = if unsafe { sys::rs_ib_access_writable(access) } {
            Permission::ReadWrite
        } else {
            Permission::ReadOnly
        };
        // SAFETY: The device is borrowed, and the core checks the range.
        let raw = from_err_ptr(unsafe { sys::rs_ib_umem_get_va(device, start, len, access) })?;
        let offset_in_page = start % PAGE_SIZE;
        let mut umem = Umem {
            raw: NonNull::new(raw).ok_or(EINVAL)?,
            pages: KVVec::new(),
            bytes: offset_in_page..offset_in_page + len,
            permission,
            // SAFETY: A borrowed `ib_device` has a reference to the device that it embeds.
            _device: unsafe { Device::get_device(sys::rs_ib_device_dev(device).cast()) },
        };
        umem.list_pages()?;
        Ok(umem)
    }
}

/// Pinned user memory. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is owned, and pins `pages` as `permission` says.
pub struct Umem {
    raw: NonNull<sys::ib_umem>,
    /// The kernel address of each page.
    pages: KVVec<usize>,
    /// The region, counted from the start of the first page.
    bytes: Range<usize>,
    permission: Permission,
    /// Releasing a umem looks at its `ib_device`, which may have been removed by then.
    _device: ARef<Device>,
}

// SAFETY: Any thread may release a umem.
unsafe impl Send for Umem {}
// SAFETY: A umem does not change.
unsafe impl Sync for Umem {}

impl Umem {
    /// Fills `pages` from the scatter table, in which finding an offset would be slow.
    fn list_pages(&mut self) -> Result {
        let count = self.bytes.end.div_ceil(PAGE_SIZE);
        self.pages
            .reserve(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        // SAFETY: The umem is valid, and its table does not change.
        let table = unsafe { &self.raw.as_ref().sgt_append.sgt };
        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // SAFETY: The table has that many entries, each of whole, directly mapped pages.
            let start = unsafe { sys::rs_sg_virt(entry) }.addr();
            // SAFETY: `entry` belongs to the table.
            let len = unsafe { (*entry).length } as usize;
            for page in (start..start + len).step_by(PAGE_SIZE) {
                self.pages.push_within_capacity(page)?;
            }
            // SAFETY: `entry` belongs to the table.
            entry = unsafe { sys::rs_sg_next(entry) };
        }
        Ok(())
    }

    /// Whether the pages were pinned for writing.
    pub fn is_writable(&self) -> bool {
        self.permission == Permission::ReadWrite
    }

    /// Whether all pages are persistent memory.
    pub fn is_persistent(&self) -> bool {
        self.pages
            .iter()
            // SAFETY: The pages are directly mapped by the type invariant.
            .all(|&page| unsafe { sys::rs_is_persistent_page(page as *const c_void) })
    }

    /// The pinned bytes.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: The pages stay pinned while `self` is borrowed, by the type invariant.
        unsafe {
            View::of_pages(
                &self.pages,
                PAGE_SHIFT as u32,
                self.bytes.clone(),
                self.permission,
            )
        }
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: We own the umem, and no view of it is left.
        unsafe { sys::ib_umem_release(self.raw.as_ptr()) };
    }
}
