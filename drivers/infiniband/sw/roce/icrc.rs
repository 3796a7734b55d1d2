// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC (annex A17.3.3).
//!
//! The ICRC is a CRC-32 of eight bytes of ones, the IP and UDP headers and the UDP payload, with
//! ones in place of every field that a router may change.
//!
//! A CRC is linear: what each input byte adds to the result does not depend on the other bytes. So
//! the headers and the masking can all be folded into the value that the CRC starts with, its seed.
//! A [`Prefix`] is worked out once for all packets of one flow and length. Each packet then costs
//! three table look-ups for its seed, and one pass over its bytes just as they are on the wire:
//!
//! ```text
//! icrc = finish(crc32_le(prefix.seed(ip_id, packet[4]), packet[..packet.len() - 4]))
//! ```
//!
//! `crc32_le` is the kernel's: reflected, with no inversion before or after.

use crate::invariant::OrWarn;
use crate::wire::{BTH_LEN, ICRC_LEN, UDP_PORT};

/// The polynomial of CRC-32, with its bits reflected.
const POLYNOMIAL: u32 = 0xedb8_8320;
/// What stands in for a byte that a router may change.
const MASKED: u8 = 0xff;
const IPPROTO_UDP: u8 = 17;
const UDP_HEADER_LEN: u16 = 8;
const IPV4_HEADER_LEN: u16 = 20;

/// The CRC of any packet together with its own ICRC.
pub const RESIDUE: u32 = 0xdebb_20e3;

/// The offset in the BTH of the byte with the congestion bits, which the ICRC masks.
pub const VARIANT_BYTE: usize = 4;

/// The CRC register after one more zero bit.
const fn shift_bit(crc: u32) -> u32 {
    if crc & 1 == 0 {
        crc >> 1
    } else {
        (crc >> 1) ^ POLYNOMIAL
    }
}

/// The inverse of [`shift_bit`]. The top bit shows whether that added the polynomial.
const fn unshift_bit(crc: u32) -> u32 {
    if crc >> 31 == 0 {
        crc << 1
    } else {
        ((crc ^ POLYNOMIAL) << 1) | 1
    }
}

/// The CRC register after `bytes` zero bytes or, if that is negative, before so many.
const fn shift(mut crc: u32, bytes: i32) -> u32 {
    let mut bits = bytes.unsigned_abs().wrapping_mul(8);
    while bits > 0 {
        crc = if bytes > 0 {
            shift_bit(crc)
        } else {
            unshift_bit(crc)
        };
        bits = bits.wrapping_sub(1);
    }
    crc
}

/// The polynomial 1. In a CRC register the top bit is the constant term.
const ONE: u32 = 1 << 31;

/// The product of two CRC registers as polynomials, modulo [`POLYNOMIAL`].
const fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        if left & ONE != 0 {
            product ^= right;
        }
        left <<= 1;
        right = shift_bit(right);
    }
    product
}

/// For each value of an input byte, what it adds to the CRC register at a fixed distance from it.
struct ByteTable([u32; 256]);

impl ByteTable {
    /// The table for the register as it is `distance` bytes after the start of the input byte.
    const fn new(distance: i32) -> Self {
        let factor = shift(ONE, distance);
        let mut table = [0; 256];
        // A `const fn` has no iterators, and we allow no indexing. So peel entries off the end.
        let mut rest: &mut [u32] = &mut table;
        while let [before @ .., entry] = rest {
            let byte = before.len() as u32;
            *entry = multiply(factor, byte);
            rest = before;
        }
        Self(table)
    }

    #[inline]
    fn get(&self, byte: u8) -> u32 {
        self.0.get(usize::from(byte)).copied().unwrap_or(0)
    }
}

/// Moves the CRC register over a fixed number of zero bytes, with a table for each of its bytes.
struct Stride([ByteTable; 4]);

impl Stride {
    const fn new(bytes: usize) -> Self {
        let bytes = bytes as i32;
        Self([
            ByteTable::new(bytes),
            ByteTable::new(bytes.wrapping_sub(1)),
            ByteTable::new(bytes.wrapping_sub(2)),
            ByteTable::new(bytes.wrapping_sub(3)),
        ])
    }

