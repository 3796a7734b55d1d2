// SPDX-License-Identifier: GPL-2.0

//! Makes a batch of packets out of arbitrary bytes. Most of the packets are good.

use crate::net::{Incoming, IpUdpHeader};
use roce::wire::{BTH_LEN, ICRC_LEN, UDP_PORT};

const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const UDP_LEN: usize = 8;
const PROTOCOL_UDP: u8 = 17;

/// Bytes that are read as a series of choices. After their end, every choice is 0.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        let (&byte, rest) = self.0.split_first().unwrap_or((&0, &[]));
        self.0 = rest;
        byte
    }

    /// A number below `limit`, which is at most 65,536.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// True for one choice in 16.
    fn seldom(&mut self) -> bool {
        self.byte() >= 240
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.byte()).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IcrcForm {
    Standard,
    /// The C driver's CRC passes over a FLUSH twice.
    CDriverFlush,
}

/// Packets of one flow, as their sender made them.
pub(crate) struct SentBatch {
    /// The IP and UDP headers of the first packet, with arbitrary lengths and checksums.
    headers: Vec<u8>,
    /// The UDP payloads.
    pub(crate) packets: Vec<Vec<u8>>,
    /// What each packet adds to the IPv4 id: 1 or 0.
    pub(crate) id_step: u16,
}

/// Continues `crc` over `bytes` a bit at a time, so that it shares no code with the driver's CRC.
fn crc32(mut crc: u32, bytes: &[u8]) -> u32 {
    for &byte in bytes {
        crc ^= u32::from(byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
        }
    }
    crc
}

fn put_u16(bytes: &mut [u8], offset: usize, value: u16) {
    bytes[offset..offset + 2].copy_from_slice(&value.to_be_bytes());
}

/// Arbitrary IP and UDP headers for a RoCEv2 packet.
fn ip_and_udp_headers(input: &mut Input<'_>) -> Vec<u8> {
    let ip_len = input.pick(&[IPV4_LEN, IPV6_LEN]);
    let mut headers = input.bytes(ip_len + UDP_LEN);
    if ip_len == IPV4_LEN {
        headers[0] = 0x45;
        headers[9] = PROTOCOL_UDP;
    } else {
        headers[0] = 0x60;
        headers[6] = PROTOCOL_UDP;
    }
    put_u16(&mut headers, ip_len + 2, UDP_PORT);
    headers
}

/// An arbitrary BTH that is likely to parse, and enough bytes after it for any extension headers.
fn transport_headers(input: &mut Input<'_>) -> Vec<u8> {
    let mut headers = input.bytes(40);
    // The opcode is that of one of the three MIDDLE packets, a FLUSH or a datagram, or anything.
    headers[0] = input.pick(&[0x01, 0x07, 0x0e, 0x1c, 0x64, headers[0]]);
    // The header version is 0, and AckReq is clear.
    headers[1] &= 0xf0;
    headers[8] = 0;
    headers
}

/// Gives `bth` the next PSN, and clears its AckReq bit.
fn step_psn(bth: &mut [u8]) {
    let last_word = &mut bth[8..BTH_LEN];
    let psn = u32::from_be_bytes(last_word.try_into().unwrap()).wrapping_add(1);
    last_word.copy_from_slice(&(psn & 0xff_ffff).to_be_bytes());
}

impl SentBatch {
    pub(crate) fn new(input: &mut Input<'_>) -> Self {
        let mut sent = Self {
            headers: ip_and_udp_headers(input),
            packets: Vec::new(),
            id_step: if input.seldom() { 0 } else { 1 },
        };
        let count = 1 + input.below(12);
        let short_len = 1 + input.below(160);
        // Only MIDDLE packets with a whole MTU of payload are verified in runs.
        let segment_len = input.pick(&[short_len, BTH_LEN + 256 + ICRC_LEN]);
        let mut headers = transport_headers(input);
        for place in 0..count {
            step_psn(&mut headers);
            // The packets that follow inherit this change.
            if input.seldom() {
                headers[input.below(16)] ^= input.byte();
            }
            let is_last = place + 1 == count;
            let len = if is_last && input.seldom() {
                1 + input.below(segment_len)
            } else {
                segment_len
            };
            sent.add_packet(&headers, len, input);
        }
        sent
    }

