// SPDX-License-Identifier: GPL-2.0

//! A provider's way back to its `ib_device`.

use crate::macros::c_enum;
use crate::net::NetDevice;
use crate::sys;
use crate::text::{until_nul, Text};
use crate::verbs::{ah::Address, provider::netdev, Upcall};
use core::net::Ipv6Addr;
use kernel::error::from_err_ptr;
use kernel::prelude::*;
use kernel::str::BStr;
use kernel::sync::atomic::{AtomicFlag, Relaxed};
use kernel::sync::{aref::ARef, Arc};

/// The name of a device at one moment.
pub type Name = Text<{ sys::IB_DEVICE_NAME_MAX as usize }>;

c_enum! {
    /// An asynchronous event of a device or of one of its ports.
    Event {
        Fatal = IB_EVENT_DEVICE_FATAL,
        PortActive = IB_EVENT_PORT_ACTIVE,
        PortError = IB_EVENT_PORT_ERR,
        LidChange = IB_EVENT_LID_CHANGE,
        PkeyChange = IB_EVENT_PKEY_CHANGE,
        SmChange = IB_EVENT_SM_CHANGE,
        ClientReregister = IB_EVENT_CLIENT_REREGISTER,
        SpeedChange = IB_EVENT_DEVICE_SPEED_CHANGE,
    }
}

/// Reaches a device for as long as it exists. Not for use with interrupts off.
#[derive(Clone)]
pub struct Handle {
    pub(super) device: Upcall<sys::ib_device>,
    /// Set by [`Self::unregister_later`]. That and registration each look for the other under the
    /// upcall's lock, so the later of the two removes the device.
    pub(super) must_unregister: Arc<AtomicFlag>,
}

impl Handle {
    /// The current name, which is empty before registration and after removal.
    pub fn name(&self) -> Name {
        let bytes = self.device.with(|device| {
            // SAFETY: The device is live. A rename may race, and then only garbles the copy.
            unsafe { (&raw const (*device).name).read_volatile() }
        });
        match bytes {
            Some(bytes) => Name::new(fmt!("{}", BStr::from_bytes(until_nul(&bytes)))),
            None => Name::new(fmt!("")),
        }
    }

    /// The network device of a port. The caller must hold no lock that a softirq takes.
    pub fn netdev(&self, port: u32) -> Result<ARef<NetDevice>> {
        // SAFETY: The device is registered, and so allocated.
        let netdev = self.with_port(port, |device| unsafe { netdev(device, port) });
        netdev.ok_or(ENODEV)?
    }

    /// The address of `destination` as seen from an entry of a port's GID table.
    pub fn address(&self, port: u32, source_index: u8, destination: Ipv6Addr) -> Result<Address> {
        // SAFETY: All zeroes are valid attributes.
        let mut raw: sys::rdma_ah_attr = unsafe { core::mem::zeroed() };
        raw.type_ = sys::RDMA_AH_ATTR_TYPE_ROCE;
        raw.port_num = port;
        raw.grh.sgid_index = source_index;
        raw.grh.dgid.raw = destination.octets();
        // SAFETY: A registered device has its GID table. The entry is held while it is read.
        let address = self.while_registered(|device| unsafe {
            let gid = sys::rdma_get_gid_attr(device, port, source_index.into());
            raw.grh.sgid_attr = from_err_ptr(gid.cast_mut())?;
            let address = Address::from_raw(&raw);
            sys::rdma_put_gid_attr(gid);
            address
        });
        address.ok_or(ENODEV)?
    }

    /// Has the core tell all of the device's consumers of `event`.
    pub fn raise(&self, port: u32, event: Event) {
        self.with_port(port, |device| {
            let event = sys::ib_event {
                device,
                element: sys::ib_event__bindgen_ty_1 { port_num: port },
                event: event as u32,
            };
            // SAFETY: The device is registered, and the core copies the event.
            unsafe { sys::ib_dispatch_event(&event) };
        });
    }

    /// Removes the GIDs of a port's own network device, and adds them again. Waits for RTNL.
    pub fn refill_gid_table(&self, port: u32) {
        // SAFETY: The device is registered and has the port, whose network device is held.
        self.with_port(port, |device| unsafe {
            if let Ok(netdev) = netdev(device, port) {
                sys::roce_del_all_netdev_gids(device, port, netdev.as_raw());
            }
            sys::rdma_roce_rescan_port(device, port);
        });
    }

    /// Runs `call`, which may sleep, if the device is registered and has `port`.
    fn with_port<R>(&self, port: u32, call: impl FnOnce(*mut sys::ib_device) -> R) -> Option<R> {
        // SAFETY: The upcall keeps the device allocated.
        let hold = |device| unsafe { Registered::hold(device) };
        let device = self.device.with(hold)??;
        // SAFETY: A registered device's number of ports is fixed.
        let ports = unsafe { (*device.0).phys_port_cnt };
        if !(1..=ports).contains(&port) {
            return None;
        }
        Some(call(device.0))
    }

    /// Has a worker remove the device, now or as soon as it is registered.
    pub fn unregister_later(&self) {
        self.must_unregister.store(true, Relaxed);
        self.unregister_if_asked();
    }

    pub(super) fn unregister_if_asked(&self) {
        self.while_registered(|device| {
            if self.must_unregister.load(Relaxed) {
                // SAFETY: The device is registered, as the call requires.
                unsafe { sys::ib_unregister_device_queued(device) };
            }
        });
    }

    /// Runs `call`, which must not sleep, if the device is registered.
    fn while_registered<R>(&self, call: impl FnOnce(*mut sys::ib_device) -> R) -> Option<R> {
        self.device.with(|device| {
            // SAFETY: The upcall keeps the device allocated.
            let device = unsafe { Registered::hold(device) }?;
            Some(call(device.0))
        })?
    }
}

/// Keeps a device registered.
///
/// # Invariants
///
/// It stands for one successful `ib_device_try_get()`.
struct Registered(*mut sys::ib_device);

impl Registered {
    /// Gives `None` unless `device` is registered.
    ///
    /// # Safety
    ///
    /// `device` must be allocated.
    unsafe fn hold(device: *mut sys::ib_device) -> Option<Self> {
        // SAFETY: The caller guarantees that the device is allocated.
        if unsafe { sys::rs_ib_device_try_get(device) } {
            Some(Self(device))
        } else {
            None
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: This gives back the reference of the type invariant.
        unsafe { sys::ib_device_put(self.0) };
    }
}
