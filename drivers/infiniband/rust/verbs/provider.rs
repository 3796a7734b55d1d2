// SPDX-License-Identifier: GPL-2.0

//! A provider, and the operations on its devices and their ports.

use super::limits::Capabilities;
use super::{ah, context, counter, cq, mr, mw, pd, qp, srq};
use super::{errno, zeroed, Object, Upcall, Vtable};
use crate::memory::fast::FastRegions;
use crate::net::NetDevice;
use crate::sys::{self, ib_device, ib_gid_attr, ib_port_attr};
use core::{net::Ipv6Addr, ptr::NonNull};
use kernel::error::{to_result, VTABLE_DEFAULT_ERROR};
use kernel::prelude::*;
use kernel::sync::{aref::ARef, atomic::Atomic, atomic::Relaxed, Arc};

/// The state of a port.
pub type PortAttributes = ib_port_attr;

/// A management datagram.
pub type Mad = [u8; MAD_SIZE];

/// The size of a management datagram.
pub const MAD_SIZE: usize = size_of::<sys::ib_mad>();

/// RoCE has only the default partition.
pub(super) const PKEY_TABLE_LEN: u16 = 1;

/// What a consumer changes about a port.
pub struct PortChanges {
    /// The bits of `port_cap_flags` to set.
    pub set_capabilities: u32,
    /// The bits of `port_cap_flags` to clear.
    pub clear_capabilities: u32,
    /// Whether the count of Q_Key violations starts again from zero.
    pub resets_qkey_violations: bool,
}

/// What a provider has done with a management datagram.
pub enum MadOutcome {
    /// It has written a reply.
    Replied,
    /// It leaves the datagram to other agents.
    Ignored,
}

/// A software RoCE provider, and its data for one device. Operations may sleep.
///
/// Each kind of object is a type of the provider's, which implements that kind's `Operations`.
/// [`crate::device::Driver`] shows how a device is added.
///
/// # Examples
///
/// The simplest kind of object is a protection domain.
///
/// ```
/// use kernel::{prelude::*, sync::Arc};
/// use rdma::verbs::{pd, Provider};
///
/// struct Domain<P> {
///     device: Arc<P>,
/// }
///
/// #[vtable]
/// impl<P: Provider> pd::Operations<P> for Domain<P> {
///     fn create(device: &Arc<P>, _: pd::Consumer) -> Result<Arc<Self>> {
///         let device = device.clone();
///         Ok(Arc::new(Self { device }, GFP_KERNEL)?)
///     }
///
///     fn destroy(&self) {}
/// }
/// ```
#[vtable]
pub trait Provider: Sized + Send + Sync + 'static {
    /// What sysfs shows as `fw_ver`.
    const FIRMWARE: &'static CStr;

    /// Its user context.
    type Context: context::Operations<Self>;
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

    /// Says what the device can do.
    fn query_device(&self) -> Capabilities;

    /// Fills in the zeroed `attributes`, except the state, speed and width: `netdev` gives those.
    fn query_port(&self, port: u32, netdev: &NetDevice, attributes: &mut PortAttributes);

    /// Whether each address has an entry for RoCE v1 in the port's GID table, beside that for
    /// RoCEv2. It is asked once, when the device is registered.
    fn has_roce_v1(&self, port: u32) -> bool;

    /// Whether the port is down although its network device may be up.
    fn is_port_down(&self, port: u32) -> bool;

    /// Changes a port.
    fn modify_port(&self, port: u32, changes: &PortChanges);

    /// The core adds `gid`, an address of `netdev`, to the port's GID table.
    fn add_gid(&self, port: u32, netdev: &NetDevice, gid: Ipv6Addr) -> Result;

    /// The core removes `gid` from the port's GID table.
    fn del_gid(&self, port: u32, netdev: &NetDevice, gid: Ipv6Addr);

    /// Reads what the port counted outside any queue pair's own set.
    fn read_counters(&self, port: u32, values: &mut [u64]);

    /// May answer a management datagram, into the zeroed `reply`. Must not sleep.
    fn process_mad(&self, _port: u32, _request: &Mad, _reply: &mut Mad) -> MadOutcome {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The device is gone, and all its objects with it.
    fn destroy(&self);
}

/// What lies behind the `ib_device`, until `dealloc_driver`.
pub(crate) struct Data<P> {
    pub(crate) provider: Arc<P>,
    pub(crate) counter_names: KVec<sys::rdma_stat_desc>,
    /// In network order.
    pub(crate) system_image_guid: Atomic<u64>,
    pub(crate) fast_regions: FastRegions,
    pub(crate) upcall: Upcall<ib_device>,
}

pub(crate) type Device<P> = Object<ib_device, Data<P>>;

/// The network device of a port.
///
/// This takes a lock of the core with softirqs on, so the caller must hold no lock that a softirq
/// takes.
///
/// # Safety
///
/// `device` must be allocated.
pub(crate) unsafe fn netdev(device: *mut ib_device, port: u32) -> Result<ARef<NetDevice>> {
    // SAFETY: The device is allocated, and the core checks the port.
    let netdev = NonNull::new(unsafe { sys::ib_device_get_netdev(device, port) }).ok_or(ENODEV)?;
    // SAFETY: The core took a reference for us.
    Ok(unsafe { ARef::from_raw(netdev.cast()) })
}

