// SPDX-License-Identifier: GPL-2.0

//! The members of `struct ib_device_ops` that have changed.

use crate::sys::{ib_cq, ib_device_ops, ib_mr, ib_pd, ib_udata};
use kernel::prelude::*;

#[cfg(not(LACKS_DMA_HANDLE))]
pub(crate) use crate::sys::ib_dmah;
#[cfg(LACKS_DMA_HANDLE)]
#[allow(non_camel_case_types)]
pub(crate) type ib_dmah = c_void;

pub(crate) type RegUserMr = unsafe extern "C" fn(
    *mut ib_pd,
    u64,
    u64,
    u64,
    c_int,
    *mut ib_dmah,
    *mut ib_udata,
) -> *mut ib_mr;

/// Carries a `reg_user_mr` in a type. An older kernel needs a wrapper with fewer arguments, and a C
/// function can find what it wraps only through a type parameter.
pub(crate) trait UserRegions {
    const REGISTER: RegUserMr;
}

#[cfg(not(LACKS_DMA_HANDLE))]
pub(crate) fn set_reg_user_mr<T: UserRegions>(ops: &mut ib_device_ops) {
    ops.reg_user_mr = Some(T::REGISTER);
}

#[cfg(LACKS_DMA_HANDLE)]
pub(crate) fn set_reg_user_mr<T: UserRegions>(ops: &mut ib_device_ops) {
    /// # Safety
    ///
    /// Only for the core to call.
    unsafe extern "C" fn register<T: UserRegions>(
        pd: *mut ib_pd,
        start: u64,
        length: u64,
        iova: u64,
        access: c_int,
        user: *mut ib_udata,
    ) -> *mut ib_mr {
        // SAFETY: These are the core's arguments, and the handle is optional.
        unsafe { T::REGISTER(pd, start, length, iova, access, core::ptr::null_mut(), user) }
    }

    ops.reg_user_mr = Some(register::<T>);
}

type ResizeCq<Size> = Option<unsafe extern "C" fn(*mut ib_cq, Size, *mut ib_udata) -> c_int>;

#[cfg(not(LACKS_RESIZE_USER_CQ))]
pub(crate) fn set_resize_user_cq(ops: &mut ib_device_ops, resize: ResizeCq<c_uint>) {
    ops.resize_user_cq = resize;
}

#[cfg(LACKS_RESIZE_USER_CQ)]
pub(crate) fn set_resize_user_cq(ops: &mut ib_device_ops, resize: ResizeCq<c_uint>) {
    // SAFETY: C passes `int` and `unsigned int` alike. A negative size is then merely too large.
    ops.resize_cq = unsafe { core::mem::transmute::<ResizeCq<c_uint>, ResizeCq<c_int>>(resize) };
}

/// Sets `pre_destroy_cq`. In a kernel without it, `destroy_cq` makes up for it with
/// [`stop_poller`].
pub(crate) fn set_pre_destroy_cq(
    _ops: &mut ib_device_ops,
    _pre_destroy: unsafe extern "C" fn(*mut ib_cq) -> c_int,
) {
    #[cfg(not(LACKS_PRE_DESTROY_CQ))]
    {
        _ops.pre_destroy_cq = Some(_pre_destroy);
    }
}

/// Stops the work item of `ib_alloc_cq()`, which a last completion may have queued again.
///
/// # Safety
///
/// The queue must be in `destroy_cq` with its data whole, and its handler must not be called again.
pub(crate) unsafe fn stop_poller(_cq: *mut ib_cq) {
    #[cfg(LACKS_PRE_DESTROY_CQ)]
    // SAFETY: In these two polling contexts, the queue's union is a work item.
    unsafe {
        use crate::sys;

        if let sys::IB_POLL_WORKQUEUE | sys::IB_POLL_UNBOUND_WORKQUEUE = (*_cq).poll_ctx {
            sys::cancel_work_sync((&raw mut (*_cq).__bindgen_anon_1).cast());
        }
    }
}

/// Sets the operations for counters of queue pairs, if the core has room for a driver's data in
/// one.
macro_rules! if_qp_counters {
    ($($ops:ident.$member:ident = $value:expr;)*) => {$(
        #[cfg(not(LACKS_QP_COUNTERS))]
        {
            $ops.$member = $value;
        }
        #[cfg(LACKS_QP_COUNTERS)]
        let _ = $value;
    )*};
}

pub(crate) use if_qp_counters;
