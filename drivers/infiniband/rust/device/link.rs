// SPDX-License-Identifier: GPL-2.0

//! A link type for `rdma link add`.

use super::{sysfs, Driver, NewDevice};
use crate::{net::NetDevice, substitutes::Substitutes, sys, verbs::errno};
use core::ptr::null_mut;
use kernel::sync::atomic::{Acquire, Atomic, Full, Release};
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// The one registered `Registration`: `newlink` is passed nothing by which to find it.
static REGISTRATION: Atomic<*mut c_void> = Atomic::new(null_mut());

struct Registration<P: Driver> {
    ops: Opaque<sys::rdma_link_ops>,
    shared: Arc<P::Shared>,
    attributes: sysfs::Group<P>,
    _substitutes: Substitutes,
}

/// A registered link type. A module may have one.
///
/// Dropping it removes its devices, and sleeps.
///
/// # Invariants
///
/// `REGISTRATION` points into the box, whose operations are registered.
pub struct LinkType<P: Driver>(KBox<Registration<P>>);

// SAFETY: Any thread may unregister the operations, and `P::Shared` is `Send` and `Sync`.
unsafe impl<P: Driver> Send for LinkType<P> {}
// SAFETY: There is nothing to do with a shared reference.
unsafe impl<P: Driver> Sync for LinkType<P> {}

impl<P: Driver> LinkType<P> {
    /// Registers `P`'s link type. May sleep.
    pub fn register(shared: Arc<P::Shared>) -> Result<Self> {
        // SAFETY: All zeroes are valid operations.
        let mut ops: sys::rdma_link_ops = unsafe { core::mem::zeroed() };
        ops.type_ = P::LINK_TYPE.as_char_ptr();
        ops.newlink = Some(Self::newlink);
        let registration = Registration {
            ops: Opaque::new(ops),
            shared,
            attributes: sysfs::Group::new()?,
            _substitutes: Substitutes::new(P::DRIVER_ID)?,
        };
        let registration = KBox::new(registration, GFP_KERNEL)?;
        let address = (&raw const *registration).cast_mut().cast();
        if REGISTRATION.cmpxchg(null_mut(), address, Full).is_err() {
            return Err(EBUSY);
        }
        // SAFETY: The operations stay in their box until `drop` has unregistered them.
        unsafe { sys::rdma_link_register(registration.ops.get()) };
        Ok(Self(registration))
    }

    /// # Safety
    ///
    /// Only for the core to call, with a C string and a network device that it holds.
    unsafe extern "C" fn newlink(name: *const c_char, netdev: *mut sys::net_device) -> c_int {
        // SAFETY: The link type is registered, so `REGISTRATION` is its.
        let registration = unsafe { &*REGISTRATION.load(Acquire).cast::<Registration<P>>() };
        // SAFETY: The name outlasts the call, and so the `NewDevice`.
        let name = unsafe { CStr::from_char_ptr(name) };
        // SAFETY: So does the network device.
        let netdev = unsafe { NetDevice::from_raw(netdev) };
        errno(|| {
            // `drop` removes the devices before it frees the attributes.
            let device = NewDevice::new(name, netdev, &registration.attributes)?;
            P::add_link(&registration.shared, device)
        })
    }
}

impl<P: Driver> Drop for LinkType<P> {
    fn drop(&mut self) {
        // SAFETY: The operations are registered. This waits for a running `newlink`.
        unsafe { sys::rdma_link_unregister(self.0.ops.get()) };
        // SAFETY: No device is added any more. This waits for the deallocation of each.
        unsafe { sys::ib_unregister_driver(P::DRIVER_ID) };
        REGISTRATION.store(null_mut(), Release);
    }
}
