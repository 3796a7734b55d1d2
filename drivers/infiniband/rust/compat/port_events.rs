// SPDX-License-Identifier: GPL-2.0

//! `IB_EVENT_PORT_ACTIVE` and `IB_EVENT_PORT_ERR`, for a core that leaves them to the driver.

use crate::net::{DeviceEvent, DeviceListener, NetDevice, Notifier};
use crate::sys;
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use kernel::sync::{new_mutex, Arc, Mutex};

#[pin_data]
pub(super) struct PortEvents {
    driver_id: u32,
    /// The addresses of the active netdevs, with or without a port: one can be added at any time.
    #[pin]
    active: Mutex<RBTree<usize, ()>>,
}

impl PortEvents {
    pub(super) fn listen(driver_id: u32) -> Result<Notifier<Self>> {
        let events = pin_init!(Self {
            driver_id,
            active <- new_mutex!(RBTree::new()),
        });
        Notifier::for_devices(Arc::pin_init(events, GFP_KERNEL)?)
    }

    /// Notes the state of `netdev`, and returns whether that has changed. When memory is short, it
    /// may report a change twice.
    fn record(&self, netdev: &NetDevice, is_active: bool) -> bool {
        let key = netdev.as_raw().addr();
        let mut active = self.active.lock();
        if is_active {
            let replaced = active.try_create_and_insert(key, (), GFP_KERNEL);
            !matches!(replaced, Ok(Some(_)))
        } else {
            active.remove(&key).is_some()
        }
    }

    /// Raises the event `kind` on each port that is on `netdev`.
    fn dispatch(&self, netdev: &NetDevice, kind: sys::ib_event_type) {
        // SAFETY: The network device is held.
        let device = unsafe { sys::ib_device_get_by_netdev(netdev.as_raw(), self.driver_id) };
        if device.is_null() {
            return;
        }
        // SAFETY: The device stays registered until it is put. Each port's network device is put
        // too, and only its address used. All zeroes are a valid event, which the core copies.
        unsafe {
            for port in 1..=(*device).phys_port_cnt {
                let candidate = sys::ib_device_get_netdev(device, port);
                sys::rs_dev_put(candidate);
                if candidate == netdev.as_raw() {
                    let mut event: sys::ib_event = core::mem::zeroed();
                    event.device = device;
                    event.event = kind;
                    event.element.port_num = port;
                    sys::ib_dispatch_event(&event);
                }
            }
            sys::ib_device_put(device);
        }
    }
}

impl DeviceListener for PortEvents {
    fn device_changed(&self, netdev: &NetDevice, event: DeviceEvent) {
        let is_active = match event {
            DeviceEvent::State => netdev.is_running() && netdev.has_carrier(),
            DeviceEvent::Unregister => false,
            _ => return,
        };
        if !self.record(netdev, is_active) {
            return;
        }
        if is_active {
            self.dispatch(netdev, sys::IB_EVENT_PORT_ACTIVE);
        } else {
            self.dispatch(netdev, sys::IB_EVENT_PORT_ERR);
        }
    }
}
