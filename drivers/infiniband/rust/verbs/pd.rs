// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{errno, provider::Device, Object, Provider, Vtable};
use crate::sys::{self, ib_pd, ib_udata};
use kernel::{prelude::*, sync::Arc};

/// Who uses a domain and all that is in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consumer {
    /// The calling process.
    Process,
    /// A part of the kernel.
    Kernel,
}

/// A provider's protection domain.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Allocates a domain. May sleep.
    fn create(device: &Arc<P>, consumer: Consumer) -> Result<Arc<Self>>;

    /// The consumer has freed the domain.
    fn destroy(&self);
}

pub(super) type Pd<P> = Object<ib_pd, Arc<<P as Provider>::Pd>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn alloc_pd(pd: *mut ib_pd, user: *mut ib_udata) -> c_int {
        // SAFETY: The core has set the new domain's device.
        let device = &unsafe { Device::<P>::get((*pd).device) }.provider;
        let consumer = if user.is_null() {
            Consumer::Kernel
        } else {
            Consumer::Process
        };
        errno(|| {
            let data = P::Pd::create(device, consumer)?;
            // SAFETY: The domain is new, and has `size_ib_pd` bytes.
            unsafe { Pd::<P>::fill(pd, data) };
            Ok(())
        })
    }

    unsafe extern "C" fn dealloc_pd(pd: *mut ib_pd, _: *mut ib_udata) -> c_int {
        // SAFETY: No object is left in the domain, which the core frees next.
        unsafe { Pd::<P>::take(pd) }.destroy();
        0
    }

    pub(super) fn install_pd(ops: &mut sys::ib_device_ops) {
        ops.size_ib_pd = Pd::<P>::SIZE;
        ops.alloc_pd = Some(Self::alloc_pd);
        ops.dealloc_pd = Some(Self::dealloc_pd);
    }
}
