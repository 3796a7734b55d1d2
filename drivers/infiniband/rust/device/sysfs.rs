// SPDX-License-Identifier: GPL-2.0

//! A driver's own files in the folder of each of its devices in sysfs.

use super::Driver;
use crate::sys;
use crate::verbs::provider::Device;
use core::{fmt, ptr::null_mut};
use kernel::{page::PAGE_SIZE, prelude::*, str::Formatter, types::Opaque};

/// Writes the text of a file, which must be less than a page. May sleep.
pub type Show<P> = fn(device: &P, page: &mut dyn fmt::Write) -> Result;

/// Takes what is written to a file. May sleep.
pub type Store<P> = fn(device: &P, text: &[u8]) -> Result;

/// A file of each device of the driver `P`.
pub struct Attribute<P> {
    name: &'static CStr,
    mode: u16,
    show: Show<P>,
    store: Option<Store<P>>,
}

impl<P> Attribute<P> {
    /// A file that everybody may read, as `DEVICE_ATTR_RO()` makes.
    pub const fn read_only(name: &'static CStr, show: Show<P>) -> Self {
        Self {
            name,
            mode: 0o444,
            show,
            store: None,
        }
    }

    /// A file that only root may read and write, as `DEVICE_ATTR_ADMIN_RW()` makes.
    pub const fn admin_read_write(name: &'static CStr, show: Show<P>, store: Store<P>) -> Self {
        Self {
            name,
            mode: 0o600,
            show,
            store: Some(store),
        }
    }
}

/// An attribute as sysfs knows it. sysfs's pointer to the first field is one to the whole.
#[repr(C)]
struct File<P: 'static> {
    raw: Opaque<sys::device_attribute>,
    attribute: &'static Attribute<P>,
}

impl<P: Driver> File<P> {
    fn new(attribute: &'static Attribute<P>) -> Result<KBox<Self>> {
        let raw = Opaque::uninit();
        let file = KBox::new(Self { raw, attribute }, GFP_KERNEL)?;
        // SAFETY: The place is writable, the name is static, and the functions expect a `File<P>`.
        unsafe {
            sys::rs_device_attribute_init(
                file.raw.get(),
                attribute.name.as_char_ptr(),
                attribute.mode,
                Some(Self::show),
                Some(Self::store),
            );
        }
        Ok(file)
    }

    /// # Safety
    ///
    /// Only for sysfs to call, on a `File<P>` of a device of `P`.
    unsafe extern "C" fn show(
        device: *mut sys::device,
        file: *mut sys::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: A device is filled before its files appear, and until they are gone.
        let data = unsafe { Device::<P>::get(sys::rs_rdma_device_to_ibdev(device)) };
        // SAFETY: The group, which has the file, outlives the device.
        let attribute = unsafe { (*file.cast::<Self>()).attribute };
        // SAFETY: sysfs lends a zeroed page, whose last byte it keeps.
        let page = unsafe { core::slice::from_raw_parts_mut(page, PAGE_SIZE - 1) };
        let mut page = Formatter::new(page);
        match (attribute.show)(&data.provider, &mut page) {
            Ok(()) => page.bytes_written() as isize,
            Err(error) => error.to_errno() as isize,
        }
    }

    /// # Safety
    ///
    /// Only for sysfs to call, on a `File<P>` of a device of `P`.
    unsafe extern "C" fn store(
        device: *mut sys::device,
        file: *mut sys::device_attribute,
        text: *const c_char,
        len: usize,
    ) -> isize {
        // SAFETY: A device is filled before its files appear, and until they are gone.
        let data = unsafe { Device::<P>::get(sys::rs_rdma_device_to_ibdev(device)) };
        // SAFETY: The group, which has the file, outlives the device.
        let attribute = unsafe { (*file.cast::<Self>()).attribute };
        // SAFETY: sysfs lends its own copy of the `len` bytes that were written.
        let text = unsafe { core::slice::from_raw_parts(text, len) };
        let Some(store) = attribute.store else {
            // Root has changed the mode of a read-only file. sysfs would answer the same.
            return EIO.to_errno() as isize;
        };
        match store(&data.provider, text) {
            Ok(()) => len as isize,
            Err(error) => error.to_errno() as isize,
        }
    }
}

/// The files of [`Driver::ATTRIBUTES`]. It must outlive the devices that are given it.
///
/// # Invariants
///
/// `raw` is initialised with `_pointers`, which are those to `_files` and then null.
pub(super) struct Group<P: 'static> {
    raw: KBox<Opaque<sys::attribute_group>>,
    _pointers: KVec<*mut sys::attribute>,
    _files: KVec<KBox<File<P>>>,
}

impl<P: Driver> Group<P> {
    /// May sleep.
    pub(super) fn new() -> Result<Self> {
        let mut files = KVec::new();
        let mut pointers = KVec::new();
        for attribute in P::ATTRIBUTES {
            let file = File::new(attribute)?;
            // A `device_attribute` starts with its `attribute`.
            pointers.push((&raw const *file).cast_mut().cast(), GFP_KERNEL)?;
            files.push(file, GFP_KERNEL)?;
        }
        pointers.push(null_mut(), GFP_KERNEL)?;
        let raw = KBox::new(Opaque::uninit(), GFP_KERNEL)?;
        // SAFETY: The place is writable, and the helper only stores the pointer.
        unsafe { sys::rs_attribute_group_init(raw.get(), pointers.as_mut_ptr()) };
        Ok(Self {
            raw,
            _pointers: pointers,
            _files: files,
        })
    }

    pub(super) fn as_raw(&self) -> *const sys::attribute_group {
        self.raw.get()
    }
}
