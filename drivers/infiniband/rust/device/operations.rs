// SPDX-License-Identifier: GPL-2.0

//! The operations on a device and its port.

use super::{data, Device, Provider};
use crate::net::NetDevice;
use crate::sys;
use crate::text::Text;
use crate::verbs::{errno, operations};
use core::ptr::NonNull;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::types::Opaque;

/// # Safety
///
/// `device` must be live. The core's lock is not safe against softirqs, so the caller must hold no
/// lock that one takes.
unsafe fn netdev(device: *mut sys::ib_device) -> Result<ARef<NetDevice>> {
    // SAFETY: By the requirement above.
    let netdev = NonNull::new(unsafe { sys::ib_device_get_netdev(device, 1) }).ok_or(ENODEV)?;
    // SAFETY: The core took a reference for us.
    Ok(unsafe { ARef::from_raw(netdev.cast()) })
}

struct Files {
    parent: sys::device_attribute,
    list: [*mut sys::attribute; 2],
    group: sys::attribute_group,
}

/// The device's own sysfs file: `parent`, the name of its network device.
pub(super) struct Sysfs(Opaque<Files>);

impl Sysfs {
    pub(super) fn new() -> Result<Pin<KBox<Self>>> {
        let sysfs = KBox::pin(Self(Opaque::zeroed()), GFP_KERNEL)?;
        let files = sysfs.0.get();
        // SAFETY: The structures are ours, valid as zeroes, and pinned.
        unsafe {
            (*files).list[0] = &raw mut (*files).parent.attr;
            sys::rs_device_attribute_init_ro(
                &raw mut (*files).parent,
                c"parent".as_char_ptr(),
                Some(Self::show_parent),
            );
            sys::rs_attribute_group_init(&raw mut (*files).group, (&raw mut (*files).list).cast());
        }
        Ok(sysfs)
    }

    pub(super) fn group(&self) -> *const sys::attribute_group {
        // SAFETY: The pointer is valid, and nothing is read.
        unsafe { &raw const (*self.0.get()).group }
    }

    /// # Safety
    ///
    /// Only for sysfs to call, on an RDMA device.
    unsafe extern "C" fn show_parent(
        device: *mut sys::device,
        _file: *mut sys::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: The device is live while its file is open.
        match unsafe { netdev(sys::rs_rdma_device_to_ibdev(device)) } {
            Ok(netdev) => {
                let name = Text::<32>::new(fmt!("{}", netdev.name()));
                // SAFETY: `page` is sysfs's buffer, and the argument is a C string.
                unsafe { sys::sysfs_emit(page, c"%s\n".as_char_ptr(), name.as_char_ptr()) as isize }
            }
            Err(error) => error.to_errno() as isize,
        }
    }
}

