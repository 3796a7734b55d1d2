// SPDX-License-Identifier: GPL-2.0

//! Receiving: a batch stays whole until its QP walks through it.

use super::count::{Count, Counters};
use super::ip::{self, icrc_prefix, Grh, ECN_MASK};
use super::skb_cursor::SkbCursor;
use core::mem::{replace, take};
use core::net::Ipv6Addr;
use rdma::net::{Incoming, Interface, IpUdpHeader};
use rdma::span::Target;
use roce::icrc::{self, Prefix, Run, RESIDUE, VARIANT_BYTE};
use roce::invariant::Exact;
use roce::wire::{Headers, Operation, Parsed, BTH_LEN, ICRC_LEN, MAX_HEADERS_LEN};
use roce::Psn;

kernel::static_assert!(MAX_HEADERS_LEN <= icrc::SHORT);

/// Consecutive packets of one flow. Can be kept for any time, and dropped in any context.
#[derive(Clone)]
pub(crate) struct RxBatch {
    incoming: Incoming,
    /// The bytes of the packets that are left.
    start: u32,
    end: u32,
    /// The length of every packet but the last.
    segment_len: u32,
    /// The ICRC prefix for `segment_len`.
    prefix: Prefix,
    /// The IP id of the current packet.
    id: u16,
    /// Receive offload merges packets whose IP ids step, or are equal, and does not say which.
    id_step: u16,
    interface: Interface,
    counted: bool,
    /// How many packets from the current one on are alike, and have a right ICRC.
    verified: u32,
    /// A run of packets has had a wrong ICRC, so the rest are verified one by one.
    is_suspect: bool,
    /// Where the payload of each verified packet starts, and how long it is.
    payload: (u8, u32),
}

impl RxBatch {
    /// All packets of `incoming`.
    #[inline]
    pub(super) fn new(incoming: Incoming, interface: Interface) -> Self {
        let segment_len = incoming.segment_len().max(1);
        Self {
            start: 0,
            end: incoming.payload_len() as u32,
            segment_len: segment_len as u32,
            prefix: icrc_prefix(incoming.header(), segment_len),
            id: incoming.header().id,
            id_step: 1,
            incoming,
            interface,
            counted: false,
            verified: 0,
            is_suspect: false,
            payload: (0, 0),
        }
    }

    /// Keeps the packets at the front that are for one QP. Returns its number, and the others.
    pub(super) fn split_by_qp(&mut self) -> (Option<u32>, Option<Self>) {
        if (self.segment_len as usize) < BTH_LEN {
            return (None, None);
        }
        let qpn_of = |bytes: &SkbCursor<'_>| Some(Headers::destination_in(bytes.bth()?.0).get());
        let mut bytes = self.bytes();
        let qpn = qpn_of(&bytes);
        if bytes.len <= self.segment_len as usize {
            return (qpn, None);
        }
        while bytes.len > 0 && qpn_of(&bytes) == qpn {
            bytes = bytes.skip(self.segment_len as usize);
        }
        let split = Some(bytes.start as u32).filter(|_| bytes.len > 0);
        let rest = split.map(|split| {
            let mut rest = self.clone();
            rest.advance(split.minus(self.start).div_ceil(self.segment_len));
            self.end = split;
            rest
        });
        (qpn, rest)
    }

    /// The number of packets that are left.
    #[inline]
    pub(crate) fn packets(&self) -> u64 {
        self.left().div_ceil(self.segment_len.max(1)).into()
    }

    /// The headers of the first good packet, its payload's length, and a number of packets.
    ///
    /// That is 1, unless it is a MIDDLE without AckReq: then the good packets that follow it count
    /// too, while they differ only in having the next PSN. Bad packets before it are counted and
    /// dropped.
    #[inline]
    pub(crate) fn peek(&mut self, counters: &dyn Counters) -> Option<(Headers, u32, u32)> {
        if !replace(&mut self.counted, true) {
            self.count_all(counters);
        }
        while self.start < self.end {
            match self.check() {
                Ok(parsed) => return Some((parsed.headers, parsed.payload_len, self.verified)),
                Err(reason) => counters.count(reason, 1),
            }
            self.advance(1);
        }
        None
    }

    /// Copies the [peeked](Self::peek) payloads, end to end, from `offset` on: as much as fits.
    #[inline]
    pub(crate) fn copy_to(&self, offset: usize, mut target: Target<'_>) {
        let (headers_len, len) = self.payload;
        let (len, stride) = (len as usize, self.segment_len as usize);
        let first = offset.checked_div(len);
        let Some(first) = first.filter(|&first| first < self.verified as usize) else {
            return;
        };
        let start = (first.times(stride).plus(headers_len.into())).plus(self.start as usize);
        let mut bytes = SkbCursor::new(&self.incoming, start, (self.end as usize).minus(start));
        let (mut within, mut done) = (offset.minus(first.times(len)), 0);
        for _ in first..self.verified as usize {
            let room = target.slice(done, usize::MAX);
            done = done.plus(bytes.part(0, len).copy_to(take(&mut within), room));
            if done == target.len() {
                break;
            }
            bytes = bytes.skip(stride);
        }
    }

    /// The current packet's network header, for a UD receive buffer.
    pub(crate) fn grh(&self) -> Grh {
        let mut header = *self.header();
        header.id = self.id;
        ip::grh(&header, self.packet_len())
    }

