// SPDX-License-Identifier: GPL-2.0

//! Files in debugfs that hold their module while they are open.
//!
//! Those of `kernel::debugfs` do not, and closing one after an unload reads the freed module.

use core::ptr::null_mut;
use kernel::debugfs::{Reader, Writer};
use kernel::module::{this_module, ModuleMetadata};
use kernel::sync::Arc;
use kernel::uaccess::{UserPtr, UserSlice};
use kernel::{bindings, fmt, prelude::*, seq_file::SeqFile, seq_print};

/// A file or a folder. Dropping it removes it, and sleeps.
///
/// # Invariants
///
/// The pointer is null, an error, or an entry of debugfs that is ours to remove.
#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code))]
struct Entry(*mut bindings::dentry);

// SAFETY: Any thread may remove an entry.
unsafe impl Send for Entry {}
// SAFETY: A shared one only serves as a parent, for which debugfs has a lock.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        #[cfg(CONFIG_DEBUG_FS)]
        // SAFETY: The entry is ours by the type invariant. This waits for running reads and
        // writes, and makes later ones fail.
        unsafe {
            bindings::debugfs_remove(self.0);
        }
    }
}

/// A folder at the top of debugfs. It goes with the last of its files.
#[derive(Clone)]
#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code))]
pub struct Folder(Arc<Entry>);

impl Folder {
    /// Without debugfs, nothing appears. May sleep.
    #[cfg_attr(not(CONFIG_DEBUG_FS), allow(unused))]
    pub fn new(name: &CStr) -> Result<Self> {
        let mut entry = Entry(null_mut());
        #[cfg(CONFIG_DEBUG_FS)]
        // SAFETY: The name is copied.
        unsafe {
            entry.0 = bindings::debugfs_create_dir(name.as_char_ptr(), null_mut());
        }
        Ok(Self(Arc::new(entry, GFP_KERNEL)?))
    }
}

/// A file that only root can open. Dropping it removes it, and sleeps.
///
/// # Invariants
///
/// `entry` has the address of `data`. It is the first field, so it is removed before `data` is freed.
#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code))]
pub struct File<T> {
    entry: Entry,
    data: KBox<T>,
    folder: Folder,
}

/// Formats a [`Writer`].
struct Shown<'a, T>(&'a T);

impl<T: Writer> fmt::Display for Shown<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write(f)
    }
}

#[cfg_attr(not(CONFIG_DEBUG_FS), allow(dead_code, unused))]
impl<T: Reader + Writer + Sync + 'static> File<T> {
    /// Creates the file `name` in `folder`, for the module `M`. May sleep.
    pub fn new<M: ModuleMetadata>(folder: &Folder, name: &CStr, data: T) -> Result<Self> {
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
            entry: Entry(null_mut()),
            data: KBox::new(data, GFP_KERNEL)?,
            folder: folder.clone(),
        };
        let name = name.as_char_ptr();
        let data = (&raw const *file.data).cast_mut().cast::<c_void>();
        #[cfg(CONFIG_DEBUG_FS)]
        // SAFETY: The name is copied, an error may stand for a folder, and the operations are
        // for a `T`, which stays in its box until the file has been removed.
        unsafe {
            let Folder(folder) = &file.folder;
            file.entry.0 = bindings::debugfs_create_file_full(
                name,
                0o600,
                folder.0,
                data,
                null_mut(),
                operations,
            );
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
