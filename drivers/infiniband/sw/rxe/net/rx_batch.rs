// SPDX-License-Identifier: GPL-2.0

//! Received packets. A batch stays in its one socket buffer while its QP goes through the packets.

use super::count::{Count, Counters};
use super::ip::{self, Grh, ECN_MASK};
use super::rx_icrc::{IcrcVerifier, PacketStart, Unverified};
use super::skb_cursor::SkbCursor;
use core::net::Ipv6Addr;
use rdma::net::{Incoming, Interface, IpUdpHeader};
use rdma::span::Target;
use roce::invariant::Exact;
use roce::wire::{Headers, Parsed, BTH_LEN, MAX_HEADERS_LEN};

kernel::static_assert!(MAX_HEADERS_LEN <= size_of::<PacketStart>());

/// Verified packets at the front of a batch, which differ only in their consecutive PSNs and
/// their payloads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Peeked {
    /// The headers of the first packet.
    pub(crate) headers: Headers,
    /// The length of each packet's payload.
    pub(crate) payload_len: u32,
    pub(crate) count: u32,
}

/// Consecutive packets of one flow, of which the first that is left is the *current* one.
///
/// It can be kept for any time, and dropped in any context.
#[derive(Clone)]
pub(crate) struct RxBatch {
    incoming: Incoming,
    /// The offset in `incoming` of the current packet.
    start: u32,
    /// The offset in `incoming` at which the last packet ends.
    end: u32,
    /// The length of every packet but the last, which may be shorter.
    segment_len: u32,
    interface: Interface,
    /// The packets have been added to the counters of received packets.
    is_counted: bool,
    icrc: IcrcVerifier,
    /// How many packets from the current one on have the right ICRC, and headers like its own.
    verified: u32,
    /// The length of the transport headers of each verified packet.
    headers_len: u8,
    /// The length of the payload of each verified packet.
    payload_len: u32,
}

impl RxBatch {
    /// All packets of `incoming`, which arrived on `interface`.
    #[inline]
    pub(super) fn new(incoming: Incoming, interface: Interface) -> Self {
        let segment_len = incoming.segment_len().max(1);
        Self {
            start: 0,
            end: incoming.payload_len() as u32,
            segment_len: segment_len as u32,
            icrc: IcrcVerifier::new(incoming.header(), segment_len),
            incoming,
            interface,
            is_counted: false,
            verified: 0,
            headers_len: 0,
            payload_len: 0,
        }
    }

    /// The destination QP of the current packet, unless that is too short to have a BTH.
    #[inline]
    pub(super) fn first_qpn(&self) -> Option<u32> {
        if (self.segment_len as usize) < BTH_LEN {
            return None;
        }
        Some(self.remaining().bth()?.destination_qpn())
    }

    /// Keeps the packets at the front that are for `qpn`, which is [`Self::first_qpn`]. Returns the
    /// packets from the first one for another QP on, if there is one.
    pub(super) fn split_off_other_qps(&mut self, qpn: Option<u32>) -> Option<Self> {
        if qpn.is_none() || self.bytes_left() <= self.segment_len {
            return None;
        }
        let mut rest = self.remaining();
        while rest.len > 0 && rest.bth().map(|bth| bth.destination_qpn()) == qpn {
            rest = rest.skip(self.segment_len as usize);
        }
        if rest.len == 0 {
            return None;
        }
        let split = rest.start as u32;
        let kept_packets = split.minus(self.start).div_ceil(self.segment_len);
        let mut others = self.clone();
        others.advance(kept_packets);
        self.end = split;
        Some(others)
    }

    /// The number of packets that are left.
    #[inline]
    pub(crate) fn packets(&self) -> u64 {
        self.bytes_left().div_ceil(self.segment_len.max(1)).into()
    }

    /// The length of the packets that are left, without their IP and UDP headers.
    #[inline]
    pub(crate) fn bytes_left(&self) -> u32 {
        self.end.minus(self.start)
    }

    /// Counts and drops the bad packets at the front, and describes the first good one.
    ///
    /// If that is a MIDDLE packet without AckReq, the result includes the like ones that follow it.
    #[inline]
    pub(crate) fn peek(&mut self, counters: &dyn Counters) -> Option<Peeked> {
        if !self.is_counted {
            self.is_counted = true;
            self.count_received(counters);
        }
        while self.start < self.end {
            match self.parse_and_verify() {
                Ok(parsed) => {
                    return Some(Peeked {
                        headers: parsed.headers,
                        payload_len: parsed.payload_len,
                        count: self.verified,
                    });
                }
                Err(drop_reason) => counters.count(drop_reason, 1),
            }
            self.advance(1);
        }
        None
    }

