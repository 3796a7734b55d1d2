// SPDX-License-Identifier: GPL-2.0

//! A debugfs file that holds its module while it is open.
//!
//! Those of `kernel::debugfs` do not, and closing one after an unload reads the freed module.

use core::ptr::null_mut;
use kernel::debugfs::{Reader, Writer};
use kernel::module::{this_module, ModuleMetadata};
use kernel::uaccess::{UserPtr, UserSlice};
use kernel::{bindings, fmt, prelude::*, seq_file::SeqFile, seq_print};

/// A file that only root can open, in a folder of its own. Dropping it removes both, and sleeps.
///
/// # Invariants
///
/// `folder` is null, an error, or a folder whose only file has the address of `data`.
#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code))]
pub struct File<T> {
    folder: *mut bindings::dentry,
    data: KBox<T>,
}

// SAFETY: Any thread may remove the folder.
unsafe impl<T: Send> Send for File<T> {}
// SAFETY: There is nothing to do with a shared reference.
unsafe impl<T> Sync for File<T> {}

/// Formats a [`Writer`].
struct Shown<'a, T>(&'a T);

impl<T: Writer> fmt::Display for Shown<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write(f)
    }
}

#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code, unused))]
impl<T: Reader + Writer + Sync + 'static> File<T> {
    /// Creates `folder/name` for the module `M`. Without debugfs, nothing appears. May sleep.
    pub fn new<M: ModuleMetadata>(folder: &CStr, name: &CStr, data: T) -> Result<Self> {
        let operations: &'static _ = &const {
            bindings::file_operations {
                owner: this_module::<M>().as_ptr(),
                open: Some(Self::open),
                read: Some(bindings::seq_read),
                write: Some(Self::write),
                llseek: Some(bindings::seq_lseek),
                release: Some(bindings::single_release),
                ..pin_init::zeroed()
            }
        };
        let mut file = Self {
            folder: null_mut(),
            data: KBox::new(data, GFP_KERNEL)?,
        };
        let name = name.as_char_ptr();
        let data = (&raw const *file.data).cast_mut().cast::<c_void>();
        #[cfg(CONFIG_DEBUG_FS)]
        // SAFETY: The names are copied, an error may stand for a folder, and the operations are
        // for a `T`, which stays in its box until `drop` has removed the file.
        unsafe {
            file.folder = bindings::debugfs_create_dir(folder.as_char_ptr(), null_mut());
            let folder = file.folder;
            bindings::debugfs_create_file_full(name, 0o600, folder, data, null_mut(), operations);
        }
        Ok(file)
    }

    /// # Safety
    ///
    /// Only for debugfs to call, on a file of this type.
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: The file is new, and the inode has the address of a `T`, as `show` needs.
        unsafe { bindings::single_open(file, Some(Self::show), (*inode).i_private) }
    }

    /// # Safety
    ///
    /// Only for a file that [`Self::open`] has opened, while debugfs keeps it from being removed.
    unsafe extern "C" fn show(text: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: `open` has put the address of the `T` there, which outlives the file.
        let data = unsafe { &*(*text).private.cast::<T>() };
        // SAFETY: The caller holds the sequence's lock.
        let text = unsafe { SeqFile::from_raw(text) };
        seq_print!(text, "{}", Shown(data));
        0
    }

    /// # Safety
    ///
    /// As for [`Self::show`].
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        bytes: *const c_char,
        len: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: `single_open` has put a sequence there, with a `T` that outlives the file.
        let data = unsafe {
            let text = (*file).private_data.cast::<bindings::seq_file>();
            &*(*text).private.cast::<T>()
        };
        let mut bytes = UserSlice::new(UserPtr::from_ptr(bytes.cast_mut().cast()), len).reader();
        match data.read_from_slice(&mut bytes) {
            Ok(()) => len as isize,
            Err(error) => error.to_errno() as isize,
        }
    }
}

impl<T> Drop for File<T> {
    fn drop(&mut self) {
        #[cfg(CONFIG_DEBUG_FS)]
        // SAFETY: The folder is ours by the type invariant. This waits for running reads and
        // writes, and makes later ones fail, so `data` can be freed next.
        unsafe {
            bindings::debugfs_remove(self.folder);
        }
    }
}
