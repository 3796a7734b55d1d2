// SPDX-License-Identifier: GPL-2.0

//! Network devices.

use super::{be32, in6_addr};
use crate::{sys, text::until_nul};
use core::net::IpAddr;
use core::ptr::NonNull;
use kernel::fmt;
use kernel::sync::aref::AlwaysRefCounted;
use kernel::sync::rcu;
use kernel::types::Opaque;

/// Tells a network namespace from every other one that exists at the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamespaceId(pub(super) usize);

impl NamespaceId {
    /// The namespace of the calling task.
    pub fn current() -> Self {
        // SAFETY: Only a task itself changes its namespaces.
        Self(unsafe { sys::rs_current_net() }.addr())
    }
}

/// Names a device without holding it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interface {
    /// The namespace that the device is in.
    pub namespace: NamespaceId,
    /// Its number there.
    pub index: i32,
}

/// An Ethernet address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mac(pub [u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// A copy of a device's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name([u8; 16]);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = until_nul(&self.0);
        fmt::Display::fmt(kernel::str::BStr::from_bytes(name), out)
    }
}

/// A `struct net_device`.
///
/// A counted reference keeps the device from being deleted: drop it on
/// [`DeviceEvent::Unregister`](super::DeviceEvent::Unregister).
///
/// # Invariants
///
/// The device is set up, and is kept allocated by a reference count or by RCU.
#[repr(transparent)]
pub struct NetDevice(Opaque<sys::net_device>);

// SAFETY: A reference may be dropped on any thread.
unsafe impl Send for NetDevice {}
// SAFETY: The methods read fields that the stack lets anybody read without a lock.
unsafe impl Sync for NetDevice {}

// SAFETY: A device is not freed while its count is raised.
unsafe impl AlwaysRefCounted for NetDevice {
    #[inline]
    fn inc_ref(&self) {
        // SAFETY: The device is allocated by the type invariant, and so is its count.
        unsafe { sys::rs_dev_hold(self.as_raw()) }
    }

    #[inline]
    unsafe fn dec_ref(device: NonNull<Self>) {
        // SAFETY: The caller gives up a counted reference.
        unsafe { sys::rs_dev_put(device.as_ptr().cast()) }
    }
}

/// A read of a field that the stack changes under a lock, and reads without one too.
macro_rules! read_once {
    ($device:expr, $field:ident) => {
        // SAFETY: The device is allocated by the type invariant, and any bytes are a valid value.
        unsafe { (&raw const (*$device.as_raw()).$field).read_volatile() }
    };
}

