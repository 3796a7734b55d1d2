// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers of a datagram.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::ops::{Deref, Range};

pub(super) const IPV4_LEN: usize = 20;
const IPV4_CHECKSUM: Range<usize> = 10..12;
const IPV4_ADDRESSES_AT: usize = 12;
/// The first byte of an IPv4 header without options: its version and its length in words.
pub(super) const IPV4_FIRST_BYTE: u8 = 0x45;
pub(super) const IPV6_LEN: usize = 40;
const IPV6_ADDRESSES_AT: usize = 8;
const FLOW_LABEL_MASK: u32 = 0xf_ffff;
pub(super) const UDP_LEN: usize = 8;
const UDP_LENGTH_AT: usize = 4;
pub(super) const UDP_CHECKSUM_AT: usize = 6;
pub(super) const PROTOCOL_UDP: u8 = 17;

/// A source and a destination of one family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addresses {
    /// IPv4 addresses.
    V4 {
        /// The sender.
        source: Ipv4Addr,
        /// The receiver.
        destination: Ipv4Addr,
    },
    /// IPv6 addresses.
    V6 {
        /// The sender.
        source: Ipv6Addr,
        /// The receiver.
        destination: Ipv6Addr,
    },
}

impl Addresses {
    /// The pair, unless the families differ.
    pub fn new(source: IpAddr, destination: IpAddr) -> Option<Self> {
        match (source, destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => Some(Self::V4 {
                source,
                destination,
            }),
            (IpAddr::V6(source), IpAddr::V6(destination)) => Some(Self::V6 {
                source,
                destination,
            }),
            _ => None,
        }
    }

    /// The source, mapped into IPv6 if it is an IPv4 address.
    #[inline]
    pub fn mapped_source(&self) -> Ipv6Addr {
        match *self {
            Self::V4 { source, .. } => mapped(source),
            Self::V6 { source, .. } => source,
        }
    }

    /// The destination, mapped into IPv6 if it is an IPv4 address.
    #[inline]
    pub fn mapped_destination(&self) -> Ipv6Addr {
        match *self {
            Self::V4 { destination, .. } => mapped(destination),
            Self::V6 { destination, .. } => destination,
        }
    }

    /// Whether these are IPv4 addresses.
    #[inline]
    pub fn is_ipv4(&self) -> bool {
        matches!(self, Self::V4 { .. })
    }

    /// The length of the IP and UDP headers together.
    #[inline]
    pub fn headers_len(&self) -> usize {
        UDP_LEN + if self.is_ipv4() { IPV4_LEN } else { IPV6_LEN }
    }
}

/// Everything in a datagram's IP and UDP headers but the lengths and checksums.
#[derive(Clone, Copy)]
pub struct IpUdpHeader {
    /// From whom, and to whom.
    pub addresses: Addresses,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The IPv4 time to live or the IPv6 hop limit.
    pub hop_limit: u8,
    /// The low 20 bits are the flow label. IPv6 only.
    pub flow_label: u32,
    /// IPv4 only. Segmentation adds one for each datagram.
    pub id: u16,
    /// The flags and the fragment offset. IPv4 only.
    pub fragment: u16,
    /// The sender's UDP port.
    pub source_port: u16,
    /// The receiver's UDP port.
    pub destination_port: u16,
}

impl IpUdpHeader {
    /// The [`fragment`](Self::fragment) field of a datagram that must stay in one piece.
    pub const DONT_FRAGMENT: u16 = 0x4000;

    /// The headers for `payload_len` bytes, without checksums.
    #[inline]
    pub fn encode(&self, payload_len: usize) -> EncodedHeader {
        let bytes = [0; EncodedHeader::MAX_LEN];
        let mut headers = EncodedHeader { bytes, len: 0 };
        let udp_len = payload_len.wrapping_add(UDP_LEN) as u16;
        // The two ports, the length and a checksum of zero, to be stored at once.
        let ports = u64::from(self.source_port) << 16 | u64::from(self.destination_port);
        let udp = (ports << 32 | u64::from(udp_len) << 16).to_be_bytes();
        // Each arm writes the UDP header itself, so that the compiler knows every offset.
        match self.addresses {
            Addresses::V4 {
                source,
                destination,
            } => {
                headers.put([IPV4_FIRST_BYTE, self.traffic_class]);
                headers.put(udp_len.wrapping_add(IPV4_LEN as u16).to_be_bytes());
                headers.put(self.id.to_be_bytes());
                headers.put(self.fragment.to_be_bytes());
                headers.put([self.hop_limit, PROTOCOL_UDP, 0, 0]);
                headers.put(source.octets());
                headers.put(destination.octets());
                headers.put(udp);
            }
            Addresses::V6 {
                source,
                destination,
            } => {
                let version = 6 << 28;
                let class = u32::from(self.traffic_class) << 20;
                let flow_label = self.flow_label & FLOW_LABEL_MASK;
                headers.put((version | class | flow_label).to_be_bytes());
                headers.put(udp_len.to_be_bytes());
                headers.put([PROTOCOL_UDP, self.hop_limit]);
                headers.put(source.octets());
                headers.put(destination.octets());
                headers.put(udp);
            }
        }
        headers
    }

