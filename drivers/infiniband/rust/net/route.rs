// SPDX-License-Identifier: GPL-2.0

//! Routes, and a cache for one.

use super::{be32, in6_addr, Addresses, Interface, Name, NetDevice};
use crate::{sync::AccessOnce, sys};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::ptr::{null_mut, NonNull};
use kernel::error::from_err_ptr;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::sync::atomic::{Acquire, Atomic, Full};
use kernel::sync::{new_spinlock_irq, rcu, SpinLockIrq};

/// What a route is chosen by.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    /// A device of the namespace whose tables apply.
    pub device: &'a NetDevice,
    /// Whether to ask for a route by that device. IPv4 then takes no other, and assumes that a
    /// destination without a route is on the link. IPv6 only prefers it.
    pub bound: bool,
    /// From whom, and to whom.
    pub addresses: Addresses,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The receiver's UDP port.
    pub destination_port: u16,
}

impl Flow<'_> {
    /// Whether the destination is an IPv4 address that has no route. A bound lookup would then
    /// guess that it is on the link.
    pub fn is_guessed(&self) -> bool {
        let rcu = rcu::read_lock();
        let Some(net) = self.device.live_namespace(&rcu) else {
            return false;
        };
        let Addresses::V4 {
            source,
            destination,
        } = self.addresses
        else {
            return false;
        };
        let mut flow = self.flowi4(source, destination);
        // SAFETY: The namespace is alive, and RCU is held.
        unsafe { sys::rs_fib_lookup(net, &mut flow) != 0 }
    }

    /// The index of the device to ask for, or 0 for any.
    fn output_interface(&self) -> c_int {
        if self.bound {
            self.device.interface().index
        } else {
            0
        }
    }

    fn flowi4(&self, source: Ipv4Addr, destination: Ipv4Addr) -> sys::flowi4 {
        // SAFETY: A flow is numbers, so zeros are valid, and the helper only fills it in.
        unsafe {
            let mut flow = core::mem::zeroed();
            sys::rs_flowi4_init_udp(
                &mut flow,
                self.output_interface(),
                self.traffic_class,
                be32(destination),
                be32(source),
                self.destination_port.to_be(),
            );
            flow
        }
    }

    fn flowi6(&self, source: Ipv6Addr, destination: Ipv6Addr) -> sys::flowi6 {
        // SAFETY: A flow is numbers, so zeros are valid, and the helper only fills it in.
        unsafe {
            let mut flow = core::mem::zeroed();
            sys::rs_flowi6_init_udp(
                &mut flow,
                self.output_interface(),
                self.traffic_class,
                &in6_addr(destination),
                &in6_addr(source),
                self.destination_port.to_be(),
            );
            flow
        }
    }

    /// Asks the routing tables of `net`.
    ///
    /// # Safety
    ///
    /// `net` must be in working order.
    unsafe fn look_up(&self, net: *mut sys::net) -> Result<Found> {
        match self.addresses {
            Addresses::V4 {
                source,
                destination,
            } => {
                let mut flow = self.flowi4(source, destination);
                // SAFETY: The caller guarantees that `net` works.
                let route = unsafe { sys::ip_route_output_flow(net, &mut flow, null_mut()) };
                Ok(Found {
                    // An IPv4 route starts with its `dst_entry`.
                    dst: from_err_ptr(route)?.cast(),
                    cookie: 0,
                })
            }
            Addresses::V6 {
                source,
                destination,
            } => {
                // SAFETY: It only reads a flag.
                if !unsafe { sys::rs_ipv6_mod_enabled() } {
                    return Err(ENODEV);
                }
                let mut flow = self.flowi6(source, destination);
                // SAFETY: `net` works, and so has IPv6 state.
                let dst = from_err_ptr(unsafe {
                    sys::ip6_dst_lookup_flow(net, null_mut(), &mut flow, null_mut())
                })?;
                // SAFETY: It is an IPv6 route, to which we hold a reference.
                let cookie = unsafe { sys::rs_rt6_get_cookie(dst) };
                Ok(Found { dst, cookie })
            }
        }
    }
}

/// The result of a lookup.
struct Found {
    /// A counted reference to the route.
    dst: *mut sys::dst_entry,
    /// What `dst_check()` needs to tell whether the route is still good.
    cookie: u32,
}

/// A route that was good a moment ago.
///
/// # Invariants
///
/// `dst` is an IPv4 or IPv6 output route that `rcu` keeps allocated.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub(super) dst: NonNull<sys::dst_entry>,
    rcu: &'a rcu::Guard,
}

impl<'a> Route<'a> {
    /// Whether the device by which packets leave can transmit.
    #[inline]
    pub fn is_usable(self) -> bool {
        self.device().is_usable()
    }

    /// The name of that device.
    pub fn device_name(self) -> Name {
        self.device().name()
    }

    /// Where that device is.
    pub fn interface(self) -> Interface {
        self.device().interface()
    }