    /// Copies the payloads of the [peeked](Self::peek) packets into `target`, as far as they fit.
    ///
    /// The payloads are taken as one string of bytes, and the copy starts at `offset` in that.
    #[inline]
    pub(crate) fn copy_to(&self, offset: usize, mut target: Target<'_>) {
        let payload_len = self.payload_len as usize;
        let segment_len = self.segment_len as usize;
        let verified = self.verified as usize;
        let Some(first_packet) = offset.checked_div(payload_len) else {
            return;
        };
        if first_packet >= verified {
            return;
        }
        let packet_start = first_packet.times(segment_len).plus(self.start as usize);
        let payload_start = packet_start.plus(self.headers_len.into());
        let len_to_end = (self.end as usize).minus(payload_start);
        let mut rest = SkbCursor::new(&self.incoming, payload_start, len_to_end);
        let mut offset_in_payload = offset.minus(first_packet.times(payload_len));
        let mut copied = 0usize;
        for _ in first_packet..verified {
            let payload = rest.part(0, payload_len);
            let room = target.slice(copied, usize::MAX);
            copied = copied.plus(payload.copy_to(offset_in_payload, room));
            if copied == target.len() {
                break;
            }
            offset_in_payload = 0;
            rest = rest.skip(segment_len);
        }
    }

    /// The current packet's network header, for a UD receive buffer.
    pub(crate) fn grh(&self) -> Grh {
        let mut header = *self.header();
        header.id = self.icrc.ip_id;
        ip::grh(&header, self.current_len())
    }

    /// Moves on by `count` packets.
    #[inline]
    pub(crate) fn advance(&mut self, count: u32) {
        self.start = self.start.plus(self.segment_len.times(count)).min(self.end);
        self.icrc.advance(count);
        // This saturates because a bad packet is skipped without having been verified.
        self.verified = self.verified.saturating_sub(count);
    }

    /// The bytes of memory that the socket buffer takes. Clones of the batch share them.
    #[inline]
    pub(crate) fn truesize(&self) -> usize {
        self.incoming.truesize()
    }

    /// The sender's GID.
    #[inline]
    pub(crate) fn source(&self) -> Ipv6Addr {
        self.header().addresses.mapped_source()
    }

    /// The GID or multicast group that the packets were sent to.
    #[inline]
    pub(crate) fn destination(&self) -> Ipv6Addr {
        self.header().addresses.mapped_destination()
    }

    /// Whether a router has marked the packets "congestion experienced".
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.header().traffic_class & ECN_MASK == ECN_MASK
    }

    /// Whether none of the packets that are left ends a message or asks for an ACK, so that nobody is
    /// waiting for them yet. This goes by headers that have not been verified.
    #[inline]
    pub(crate) fn is_partial(&self) -> bool {
        let mut rest = self.remaining();
        while rest.bth().is_some_and(|bth| bth.is_partial()) {
            rest = rest.skip(self.segment_len as usize);
        }
        rest.len == 0
    }

    /// The interface on which the packets arrived.
    #[inline]
    pub(crate) fn interface(&self) -> Interface {
        self.interface
    }

    /// The IP and UDP headers of the first packet of the socket buffer.
    #[inline]
    fn header(&self) -> &IpUdpHeader {
        self.incoming.header()
    }

    /// The length of the current packet, from its BTH to its ICRC.
    #[inline]
    fn current_len(&self) -> usize {
        self.bytes_left().min(self.segment_len) as usize
    }

    /// The bytes of all packets that are left.
    #[inline]
    fn remaining(&self) -> SkbCursor<'_> {
        let len = self.bytes_left() as usize;
        SkbCursor::new(&self.incoming, self.start as usize, len)
    }

    fn count_received(&self, counters: &dyn Counters) {
        let packets = self.packets();
        let header_bytes = packets.times(self.header().addresses.headers_len() as u64);
        let bytes = header_bytes.plus(self.bytes_left().into());
        counters.count(Count::RcvdPkts, packets);
        counters.count(Count::RcvdBytes, bytes);
        if packets > 1 {
            counters.count(Count::RcvdBatches, 1);
        }
    }

    /// Parses the current packet, and verifies its ICRC unless that has been done.
    ///
    /// For a bad packet, it fails with the counter of the reason.
    fn parse_and_verify(&mut self) -> Result<Parsed, Count> {
        let segment_len = self.segment_len as usize;
        let len = self.current_len();
        let remaining = SkbCursor::new(
            &self.incoming,
            self.start as usize,
            self.bytes_left() as usize,
        );
        let bytes = remaining.part(0, len);
        // A sender on this host can still write to the packet's pages, so parse a private copy.
        let mut start = [0; size_of::<PacketStart>()];
        bytes.copy_to(0, Target::from(&mut start[..]));
        let parsed = Headers::parse(&start, len).map_err(|_| Count::RcvdMalformed)?;
        self.headers_len = parsed.headers_len as u8;
        self.payload_len = parsed.payload_len;

        let headers = &parsed.headers;
        let may_start_run = headers.operation.is_middle() && !headers.ack_request;
        if self.verified > 0 {
            // If the packet has been rewritten since its run was verified, it stands alone.
            if !may_start_run {
                self.verified = 1;
            }
            return Ok(parsed);
        }

        let icrc = &mut self.icrc;
        if may_start_run && remaining.len > len {
            if let Some(count) = icrc.verify_run(remaining, segment_len, &start, headers.psn) {
                self.verified = count;
                return Ok(parsed);
            }
        }
        let packet = Unverified {
            bytes,
            start: &start,
            operation: headers.operation,
        };
        if !icrc.verify_one(&packet, self.incoming.header(), segment_len) {
            return Err(Count::RcvdBadIcrc);
        }
        self.verified = 1;
        Ok(parsed)
    }
}