/// Sets the logical and the physical state of a port on `netdev`.
fn set_port_state(attributes: &mut PortAttributes, netdev: &NetDevice, is_forced_down: bool) {
    let physical_state = if !netdev.is_running() {
        sys::IB_PORT_PHYS_STATE_DISABLED
    } else if !netdev.has_carrier() || is_forced_down {
        sys::IB_PORT_PHYS_STATE_POLLING
    } else {
        sys::IB_PORT_PHYS_STATE_LINK_UP
    };
    attributes.phys_state = physical_state as u8;
    attributes.state = if physical_state == sys::IB_PORT_PHYS_STATE_LINK_UP {
        sys::IB_PORT_ACTIVE
    } else {
        sys::IB_PORT_DOWN
    };
}

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe fn provider<'a>(device: *mut ib_device) -> &'a P {
        // SAFETY: A device is filled before the core gets its operations.
        &unsafe { Device::<P>::get(device) }.provider
    }

    unsafe extern "C" fn query_device(
        device: *mut ib_device,
        attributes: *mut sys::ib_device_attr,
        user: *mut sys::ib_udata,
    ) -> c_int {
        // SAFETY: The device is filled.
        let data = unsafe { Device::<P>::get(device) };
        // SAFETY: The result is ours, and is plain numbers.
        let attributes = unsafe { zeroed(attributes) };
        data.provider.query_device().write(attributes);
        attributes.sys_image_guid = data.system_image_guid.load(Relaxed);
        // SAFETY: `user` is null, or the running command.
        unsafe { sys::rs_ib_no_udata_io(user) }
    }

    unsafe extern "C" fn modify_device(
        device: *mut ib_device,
        mask: c_int,
        changes: *mut sys::ib_device_modify,
    ) -> c_int {
        // SAFETY: The device is filled.
        let data = unsafe { Device::<P>::get(device) };
        // SAFETY: The changes are plain numbers, which the caller leaves alone meanwhile.
        let changes = unsafe { &*changes };
        let mask = mask as u32;
        if mask & !(sys::IB_DEVICE_MODIFY_SYS_IMAGE_GUID | sys::IB_DEVICE_MODIFY_NODE_DESC) != 0 {
            return EOPNOTSUPP.to_errno();
        }
        if mask & sys::IB_DEVICE_MODIFY_SYS_IMAGE_GUID != 0 {
            let guid = changes.sys_image_guid.to_be();
            data.system_image_guid.store(guid, Relaxed);
        }
        if mask & sys::IB_DEVICE_MODIFY_NODE_DESC != 0 {
            // SAFETY: The field is the driver's to write. Readers bound the text, and take no lock.
            unsafe { (&raw mut (*device).node_desc).write_volatile(changes.node_desc) };
        }
        0
    }

    unsafe extern "C" fn get_dev_fw_str(_: *mut ib_device, text: *mut c_char) {
        const_assert!(P::FIRMWARE.count_bytes() < sys::IB_FW_VERSION_NAME_MAX as usize);
        let firmware = P::FIRMWARE.to_bytes_with_nul();
        // SAFETY: The buffer has room for `IB_FW_VERSION_NAME_MAX` bytes.
        unsafe { text.copy_from_nonoverlapping(firmware.as_ptr(), firmware.len()) };
    }

    unsafe extern "C" fn query_port(
        device: *mut ib_device,
        port: u32,
        attributes: *mut ib_port_attr,
    ) -> c_int {
        // SAFETY: The device is filled.
        let provider = unsafe { Self::provider(device) };
        // SAFETY: The result is ours, and is plain numbers.
        let attributes = unsafe { zeroed(attributes) };
        errno(|| {
            // SAFETY: The caller holds the device.
            let netdev = unsafe { netdev(device, port) }?;
            provider.query_port(port, &netdev, attributes);
            set_port_state(attributes, &netdev, provider.is_port_down(port));
            // RoCE has one virtual lane.
            attributes.max_vl_num = 1;
            attributes.pkey_tbl_len = PKEY_TABLE_LEN;
            // The call below waits for RTNL, whose holder may be waiting for this reference.
            drop(netdev);
            let speed = &mut attributes.active_speed;
            let width = &mut attributes.active_width;
            // SAFETY: The caller holds the device, and the port has a network device.
            to_result(unsafe { sys::ib_get_eth_speed(device, port, speed, width) })
        })
    }

    unsafe extern "C" fn modify_port(
        device: *mut ib_device,
        port: u32,
        mask: c_int,
        changes: *mut sys::ib_port_modify,
    ) -> c_int {
        if mask as u32 & !sys::IB_PORT_RESET_QKEY_CNTR != 0 {
            return EOPNOTSUPP.to_errno();
        }
        // SAFETY: `ib_modify_port()` passes on its caller's changes.
        let changes = unsafe { *changes };
        let changes = PortChanges {
            set_capabilities: changes.set_port_cap_mask,
            clear_capabilities: changes.clr_port_cap_mask,
            resets_qkey_violations: mask as u32 & sys::IB_PORT_RESET_QKEY_CNTR != 0,
        };
        // SAFETY: The device is filled.
        unsafe { Self::provider(device) }.modify_port(port, &changes);
        0
    }

    unsafe extern "C" fn get_port_immutable(
        device: *mut ib_device,
        port: u32,
        immutable: *mut sys::ib_port_immutable,
    ) -> c_int {
        // SAFETY: The result is ours, and is plain numbers.
        let immutable = unsafe { zeroed(immutable) };
        errno(|| {
            // SAFETY: The device is being registered, so it is allocated.
            let netdev = unsafe { netdev(device, port) }?;
            // SAFETY: The attributes are plain numbers.
            let mut attributes = unsafe { core::mem::zeroed() };
            // SAFETY: The device is filled.
            let provider = unsafe { Self::provider(device) };
            provider.query_port(port, &netdev, &mut attributes);
            immutable.gid_tbl_len = attributes.gid_tbl_len;
            immutable.pkey_tbl_len = PKEY_TABLE_LEN.into();
            immutable.core_cap_flags = sys::RS_RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
            if provider.has_roce_v1(port) {
                immutable.core_cap_flags |= sys::RS_RDMA_CORE_PORT_IBA_ROCE;
            }
            immutable.max_mad_size = MAD_SIZE as u32;
            Ok(())
        })
    }

    extern "C" fn get_link_layer(_: *mut ib_device, _port: u32) -> sys::rdma_link_layer {
        sys::IB_LINK_LAYER_ETHERNET
    }

    unsafe extern "C" fn query_pkey(_: *mut ib_device, _: u32, index: u16, key: *mut u16) -> c_int {
        if index >= PKEY_TABLE_LEN {
            return EINVAL.to_errno();
        }
        // SAFETY: `key` is the place for the result.
        unsafe { key.write(sys::IB_DEFAULT_PKEY_FULL as u16) };
        0
    }

    unsafe extern "C" fn add_gid(entry: *const ib_gid_attr, _: *mut *mut c_void) -> c_int {
        // SAFETY: The core has locked the table, and a RoCE entry holds its network device.
        errno(|| unsafe {
            let entry = *entry;
            let netdev = NetDevice::from_raw(entry.ndev);
            Self::provider(entry.device).add_gid(entry.port_num, netdev, entry.gid.raw.into())
        })
    }

    unsafe extern "C" fn del_gid(entry: *const ib_gid_attr, _: *mut *mut c_void) -> c_int {
        // SAFETY: The core has locked the table, and lets go of the network device afterwards.
        unsafe {
            let entry = *entry;
            let netdev = NetDevice::from_raw(entry.ndev);
            Self::provider(entry.device).del_gid(entry.port_num, netdev, entry.gid.raw.into());
        }
        0
    }

    unsafe extern "C" fn process_mad(
        device: *mut ib_device,
        _flags: c_int,
        port: u32,
        _: *const sys::ib_wc,
        _: *const sys::ib_grh,
        request: *const sys::ib_mad,
        reply: *mut sys::ib_mad,
        _reply_size: *mut usize,
        _pkey_index: *mut u16,
    ) -> c_int {
        // SAFETY: A datagram is plain bytes. It is copied, as the reply may have the same place.
        let request: Mad = unsafe { *request.cast() };
        // SAFETY: The reply is ours, and is plain bytes.
        let reply: &mut Mad = unsafe { zeroed(reply.cast()) };
        // SAFETY: The MAD layer is a client of the device, and so goes before it.
        let provider = unsafe { Self::provider(device) };
        let result = match provider.process_mad(port, &request, reply) {
            MadOutcome::Replied => sys::IB_MAD_RESULT_SUCCESS | sys::IB_MAD_RESULT_REPLY,
            MadOutcome::Ignored => sys::IB_MAD_RESULT_SUCCESS,
        };
        result as c_int
    }

    unsafe extern "C" fn dealloc_driver(device: *mut ib_device) {
        // SAFETY: This is the core's last call, and handles do not use the data.
        let data = unsafe { Device::<P>::take(device) };
        data.provider.destroy();
        data.upcall.revoke();
    }

    pub(super) fn install_device(ops: &mut sys::ib_device_ops) {
        ops.query_device = Some(Self::query_device);
        ops.modify_device = Some(Self::modify_device);
        ops.get_dev_fw_str = Some(Self::get_dev_fw_str);
        ops.query_port = Some(Self::query_port);
        ops.modify_port = Some(Self::modify_port);
        ops.get_port_immutable = Some(Self::get_port_immutable);
        ops.get_link_layer = Some(Self::get_link_layer);
        ops.query_pkey = Some(Self::query_pkey);
        ops.add_gid = Some(Self::add_gid);
        ops.del_gid = Some(Self::del_gid);
        ops.process_mad = P::HAS_PROCESS_MAD.then_some(Self::process_mad);
        ops.dealloc_driver = Some(Self::dealloc_driver);
    }
}
