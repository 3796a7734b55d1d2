// SPDX-License-Identifier: GPL-2.0

//! Writes the bytes of outgoing packets: transport headers, payload, padding and ICRC.

use super::fallback::RcPsn;
use super::path::Path;
use rdma::span::{Source, Target};
use rdma::sync::AccessOnce;
use roce::icrc::{self, Prefix};
use roce::invariant::{Exact, OrWarn};
use roce::wire::{padding, Headers, ACK_REQUEST, BTH_LEN, ICRC_LEN, MAX_HEADERS_LEN};
use roce::{Fault, Psn, PsnSpace};

/// The forms of an ICRC, as the number of times that its CRC passes over the packet.
///
/// They are const arguments, so that the standard form pays nothing for the others.
pub(super) mod icrc_passes {
    /// The CRC covers only the IP and UDP headers, so the receiver drops the packet.
    pub(crate) const CORRUPT: u8 = 0;
    pub(crate) const STANDARD: u8 = 1;
    /// The C driver's form [for a FLUSH](crate::net::flush).
    pub(crate) const C_DRIVER_FLUSH: u8 = 2;
}

/// Packets to send that have consecutive PSNs, and otherwise the same headers and length.
#[derive(Clone, Copy)]
pub(crate) struct TxPackets<'a> {
    /// The headers of the first packet.
    pub(crate) headers: &'a Headers,
    /// The length of each packet's payload.
    pub(crate) payload_len: u32,
    pub(crate) count: u32,
}

/// The room for the payload of one packet, which is filled from its start.
pub(crate) struct PayloadWriter<'a> {
    room: Target<'a>,
    filled: usize,
}

impl PayloadWriter<'_> {
    /// Copies `source` to the end of the payload, as far as there is room.
    #[inline]
    pub(crate) fn append(&mut self, source: Source<'_>) {
        let copied = self.room.slice(self.filled, usize::MAX).copy_from(source);
        self.filled = self.filled.plus(copied);
    }
}

/// The outcome of writing packets.
#[derive(Clone, Copy)]
pub(super) struct Written {
    pub(super) packets: u32,
    /// Why the payload of the packet after those could not be read, if that is what stopped it.
    pub(super) fault: Option<Fault>,
}

impl Written {
    #[inline]
    pub(super) fn without_fault(packets: u32) -> Self {
        Self {
            packets,
            fault: None,
        }
    }
}

/// The next packet to write. It is also the pattern for the packets that follow it, which differ
/// only in their PSNs, IP ids and payloads.
#[derive(Clone, Copy)]
pub(super) struct NextPacket<'a> {
    pub(super) path: &'a Path,
    pub(super) source_port: u16,
    /// The IP id that the packet gets if it is the first of a batch.
    pub(super) ip_id: u16,
    /// The encoded BTH and the extension headers after it.
    headers: &'a [u8],
    /// The AckReq bit, which shares the last word of the BTH with the PSN.
    ack_request: u32,
    psn: Psn,
    /// The PSN space in which the path's [fallback](super::fallback) watches the packet, if any.
    pub(super) watched_in: Option<PsnSpace>,
    payload_len: usize,
    /// The length from the start of the BTH to the end of the ICRC.
    pub(super) len: usize,
}

impl<'a> NextPacket<'a> {
    /// The first of `packets`. Its headers are encoded into `buffer`.
    #[inline]
    pub(super) fn new(
        path: &'a Path,
        source_port: u16,
        packets: TxPackets<'_>,
        buffer: &'a mut [u8; MAX_HEADERS_LEN],
    ) -> Self {
        let headers = packets.headers;
        let payload_len = packets.payload_len;
        let headers_len = headers.encode(payload_len, buffer);
        let padded_len = payload_len.plus(padding(payload_len)) as usize;
        Self {
            path,
            source_port,
            ip_id: path.next_ip_id.read_once() as u16,
            headers: buffer.get(..headers_len).or_warn().unwrap_or_default(),
            ack_request: if headers.ack_request { ACK_REQUEST } else { 0 },
            psn: headers.psn,
            watched_in: RcPsn::space_of(headers),
            payload_len: payload_len as usize,
            len: padded_len.plus(headers_len.plus(ICRC_LEN)),
        }
    }