    /// Reads the headers that the stack has checked. IP options and extensions give `None`.
    pub(super) fn decode(headers: &[u8]) -> Option<Self> {
        let (ip, udp) = headers.split_last_chunk::<UDP_LEN>()?;
        let source_port = u16::from_be_bytes([udp[0], udp[1]]);
        let destination_port = u16::from_be_bytes([udp[2], udp[3]]);
        let version = ip.first()? >> 4;
        match (ip.len(), version) {
            (IPV4_LEN, 4) => Some(Self {
                addresses: Addresses::V4 {
                    source: field(ip, 12)?.into(),
                    destination: field(ip, 16)?.into(),
                },
                traffic_class: ip[1],
                hop_limit: ip[8],
                flow_label: 0,
                id: u16::from_be_bytes(field(ip, 4)?),
                fragment: u16::from_be_bytes(field(ip, 6)?),
                source_port,
                destination_port,
            }),
            (IPV6_LEN, 6) => {
                let first_word = u32::from_be_bytes(field(ip, 0)?);
                let address = |at| field::<16>(ip, at).map(Ipv6Addr::from);
                Some(Self {
                    addresses: Addresses::V6 {
                        source: address(8)?,
                        destination: address(24)?,
                    },
                    traffic_class: (first_word >> 20) as u8,
                    hop_limit: ip[7],
                    flow_label: first_word & FLOW_LABEL_MASK,
                    id: 0,
                    fragment: 0,
                    source_port,
                    destination_port,
                })
            }
            _ => None,
        }
    }
}

/// An encoded IP header and the UDP header after it.
pub struct EncodedHeader {
    bytes: [u8; Self::MAX_LEN],
    len: usize,
}

impl EncodedHeader {
    /// The length for IPv6.
    pub const MAX_LEN: usize = IPV6_LEN + UDP_LEN;

    /// The IP header alone, with the checksum that the stack gives an IPv4 header.
    pub fn finished_ip(&mut self) -> &[u8] {
        if self.len == IPV4_LEN + UDP_LEN {
            self.bytes[IPV4_CHECKSUM].fill(0);
            let checksum = !ones_complement_sum(&self.bytes[..IPV4_LEN], 0);
            self.bytes[IPV4_CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        }
        &self.bytes[..self.len - UDP_LEN]
    }

    /// Stores the sum of the pseudo header, from which checksum offload starts.
    pub(super) fn begin_udp_checksum(&mut self) {
        let (ip, udp) = self.bytes[..self.len].split_at_mut(self.len - UDP_LEN);
        let addresses = if ip.len() == IPV4_LEN {
            &ip[IPV4_ADDRESSES_AT..]
        } else {
            &ip[IPV6_ADDRESSES_AT..]
        };
        let udp_len = u16::from_be_bytes([udp[UDP_LENGTH_AT], udp[UDP_LENGTH_AT + 1]]);
        let sum = ones_complement_sum(addresses, u32::from(udp_len) + u32::from(PROTOCOL_UDP));
        udp[UDP_CHECKSUM_AT..].copy_from_slice(&sum.to_be_bytes());
    }

    /// Appends `field`.
    #[inline]
    fn put<const N: usize>(&mut self, field: [u8; N]) {
        self.bytes[self.len..self.len + N].copy_from_slice(&field);
        self.len += N;
    }
}

impl Deref for EncodedHeader {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// As [`Ipv4Addr::to_ipv6_mapped`], which is slower because it copies byte by byte.
#[inline]
fn mapped(address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits((0xffff << 32) | u128::from(address.to_bits()))
}

/// The `N` bytes at offset `at`.
fn field<const N: usize>(header: &[u8], at: usize) -> Option<[u8; N]> {
    header.get(at..)?.first_chunk().copied()
}

/// The Internet checksum's sum of `start` and the 16-bit words of `bytes` (RFC 1071).
fn ones_complement_sum(bytes: &[u8], start: u32) -> u16 {
    let mut sum = start;
    for word in bytes.chunks_exact(2) {
        sum += u32::from(u16::from_be_bytes([word[0], word[1]]));
    }
    // Adding the carries back in may carry once more.
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}