    /// Moves on by `count` packets.
    #[inline]
    pub(crate) fn advance(&mut self, count: u32) {
        self.start = self.start.plus(self.segment_len.times(count)).min(self.end);
        self.id = (self.id).wrapping_add(self.id_step.wrapping_mul(count as u16));
        // A bad packet is passed without having been verified.
        self.verified = self.verified.saturating_sub(count);
    }

    /// The memory that this keeps allocated, in bytes. Clones share it.
    #[inline]
    pub(crate) fn truesize(&self) -> usize {
        self.incoming.truesize()
    }

    /// The sender's GID.
    #[inline]
    pub(crate) fn source(&self) -> Ipv6Addr {
        self.header().addresses.mapped().0
    }

    /// The GID or group that the packets were sent to.
    #[inline]
    pub(crate) fn destination(&self) -> Ipv6Addr {
        self.header().addresses.mapped().1
    }

    /// Whether a router marked them "congestion experienced".
    #[inline]
    pub(crate) fn congested(&self) -> bool {
        self.header().traffic_class & ECN_MASK == ECN_MASK
    }

    /// The first packet's PSN, and whether no packet ends a message or asks for an ACK, so that
    /// nobody waits for them yet. They have not been verified.
    #[inline]
    pub(crate) fn preview(&self) -> Option<(Psn, bool)> {
        let mut rest = self.bytes();
        let (_, first) = rest.bth()?;
        while (rest.bth()).is_some_and(|(front, word)| Headers::is_partial(front, word)) {
            rest = rest.skip(self.segment_len as usize);
        }
        Some((Psn::new(first), rest.len == 0))
    }

    /// The interface that they came by.
    #[inline]
    pub(crate) fn interface(&self) -> Interface {
        self.interface
    }

    #[inline]
    fn header(&self) -> &IpUdpHeader {
        self.incoming.header()
    }

    /// The bytes of the packets that are left.
    #[inline]
    pub(crate) fn left(&self) -> u32 {
        self.end.minus(self.start)
    }

    #[inline]
    fn packet_len(&self) -> usize {
        self.left().min(self.segment_len) as usize
    }

    /// All packets that are left.
    #[inline]
    fn bytes(&self) -> SkbCursor<'_> {
        SkbCursor::new(&self.incoming, self.start as usize, self.left() as usize)
    }

    fn count_all(&self, counters: &dyn Counters) {
        let packets = self.packets();
        let headers = packets.times(self.header().addresses.headers_len() as u64);
        counters.count(Count::RcvdPkts, packets);
        counters.count(Count::RcvdBytes, headers.plus(self.left().into()));
        if packets > 1 {
            counters.count(Count::RcvdBatches, 1);
        }
    }

    /// Parses a private copy of the current packet's headers, and verifies its ICRC once.
    fn check(&mut self) -> Result<Parsed, Count> {
        let len = self.packet_len();
        let packet = SkbCursor::new(&self.incoming, self.start as usize, len);
        let mut start = [0; icrc::SHORT];
        packet.copy_to(0, Target::from(&mut start[..]));
        let parsed = Headers::parse(&start, len).map_err(|_| Count::RcvdMalformed)?;
        self.payload = (parsed.headers_len as u8, parsed.payload_len);
        let may_repeat = parsed.headers.operation.is_middle() && !parsed.headers.ack_request;
        if self.verified > 0 {
            // A sender on this host may have rewritten the pages since.
            if !may_repeat {
                self.verified = 1;
            }
            return Ok(parsed);
        }
        if let (true, Some(front)) = (
            may_repeat && len < self.left() as usize,
            start.first_chunk(),
        ) {
            if let Some(count) = self.verify_run(*front, parsed.headers.psn) {
                self.verified = count;
                return Ok(parsed);
            }
            self.is_suspect = true;
        }

        let prefix = match len == self.segment_len as usize {
            true => self.prefix,
            false => icrc_prefix(self.header(), len),
        };
        let fits = |id| {
            let seed = prefix.seed(id, start[VARIANT_BYTE]);
            let is_right = match start.get(..len) {
                Some(whole) => icrc::absorb(seed, whole) == RESIDUE,
                None => packet.has_icrc(seed),
            };
            // See `super::flush`.
            let first_pass = || packet.part(0, len.minus(ICRC_LEN)).crc32(seed);
            is_right
                || (parsed.headers.operation == Operation::Flush && packet.has_icrc(first_pass()))
        };
        if !fits(self.id) {
            let first_id = self.header().id;
            if self.id == first_id || !fits(first_id) {
                return Err(Count::RcvdBadIcrc);
            }
            (self.id, self.id_step, self.is_suspect) = (first_id, 0, false);
        }
        self.verified = 1;
        Ok(parsed)
    }

    /// Counts the packets from the current one on whose BTH is `front` and the next PSN, unless an
    /// ICRC among them is wrong.
    #[inline(never)]
    fn verify_run(&self, front: [u8; 8], psn: Psn) -> Option<u32> {
        let stride = self.segment_len as usize;
        let mut run = Run::new(stride).filter(|_| !self.is_suspect)?;
        let seed = |id| self.prefix.seed(id, front[VARIANT_BYTE]);
        let (mut count, mut id, mut rest) = (1, self.id, self.bytes().skip(stride));
        while rest.len >= stride
            && rest.bth() == Some((u64::from_be_bytes(front), psn.plus(count).get()))
        {
            id = id.wrapping_add(self.id_step);
            run.push(seed(id));
            (count, rest) = (count.plus(1), rest.skip(stride));
        }
        let packets = self.bytes().part(0, stride.times(count as usize));
        (packets.crc32(seed(self.id)) == run.crc()).then_some(count)
    }
}
