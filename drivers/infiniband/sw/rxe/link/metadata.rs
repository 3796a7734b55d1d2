// SPDX-License-Identifier: GPL-2.0

//! What takes the place of headers for packets that are not in a socket buffer.

use crate::net::{Count, Counters, Grh, Peeked};
use core::net::Ipv6Addr;
use core::num::NonZeroU32;
use rdma::net::Interface;
use roce::invariant::Exact;
use roce::wire::Headers;

/// Everything but the payloads of packets that have consecutive PSNs, and are otherwise alike.
pub(crate) struct Metadata {
    /// The transport headers of the first packet that is left.
    pub(super) headers: Headers,
    /// The length of each packet's payload.
    pub(super) payload_len: u32,
    /// How many packets are left.
    pub(super) count: u32,
    /// Where the payload of the first packet that is left starts, among all payloads.
    pub(super) offset: u32,
    pub(super) source: Ipv6Addr,
    pub(super) destination: Ipv6Addr,
    pub(super) interface: Interface,
    pub(super) grh: Grh,
    /// The length of each packet from its IP header on, until the receiver has counted the packets.
    pub(super) uncounted_len: Option<NonZeroU32>,
}

impl Metadata {
    /// Describes the packets that are left. The first call counts them as received.
    pub(super) fn peek(&mut self, counters: &dyn Counters) -> Option<Peeked> {
        if let Some(len) = self.uncounted_len.take() {
            counters.count(Count::RcvdPkts, self.count.into());
            counters.count(Count::RcvdBytes, self.count.times(len.get()).into());
        }
        if self.count == 0 {
            return None;
        }
        Some(Peeked {
            headers: self.headers,
            payload_len: self.payload_len,
            count: self.count,
        })
    }

    /// Moves on by `packets`.
    pub(super) fn advance(&mut self, packets: u32) {
        self.headers.psn = self.headers.psn.plus(packets);
        self.offset = self.offset.plus(packets.times(self.payload_len));
        self.count = self.count.minus(packets);
    }

    /// The length of the payloads that are left.
    #[inline]
    pub(super) fn bytes_left(&self) -> u32 {
        self.count.times(self.payload_len)
    }
}