    /// The device by which packets leave.
    ///
    /// This is not public, because `&NetDevice` allows a counted reference, and the device may be
    /// too far into its deletion for one.
    #[inline]
    pub(super) fn device(self) -> &'a NetDevice {
        // SAFETY: A route always has a device, which RCU keeps allocated.
        unsafe { NetDevice::from_raw(sys::rs_dst_dev_rcu(self.dst.as_ptr())) }
    }

    /// The largest IP packet that is known to reach the destination.
    #[inline]
    pub fn mtu(self) -> u32 {
        // SAFETY: RCU keeps the route, its metrics and its device.
        unsafe { sys::rs_dst_mtu(self.dst.as_ptr()) }
    }

    /// Whether IPsec transforms the packets, which rules out segmentation offload.
    #[inline]
    pub fn is_transformed(self) -> bool {
        // SAFETY: RCU keeps the route, of which this tests a pointer.
        unsafe { sys::rs_dst_xfrm(self.dst.as_ptr()) }
    }

    /// The packet priority that leaves with `pcp` in its VLAN tag, if there is one.
    pub fn priority_for_pcp(self, pcp: u8) -> Option<u32> {
        self.device().priority_for_pcp(pcp, self.rcu)
    }

    /// The neighbour that takes packets for `destination`, if the link has neighbours.
    pub fn next_hop(self, destination: IpAddr) -> Option<IpAddr> {
        if !self.device().resolves_neighbours() || destination.is_multicast() {
            return None;
        }
        Some(match (destination, self.is_ipv4()) {
            // SAFETY: An IPv4 route is an `rtable`, whose family says which gateway it has.
            (IpAddr::V4(_), true) => unsafe {
                let route = self.dst.as_ptr().cast::<sys::rtable>();
                let gateway = &raw const (*route).__bindgen_anon_1;
                match u32::from((*route).rt_gw_family) {
                    sys::AF_INET => gateway.cast::<[u8; 4]>().read().into(),
                    sys::AF_INET6 => gateway.cast::<[u8; 16]>().read().into(),
                    _ => destination,
                }
            },
            // SAFETY: It is an IPv6 route, and the answer points into it or at the argument.
            (IpAddr::V6(v6), false) => unsafe {
                let destination = in6_addr(v6);
                let hop = sys::rs_rt6_nexthop(self.dst.as_ptr(), &destination);
                hop.cast::<[u8; 16]>().read().into()
            },
            _ => return None,
        })
    }

    #[inline]
    pub(super) fn is_ipv4(self) -> bool {
        // SAFETY: RCU keeps the route, and its namespace, which has its operations.
        u32::from(unsafe { sys::rs_dst_family(self.dst.as_ptr()) }) == sys::AF_INET
    }

    /// The route's namespace, unless its device is being deleted.
    #[inline]
    pub(super) fn namespace(self) -> Option<*mut sys::net> {
        self.device().live_namespace(self.rcu)
    }
}

/// Remembers the route of one flow, for any number of CPUs to use without a lock.
///
/// A cached route never keeps a device from being deleted. It does hold up the end of its
/// namespace, whose memory it points into: clear the cache when that namespace's devices go.
///
/// # Invariants
///
/// `dst` is null or a counted reference to a route of the namespace whose loopback device is in
/// `loopback`. That lock guards changes to `dst` and `tag`.
#[pin_data(PinnedDrop)]
pub struct RouteCache {
    dst: Atomic<*mut sys::dst_entry>,
    /// The owner's generation in the upper half, and the stack's cookie in the lower.
    tag: Atomic<u64>,
    #[pin]
    loopback: SpinLockIrq<Option<ARef<NetDevice>>>,
}

impl RouteCache {
    /// An empty cache.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            dst: Atomic::new(null_mut()),
            tag: Atomic::new(0),
            loopback <- new_spinlock_irq!(None),
        })
    }

    /// The route, unless there is none, it is of another `generation`, or the stack has outdated
    /// it.
    #[inline]
    pub fn get<'a>(&self, generation: u32, rcu: &'a rcu::Guard) -> Option<Route<'a>> {
        let dst = NonNull::new(self.dst.load(Acquire))?;
        let tag = self.tag.read_once();
        if tag >> 32 != u64::from(generation) {
            return None;
        }
        let cookie = tag as u32;
        // SAFETY: A route that was in the cache is freed only after a grace period.
        let dst = NonNull::new(unsafe { sys::rs_dst_check(dst.as_ptr(), cookie) })?;
        Some(Route { dst, rcu })
    }

    /// Looks the route up and remembers it. Not for use with interrupts off.
    pub fn refresh<'a>(
        &self,
        flow: &Flow<'_>,
        generation: u32,
        rcu: &'a rcu::Guard,
    ) -> Result<Route<'a>> {
        let net = flow.device.live_namespace(rcu).ok_or(ENODEV)?;
        // SAFETY: The namespace is in working order. Its loopback device is the last to go, and
        // the namespace waits for the references to it before it takes its protocols down.
        let loopback = unsafe {
            let loopback = NonNull::new((*net).loopback_dev).ok_or(ENODEV)?;
            ARef::from(NetDevice::from_raw(loopback.as_ptr()))
        };
        // SAFETY: The namespace is in working order.
        let Found { dst, cookie } = unsafe { flow.look_up(net) }?;
        let tag = (u64::from(generation) << 32) | u64::from(cookie);
        // SAFETY: The lookup counted a reference, to a route of the namespace of `loopback`.
        unsafe { self.replace(dst, tag, Some(loopback)) };
        let dst = NonNull::new(dst).ok_or(ENODEV)?;
        Ok(Route { dst, rcu })
    }

    /// Forgets the route. Works in any context.
    pub fn clear(&self) {
        // SAFETY: The type invariant allows null.
        unsafe { self.replace(null_mut(), 0, None) };
    }

    /// Stores a route in place of the last one.
    ///
    /// # Safety
    ///
    /// `dst` and `loopback` must be as the type invariant says. The cache takes over the reference.
    unsafe fn replace(
        &self,
        dst: *mut sys::dst_entry,
        tag: u64,
        loopback: Option<ARef<NetDevice>>,
    ) {
        let mut held_loopback = self.loopback.lock();
        self.tag.write_once(tag);
        // SAFETY: The exchange yields null or our reference, whose namespace is still held.
        unsafe { sys::dst_release(self.dst.xchg(dst, Full)) };
        *held_loopback = loopback;
    }
}

#[pinned_drop]
impl PinnedDrop for RouteCache {
    fn drop(self: Pin<&mut Self>) {
        self.clear();
    }
}
