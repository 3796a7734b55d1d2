// SPDX-License-Identifier: GPL-2.0

//! What RoCEv2 takes from a packet's IP and UDP headers.

use rdma::net::{Addresses, IpUdpHeader};
use roce::icrc::Prefix;
use roce::wire::GRH_LEN;

/// The ECN field of a traffic class. With both bits set, it says "congestion experienced".
pub(super) const ECN_MASK: u8 = 3;
/// The ECN field of a packet that a queue may mark instead of dropping it.
pub(super) const ECT_0: u8 = 2;

/// The network header at the start of a UD receive buffer.
pub(crate) type Grh = [u8; GRH_LEN as usize];

/// Stands in for the GRH of a packet that needs none.
pub(crate) const NO_GRH: Grh = [0; GRH_LEN as usize];

/// The GRH of a packet with `header` and a UDP payload of `packet_len` bytes.
///
/// An IPv6 header fills it. An IPv4 header takes its second half, after zeros (annex A17.4.5.2).
pub(super) fn grh(header: &IpUdpHeader, packet_len: usize) -> Grh {
    let mut grh = NO_GRH;
    let mut encoded = header.encode(packet_len);
    let ip_header = encoded.finished_ip();
    // Copy from the end, so that the shorter IPv4 header ends where the GRH does.
    for (to, from) in grh.iter_mut().rev().zip(ip_header.iter().rev()) {
        *to = *from;
    }
    grh
}

/// The part of the ICRC that covers the IP and UDP headers, for packets of `packet_len` bytes.
pub(super) fn icrc_prefix(header: &IpUdpHeader, packet_len: usize) -> Prefix {
    let port = header.source_port;
    let len = packet_len as u16;
    match header.addresses {
        Addresses::V4 {
            source,
            destination,
        } => Prefix::ipv4(
            &source.octets(),
            &destination.octets(),
            header.fragment,
            port,
            len,
        ),
        Addresses::V6 {
            source,
            destination,
        } => Prefix::ipv6(&source.octets(), &destination.octets(), port, len),
    }
}