    #[inline]
    fn apply(&self, crc: u32) -> u32 {
        let tables = &self.0;
        let bytes = crc.to_le_bytes();
        tables[0].get(bytes[0])
            ^ tables[1].get(bytes[1])
            ^ tables[2].get(bytes[2])
            ^ tables[3].get(bytes[3])
    }
}

/// The bytes of a MIDDLE packet that are not payload.
const MIDDLE_OVERHEAD: usize = BTH_LEN + ICRC_LEN;

/// The stride over four bytes.
static WORD: Stride = Stride::new(4);
/// The strides over a whole MIDDLE packet, for each MTU.
static MIDDLES: [Stride; 5] = [
    const { Stride::new(256 + MIDDLE_OVERHEAD) },
    const { Stride::new(512 + MIDDLE_OVERHEAD) },
    const { Stride::new(1024 + MIDDLE_OVERHEAD) },
    const { Stride::new(2048 + MIDDLE_OVERHEAD) },
    const { Stride::new(4096 + MIDDLE_OVERHEAD) },
];
/// What the two bytes of the IPv4 identification add to a seed. They start 24 bytes before the BTH.
static ID: [ByteTable; 2] = [ByteTable::new(24), ByteTable::new(23)];
/// What to add to a seed so that the CRC comes out as if bits of the variant byte were flipped.
static VARIANT: ByteTable = ByteTable::new(-(VARIANT_BYTE as i32));

/// The CRC register after the eight bytes of ones that stand for InfiniBand's local route header.
///
/// The register starts as all ones, which the first four bytes cancel.
const START: u32 = shift(u32::MAX, 4);

/// Up to this length [`absorb`] is quicker than `crc32_le`, which must first ready the vector unit.
pub const SHORT: usize = 64;

/// Continues `crc` over `bytes`, as `crc32_le` does.
#[inline]
pub fn absorb(mut crc: u32, mut bytes: &[u8]) -> u32 {
    while let Some((word, rest)) = bytes.split_first_chunk() {
        crc = WORD.apply(crc ^ u32::from_le_bytes(*word));
        bytes = rest;
    }
    // The last table of a four-byte stride is the usual one for a single byte.
    let single_byte = &WORD.0[3];
    for byte in bytes {
        crc = (crc >> 8) ^ single_byte.get(crc as u8 ^ byte);
    }
    crc
}

/// The CRC of the masked IP and UDP headers of all packets of one flow and one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    crc: u32,
    /// Masks the IP identification: all ones for IPv4, and zero for IPv6, which has no such field.
    id_mask: u16,
}

impl Prefix {
    /// The prefix of unfragmented IPv4 packets without options.
    ///
    /// `packet_len` is the length of the UDP payload, ICRC included. `flags` is the header's field
    /// of flags and offset, which is 0x4000 for DF.
    #[inline]
    pub fn ipv4(
        source: &[u8; 4],
        destination: &[u8; 4],
        flags: u16,
        source_port: u16,
        packet_len: u16,
    ) -> Self {
        let udp_len = packet_len.wrapping_add(UDP_HEADER_LEN);
        let total_len = udp_len.wrapping_add(IPV4_HEADER_LEN).to_be_bytes();
        let flags = flags.to_be_bytes();
        // The identification is left as 0 here, and `seed` adds each packet's own.
        #[rustfmt::skip]
        let fixed = [
            0x45, MASKED, total_len[0], total_len[1], // Version and length, TOS, total length.
            0, 0, flags[0], flags[1],                 // Identification, flags and offset.
            MASKED, IPPROTO_UDP, MASKED, MASKED,      // TTL, protocol, checksum.
        ];
        Self {
            crc: Self::crc([&fixed, source, destination], source_port, udp_len),
            id_mask: u16::MAX,
        }
    }

