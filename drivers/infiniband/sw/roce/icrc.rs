// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC (annex A17.3.3).
//!
//! The ICRC is a CRC-32 of eight bytes of ones, the IP and UDP headers and the UDP payload, with
//! ones in place of every field that a router may change. A CRC is linear, so all of that but the
//! UDP payload folds into a seed. A [`Prefix`] is worked out once for all packets of one flow and
//! length; each packet then costs three table look-ups and one pass over its bytes, just as they
//! are on the wire:
//!
//! ```text
//! icrc = finish(crc32_le(prefix.seed(ip_id, packet[4]), packet[..packet.len() - 4]))
//! ```
//!
//! `crc32_le` is the kernel's: reflected, with no inversion before or after.

use crate::invariant::OrWarn;
use crate::wire::{BTH_LEN, ICRC_LEN, UDP_PORT};

const POLYNOMIAL: u32 = 0xedb8_8320;
const UDP: u8 = 17;
const UDP_LEN: u16 = 8;
const IPV4_LEN: u16 = 20;

/// The CRC of any packet together with its own ICRC.
pub const RESIDUE: u32 = 0xdebb_20e3;

/// The offset in the BTH of the byte with the congestion bits, which the ICRC masks.
pub const VARIANT_BYTE: usize = 4;

/// The CRC register after `bytes` zero bytes or, if negative, that many bytes earlier.
const fn shift(mut crc: u32, bytes: i32) -> u32 {
    let mut bits = bytes.unsigned_abs().wrapping_mul(8);
    while bits > 0 {
        crc = match (bytes > 0, crc & 1, crc >> 31) {
            (true, 0, _) => crc >> 1,
            (true, _, _) => (crc >> 1) ^ POLYNOMIAL,
            (false, _, 0) => crc << 1,
            (false, _, _) => ((crc ^ POLYNOMIAL) << 1) | 1,
        };
        bits = bits.wrapping_sub(1);
    }
    crc
}

/// The product of two polynomials, in the register's form: the top bit is the constant term.
const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= if a >> 31 == 1 { b } else { 0 };
        (a, b) = (a << 1, (b >> 1) ^ if b & 1 == 1 { POLYNOMIAL } else { 0 });
    }
    product
}

/// What each value of a byte adds to the CRC register, a fixed distance from the byte's start.
struct Lut([u32; 256]);

impl Lut {
    const fn new(distance: i32) -> Self {
        let (mut table, factor) = ([0; 256], shift(1 << 31, distance));
        let mut rest: &mut [u32] = &mut table;
        while let [before @ .., entry] = rest {
            *entry = multiply(factor, before.len() as u32);
            rest = before;
        }
        Self(table)
    }

    #[inline]
    fn get(&self, byte: u8) -> u32 {
        self.0.get(usize::from(byte)).copied().unwrap_or(0)
    }
}

/// Moves the CRC register over a fixed number of zero bytes.
struct Stride([Lut; 4]);

impl Stride {
    const fn new(bytes: usize) -> Self {
        const fn lut(bytes: usize, place: i32) -> Lut {
            Lut::new((bytes as i32).wrapping_sub(place))
        }
        Self([lut(bytes, 0), lut(bytes, 1), lut(bytes, 2), lut(bytes, 3)])
    }

    #[inline]
    fn apply(&self, crc: u32) -> u32 {
        let [a, b, c, d] = crc.to_le_bytes();
        self.0[0].get(a) ^ self.0[1].get(b) ^ self.0[2].get(c) ^ self.0[3].get(d)
    }
}

/// All that a MIDDLE packet has beside its payload.
const MIDDLE: usize = BTH_LEN + ICRC_LEN;

static WORD: Stride = Stride::new(4);
/// For the MIDDLE packets of each MTU.
static MIDDLES: [Stride; 5] = [
    const { Stride::new(256 + MIDDLE) },
    const { Stride::new(512 + MIDDLE) },
    const { Stride::new(1024 + MIDDLE) },
    const { Stride::new(2048 + MIDDLE) },
    const { Stride::new(4096 + MIDDLE) },
];
/// The IPv4 identification starts 24 bytes before the BTH.
static ID: [Lut; 2] = [Lut::new(24), Lut::new(23)];
static VARIANT: Lut = Lut::new(-(VARIANT_BYTE as i32));

