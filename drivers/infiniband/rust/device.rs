// SPDX-License-Identifier: GPL-2.0

//! Adding and removing software RoCE devices, whose ports are on top of network devices.

mod handle;
mod link;
mod sysfs;

pub use handle::{Event, Handle, Name};
pub use link::LinkType;
pub use sysfs::{Attribute, Show, Store};

use crate::memory::fast::FastRegions;
use crate::verbs::provider::{Data, Device};
use crate::verbs::{counter::Operations as _, qp::Operations as _, Provider, Upcall, Vtable};
use crate::{net::NetDevice, sys};
use core::ptr::null_mut;
use kernel::sync::{atomic::Atomic, atomic::AtomicFlag, Arc};
use kernel::{error::to_result, prelude::*, types::ScopeGuard};

/// A provider whose devices are added by `rdma link add`.
///
/// # Examples
///
/// ```
/// use core::fmt::Write;
/// use kernel::{prelude::*, sync::Arc};
/// use rdma::device::{Attribute, Driver, LinkType, NewDevice};
///
/// /// In the module's `init`. Dropping the result removes all devices.
/// fn load<P: Driver>(shared: Arc<P::Shared>) -> Result<LinkType<P>> {
///     LinkType::register(shared)
/// }
///
/// /// At the end of `Driver::add_link`: a device with one port.
/// fn add<P: Driver>(new: NewDevice<'_, P>, provider: Arc<P>, guid: u64) -> Result {
///     let netdev = new.netdev;
///     new.register(provider, guid, &[netdev])
/// }
///
/// struct Device {
///     speed: u32,
/// }
///
/// fn show_speed(device: &Device, page: &mut dyn Write) -> Result {
///     Ok(writeln!(page, "{}", device.speed)?)
/// }
///
/// /// For `Driver::ATTRIBUTES`.
/// const ATTRIBUTES: &[Attribute<Device>] = &[Attribute::read_only(c"speed", show_speed)];
/// ```
pub trait Driver: Provider {
    /// The `type` of that command.
    const LINK_TYPE: &'static CStr;
    /// The `RDMA_DRIVER_*` number by which user space picks its library.
    const DRIVER_ID: u32;
    /// The version of the interface to that library.
    const USER_ABI: u32;
    /// The first value of sysfs's `node_desc`.
    const DESCRIPTION: &'static CStr;
    /// The driver's own files in each device's folder in sysfs.
    const ATTRIBUTES: &'static [Attribute<Self>];

    /// What all of the driver's devices share.
    type Shared: Send + Sync;

    /// Serves `rdma link add`, by way of [`NewDevice::register`]. May sleep.
    fn add_link(shared: &Arc<Self::Shared>, device: NewDevice<'_, Self>) -> Result;
}

/// A device that `rdma link add` has asked for.
pub struct NewDevice<'a, P: 'static> {
    /// The name asked for.
    pub name: &'a CStr,
    /// The network device asked for.
    pub netdev: &'a NetDevice,
    handle: Handle,
    attributes: &'a sysfs::Group<P>,
}

impl<'a, P: Driver> NewDevice<'a, P> {
    /// `attributes` must outlive the device.
    fn new(name: &'a CStr, netdev: &'a NetDevice, attributes: &'a sysfs::Group<P>) -> Result<Self> {
        let handle = Handle {
            device: Upcall::new(kernel::static_lock_class!())?,
            must_unregister: Arc::new(AtomicFlag::new(false), GFP_KERNEL)?,
        };
        Ok(Self {
            name,
            netdev,
            handle,
            attributes,
        })
    }

    /// The way back to the device.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Makes the device visible, with a node GUID in network order and the network device of each
    /// port. May sleep.
    ///
    /// [`Provider::destroy`] is called once in any case: on failure, before this returns.
    pub fn register(self, provider: Arc<P>, guid: u64, ports: &[&NetDevice]) -> Result {
        let provider = ScopeGuard::new_with_data(provider, |provider| provider.destroy());
        let counter_names = Self::counter_names()?;
        let fast_regions = FastRegions::new()?;
        // SAFETY: The network device is held, and with it its namespace.
        let net = unsafe { sys::rs_ib_netdev_net(self.netdev.as_raw()) };
        // SAFETY: The size is at least that of an `ib_device`.
        let device = unsafe { sys::rs_ib_alloc_device(Device::<P>::SIZE, net) };
        // SAFETY: It is null, or a new device that nothing else knows.
        let new = unsafe { device.as_mut() }.ok_or(ENOMEM)?;
        self.describe(new, guid, ports.len() as u32);
        let data = Data {
            provider: provider.dismiss(),
            counter_names,
            system_image_guid: Atomic::new(guid),
            fast_regions,
            upcall: self.handle.device.clone(),
        };
        // SAFETY: We allocated this size. `dealloc_driver` takes the data back, and revokes the
        // upcall.
        unsafe { Device::<P>::fill(device, data).upcall.enable(device) };
        // SAFETY: The device is ours until its registration has succeeded.
        let allocation = ScopeGuard::new(|| unsafe { sys::ib_dealloc_device(device) });
        for (port, netdev) in (1..).zip(ports) {
            // SAFETY: The device has this port, and takes its own reference.
            to_result(unsafe { sys::ib_device_set_netdev(device, netdev.as_raw(), port) })?;
        }
        // SAFETY: The device is fully described, and the core copies the name.
        to_result(unsafe { sys::ib_register_device(device, self.name.as_char_ptr(), null_mut()) })?;
        allocation.dismiss();
        self.handle.unregister_if_asked();
        Ok(())
    }

    fn counter_names() -> Result<KVec<sys::rdma_stat_desc>> {
        let mut names = KVec::new();
        for name in P::Counters::names() {
            let description = sys::rdma_stat_desc {
                name: name.as_char_ptr(),
                flags: 0,
                priv_: core::ptr::null(),
            };
            names.push(description, GFP_KERNEL)?;
        }
        Ok(names)
    }

    /// Sets all that the core must know of a zeroed `device` before its registration.
    fn describe(&self, device: &mut sys::ib_device, guid: u64, ports: u32) {
        for (to, from) in device.node_desc.iter_mut().zip(P::DESCRIPTION.to_bytes()) {
            *to = *from;
        }
        device.node_type = sys::RDMA_NODE_IB_CA as u8;
        device.node_guid = guid;
        device.phys_port_cnt = ports;
        device.num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
        device.name_assign_type = sys::RDMA_NAME_ASSIGN_TYPE_USER;
        // User space gets no datapath command that carries requests or completions.
        device.uverbs_cmd_mask |= 1 << sys::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ;
        if P::Qp::HAS_DOORBELL {
            device.uverbs_cmd_mask |= 1 << sys::IB_USER_VERBS_CMD_POST_SEND;
        }

        let ops = &mut device.ops;
        let module = kernel::module::this_module::<P::OwnerModule>();
        ops.owner = module.as_ptr().cast();
        ops.driver_id = P::DRIVER_ID;
        ops.uverbs_abi_ver = P::USER_ABI;
        ops.device_group = self.attributes.as_raw();
        Vtable::<P>::install(ops);
    }
}