    /// The prefix of IPv6 packets without extension headers.
    ///
    /// `packet_len` is the length of the UDP payload, ICRC included.
    pub fn ipv6(
        source: &[u8; 16],
        destination: &[u8; 16],
        source_port: u16,
        packet_len: u16,
    ) -> Self {
        let udp_len = packet_len.wrapping_add(UDP_HEADER_LEN);
        let len = udp_len.to_be_bytes();
        #[rustfmt::skip]
        let fixed = [
            0x6f, MASKED, MASKED, MASKED,        // Version, traffic class, flow label.
            len[0], len[1], IPPROTO_UDP, MASKED, // Payload length, next header, hop limit.
        ];
        Self {
            crc: Self::crc([&fixed, source, destination], source_port, udp_len),
            id_mask: 0,
        }
    }

    /// The CRC of the masked IP header, given in parts, and of the masked UDP header.
    #[inline]
    fn crc(ip_header: [&[u8]; 3], source_port: u16, udp_len: u16) -> u32 {
        let mut crc = START;
        for part in ip_header {
            crc = absorb(crc, part);
        }
        let udp_header = [
            source_port.to_be_bytes(),
            UDP_PORT.to_be_bytes(),
            udp_len.to_be_bytes(),
            [MASKED, MASKED],
        ];
        absorb(crc, udp_header.as_flattened())
    }

    /// The value with which to start a CRC of the unmasked packet, from its BTH to its padding.
    ///
    /// `id` is the IPv4 identification, ignored for IPv6. `variant` is the packet's byte at
    /// [`VARIANT_BYTE`].
    #[inline]
    pub fn seed(self, id: u16, variant: u8) -> u32 {
        let [high, low] = (id & self.id_mask).to_be_bytes();
        // Flipping the variant byte's zeros masks it.
        self.crc ^ ID[0].get(high) ^ ID[1].get(low) ^ VARIANT.get(!variant)
    }

    /// The ICRC of a contiguous `packet`, from its BTH to its padding.
    #[inline]
    pub fn icrc(
        self,
        id: u16,
        packet: &[u8],
        crc32_le: impl FnOnce(u32, &[u8]) -> u32,
    ) -> [u8; ICRC_LEN] {
        let variant = packet.get(VARIANT_BYTE).or_warn().copied().unwrap_or(0);
        finish(crc32_le(self.seed(id, variant), packet))
    }
}

/// Predicts the CRC of several MIDDLE packets that lie end to end, their ICRCs included.
///
/// One pass over them all then checks every ICRC, and readies the vector unit only once.
///
/// A right packet turns its own seed into [`RESIDUE`]. Since a CRC is linear, that tells what it
/// turns any other starting value into. One wrong packet always changes the result, and several
/// cancel out only as often as a single CRC misses an error.
#[derive(Clone, Copy)]
pub struct Run {
    stride: &'static Stride,
    crc: u32,
}

impl Run {
    /// A run of one packet, unless no MTU gives MIDDLE packets of `packet_len` bytes.
    ///
    /// The pass over the run must start with that packet's seed.
    #[inline]
    pub fn new(packet_len: usize) -> Option<Self> {
        let mtu = packet_len.checked_sub(MIDDLE_OVERHEAD)?;
        if !mtu.is_power_of_two() {
            return None;
        }
        // The smallest MTU is two to the power of 8.
        let index = mtu.trailing_zeros().checked_sub(8)?;
        let stride = MIDDLES.get(index as usize)?;
        Some(Self {
            stride,
            crc: RESIDUE,
        })
    }

    /// Adds a packet whose CRC would start with `seed`.
    #[inline]
    pub fn push(&mut self, seed: u32) {
        self.crc = RESIDUE ^ self.stride.apply(self.crc ^ seed);
    }

    /// The CRC of the packets, if each ICRC is right.
    #[inline]
    pub fn crc(&self) -> u32 {
        self.crc
    }
}

/// The bytes that end a packet, given the CRC of all before them.
#[inline]
pub const fn finish(crc: u32) -> [u8; ICRC_LEN] {
    (!crc).to_le_bytes()
}
