// SPDX-License-Identifier: GPL-2.0

//! Where the packets of a QP or an address handle go.

use super::error::PathError;
use super::fallback::Fallback;
use super::flush::FlushForms;
use super::ip::{self, Grh, ECN_MASK, ECT_0, NO_GRH};
use super::peer::Peer;
use super::port::Port;
use super::registry::Registry;
use core::fmt::{self, Display, Formatter};
use core::net::IpAddr;
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::{rcu, Arc};
use rdma::net::{Interface, IpUdpHeader, Mac, Name, NetDevice};
use rdma::sync::AccessOnce;
use rdma::verbs::ah::AddressVector;
use roce::wire::UDP_PORT;

/// Stands for "no QP". A QP number has only 24 bits.
const NOT_STALLED: u32 = u32::MAX;
/// A VLAN tag has three bits for the priority.
const PCP_MASK: u8 = 7;

/// A snapshot of a path, for reports.
pub(crate) struct PathInfo {
    pub(crate) source: IpAddr,
    pub(crate) destination: IpAddr,
    /// The netdev by which packets leave.
    pub(crate) netdev: Option<Name>,
    /// The router or the destination itself, on a link that has neighbours.
    pub(crate) next_hop: Option<IpAddr>,
    /// The MAC address of the next hop.
    pub(crate) mac: Option<Mac>,
    /// The length of the largest IP packet that fits.
    pub(crate) mtu: Option<u32>,
    /// Whether packets are sent in batches.
    pub(crate) gso: bool,
}

impl Display for PathInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "src={} dst={}", self.source, self.destination)?;
        if let Some(netdev) = self.netdev {
            f.write_fmt(fmt!(" netdev={netdev}"))?;
        }
        if let Some(next_hop) = self.next_hop {
            write!(f, " next_hop={next_hop}")?;
        }
        if let Some(mac) = self.mac {
            f.write_fmt(fmt!(" next_hop_mac={mac}"))?;
        }
        Ok(())
    }
}

/// A source address, a destination address and the cached route between them.
///
/// It may be made and dropped in any context.
pub(crate) struct Path {
    pub(super) registry: Arc<Registry>,
    pub(super) peer: Arc<Peer>,
    pub(super) fallback: Fallback,
    pub(super) flush_forms: FlushForms,
    /// The low half is the IPv4 id of the next packet. Nothing is fragmented, so ids may repeat.
    pub(super) next_ip_id: Atomic<u32>,
    pub(super) hop_limit: u8,
    pub(super) flow_label: u32,
    /// The priority code point of the VLAN tag.
    pub(super) pcp: u8,
    /// The number of the QP that [stalled](Self::stalled) on this path, or [`NOT_STALLED`].
    stalled_qpn: Atomic<u32>,
}

impl Path {
    /// The path of `vector`. Fails with `ENODEV` unless `port` has its source GID on `device`.
    pub(crate) fn new(port: &Port, device: &NetDevice, vector: &AddressVector) -> Result<Self> {
        let rcu = rcu::read_lock();
        let interface = device.interface();
        let table = port.registry.addresses.get(&rcu).ok_or(ENODEV)?;
        let source = table
            .find(interface, vector.source)
            .find(|local| local.belongs_to(&port.upper) && local.interface == interface)
            .ok_or(ENODEV)?;
        let destination = vector.destination.to_canonical();
        let traffic_class = vector.traffic_class & !ECN_MASK;
        let peers = &port.registry.peers;
        Ok(Self {
            registry: port.registry.clone(),
            peer: peers.acquire(source, destination, traffic_class)?,
            fallback: Fallback::new(),
            flush_forms: FlushForms::new(),
            next_ip_id: Atomic::new(0),
            hop_limit: vector.hop_limit,
            flow_label: vector.flow_label,
            pcp: vector.service_level & PCP_MASK,
            stalled_qpn: Atomic::new(NOT_STALLED),
        })
    }

