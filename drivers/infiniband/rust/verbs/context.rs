// SPDX-License-Identifier: GPL-2.0

//! User contexts: a device opened by a process.

use super::{errno, provider::Device, Object, Provider, Vtable};
use crate::sys::{self, ib_ucontext, ib_udata, vm_area_struct};
use kernel::{mm::virt::VmaNew, page::PAGE_SHIFT, prelude::*, sync::Arc};

/// A provider's user context. All operations may sleep.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Opens `device` for the calling process.
    fn create(device: &Arc<P>) -> Result<Arc<Self>>;

    /// Serves an `mmap` of the device file, at `offset` in bytes.
    fn mmap(&self, vma: &VmaNew, offset: u64) -> Result;

    /// The process has closed `device`, or has lost it. The context has no objects left.
    fn destroy(&self, device: &P);
}

pub(super) type Context<P> = Object<ib_ucontext, Arc<<P as Provider>::Context>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn alloc_ucontext(context: *mut ib_ucontext, _: *mut ib_udata) -> c_int {
        // SAFETY: The core has set the new context's device.
        let device = &unsafe { Device::<P>::get((*context).device) }.provider;
        errno(|| {
            let data = P::Context::create(device)?;
            // SAFETY: The context is new, and has `size_ib_ucontext` bytes.
            unsafe { Context::<P>::fill(context, data) };
            Ok(())
        })
    }

    unsafe extern "C" fn dealloc_ucontext(context: *mut ib_ucontext) {
        // SAFETY: A device's contexts go before its provider does.
        let device = &unsafe { Device::<P>::get((*context).device) }.provider;
        // SAFETY: The core has destroyed the context's objects, and serves no more commands in it.
        unsafe { Context::<P>::take(context) }.destroy(device);
    }

    unsafe extern "C" fn mmap(context: *mut ib_ucontext, vma: *mut vm_area_struct) -> c_int {
        // SAFETY: `ib_uverbs_mmap()` keeps the context from being destroyed meanwhile.
        let data = unsafe { Context::<P>::get(context) };
        // SAFETY: It passes on a valid area.
        let offset = (unsafe { (*vma).vm_pgoff } as u64) << PAGE_SHIFT;
        // SAFETY: That area is being set up.
        let vma = unsafe { VmaNew::from_raw(vma.cast()) };
        errno(|| data.mmap(vma, offset))
    }

    /// The core removes a device that processes still have open only if this operation exists.
    /// It has nothing to do, since their mappings hold plain pages.
    extern "C" fn disassociate_ucontext(_: *mut ib_ucontext) {}

    pub(super) fn install_context(ops: &mut sys::ib_device_ops) {
        ops.size_ib_ucontext = Context::<P>::SIZE;
        ops.alloc_ucontext = Some(Self::alloc_ucontext);
        ops.dealloc_ucontext = Some(Self::dealloc_ucontext);
        ops.disassociate_ucontext = Some(Self::disassociate_ucontext);
        ops.mmap = Some(Self::mmap);
    }
}
