// SPDX-License-Identifier: GPL-2.0

//! Makes a batch of arbitrary bytes, most of whose packets are good.

use crate::net::{Incoming, IpUdpHeader};
use roce::wire::{BTH_LEN, ICRC_LEN, UDP_PORT};

/// Bytes read as choices. After the end, every choice is 0.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl Input<'_> {
    pub(crate) fn byte(&mut self) -> u8 {
        let (&byte, rest) = self.0.split_first().unwrap_or((&0, &[]));
        self.0 = rest;
        byte
    }

    /// A number below `limit`, which is at most 65,536.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit
    }

    fn seldom(&mut self) -> bool {
        self.byte() >= 240
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.byte()).collect()
    }
}

pub(crate) struct GsoBatch {
    /// The IP and UDP headers of the first packet.
    headers: Vec<u8>,
    pub(crate) packets: Vec<Vec<u8>>,
    /// What each packet adds to the IPv4 id.
    pub(crate) id_step: u16,
}

/// A bit at a time, so that it shares nothing with the driver's.
fn crc32(crc: u32, bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
    (bytes.iter()).fold(crc, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

impl GsoBatch {
    pub(crate) fn new(input: &mut Input<'_>) -> Self {
        let (version, len) = [(0x45, 28), (0x60, 48)][input.below(2)];
        let mut headers = input.bytes(len);
        headers[0] = version;
        headers[if len == 28 { 9 } else { 6 }] = 17;
        headers[len - 6..len - 4].copy_from_slice(&UDP_PORT.to_be_bytes());
        let mut sent = Self {
            headers,
            packets: Vec::new(),
            id_step: (!input.seldom()).into(),
        };

        let count = 1 + input.below(12);
        // MIDDLE packets of an MTU's length are verified in runs.
        let segment_len = [1 + input.below(160), BTH_LEN + 256 + ICRC_LEN][input.below(2)];
        // The BTH and the longest headers after it, which each packet inherits.
        let mut start = input.bytes(40);
        // The MIDDLE packets, FLUSH, a datagram, or anything.
        start[0] = [0x01, 0x07, 0x0e, 0x1c, 0x64, start[0]][input.below(6)];
        start[1] &= 0xf0;
        start[8] = 0;
        for place in 0..count {
            let psn = u32::from_be_bytes(start[8..12].try_into().unwrap()).wrapping_add(1);
            start[8..12].copy_from_slice(&(psn & 0xff_ffff).to_be_bytes());
            if input.seldom() {
                start[input.below(16)] ^= input.byte();
            }
            let len = match place + 1 == count && input.seldom() {
                true => 1 + input.below(segment_len),
                false => segment_len,
            };
            let mut packet = start.clone();
            packet.extend(input.bytes(len.saturating_sub(start.len())));
            packet.truncate(len);
            let passes = 1 + usize::from(input.seldom());
            if let Some(icrc) = sent.icrc(&packet, place as u16 * sent.id_step, passes) {
                packet[len - ICRC_LEN..].copy_from_slice(&icrc);
            }
            if input.seldom() {
                packet[input.below(len)] ^= input.byte();
            }
            sent.packets.push(packet);
        }
        sent
    }

    pub(crate) fn headers_len(&self) -> usize {
        self.headers.len()
    }

    /// The IP and UDP headers of a packet of `len` bytes whose id is `step` above the first's.
    pub(crate) fn headers(&self, len: usize, step: u16) -> Vec<u8> {
        let mut headers = self.headers.clone();
        let (end, udp_len) = (headers.len(), len as u16 + 8);
        let id = u16::from_be_bytes([headers[4], headers[5]]).wrapping_add(step);
        let mut put =
            |at: usize, value: u16| headers[at..at + 2].copy_from_slice(&value.to_be_bytes());
        put(end - 4, udp_len);
        if end == 28 {
            put(2, udp_len + 20);
            put(4, id);
        } else {
            put(4, udp_len);
        }
        headers
    }

    /// What `packet` should end with (annex A17.3.3), if it is long enough to have an ICRC. The C
    /// driver makes two `passes` over a FLUSH.
    pub(crate) fn icrc(&self, packet: &[u8], step: u16, passes: usize) -> Option<[u8; ICRC_LEN]> {
        let (covered, _) = packet.split_last_chunk::<ICRC_LEN>()?;
        let mut masked = covered.to_vec();
        *masked.get_mut(4)? = 0xff;
        let mut headers = self.headers(packet.len(), step);
        let variant: &[usize] = match headers.len() {
            28 => &[1, 8, 10, 11, 26, 27],
            _ => &[1, 2, 3, 7, 46, 47],
        };
        variant.iter().for_each(|&at| headers[at] = 0xff);
        if headers.len() != 28 {
            headers[0] |= 0x0f;
        }
        let once = crc32(crc32(crc32(!0, &[0xff; 8]), &headers), &masked);
        Some((!(1..passes).fold(once, |crc, _| crc32(crc, covered))).to_le_bytes())
    }

    /// The batch as the stack hands it over, cut anywhere.
    pub(crate) fn arrive(&self, input: &mut Input<'_>) -> Incoming {
        let (bytes, longest) = (self.packets.concat(), [2000, 200, 20][input.below(3)]);
        let (mut rest, mut pieces) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let (piece, after) = rest.split_at((longest - input.below(longest)).min(rest.len()));
            pieces.push(piece.to_vec());
            rest = after;
        }
        Incoming {
            header: IpUdpHeader::decode(&self.headers).unwrap(),
            segment_len: self.packets[0].len(),
            pieces: pieces.into(),
        }
    }
}
