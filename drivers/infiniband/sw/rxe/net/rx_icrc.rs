// SPDX-License-Identifier: GPL-2.0

//! Verifies the ICRCs of the packets of a received batch.
//!
//! An ICRC covers the packet's IPv4 id, but a batch has only the IP header of its first packet.
//! Receive offload merges packets whose ids are consecutive, or all equal, and does not say which.
//! So the ids are taken to be consecutive until a packet is right only with the first one's id.

use super::ip::icrc_prefix;
use super::skb_cursor::{RawBth, SkbCursor};
use rdma::net::IpUdpHeader;
use roce::icrc::{self, Prefix, Run, RESIDUE, VARIANT_BYTE};
use roce::invariant::Exact;
use roce::wire::{Operation, ICRC_LEN};
use roce::Psn;

/// A private copy of a packet's first bytes, which hold all its headers. Zeros follow a short one.
pub(super) type PacketStart = [u8; icrc::SHORT];

/// One received packet whose headers have been parsed, and whose ICRC is yet to be verified.
pub(super) struct Unverified<'a> {
    pub(super) bytes: SkbCursor<'a>,
    pub(super) start: &'a PacketStart,
    pub(super) operation: Operation,
}

impl Unverified<'_> {
    /// Whether the ICRC is right, if the packet had IP and UDP headers with `prefix` and `ip_id`.
    #[inline]
    fn has_right_icrc(&self, prefix: Prefix, ip_id: u16) -> bool {
        let seed = prefix.seed(ip_id, self.start[VARIANT_BYTE]);
        let is_standard = match self.start.get(..self.bytes.len) {
            // The private copy holds all of a short packet, and is quicker to go through.
            Some(whole) => icrc::absorb(seed, whole) == RESIDUE,
            None => self.bytes.has_right_icrc(seed),
        };
        is_standard || (self.operation == Operation::Flush && self.has_c_driver_icrc(seed))
    }

    /// Whether the ICRC covers the packet twice, as that of the C driver's FLUSH does.
    fn has_c_driver_icrc(&self, seed: u32) -> bool {
        let covered = self.bytes.part(0, self.bytes.len.minus(ICRC_LEN));
        self.bytes.has_right_icrc(covered.crc32(seed))
    }
}

/// Verifies the packets of one batch, from first to last.
#[derive(Clone)]
pub(super) struct IcrcVerifier {
    /// The ICRC prefix of the packets that have the batch's full segment length.
    prefix: Prefix,
    /// The IP id of the current packet.
    pub(super) ip_id: u16,
    /// What each packet adds to the IP id: 1 or 0.
    ip_id_step: u16,
    /// Verifying several packets at once has failed, so the rest are verified one by one.
    has_run_failed: bool,
}

impl IcrcVerifier {
    /// Prepares the check of a batch whose first packet has `header` and a UDP payload of `segment_len` bytes.
    #[inline]
    pub(super) fn new(header: &IpUdpHeader, segment_len: usize) -> Self {
        Self {
            prefix: icrc_prefix(header, segment_len),
            ip_id: header.id,
            ip_id_step: 1,
            has_run_failed: false,
        }
    }

    /// Moves on by `count` packets.
    #[inline]
    pub(super) fn advance(&mut self, count: u32) {
        let steps = self.ip_id_step.wrapping_mul(count as u16);
        self.ip_id = self.ip_id.wrapping_add(steps);
    }

    /// Whether `packet`, the current one of a batch with `header` and `segment_len`, has the right
    /// ICRC.
    #[inline]
    pub(super) fn verify_one(
        &mut self,
        packet: &Unverified<'_>,
        header: &IpUdpHeader,
        segment_len: usize,
    ) -> bool {
        let prefix = if packet.bytes.len == segment_len {
            self.prefix
        } else {
            icrc_prefix(header, packet.bytes.len)
        };
        if packet.has_right_icrc(prefix, self.ip_id) {
            return true;
        }
        if self.ip_id == header.id || !packet.has_right_icrc(prefix, header.id) {
            return false;
        }
        // The packets of this batch all have the same id, which is also why a run would have
        // failed.
        self.ip_id = header.id;
        self.ip_id_step = 0;
        self.has_run_failed = false;
        true
    }

    /// Verifies a run of MIDDLE packets at the start of `packets` with one CRC over all of them.
    ///
    /// The first packet begins with `start` and has `first_psn`. The run goes on while packets have
    /// `segment_len` bytes and the same BTH, but for consecutive PSNs. Returns the number of its
    /// packets, or `None` if they have to be verified one by one.
    #[inline(never)]
    pub(super) fn verify_run(
        &mut self,
        packets: SkbCursor<'_>,
        segment_len: usize,
        start: &PacketStart,
        first_psn: Psn,
    ) -> Option<u32> {
        if self.has_run_failed {
            return None;
        }
        let mut run = Run::new(segment_len)?;
        let front = u64::from_be_bytes(*start.first_chunk()?);
        let variant = start[VARIANT_BYTE];
        let mut count = 1;
        let mut ip_id = self.ip_id;
        let mut rest = packets.skip(segment_len);
        while rest.len >= segment_len {
            let expected = RawBth {
                front,
                last_word: first_psn.plus(count).get(),
            };
            if rest.bth() != Some(expected) {
                break;
            }
            ip_id = ip_id.wrapping_add(self.ip_id_step);
            run.push(self.prefix.seed(ip_id, variant));
            count = count.plus(1);
            rest = rest.skip(segment_len);
        }

        let whole_run = packets.part(0, segment_len.times(count as usize));
        if whole_run.crc32(self.prefix.seed(self.ip_id, variant)) != run.crc() {
            self.has_run_failed = true;
            return None;
        }
        Some(count)
    }
}