/// The CRC register after the eight bytes of ones that stand for InfiniBand's local route header.
const START: u32 = shift(shift(0, 4) ^ u32::MAX, 4);

/// Up to this length, [`absorb`] is done before the vector unit could be made ready.
pub const SHORT: usize = 64;

/// Continues `crc` over `bytes`, as `crc32_le` does.
#[inline]
pub fn absorb(mut crc: u32, mut bytes: &[u8]) -> u32 {
    while let Some((word, rest)) = bytes.split_first_chunk() {
        (crc, bytes) = (WORD.apply(crc ^ u32::from_le_bytes(*word)), rest);
    }
    let step = |crc: u32, byte: &u8| (crc >> 8) ^ WORD.0[3].get(crc as u8 ^ byte);
    bytes.iter().fold(crc, step)
}

/// The CRC of the masked IP and UDP headers of all packets of one flow and one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    crc: u32,
    /// All ones for IPv4; IPv6 has no identification.
    id_mask: u16,
}

impl Prefix {
    /// For unfragmented IPv4 packets without options whose UDP payload, ICRC included, is
    /// `packet_len` bytes long. `flags` is the header's flags and offset field: 0x4000 for DF.
    #[inline]
    pub fn ipv4(
        source: &[u8; 4],
        destination: &[u8; 4],
        flags: u16,
        source_port: u16,
        packet_len: u16,
    ) -> Self {
        let udp_len = packet_len.wrapping_add(UDP_LEN);
        let [l0, l1] = udp_len.wrapping_add(IPV4_LEN).to_be_bytes();
        let [f0, f1] = flags.to_be_bytes();
        let fixed = [0x45, 0xff, l0, l1, 0, 0, f0, f1, 0xff, UDP, 0xff, 0xff];
        Self {
            crc: Self::crc([&fixed, source, destination], source_port, udp_len),
            id_mask: u16::MAX,
        }
    }

    /// For IPv6 packets without extension headers whose UDP payload, ICRC included, is
    /// `packet_len` bytes long.
    pub fn ipv6(
        source: &[u8; 16],
        destination: &[u8; 16],
        source_port: u16,
        packet_len: u16,
    ) -> Self {
        let udp_len = packet_len.wrapping_add(UDP_LEN);
        let [l0, l1] = udp_len.to_be_bytes();
        let fixed = [0x6f, 0xff, 0xff, 0xff, l0, l1, UDP, 0xff];
        Self {
            crc: Self::crc([&fixed, source, destination], source_port, udp_len),
            id_mask: 0,
        }
    }

    #[inline]
    fn crc(ip: [&[u8]; 3], source_port: u16, udp_len: u16) -> u32 {
        let [s0, s1] = source_port.to_be_bytes();
        let [d0, d1] = UDP_PORT.to_be_bytes();
        let [l0, l1] = udp_len.to_be_bytes();
        let crc = ip.into_iter().fold(START, absorb);
        absorb(crc, &[s0, s1, d0, d1, l0, l1, 0xff, 0xff])
    }

    /// The value with which to start a CRC of the unmasked packet, from its BTH to its padding.
    ///
    /// `id` is the IPv4 identification, ignored for IPv6. `variant` is the packet's byte at
    /// [`VARIANT_BYTE`].
    #[inline]
    pub fn seed(self, id: u16, variant: u8) -> u32 {
        let [high, low] = (id & self.id_mask).to_be_bytes();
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

/// Predicts one CRC over MIDDLE packets that lie end to end, ICRCs and all.
///
/// A right packet turns its own seed into [`RESIDUE`], so what it does to any other value follows
/// from linearity. One wrong packet always changes the result, and several fail to do so only as
/// often as one CRC fails. A single pass readies the vector unit once, not for each packet.
#[derive(Clone, Copy)]
pub struct Run {
    stride: &'static Stride,
    crc: u32,
}

impl Run {
    /// A run of one packet, whose seed starts the CRC, if a MIDDLE can be `packet_len` bytes long.
    #[inline]
    pub fn new(packet_len: usize) -> Option<Self> {
        let mtu = Some(packet_len.checked_sub(MIDDLE)?).filter(|mtu| mtu.is_power_of_two())?;
        let stride = MIDDLES.get(mtu.trailing_zeros().checked_sub(8)? as usize)?;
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