operations! {
    fn query_device<P>(device: *mut sys::ib_device, attributes: *mut sys::ib_device_attr, user: *mut sys::ib_udata) -> c_int {
        errno(|| {
            // SAFETY: These are the arguments of this call, and the attributes are plain numbers.
            unsafe {
                to_result(sys::rs_ib_no_udata_io(user))?;
                attributes.write_bytes(0, 1);
                data::<P>(device).query_device(&mut *attributes);
            }
            Ok(())
        })
    }

    fn modify_device<P>(device: *mut sys::ib_device, mask: c_int, changes: *mut sys::ib_device_modify) -> c_int {
        // SAFETY: These are the arguments of this call.
        let (provider, changes, mask) = unsafe { (data::<P>(device), &*changes, mask as u32) };
        if mask & !(sys::IB_DEVICE_MODIFY_SYS_IMAGE_GUID | sys::IB_DEVICE_MODIFY_NODE_DESC) != 0 {
            return EOPNOTSUPP.to_errno();
        }
        if mask & sys::IB_DEVICE_MODIFY_SYS_IMAGE_GUID != 0 {
            provider.set_system_image_guid(changes.sys_image_guid.to_be());
        }
        if mask & sys::IB_DEVICE_MODIFY_NODE_DESC != 0 {
            // SAFETY: The device is live. Readers bound the text, and take no lock.
            unsafe { (&raw mut (*device).node_desc).write_volatile(changes.node_desc) };
        }
        0
    }

    fn firmware<P>(_device: *mut sys::ib_device, text: *mut c_char) {
        let firmware = const {
            assert!(P::FIRMWARE.count_bytes() < sys::IB_FW_VERSION_NAME_MAX as usize);
            P::FIRMWARE.to_bytes_with_nul()
        };
        // SAFETY: The buffer has room for `IB_FW_VERSION_NAME_MAX` bytes.
        unsafe { text.copy_from_nonoverlapping(firmware.as_ptr(), firmware.len()) };
    }

    fn query_port<P>(device: *mut sys::ib_device, port: u32, attributes: *mut sys::ib_port_attr) -> c_int {
        errno(|| {
            // SAFETY: These are the arguments of this call, and the core has zeroed the attributes.
            let (provider, netdev, attributes) = unsafe { (data::<P>(device), netdev(device)?, &mut *attributes) };
            provider.query_port(&netdev, attributes);
            // The call below waits for RTNL, whose holder may be waiting for this reference.
            drop(netdev);
            // SAFETY: The device is live.
            to_result(unsafe { sys::ib_get_eth_speed(device, port, &mut attributes.active_speed, &mut attributes.active_width) })
        })
    }

    fn modify_port<P>(device: *mut sys::ib_device, _port: u32, mask: c_int, changes: *mut sys::ib_port_modify) -> c_int {
        // SAFETY: These are the arguments of this call.
        let (provider, changes, mask) = unsafe { (data::<P>(device), &*changes, mask as u32) };
        if mask & !sys::IB_PORT_RESET_QKEY_CNTR != 0 {
            return EOPNOTSUPP.to_errno();
        }
        provider.modify_port(changes.set_port_cap_mask, changes.clr_port_cap_mask, mask != 0);
        0
    }

    fn port_immutable<P>(device: *mut sys::ib_device, _port: u32, immutable: *mut sys::ib_port_immutable) -> c_int {
        errno(|| {
            // SAFETY: These are the arguments of this call, and all zeroes are valid attributes.
            let (provider, netdev, mut port) = unsafe { (data::<P>(device), netdev(device)?, core::mem::zeroed()) };
            provider.query_port(&netdev, &mut port);
            // SAFETY: It is the argument of this call.
            let immutable = unsafe { &mut *immutable };
            immutable.core_cap_flags = sys::RS_RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;
            immutable.gid_tbl_len = port.gid_tbl_len;
            // `query_pkey` knows the default key alone.
            immutable.pkey_tbl_len = 1;
            immutable.max_mad_size = super::MAD_SIZE as u32;
            Ok(())
        })
    }

    fn add_gid<P>(gid: *const sys::ib_gid_attr, _context: *mut *mut c_void) -> c_int {
        // SAFETY: The core has locked the entry, which holds its network device.
        errno(|| unsafe { data::<P>((*gid).device).add_gid(NetDevice::from_raw((*gid).ndev), (*gid).gid.raw.into()) })
    }

    fn delete_gid<P>(gid: *const sys::ib_gid_attr, _context: *mut *mut c_void) -> c_int {
        // SAFETY: The core has locked the entry, which still holds its network device.
        unsafe { data::<P>((*gid).device).delete_gid(NetDevice::from_raw((*gid).ndev), (*gid).gid.raw.into()) };
        0
    }

    fn destroy<P>(device: *mut sys::ib_device) {
        // SAFETY: This is the core's last call, and it has removed the sysfs files.
        let data = unsafe { Device::<P>::take(device) };
        data.provider.destroy();
        drop((data.revoker, data.sysfs));
    }
}

extern "C" fn link_layer(_device: *mut sys::ib_device, _port: u32) -> sys::rdma_link_layer {
    sys::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// `key` must be valid for writes.
unsafe extern "C" fn query_pkey(
    _device: *mut sys::ib_device,
    _port: u32,
    index: u16,
    key: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: By the requirement above.
    unsafe { key.write(sys::IB_DEFAULT_PKEY_FULL as u16) };
    0
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.query_device = Some(query_device::<P>);
    ops.modify_device = Some(modify_device::<P>);
    ops.get_dev_fw_str = Some(firmware::<P>);
    ops.query_port = Some(query_port::<P>);
    ops.modify_port = Some(modify_port::<P>);
    ops.get_port_immutable = Some(port_immutable::<P>);
    ops.get_link_layer = Some(link_layer);
    ops.query_pkey = Some(query_pkey);
    ops.add_gid = Some(add_gid::<P>);
    ops.del_gid = Some(delete_gid::<P>);
    ops.dealloc_driver = Some(destroy::<P>);
}