impl PartialEq for NetDevice {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `device` must be set up, and stay allocated during `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(device: *mut sys::net_device) -> &'a Self {
        // SAFETY: The type is transparent, and the caller guarantees its invariant.
        unsafe { &*device.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut sys::net_device {
        self.0.get()
    }

    /// The name, which a concurrent rename may garble.
    pub fn name(&self) -> Name {
        Name(read_once!(self, name))
    }

    /// The largest IP packet that the device carries.
    pub fn mtu(&self) -> u32 {
        read_once!(self, mtu)
    }

    /// The hardware address, if it has the length of an Ethernet address.
    pub fn mac(&self) -> Option<[u8; 6]> {
        let device = self.as_raw();
        // SAFETY: A device's address buffer lives as long as it, and holds `MAX_ADDR_LEN` bytes.
        unsafe {
            if (*device).addr_len != 6 {
                return None;
            }
            Some((*device).dev_addr.cast::<[u8; 6]>().read_volatile())
        }
    }

    /// The namespace that the device is in now, which may be dying.
    #[inline]
    fn net(&self) -> *mut sys::net {
        // SAFETY: It only reads a pointer from the device, which is allocated.
        unsafe { sys::rs_dev_net(self.as_raw()) }
    }

    /// Where the device is now.
    #[inline]
    pub fn interface(&self) -> Interface {
        Interface {
            namespace: NamespaceId(self.net().addr()),
            index: read_once!(self, ifindex),
        }
    }

    /// Whether the device has been opened.
    #[inline]
    pub fn is_running(&self) -> bool {
        // SAFETY: It atomically tests a bit of the device, which is allocated.
        unsafe { sys::rs_netif_running(self.as_raw()) }
    }

    /// Whether the link has a carrier.
    #[inline]
    pub fn has_carrier(&self) -> bool {
        // SAFETY: It needs no lock, only a device that is allocated.
        unsafe { sys::rs_netif_carrier_ok(self.as_raw()) }
    }

    /// Whether the device can transmit: it is up and has a carrier.
    #[inline]
    pub fn is_usable(&self) -> bool {
        self.is_running() && self.has_carrier()
    }

    /// False from just before the listeners hear that the device is being deleted.
    #[inline]
    pub fn is_registered(&self) -> bool {
        // SAFETY: It reads the state once, from a device that is allocated.
        unsafe { sys::rs_dev_registered(self.as_raw()) }
    }

    /// Whether this is an 802.1Q device.
    pub fn is_vlan(&self) -> bool {
        // SAFETY: It reads a flag that is fixed once the device is set up.
        unsafe { sys::rs_is_vlan_dev(self.as_raw()) }
    }

    /// The VLAN that the RDMA core ascribes to the GIDs of this device: its own, or else that of
    /// the first device directly below it (`rdma_read_gid_l2_fields`).
    pub fn gid_vlan_id(&self) -> Option<u16> {
        let rcu = rcu::read_lock();
        let vlan = self.stack(&rcu).take(2).find(|dev| dev.is_vlan())?;
        // SAFETY: It is an 802.1Q device, so its private data has an id.
        Some(unsafe { sys::rs_vlan_dev_vlan_id(vlan.as_raw()) })
    }

    /// A packet priority that gets `pcp` in its VLAN tag. The VLAN is this device or one below it.
    /// The priority that equals `pcp` is tried first.
    pub(super) fn priority_for_pcp(&self, pcp: u8, rcu: &rcu::Guard) -> Option<u32> {
        let vlan = self.stack(rcu).find(|dev| dev.is_vlan())?;
        // SAFETY: It is an 802.1Q device, so it has an egress map, which RCU keeps.
        let mapped = |priority| unsafe { sys::rs_vlan_dev_egress_pcp(vlan.as_raw(), priority) };
        let mut priorities = core::iter::once(pcp.into()).chain(0..=sys::TC_PRIO_MAX);
        priorities.find(|&priority| mapped(priority) == pcp)
    }

    /// This device, the first one below it, and so on down.
    ///
    /// This is not public, because they may be too far into their deletion for counted references.
    fn stack<'a>(&'a self, _rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Self> {
        core::iter::successors(Some(self), |upper| {
            // SAFETY: RCU is held, which protects the list of lower devices.
            let lower = NonNull::new(unsafe { sys::rs_netdev_first_lower_rcu(upper.as_raw()) })?;
            // SAFETY: Only registered devices are linked, and RCU keeps them allocated for `'a`.
            Some(unsafe { Self::from_raw(lower.as_ptr()) })
        })
    }

    /// Whether the device carries Ethernet frames.
    pub fn is_ethernet(&self) -> bool {
        u32::from(read_once!(self, type_)) == sys::ARPHRD_ETHER
    }

    /// Whether this is a namespace's `lo`, which goes only when the namespace does.
    pub fn is_loopback(&self) -> bool {
        read_once!(self, flags) & sys::IFF_LOOPBACK != 0
    }

    /// Whether next hops on this device are found by ARP and neighbour discovery.
    pub fn resolves_neighbours(&self) -> bool {
        read_once!(self, flags) & (sys::IFF_NOARP | sys::IFF_LOOPBACK) == 0 && self.is_ethernet()
    }

    /// Whether `address` belongs to the host in this device's namespace. A link-local address
    /// counts only if it is on this device.
    pub fn host_owns(&self, address: IpAddr) -> bool {
        let rcu = rcu::read_lock();
        let Some(net) = self.live_namespace(&rcu) else {
            return false;
        };
        match address {
            // SAFETY: The namespace is alive, and RCU is held.
            IpAddr::V4(v4) => !unsafe { sys::__ip_dev_find(net, be32(v4), false) }.is_null(),
            // SAFETY: The namespace is alive, and has IPv6 state if IPv6 is enabled.
            IpAddr::V6(v6) => unsafe {
                if !sys::rs_ipv6_mod_enabled() {
                    return false;
                }
                let device = self.as_raw();
                let banned_flags = sys::IFA_F_DADFAILED;
                sys::ipv6_chk_addr_and_flags(net, &in6_addr(v6), device, false, 0, banned_flags)
                    != 0
            },
        }
    }

    /// The namespace, whose protocols stay in working order until the read-side section ends.
    ///
    /// A dying namespace first unregisters or expels its devices, and then waits for readers.
    #[inline]
    pub(super) fn live_namespace(&self, _rcu: &rcu::Guard) -> Option<*mut sys::net> {
        self.is_registered().then(|| self.net())
    }
}