    /// Whether the destination is a GID of the source's own port, so that packets need no network.
    ///
    /// A port can have GIDs in several namespaces. Only those in the source's namespace count.
    pub(crate) fn is_local(&self) -> bool {
        let source = &self.peer.local;
        let destination = match self.peer.destination {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let rcu = rcu::read_lock();
        let Some(table) = self.registry.addresses.get(&rcu) else {
            return false;
        };
        let mut matches = table.find(source.interface, destination);
        matches.any(|local| local.belongs_to(&source.port) && local.is_in_gid_table())
    }

    /// The interface of the source GID.
    #[inline]
    pub(crate) fn interface(&self) -> Interface {
        self.peer.local.interface
    }

    /// Whether the source GID is in the namespace of `interface`.
    #[inline]
    pub(crate) fn shares_namespace_with(&self, interface: Interface) -> bool {
        // Once the source's netdev is gone, a new namespace may reuse the id of its old one.
        self.interface().namespace == interface.namespace && self.peer.local.is_alive()
    }

    /// The GRH that a UD receiver gets with a packet of `packet_len` bytes from this path.
    pub(crate) fn grh(&self, packet_len: usize) -> Grh {
        // A GRH has no UDP port, and the IP id means nothing to the receiver.
        match self.header(0, 0) {
            Ok(header) => ip::grh(&header, packet_len),
            Err(_) => NO_GRH,
        }
    }

    /// The length of the IP and UDP headers of each packet.
    pub(crate) fn headers_len(&self) -> usize {
        let addresses = self.peer.addresses();
        addresses.map_or(0, |addresses| addresses.headers_len())
    }

    /// Records that packets are reaching the destination, as an acknowledgement has shown.
    #[inline]
    pub(crate) fn confirm(&self) {
        self.peer.confirm();
        self.clear_stalled();
    }

    /// Records that the packets of QP `qpn` seem not to arrive, and asks the link for the next hop.
    ///
    /// If the path changes before the next [`confirm`](Self::confirm), the QP is told by
    /// [`Upper::path_changed`](super::Upper::path_changed). Do not call this with interrupts off.
    pub(crate) fn stalled(&self, qpn: u32) {
        self.stalled_qpn.write_once(qpn);
        self.peer.add_stalled(qpn);
        self.peer.search_for_next_hop();
    }

    /// What this host knows to be wrong with the path. Do not call this with interrupts off.
    pub(crate) fn diagnose(&self) -> Option<PathError> {
        self.peer.diagnose().err()
    }

    /// The path as it is now. Do not call this with interrupts off.
    pub(crate) fn describe(&self) -> PathInfo {
        let peer = &*self.peer;
        let rcu = rcu::read_lock();
        let route = peer.route(&rcu, &*peer.local.port).ok();
        let netdev = match route {
            Some(route) => Some(route.device_name()),
            None => peer.local.device().map(|device| device.name()),
        };
        let uses_ipsec = route.is_some_and(|route| route.is_transformed());
        PathInfo {
            source: peer.source,
            destination: peer.destination,
            netdev,
            next_hop: route.and_then(|route| route.next_hop(peer.destination)),
            mac: route.and_then(|route| peer.neighbour(route)?.mac),
            mtu: route.map(|route| route.mtu()),
            gso: self.allows_gso() && !uses_ipsec,
        }
    }

    /// Whether batches are turned on for the module, and this path has not fallen back from them.
    #[inline]
    pub(super) fn allows_gso(&self) -> bool {
        self.registry.is_gso_enabled && self.fallback.allows_gso()
    }

    /// The IP and UDP headers of a packet on this path.
    #[inline]
    pub(super) fn header(&self, source_port: u16, ip_id: u16) -> Result<IpUdpHeader, PathError> {
        Ok(IpUdpHeader {
            addresses: self.peer.addresses()?,
            traffic_class: self.peer.traffic_class | ECT_0,
            hop_limit: self.hop_limit,
            flow_label: self.flow_label,
            id: ip_id,
            fragment: IpUdpHeader::DONT_FRAGMENT,
            source_port,
            destination_port: UDP_PORT,
        })
    }

    /// Takes this path's QP off the list of stalled QPs, if it is there.
    #[inline]
    fn clear_stalled(&self) {
        if self.stalled_qpn.read_once() != NOT_STALLED {
            let qpn = self.stalled_qpn.xchg(NOT_STALLED, Relaxed);
            self.peer.remove_stalled(qpn);
        }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.clear_stalled();
        self.registry.peers.release(&self.peer);
    }
}
