// SPDX-License-Identifier: GPL-2.0

//! The objects of the verbs interface, as traits that become a provider's C operations.
//!
//! The core allocates each object, frees it straight after its destruction, and frees it without
//! any call when creation fails. So it holds only an `Arc` of the provider's data, and the
//! provider's way back is an [`Upcall`] that destruction revokes.

pub mod ah;
pub mod context;
pub mod counter;
pub mod cq;
pub mod mr;
pub mod mw;
pub mod pd;
pub mod qp;
pub mod request;
pub mod srq;
mod udata;
mod upcall;

pub use udata::UserData;
pub(crate) use upcall::{Revoker, Upcall};

use crate::device::Provider;
use crate::sys;
use core::mem::MaybeUninit;
use kernel::prelude::*;
use kernel::types::Opaque;

/// A C object of the core with our `Data` behind it.
#[repr(C)]
pub(crate) struct Object<Raw, Data> {
    raw: Opaque<Raw>,
    data: MaybeUninit<Data>,
}

impl<Raw, Data> Object<Raw, Data> {
    /// What the core must allocate.
    pub(crate) const SIZE: usize = size_of::<Self>();

    fn data(raw: *const Raw) -> *mut Data {
        raw.wrapping_byte_add(core::mem::offset_of!(Self, data))
            .cast_mut()
            .cast()
    }

    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes whose data nothing is using.
    pub(crate) unsafe fn fill(raw: *mut Raw, data: Data) {
        // SAFETY: By the requirement above.
        unsafe { Self::data(raw).write(data) };
    }

    /// # Safety
    ///
    /// `raw` must be filled, and stay so during `'a`.
    pub(crate) unsafe fn get<'a>(raw: *const Raw) -> &'a Data {
        // SAFETY: By the requirement above.
        unsafe { &*Self::data(raw) }
    }

    /// # Safety
    ///
    /// `raw` must be filled, and nothing may use its data from now on.
    pub(crate) unsafe fn take(raw: *mut Raw) -> Data {
        // SAFETY: By the requirement above.
        unsafe { Self::data(raw).read() }
    }
}

/// Runs the body of an operation that returns zero or an error number.
pub(crate) fn errno(operation: impl FnOnce() -> Result) -> c_int {
    operation().map_or_else(Error::to_errno, |()| 0)
}

/// Points `ops` at the operations of all of `P`'s objects.
pub(crate) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ah::install::<P>(ops);
    context::install::<P>(ops);
    counter::install::<P>(ops);
    cq::install::<P>(ops);
    mr::install::<P>(ops);
    mw::install::<P>(ops);
    pd::install::<P>(ops);
    qp::install::<P>(ops);
    srq::install::<P>(ops);
}

/// Declares operations that the RDMA core calls, and nothing else does.
///
/// They share one contract. The objects passed belong to a device of provider `P`, and have been
/// created and not destroyed (but for the one being created). Other pointers are valid as
/// `struct ib_device_ops` describes. Destruction runs alone on its object.
macro_rules! operations {
    ($(fn $name:ident<P>($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        /// # Safety
        ///
        /// Only for the RDMA core to call, under the contract of [`operations`].
        unsafe extern "C" fn $name<P: $crate::device::Provider>($($argument: $type),*) $(-> $result)? $body
    )*};
}
pub(crate) use operations;
