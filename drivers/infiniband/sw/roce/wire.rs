// SPDX-License-Identifier: GPL-2.0

//! The transport headers of a RoCEv2 packet.
//!
//! The UDP payload is [`Headers`], the payload, zero to three bytes of padding, and the ICRC.

mod aeth;
mod codec;
mod opcode;

pub use aeth::{Aeth, Credits, Nak, RnrTimer, Syndrome};
pub use codec::{Malformed, Parsed, ACK_REQUEST};
pub use opcode::{Operation, Service};

use crate::Psn;
use core::fmt;

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;
/// The length of the base transport header.
pub const BTH_LEN: usize = 12;
/// The length of the longest [`Headers`].
pub const MAX_HEADERS_LEN: usize = 40;
/// The length of the invariant CRC.
pub const ICRC_LEN: usize = 4;
/// The room for the network header at the start of a UD receive buffer.
pub const GRH_LEN: u32 = 40;
/// The Q_Key of every general services QP.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// A 24-bit queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qpn(u32);

impl Qpn {
    /// The general services QP.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);

    /// Takes the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MULTICAST.0)
    }

    /// The number itself.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The key by which a peer names a memory region or window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rkey(pub u32);

/// Bytes of the responder's memory: the contents of an RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    /// The address of the first byte.
    pub address: u64,
    /// The region or window.
    pub rkey: Rkey,
    /// The number of bytes.
    pub len: u32,
}

impl Range {
    /// The `len` bytes that start `offset` bytes into this range.
    #[inline]
    pub fn part(self, offset: u32, len: u32) -> Self {
        Self {
            address: self.address.wrapping_add(offset.into()),
            rkey: self.rkey,
            len,
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, rkey, len } = self;
        write!(out, "{len} bytes at {address:#x} with rkey {:#x}", rkey.0)
    }
}

/// An atomic operation on a 64-bit word in the responder's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the word equals `compare`.
    CompareSwap {
        /// The value expected.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Adds to the word, wrapping.
    FetchAdd(u64),
}

/// What a FLUSH asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flush {
    /// Earlier writes are to be visible to every reader.
    pub global: bool,
    /// Earlier writes are to survive a loss of power.
    pub persistent: bool,
    /// It covers the whole region, whatever the address and length.
    pub whole_region: bool,
}

impl Flush {
    /// The FLUSH with this placement type and selectivity level, unless either value is reserved.
    #[inline]
    pub const fn new(placement: u8, level: u8) -> Option<Self> {
        if placement > 3 || level > 1 {
            return None;
        }
        Some(Self {
            global: placement & 1 != 0,
            persistent: placement & 2 != 0,
            whole_region: level == 1,
        })
    }

    /// The placement type, as in `enum ib_placement_type`.
    #[inline]
    pub const fn placement(self) -> u8 {
        self.global as u8 | ((self.persistent as u8) << 1)
    }

    /// The selectivity level, as in `enum ib_selectivity_level`.
    #[inline]
    pub const fn level(self) -> u8 {
        self.whole_region as u8
    }
}

/// The extended transport headers, other than immediate data and the key to invalidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    /// There are none.
    None,
    /// RETH: the target of a WRITE or the source of a READ.
    Rdma(Range),
    /// AtomicETH. The range is eight bytes long.
    Atomic(Range, Atomic),
    /// RETH and the eight bytes of an ATOMIC WRITE, which we treat as a header and not as payload.
    AtomicWrite(Range, [u8; 8]),
    /// FETH and RETH.
    Flush(Range, Flush),
    /// AETH.
    Ack(Aeth),
    /// AETH and the value that an atomic operation found.
    AtomicAck(Aeth, u64),
    /// DETH.
    Datagram {
        /// The key of the destination queue.
        qkey: u32,
        /// The sender.
        source: Qpn,
    },
    /// The sixteen reserved bytes of a congestion notification.
    Congestion,
    /// They cannot be read: the opcode is reserved, or they are cut short or hold a reserved value.
    /// Only an RC request is parsed so, because its sender is owed a NAK. Others are dropped.
    Invalid {
        /// The opcode byte.
        opcode: u8,
    },
}

/// Everything between the UDP header and the payload.
///
/// # Examples
///
/// ```
/// use roce::wire::{self, Extension, Headers, Operation, Service};
/// use roce::{Psn, Qpn};
///
/// let headers = Headers {
///     service: Service::Rc,
///     operation: Operation::SendOnly,
///     solicited: false,
///     ack_request: true,
///     pkey: 0xffff,
///     destination: Qpn::new(0x11),
///     psn: Psn::new(7),
///     immediate: 0,
///     extension: Extension::None,
/// };
/// let payload = b"hello";
///
/// let mut start = [0; wire::MAX_HEADERS_LEN];
/// let headers_len = headers.encode(5, &mut start);
/// assert_eq!(headers_len, wire::BTH_LEN);
///
/// let padding = [0; 3];
/// let icrc = [0; wire::ICRC_LEN];
/// let packet = [&start[..headers_len], payload, &padding, &icrc].concat();
///
/// let parsed = Headers::parse(&packet, packet.len())?;
/// assert_eq!(parsed.headers, headers);
/// assert_eq!(parsed.payload_len, 5);
/// # Ok::<(), wire::Malformed>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// The transport service.
    pub service: Service,
    /// What the packet does.
    pub operation: Operation,
    /// The receive completion is to raise a solicited event.
    pub solicited: bool,
    /// The responder is to acknowledge this packet.
    pub ack_request: bool,
    /// The partition key.
    pub pkey: u16,
    /// The QP that the packet is for.
    pub destination: Qpn,
    /// The sequence number.
    pub psn: Psn,
    /// The immediate data or the key to invalidate, if the operation has either; else zero.
    pub immediate: u32,
    /// The headers that the operation calls for.
    pub extension: Extension,
}

/// The number of zero bytes that follow a payload of `len` bytes.
#[inline]
pub const fn padding(len: u32) -> u32 {
    len.wrapping_neg() & 3
}
