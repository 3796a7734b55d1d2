// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the address vectors that they share with queue pairs.

use super::{errno, pd::Pd, zeroed, Object, Provider, UserData, Vtable};
use crate::net::NetDevice;
use crate::sys::{self, ib_ah, ib_udata, rdma_ah_attr, rdma_ah_init_attr};
use core::net::Ipv6Addr;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::{aref::ARef, rcu, Arc};

/// Where packets go, as a consumer gave it for a RoCE port.
#[derive(Clone, Copy)]
pub struct AddressVector {
    /// The local port.
    pub port: u32,
    /// The local GID.
    pub source: Ipv6Addr,
    /// The remote GID.
    pub destination: Ipv6Addr,
    /// The place of `source` in the GID table when the vector was given.
    pub source_index: u8,
    /// That entry is for RoCE v1.
    pub is_roce_v1: bool,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit, or time to live.
    pub hop_limit: u8,
    /// The traffic class, or type of service.
    pub traffic_class: u8,
    /// The service level.
    pub service_level: u8,
    /// The static rate, an `IB_RATE_*` value.
    pub static_rate: u8,
    /// The next hop's hardware address, as the core resolved it.
    pub mac: [u8; 6],
}

impl AddressVector {
    /// The UDP source port between two queue pairs, by which networks and CPUs spread flows.
    #[inline]
    pub fn udp_source_port(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: It is arithmetic.
        unsafe { sys::rs_rdma_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }

    /// Overwrites the vector's fields of `raw`, for a query.
    pub(super) fn write(&self, raw: &mut rdma_ah_attr) {
        raw.type_ = sys::RDMA_AH_ATTR_TYPE_ROCE;
        raw.ah_flags = sys::IB_AH_GRH as u8;
        raw.port_num = self.port;
        raw.sl = self.service_level;
        raw.static_rate = self.static_rate;
        raw.grh.dgid.raw = self.destination.octets();
        raw.grh.sgid_index = self.source_index;
        raw.grh.flow_label = self.flow_label;
        raw.grh.hop_limit = self.hop_limit;
        raw.grh.traffic_class = self.traffic_class;
        raw.__bindgen_anon_1.roce = sys::roce_ah_attr { dmac: self.mac };
    }
}

/// An address vector and the network device of its source GID.
pub struct Address {
    /// The vector.
    pub vector: AddressVector,
    /// The device. Holding it keeps it from unregistering.
    pub netdev: ARef<NetDevice>,
}

impl Address {
    /// Fails with `ENODEV` if the source GID has just been deleted.
    ///
    /// # Safety
    ///
    /// `raw.grh.sgid_attr` must be null or held.
    pub(crate) unsafe fn from_raw(raw: &rdma_ah_attr) -> Result<Self> {
        let gid = raw.grh.sgid_attr;
        if raw.type_ != sys::RDMA_AH_ATTR_TYPE_ROCE || gid.is_null() {
            return Err(EINVAL);
        }
        let netdev = {
            let _reading = rcu::read_lock();
            // SAFETY: The entry is held, and RCU is locked.
            let netdev = unsafe { sys::rs_gid_attr_ndev_rcu(gid) };
            if netdev.is_null() {
                return Err(ENODEV);
            }
            // SAFETY: The entry keeps its reference to the device for a grace period.
            ARef::from(unsafe { NetDevice::from_raw(netdev) })
        };
        // SAFETY: The entry is held, and every form of a GID is plain bytes.
        let source = unsafe { (*gid).gid.raw };
        // SAFETY: Every form of a GID is plain bytes.
        let destination = unsafe { raw.grh.dgid.raw };
        let vector = AddressVector {
            port: raw.port_num,
            source: source.into(),
            destination: destination.into(),
            source_index: raw.grh.sgid_index,
            // SAFETY: The entry is held.
            is_roce_v1: unsafe { (*gid).gid_type } == sys::IB_GID_TYPE_ROCE,
            flow_label: raw.grh.flow_label,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            service_level: raw.sl,
            static_rate: raw.static_rate,
            // SAFETY: `type_` selects the RoCE part.
            mac: unsafe { raw.__bindgen_anon_1.roce.dmac },
        };
        Ok(Self { vector, netdev })
    }
}

/// A provider's address handle. For kernel consumers, all of this runs in any context.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a handle, allocating with `flags`.
    fn create(
        pd: &Arc<P::Pd>,
        address: &Address,
        user: Option<UserData<'_, P>>,
        flags: Flags,
    ) -> Result<Arc<Self>>;

    /// Points the handle elsewhere.
    fn modify(&self, address: &Address) -> Result;

    /// The handle's vector.
    fn query(&self) -> Option<AddressVector>;

    /// The consumer has destroyed the handle.
    fn destroy(&self);
}

pub(super) type Ah<P> = Object<ib_ah, Arc<<P as Provider>::Ah>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn create_ah(
        ah: *mut ib_ah,
        init: *mut rdma_ah_init_attr,
        user: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The attributes are valid during the call.
        let init = unsafe { *init };
        // SAFETY: The core has set the new handle's domain.
        let pd = unsafe { Pd::<P>::get((*ah).pd) };
        // SAFETY: The core passes `user` only for a process.
        let user = unsafe { UserData::from_raw(user) };
        let flags = if init.flags & sys::RDMA_CREATE_AH_SLEEPABLE == 0 {
            GFP_ATOMIC
        } else if user.is_some() {
            GFP_KERNEL_ACCOUNT
        } else {
            GFP_KERNEL
        };
        errno(|| {
            // SAFETY: The core holds the source GID for the new handle.
            let address = unsafe { Address::from_raw(&*init.ah_attr) }?;
            let data = P::Ah::create(pd, &address, user, flags)?;
            // SAFETY: The handle is new, and has `size_ib_ah` bytes.
            unsafe { Ah::<P>::fill(ah, data) };
            Ok(())
        })
    }

    unsafe extern "C" fn modify_ah(ah: *mut ib_ah, attributes: *mut rdma_ah_attr) -> c_int {
        // SAFETY: The handle is filled, and `rdma_modify_ah()` holds the new source GID.
        errno(|| unsafe { Ah::<P>::get(ah).modify(&Address::from_raw(&*attributes)?) })
    }

    unsafe extern "C" fn query_ah(ah: *mut ib_ah, attributes: *mut rdma_ah_attr) -> c_int {
        // SAFETY: The handle is filled.
        let data = unsafe { Ah::<P>::get(ah) };
        // SAFETY: The result is ours, and zeroes make it valid.
        let attributes = unsafe { zeroed(attributes) };
        let Some(vector) = data.query() else {
            return EINVAL.to_errno();
        };
        vector.write(attributes);
        0
    }

    unsafe extern "C" fn destroy_ah(ah: *mut ib_ah, _flags: u32) -> c_int {
        // SAFETY: The core frees the handle next.
        unsafe { Ah::<P>::take(ah) }.destroy();
        0
    }

    pub(super) fn install_ah(ops: &mut sys::ib_device_ops) {
        ops.size_ib_ah = Ah::<P>::SIZE;
        ops.create_ah = Some(Self::create_ah);
        ops.create_user_ah = Some(Self::create_ah);
        ops.modify_ah = Some(Self::modify_ah);
        ops.query_ah = Some(Self::query_ah);
        ops.destroy_ah = Some(Self::destroy_ah);
    }
}