    /// The packet's PSN and its space, if it is an RC request or response. By these the path
    /// [sees](super::fallback) whether a batch has been lost.
    #[inline]
    pub(super) fn rc_psn(&self) -> Option<RcPsn> {
        Some(RcPsn {
            psn: self.psn,
            space: self.watched_in?,
        })
    }

    /// Moves on by `count` packets.
    #[inline]
    pub(super) fn advance(&mut self, count: u32) {
        self.ip_id = self.ip_id.wrapping_add(count as u16);
        self.psn = self.psn.plus(count);
    }

    /// Fills `room` with this packet and those that follow it, until it is full or `fill` fails.
    ///
    /// `fill` writes each payload, and is told the packet's place, counted from 0. The ICRCs have
    /// the form [`PASSES`](icrc_passes), and cover `prefix` and IP ids from `first_ip_id` on.
    #[inline]
    pub(super) fn write_all<const PASSES: u8>(
        &self,
        mut room: &mut [u8],
        prefix: Prefix,
        first_ip_id: u16,
        mut fill: impl FnMut(u32, &mut PayloadWriter<'_>) -> Result<(), Fault>,
    ) -> Written {
        let mut place = 0u32;
        while let Some((packet, rest)) = room.split_at_mut_checked(self.len) {
            let Some((covered, icrc)) = packet.split_last_chunk_mut().or_warn() else {
                break;
            };
            if let Err(fault) = self.write_one(covered, place, |writer| fill(place, writer)) {
                return Written {
                    packets: place,
                    fault: Some(fault),
                };
            }
            let ip_id = first_ip_id.wrapping_add(place as u16);
            *icrc = prefix.icrc(ip_id, covered, crc32::<PASSES>);
            room = rest;
            place = place.wrapping_add(1);
        }
        Written::without_fault(place)
    }

    /// Writes the packet that comes `place` packets after this one into `bytes`, without its ICRC.
    #[inline]
    fn write_one(
        &self,
        bytes: &mut [u8],
        place: u32,
        fill: impl FnOnce(&mut PayloadWriter<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some((bth, body)) = bytes.split_first_chunk_mut::<BTH_LEN>().or_warn() else {
            return Ok(());
        };
        let Some((first_bth, extension)) = self.headers.split_first_chunk().or_warn() else {
            return Ok(());
        };
        *bth = *first_bth;
        let last_word = self.ack_request | self.psn.plus(place).get();
        bth[8..].copy_from_slice(&last_word.to_be_bytes());

        let mut target = Target::from(&mut *body);
        if !extension.is_empty() {
            target.copy_from(extension.into());
        }
        let mut writer = PayloadWriter {
            room: target.slice(extension.len(), self.payload_len),
            filled: 0,
        };
        fill(&mut writer)?;

        // Zero the padding and whatever `fill` left, so that no byte of an older packet leaks.
        let end = extension.len().plus(writer.filled);
        let unwritten = body.get_mut(end..).unwrap_or_default();
        if !unwritten.is_empty() {
            unwritten.fill(0);
        }
        Ok(())
    }
}

/// Continues the CRC `seed` over `bytes`, `PASSES` times.
#[inline]
fn crc32<const PASSES: u8>(seed: u32, bytes: &[u8]) -> u32 {
    let mut crc = seed;
    for _ in 0..PASSES {
        // The kernel's CRC must first make the vector unit ready, which pays only for long inputs.
        crc = if bytes.len() <= icrc::SHORT {
            icrc::absorb(crc, bytes)
        } else {
            Source::from(bytes).crc32(crc)
        };
    }
    crc
}
