// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{errno, operations, Object};
use crate::device::{self, Provider};
use crate::sys;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A provider's protection domain.
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Allocates a domain. May sleep.
    fn create(device: &Arc<P>) -> Result<Arc<Self>>;

    /// The consumer has freed the domain.
    fn destroy(&self);
}

type Pd<P> = Object<sys::ib_pd, Arc<<P as Provider>::Pd>>;

/// # Safety
///
/// `pd` must be a created domain of `P` during `'a`.
pub(super) unsafe fn data<'a, P: Provider>(pd: *mut sys::ib_pd) -> &'a Arc<P::Pd> {
    // SAFETY: By the requirement above.
    unsafe { Pd::<P>::get(pd) }
}

operations! {
    fn create<P>(pd: *mut sys::ib_pd, _user: *mut sys::ib_udata) -> c_int {
        // SAFETY: The core has set the device.
        let device = unsafe { device::data::<P>((*pd).device) };
        // SAFETY: The core allocated the size that we asked for.
        errno(|| P::Pd::create(device).map(|data| unsafe { Pd::<P>::fill(pd, data) }))
    }

    fn destroy<P>(pd: *mut sys::ib_pd, _user: *mut sys::ib_udata) -> c_int {
        // SAFETY: This is the domain's last use.
        unsafe { Pd::<P>::take(pd) }.destroy();
        0
    }
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_pd = Pd::<P>::SIZE;
    ops.alloc_pd = Some(create::<P>);
    ops.dealloc_pd = Some(destroy::<P>);
}
