// SPDX-License-Identifier: GPL-2.0

//! The objects of the verbs interface, as traits that become a provider's C operations.
//!
//! The core allocates each object, frees it straight after its destruction, and frees it without
//! any call when creation fails. So the object holds only an `Arc` of the provider's data, and the
//! provider's way back to the object is an [`Upcall`] that works from creation to destruction.
//!
//! A *consumer* uses the verbs. It is a process, or a *kernel consumer* such as NFS.

pub mod ah;
mod completion;
pub mod context;
pub mod counter;
pub mod cq;
mod fifo;
pub mod limits;
pub mod mr;
pub mod mw;
mod outstanding;
pub mod pd;
pub mod provider;
pub mod qp;
pub mod srq;
mod udata;
mod upcall;
mod work_queue;
pub mod wr;

pub use outstanding::{Buffers, Outstanding};
pub use provider::Provider;
pub use udata::UserData;
pub(crate) use upcall::Upcall;

use crate::sys;
use core::{marker::PhantomData, mem::MaybeUninit};
use kernel::prelude::*;
use kernel::types::Opaque;

/// A C object of the core with our `Data` behind it, in one allocation.
///
/// The object is *filled* from [`Self::fill`] until [`Self::take`].
#[repr(C)]
pub(crate) struct Object<Raw, Data> {
    raw: Opaque<Raw>,
    data: MaybeUninit<Data>,
}

impl<Raw, Data> Object<Raw, Data> {
    /// What the core must allocate.
    pub(crate) const SIZE: usize = size_of::<Self>();

    fn data(raw: *const Raw) -> *mut Data {
        (raw as *mut Data).wrapping_byte_add(core::mem::offset_of!(Self, data))
    }

    /// Puts `data` behind a new object.
    ///
    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes whose data nothing is using. The
    /// result must not be used after [`Self::take`].
    pub(crate) unsafe fn fill<'a>(raw: *mut Raw, data: Data) -> &'a Data {
        // SAFETY: The data lies within the allocation, and has no other user.
        unsafe { &mut *Self::data(raw).cast::<MaybeUninit<Data>>() }.write(data)
    }

    /// The data behind an object.
    ///
    /// # Safety
    ///
    /// `raw` must be filled, and stay so during `'a`.
    pub(crate) unsafe fn get<'a>(raw: *const Raw) -> &'a Data {
        // SAFETY: `fill` initialised the data, and only `take` changes it.
        unsafe { &*Self::data(raw) }
    }

    /// Takes the data out of an object that is being destroyed.
    ///
    /// # Safety
    ///
    /// `raw` must be filled, and nothing may use its data from now on.
    pub(crate) unsafe fn take(raw: *mut Raw) -> Data {
        // SAFETY: `fill` initialised the data, and this is its last use.
        unsafe { Self::data(raw).read() }
    }
}

/// Runs the body of an operation that returns zero or an error number.
pub(crate) fn errno(operation: impl FnOnce() -> Result) -> c_int {
    match operation() {
        Ok(()) => 0,
        Err(error) => error.to_errno(),
    }
}

/// Clears the place for a result, which the core may copy to user space, padding and all.
///
/// # Safety
///
/// `result` must be valid for writes and the caller's alone during `'a`, and zeroes a valid `T`.
unsafe fn zeroed<'a, T>(result: *mut T) -> &'a mut T {
    // SAFETY: The place is writable, and then holds a valid `T` that has no other user.
    unsafe {
        result.write_bytes(0, 1);
        &mut *result
    }
}

/// The `struct ib_device_ops` of `P`, by their names there. Only the core calls them, and it
/// promises each of them this:
///
/// - The objects passed, and those that they refer to, belong to a device of `P`. Their creation
///   has succeeded and their destruction has not begun, so they are filled.
/// - An object that is being created is not filled yet, but has the size asked for, and no
///   other user.
/// - An object that is being destroyed is in no other call, except from its own handlers.
/// - Other pointers are valid for the call, and nothing else uses the places for its results.
pub(crate) struct Vtable<P>(PhantomData<P>);

impl<P: Provider> Vtable<P> {
    pub(crate) fn install(ops: &mut sys::ib_device_ops) {
        Self::install_device(ops);
        Self::install_ah(ops);
        Self::install_context(ops);
        Self::install_counter(ops);
        Self::install_cq(ops);
        Self::install_mr(ops);
        Self::install_mw(ops);
        Self::install_pd(ops);
        Self::install_qp(ops);
        Self::install_srq(ops);
    }
}
