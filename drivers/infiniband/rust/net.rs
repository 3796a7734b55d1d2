// SPDX-License-Identifier: GPL-2.0

//! The network stack, for a protocol that runs over UDP inside the kernel.
//!
//! A [`UdpPort`] listens in any number of namespaces and yields [`Incoming`] datagrams. An
//! [`Outgoing`] one leaves by a [`Route`] from a [`RouteCache`]. Either kind may stand for many
//! datagrams of one size (UDP segmentation offload).

#[cfg(CONFIG_HIGHMEM)]
compile_error!("packet fragments are reached through the kernel's direct map");

mod device;
#[cfg(CONFIG_NETFILTER)]
mod gso_hook;
mod header;
mod incoming;
mod multicast;
mod neighbour;
mod notifier;
mod outgoing;
mod pages;
mod route;
mod send_buffer;
mod udp;

pub use device::{Interface, Mac, Name, NamespaceId, NetDevice};
pub use header::{Addresses, EncodedHeader, IpUdpHeader};
pub use incoming::{Incoming, Unsupported};
pub use multicast::Membership;
pub use neighbour::Neighbour;
pub use notifier::{DeviceEvent, DeviceListener, NeighbourListener, Notifier};
pub use outgoing::{Outgoing, SendOptions};
pub use pages::PagePool;
pub use route::{Flow, Route, RouteCache};
pub use send_buffer::SendBuffer;
pub use udp::{Receiver, UdpPort, UdpPortRef};

use crate::sys;
use core::net::{Ipv4Addr, Ipv6Addr};

/// The time in milliseconds, to the last tick. Much cheaper than reading a clock source.
#[inline]
pub fn coarse_millis() -> u64 {
    // SAFETY: The counter is a static that any context may read.
    millis(unsafe { (&raw const sys::jiffies_64).read_volatile() })
}

/// Converts jiffies to milliseconds.
#[inline]
fn millis(jiffies: u64) -> u64 {
    jiffies.wrapping_mul(1000) / sys::RS_HZ as u64
}

/// An IPv4 address as C has it.
fn be32(address: Ipv4Addr) -> u32 {
    u32::from_ne_bytes(address.octets())
}

/// An IPv6 address as C has it.
fn in6_addr(address: Ipv6Addr) -> sys::in6_addr {
    // SAFETY: Both types are sixteen bytes in network order, and any value is valid.
    unsafe { core::mem::transmute(address.octets()) }
}
