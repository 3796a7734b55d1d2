// SPDX-License-Identifier: GPL-2.0

//! One socket buffer of outgoing packets, which the NIC or the stack cuts apart again (UDP GSO).

use super::count::{Count, Counters};
use super::error::{DropReason, PathError};
use super::fallback::RcPsn;
use super::ip::icrc_prefix;
use super::peer::Peer;
use super::tx_packet::{NextPacket, PayloadWriter, Written};
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{coarse_millis, IpUdpHeader, Outgoing, Route, SendBuffer, SendOptions};
use roce::icrc::Prefix;
use roce::invariant::Exact;
use roce::Fault;

/// Packets that share their IP and UDP headers, and have not been sent yet.
///
/// All have the length of the first, except that the last may be shorter.
pub(super) struct GsoSkb {
    peer: Arc<Peer>,
    /// The IP and UDP headers of the first packet.
    header: IpUdpHeader,
    /// The priority code point of the VLAN tag.
    pcp: u8,
    outgoing: Outgoing,
    /// The length of the first packet.
    packet_len: usize,
    /// The ICRC prefix of the packets that have `packet_len` bytes.
    prefix: Prefix,
    /// The first packet, if the path's [fallback](super::fallback) watches it.
    pub(super) first_psn: Option<RcPsn>,
}

impl GsoSkb {
    /// An empty buffer for packets like `first`.
    #[inline]
    pub(super) fn new(first: &NextPacket<'_>) -> Result<Self, DropReason> {
        let header = first.path.header(first.source_port, first.ip_id)?;
        Ok(Self {
            outgoing: Outgoing::new(first.len).map_err(|_| DropReason::NoMemory)?,
            peer: first.path.peer.clone(),
            prefix: icrc_prefix(&header, first.len),
            header,
            pcp: first.path.pcp,
            packet_len: first.len,
            first_psn: first.rc_psn(),
        })
    }

    #[inline]
    pub(super) fn packets(&self) -> usize {
        self.outgoing.segments()
    }

    /// The length of all packets together, without their IP and UDP headers.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.outgoing.payload_len()
    }

    /// Whether `packet` may be the next one in this buffer.
    #[inline]
    pub(super) fn accepts(&self, packet: &NextPacket<'_>, counters: &dyn Counters) -> bool {
        if !self.shares_headers_with(packet) || !self.outgoing.accepts(packet.len) {
            return false;
        }
        // Only the second packet asks whether GSO is possible, so a lone packet never pays for it.
        if self.packets() == 1 {
            return packet.path.allows_gso() && self.route_allows_gso(counters);
        }
        true
    }

    /// Whether `packet` has the same IP header, UDP header and VLAN priority as those here.
    #[inline]
    fn shares_headers_with(&self, packet: &NextPacket<'_>) -> bool {
        Arc::ptr_eq(&self.peer, &packet.path.peer)
            && self.header.source_port == packet.source_port
            && self.header.hop_limit == packet.path.hop_limit
            && self.header.flow_label == packet.path.flow_label
            && self.pcp == packet.path.pcp
    }

    /// Whether there is a route, and it does not lead through IPsec.
    #[inline]
    fn route_allows_gso(&self, counters: &dyn Counters) -> bool {
        let rcu = rcu::read_lock();
        let route = self.route(&rcu, counters);
        route.is_ok_and(|route| !route.is_transformed())
    }

    /// The route to the peer. Fails if the packets are too long for it.
    #[inline]
    fn route<'a>(
        &self,
        rcu: &'a rcu::Guard,
        counters: &dyn Counters,
    ) -> Result<Route<'a>, PathError> {
        let route = self.peer.route(rcu, counters)?;
        let needed = self.packet_len.plus(self.header.addresses.headers_len()) as u32;
        let mtu = route.mtu();
        if needed > mtu {
            return Err(PathError::TooBig { needed, mtu });
        }
        Ok(route)
    }

    /// Adds up to `most` packets from `packet` on, which this buffer must [accept](Self::accepts).
    ///
    /// `fill` writes each payload, and is told the packet's place, counted from 0. The ICRCs have
    /// the form [`PASSES`](super::tx_packet::icrc_passes).
    #[inline]
    pub(super) fn append<const PASSES: u8>(
        &mut self,
        packet: &NextPacket<'_>,
        most: u32,
        fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), Fault>,
    ) -> Result<Written, DropReason> {
        // Segmentation gives each packet the IP id of the one before it, plus one.
        let ip_id = self.header.id.wrapping_add(self.packets() as u16);
        let prefix = if packet.len == self.packet_len {
            self.prefix
        } else {
            icrc_prefix(&self.header, packet.len)
        };
        // The first packet is added alone, because `accepts` has yet to allow a second.
        let most = if self.packets() == 0 {
            1
        } else {
            most as usize
        };
        let pages = &packet.path.registry.pages;
        let mut fault = None;
        let added = self.outgoing.append(pages, packet.len, most, |room| {
            let written = packet.write_all::<PASSES>(room, prefix, ip_id, fill);
            fault = written.fault;
            written.packets as usize
        });
        let packets = added.map_err(|_| DropReason::NoMemory)? as u32;
        Ok(Written { packets, fault })
    }

    /// Hands the packets to the IP layer. They take room in `buffer` until they have left the host.
    pub(super) fn send(
        &mut self,
        buffer: Option<&SendBuffer>,
        counters: &dyn Counters,
    ) -> Result<(), DropReason> {
        let rcu = rcu::read_lock();
        let route = self.route(&rcu, counters)?;
        let priority = match self.pcp {
            0 => 0,
            pcp => route.priority_for_pcp(pcp).unwrap_or(0),
        };
        let now = coarse_millis();
        let is_confirmed = self.peer.is_confirmed(now);
        self.peer.check_if_quiet(route, now, counters);

        let options = SendOptions {
            priority,
            confirms_next_hop: is_confirmed,
            buffer,
        };
        let sent = self.outgoing.send(route, &self.header, options);
        self.peer.set_filtered(sent == Err(EPERM));
        sent.map_err(|error| match error {
            ENOBUFS | ENOMEM => DropReason::QueueFull,
            EPERM => PathError::Filtered.into(),
            _ => PathError::NoRoute(self.peer.destination).into(),
        })?;
        self.count_sent(counters);
        Ok(())
    }

    #[inline]
    fn count_sent(&self, counters: &dyn Counters) {
        let packets = self.packets();
        let header_bytes = packets.times(self.header.addresses.headers_len());
        counters.count(Count::SentPkts, packets as u64);
        counters.count(Count::SentBytes, header_bytes.plus(self.bytes()) as u64);
        if packets > 1 {
            counters.count(Count::SentBatches, 1);
        }
    }
}