    /// Adds a packet of `len` bytes that starts with `headers`, and is damaged now and then.
    fn add_packet(&mut self, headers: &[u8], len: usize, input: &mut Input<'_>) {
        let mut packet = headers.to_vec();
        packet.extend(input.bytes(len.saturating_sub(headers.len())));
        packet.truncate(len);
        let form = if input.seldom() {
            IcrcForm::CDriverFlush
        } else {
            IcrcForm::Standard
        };
        let id_offset = self.packets.len() as u16 * self.id_step;
        if let Some(icrc) = self.icrc(&packet, id_offset, form) {
            packet[len - ICRC_LEN..].copy_from_slice(&icrc);
        }
        if input.seldom() {
            packet[input.below(len)] ^= input.byte();
        }
        self.packets.push(packet);
    }

    /// The length of the IP and UDP headers of each packet.
    pub(crate) fn headers_len(&self) -> usize {
        self.headers.len()
    }

    fn is_ipv4(&self) -> bool {
        self.headers.len() == IPV4_LEN + UDP_LEN
    }

    /// The source and destination addresses, with which the IP header ends.
    pub(crate) fn addresses(&self) -> &[u8] {
        if self.is_ipv4() {
            &self.headers[12..IPV4_LEN]
        } else {
            &self.headers[8..IPV6_LEN]
        }
    }

    /// The IP and UDP headers as the ICRC covers them, with ones in the fields that may change on
    /// the way. The packet has `len` bytes, and an IP id that is `id_offset` above the first one's.
    fn masked_headers(&self, len: usize, id_offset: u16) -> Vec<u8> {
        let mut headers = self.headers.clone();
        let udp = headers.len() - UDP_LEN;
        let udp_len = (len + UDP_LEN) as u16;
        put_u16(&mut headers, udp + 4, udp_len);
        // The UDP checksum is masked.
        put_u16(&mut headers, udp + 6, 0xffff);
        if self.is_ipv4() {
            let first_id = u16::from_be_bytes([headers[4], headers[5]]);
            put_u16(&mut headers, 2, udp_len + IPV4_LEN as u16);
            put_u16(&mut headers, 4, first_id.wrapping_add(id_offset));
            // The type of service, the time to live and the checksum are masked.
            for offset in [1, 8, 10, 11] {
                headers[offset] = 0xff;
            }
        } else {
            put_u16(&mut headers, 4, udp_len);
            // The traffic class, the flow label and the hop limit are masked.
            headers[0] |= 0x0f;
            for offset in [1, 2, 3, 7] {
                headers[offset] = 0xff;
            }
        }
        headers
    }

    /// The ICRC that `packet` should end with (annex A17.3.3), if it is long enough to have one.
    /// Its IP id is `id_offset` above the first packet's.
    pub(crate) fn icrc(
        &self,
        packet: &[u8],
        id_offset: u16,
        form: IcrcForm,
    ) -> Option<[u8; ICRC_LEN]> {
        let (covered, _) = packet.split_last_chunk::<ICRC_LEN>()?;
        let mut masked = covered.to_vec();
        // The BTH's byte with the congestion bits is masked.
        *masked.get_mut(4)? = 0xff;
        let mut crc = crc32(!0, &[0xff; 8]);
        crc = crc32(crc, &self.masked_headers(packet.len(), id_offset));
        crc = crc32(crc, &masked);
        if form == IcrcForm::CDriverFlush {
            crc = crc32(crc, covered);
        }
        Some((!crc).to_le_bytes())
    }

    /// The batch as the stack hands it over, cut into pieces at arbitrary places.
    pub(crate) fn arrive(&self, input: &mut Input<'_>) -> Incoming {
        let bytes = self.packets.concat();
        let longest = input.pick(&[2000, 200, 20]);
        let mut rest = bytes.as_slice();
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let len = longest - input.below(longest);
            let (piece, after) = rest.split_at(len.min(rest.len()));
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
