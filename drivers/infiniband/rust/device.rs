// SPDX-License-Identifier: GPL-2.0

//! Software RoCE devices: one port each, on top of a network device.

mod handle;
mod link;
mod management;
mod operations;

pub use handle::{Handle, Name};
pub use link::{LinkType, NewDevice};
pub use management::MAD_SIZE;

use crate::net::NetDevice;
use crate::sys;
use crate::verbs::{ah, context, counter, cq, mr, mw, pd, qp, srq, Object, Revoker};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::sync::Arc;

/// The limits and capabilities of a device: `struct ib_device_attr`.
pub type Attributes = sys::ib_device_attr;

/// The state of a port: `struct ib_port_attr`.
pub type PortAttributes = sys::ib_port_attr;

/// A software provider, and its data for one device. Operations may sleep.
pub trait Provider: Sized + Send + Sync + 'static {
    /// The `type` of `rdma link add`.
    const LINK_TYPE: &'static CStr;
    /// The `RDMA_DRIVER_*` number by which user space picks its library.
    const DRIVER_ID: u32;
    /// The version of the interface to that library.
    const USER_ABI: u32;
    /// What sysfs shows as `fw_ver`.
    const FIRMWARE: &'static CStr;
    /// The first value of sysfs's `node_desc`.
    const DESCRIPTION: &'static CStr;

    /// What all of the provider's devices share.
    type Shared: Send + Sync;
    /// Its user context.
    type Context: context::Operations;
    /// Its protection domain.
    type Pd: pd::Operations<Self>;
    /// Its address handle.
    type Ah: ah::Operations<Self>;
    /// Its completion queue.
    type Cq: cq::Operations<Self>;
    /// Its shared receive queue.
    type Srq: srq::Operations<Self>;
    /// Its queue pair.
    type Qp: qp::Operations<Self>;
    /// Its memory region.
    type Mr: mr::Operations<Self>;
    /// Its memory window.
    type Mw: mw::Operations<Self>;
    /// Its set of counters for queue pairs.
    type Counters: counter::Operations;

    /// Serves `rdma link add`, by way of [`NewDevice::register`].
    fn add_link(shared: &Arc<Self::Shared>, device: NewDevice<'_, Self>) -> Result;

    /// Fills in the zeroed `attributes`.
    fn query_device(&self, attributes: &mut Attributes);

    /// Sets the system image GUID, given in network order.
    fn set_system_image_guid(&self, guid: u64);

    /// Fills in the zeroed `attributes`, but for speed and width.
    fn query_port(&self, netdev: &NetDevice, attributes: &mut PortAttributes);

    /// Sets and clears `IB_PORT_*` capabilities, and may zero the count of Q_Key violations.
    fn modify_port(&self, set: u32, clear: u32, reset_qkey_violations: bool);

    /// The core lists `gid`, an address of `netdev`.
    fn add_gid(&self, netdev: &NetDevice, gid: Ipv6Addr) -> Result;

    /// The core no longer lists `gid`.
    fn delete_gid(&self, netdev: &NetDevice, gid: Ipv6Addr);

    /// Reads what the port counted outside any queue pair's own set.
    fn read_counters(&self, values: &mut [u64]);

    /// Answers a management datagram into the zeroed `reply`, or leaves it to other agents.
    /// Must not sleep.
    fn answer_mad(&self, request: &[u8; MAD_SIZE], reply: &mut [u8; MAD_SIZE]) -> bool;

    /// The device is gone, and all its objects with it.
    fn destroy(&self);
}

/// What lies behind the `ib_device`, until `dealloc_driver`.
struct Data<P> {
    revoker: Revoker<sys::ib_device>,
    provider: Arc<P>,
    counter_names: KVec<sys::rdma_stat_desc>,
    sysfs: Pin<KBox<operations::Sysfs>>,
}

type Device<P> = Object<sys::ib_device, Data<P>>;

/// # Safety
///
/// `device` must be a device of `P` that is not deallocated during `'a`.
pub(crate) unsafe fn data<'a, P: Provider>(device: *mut sys::ib_device) -> &'a Arc<P> {
    // SAFETY: By the requirement above.
    &unsafe { Device::<P>::get(device) }.provider
}

/// # Safety
///
/// As for [`data`].
pub(crate) unsafe fn counter_names<'a, P: Provider>(
    device: *mut sys::ib_device,
) -> &'a [sys::rdma_stat_desc] {
    // SAFETY: By the requirement above.
    &unsafe { Device::<P>::get(device) }.counter_names
}
