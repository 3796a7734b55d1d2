// SPDX-License-Identifier: GPL-2.0

//! User contexts: a device opened by a process.

use super::{errno, operations, Object};
use crate::device::Provider;
use crate::memory::Vma;
use crate::sys;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A provider's user context. Both operations may sleep.
pub trait Operations: Sized + Send + Sync {
    /// Opens the device.
    fn create() -> Result<Arc<Self>>;

    /// Serves an `mmap` of the device file.
    fn mmap(&self, vma: Vma<'_>) -> Result;
}

type Context<P> = Object<sys::ib_ucontext, Arc<<P as Provider>::Context>>;

/// # Safety
///
/// `context` must be a created context of `P` during `'a`.
pub(super) unsafe fn data<'a, P: Provider>(context: *mut sys::ib_ucontext) -> &'a Arc<P::Context> {
    // SAFETY: By the requirement above.
    unsafe { Context::<P>::get(context) }
}

operations! {
    fn create<P>(context: *mut sys::ib_ucontext, _user: *mut sys::ib_udata) -> c_int {
        // SAFETY: The core allocated the size that we asked for.
        errno(|| P::Context::create().map(|data| unsafe { Context::<P>::fill(context, data) }))
    }

    fn destroy<P>(context: *mut sys::ib_ucontext) {
        // SAFETY: This is the context's last use.
        drop(unsafe { Context::<P>::take(context) });
    }

    fn mmap<P>(context: *mut sys::ib_ucontext, vma: *mut sys::vm_area_struct) -> c_int {
        // SAFETY: Both are the arguments of this call.
        errno(|| unsafe { data::<P>(context).mmap(Vma::new(vma)) })
    }
}

/// Its presence lets the core remove a device that processes still have open. Their mappings need
/// no care: they hold plain pages.
extern "C" fn disassociate(_context: *mut sys::ib_ucontext) {}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_ucontext = Context::<P>::SIZE;
    ops.alloc_ucontext = Some(create::<P>);
    ops.dealloc_ucontext = Some(destroy::<P>);
    ops.disassociate_ucontext = Some(disassociate);
    ops.mmap = Some(mmap::<P>);
}
