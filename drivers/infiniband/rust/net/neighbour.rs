// SPDX-License-Identifier: GPL-2.0

//! ARP and IPv6 neighbour discovery.

use super::{be32, in6_addr, millis, Addresses, Interface, Mac, NetDevice, Route};
use crate::sys;
use core::net::{IpAddr, Ipv6Addr};
use core::ptr::{from_ref, null};

/// A copy of a neighbour entry. The entry itself is never held, as it pins its device.
#[derive(Clone, Copy)]
pub struct Neighbour {
    /// The link that the neighbour is on.
    pub interface: Interface,
    /// Its network address.
    pub address: IpAddr,
    /// Its hardware address, if that is known.
    pub mac: Option<Mac>,
    /// Whether the entry was configured, so that no answer changes it.
    pub is_static: bool,
    /// When it last proved to be reachable, by [`coarse_millis`](super::coarse_millis).
    pub confirmed: u64,
}

impl Neighbour {
    /// The entry for `address` on the link of `route`, if there is one.
    pub fn find(route: Route<'_>, address: IpAddr) -> Option<Self> {
        let device = route.device().as_raw();
        // SAFETY: Each key has the length of its table's keys, and the table is in working order.
        let entry = unsafe {
            match address {
                IpAddr::V4(v4) => {
                    sys::neigh_lookup(&raw mut sys::arp_tbl, from_ref(&be32(v4)).cast(), device)
                }
                IpAddr::V6(v6) if sys::rs_ipv6_mod_enabled() => {
                    sys::neigh_lookup(&raw mut sys::nd_tbl, from_ref(&in6_addr(v6)).cast(), device)
                }
                IpAddr::V6(_) => return None,
            }
        };
        if entry.is_null() {
            return None;
        }
        // SAFETY: The lookup returned a counted reference, which is given back after the copy.
        unsafe {
            let neighbour = Self::read(entry);
            sys::rs_neigh_release(entry);
            neighbour
        }
    }

    /// Copies an entry, if it is an IP neighbour on Ethernet.
    ///
    /// # Safety
    ///
    /// The caller must hold a reference to `entry`.
    pub(super) unsafe fn read(entry: *mut sys::neighbour) -> Option<Self> {
        // SAFETY: An entry's key has the length of its table's keys.
        let address = unsafe {
            let key = &raw const (*entry).primary_key;
            match (*(*entry).tbl).family as u32 {
                sys::AF_INET => IpAddr::from(key.cast::<[u8; 4]>().read()),
                sys::AF_INET6 => IpAddr::from(key.cast::<[u8; 16]>().read()),
                _ => return None,
            }
        };
        // SAFETY: An entry holds its device.
        let device = unsafe { NetDevice::from_raw((*entry).dev) };
        if !device.is_ethernet() {
            return None;
        }
        let mut hardware = [0; sys::MAX_ADDR_LEN as usize];
        // SAFETY: The buffer holds any address.
        unsafe { sys::rs_neigh_ha_snapshot(hardware.as_mut_ptr(), entry) };
        // SAFETY: The stack too reads this field without a lock.
        let state = unsafe { (&raw const (*entry).nud_state).read_volatile() };
        // SAFETY: As for `state`.
        let confirmed = unsafe { (&raw const (*entry).confirmed).read_volatile() };
        let mac = if state & sys::RS_NUD_VALID != 0 {
            hardware.first_chunk().copied().map(Mac)
        } else {
            None
        };
        Some(Self {
            interface: device.interface(),
            address,
            mac,
            is_static: u32::from(state) & (sys::NUD_NOARP | sys::NUD_PERMANENT) != 0,
            confirmed: millis(confirmed as u64),
        })
    }

    /// Asks the destination of `addresses` for its hardware address, which also tells it ours.
    ///
    /// The question goes to the address `at`, or without one to the whole link of `route`. The
    /// stack takes the answer. Not for use with interrupts off.
    pub fn solicit(route: Route<'_>, addresses: Addresses, at: Option<Mac>) {
        let device = route.device();
        if route.namespace().is_none() || !device.resolves_neighbours() {
            return;
        }
        let device = device.as_raw();
        match addresses {
            Addresses::V4 {
                source,
                destination: target,
            } => {
                // SAFETY: It is an Ethernet device in a live namespace, so six bytes are an
                // address.
                unsafe {
                    sys::arp_send(
                        sys::ARPOP_REQUEST as i32,
                        sys::ETH_P_ARP as i32,
                        be32(target),
                        device,
                        be32(source),
                        at.as_ref().map_or(null(), |mac| mac.0.as_ptr()),
                        null(),
                        null(),
                    );
                }
            }
            Addresses::V6 {
                source,
                destination: target,
            } => {
                let destination = match at {
                    Some(_) => in6_addr(target),
                    None => in6_addr(solicited_node(target)),
                };
                let source = in6_addr(source);
                let target = in6_addr(target);
                // SAFETY: The namespace is alive, and has IPv6 state if IPv6 is enabled.
                // Sending consumes the packet.
                unsafe {
                    if sys::rs_ipv6_mod_enabled() {
                        let packet = sys::ndisc_ns_create(device, &target, &source, 0);
                        if !packet.is_null() {
                            sys::ndisc_send_skb(packet, &destination, &source);
                        }
                    }
                }
            }
        }
    }
}

/// The group that the owner of `target` listens on (RFC 4291, 2.7.1).
fn solicited_node(target: Ipv6Addr) -> Ipv6Addr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(PREFIX.to_bits() | (target.to_bits() & 0xff_ffff))
}
