// SPDX-License-Identifier: GPL-2.0

//! Why things fail, in words that say what to look at.

use crate::wire::{Nak, Operation};
use crate::{Access, Psn, Range, Status};
use core::fmt;

/// Why the host could not do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// This is no failure: memory has to be paged in, from a context that may sleep.
    WouldBlock,
    /// No region or window has this key.
    UnknownKey,
    /// The region or window is not valid at present.
    InvalidKey,
    /// The key belongs to another protection domain or QP.
    ForeignKey,
    /// The key does not grant this access.
    Forbidden,
    /// The bytes are not all within the region or window.
    OutOfRange,
    /// The pages of an on-demand region could not be faulted in.
    Unmapped,
    /// The region or window has the wrong type or state to be invalidated, registered or bound.
    KeyState,
    /// The opcode, which is the fault's value, is unknown or wrong for this type of QP.
    Opcode,
    /// The request has more scatter entries or inline bytes than its queue allows, or another
    /// field is out of range. The fault's value is that field.
    Malformed,
    /// The length, which is the fault's value, is impossible for this operation.
    Length,
    /// The address handle, whose number is the fault's value, is not usable.
    AddressHandle,
    /// The packet does not fit the path, whose MTU is the fault's value.
    PathMtu,
    /// Nothing is wrong with the request, but the host wants it to end with this status.
    Imposed(Status),
}

/// An access or another call that the host could not carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Why it could not.
    pub reason: Reason,
    /// The key involved, unless the reason says otherwise.
    pub value: u32,
}

impl Fault {
    /// The call must be repeated from a context that may sleep.
    pub const WOULD_BLOCK: Self = Self::new(Reason::WouldBlock, 0);

    /// Pairs a reason with its value.
    #[inline]
    pub const fn new(reason: Reason, value: u32) -> Self {
        Self { reason, value }
    }

    /// Whether this is [`Fault::WOULD_BLOCK`].
    #[inline]
    pub const fn would_block(self) -> bool {
        matches!(self.reason, Reason::WouldBlock)
    }

    /// The status of a local work request that meets this fault.
    pub const fn status(self) -> Status {
        match self.reason {
            Reason::UnknownKey
            | Reason::InvalidKey
            | Reason::ForeignKey
            | Reason::Forbidden
            | Reason::OutOfRange
            | Reason::Unmapped => Status::LocalProtection,
            Reason::Length | Reason::PathMtu => Status::LocalLength,
            Reason::Imposed(status) => status,
            Reason::WouldBlock
            | Reason::KeyState
            | Reason::Opcode
            | Reason::Malformed
            | Reason::AddressHandle => Status::LocalQpOperation,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value;
        let mut key = |problem: &str| write!(out, "key {value:#x} {problem}");
        match self.reason {
            Reason::UnknownKey => key("names no memory region or window"),
            Reason::InvalidKey => key("has been invalidated or is not yet registered"),
            Reason::ForeignKey => key("belongs to another protection domain or QP"),
            Reason::Forbidden => key("was registered without the access flag that this needs"),
            Reason::OutOfRange => key("does not cover all of those bytes"),
            Reason::Unmapped => key("covers memory that is not mapped, or not for this access"),
            Reason::KeyState => key("is of the wrong type or in the wrong state for this"),
            Reason::WouldBlock => out.write_str("its memory is not paged in"),
            Reason::Opcode => write!(out, "opcode {value} is not valid on this QP"),
            Reason::Malformed => write!(
                out,
                "a field (scatter entries, inline length or flags) is out of range: {value}"
            ),
            Reason::Imposed(status) => write!(out, "it was made to fail with {status:?}"),
            Reason::Length => write!(out, "the operation cannot be {value} bytes long"),
            Reason::AddressHandle => write!(out, "address handle {value} is not usable"),
            Reason::PathMtu => write!(
                out,
                "its packets do not fit the route's MTU of {value}; lower the QP's path MTU"
            ),
        }
    }
}

/// What was wrong with a request from the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It has this opcode, which is reserved or lacks valid extended headers.
    Unreadable(u8),
    /// It does not continue the message in progress, or continues none.
    Sequence,
    /// Its payload does not suit its position in the message and our path MTU.
    PacketLength {
        /// The length of the payload.
        len: u32,
        /// Our path MTU.
        mtu: u32,
    },
    /// Its packets do not add up to the length that it states, or that length is impossible.
    MessageLength(u32),
    /// A SEND is longer than the receive.
    ReceiveTooShort {
        /// The length of the message so far.
        len: u32,
        /// The length of the receive.
        room: u32,
    },
    /// The QP's access flags lack these.
    Disabled(Access),
    /// The QP's `max_dest_rd_atomic` is 0.
    NoResources,
    /// This address is not a multiple of eight.
    Misaligned(u64),
    /// The host refused access to this range.
    Access(Range, Fault),
    /// The host refused to invalidate the key.
    Invalidate(Fault),
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unreadable(opcode) => write!(
                out,
                "opcode {opcode:#04x} is reserved, or its headers are cut short or malformed"
            ),
            Self::Sequence => out.write_str("it is out of place in its message"),
            Self::PacketLength { len, mtu } => write!(
                out,
                "it carries {len} bytes but our path MTU is {mtu}; both ends must set the same"
            ),
            Self::MessageLength(len) => write!(out, "its stated length of {len} bytes is wrong"),
            Self::ReceiveTooShort { len, room } => write!(
                out,
                "the message has at least {len} bytes but the posted receive holds {room}"
            ),
            Self::Disabled(access) => {
                write!(out, "this QP's qp_access_flags lack {:#x}", access.0)
            }
            Self::NoResources => out.write_str("this QP's max_dest_rd_atomic is 0"),
            Self::Misaligned(address) => write!(out, "address {address:#x} is not 8-byte aligned"),
            Self::Access(range, fault) => write!(out, "it names {range}, but {fault}"),
            Self::Invalidate(fault) => write!(out, "it asks to invalidate a key, but {fault}"),
        }
    }
}

/// Why a QP failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A send request could not be carried out.
    Send(Fault),
    /// A memory window could not be bound.
    Bind(Fault),
    /// A receive could not be used.
    Receive(Fault),
    /// The peer did not answer.
    RetryExceeded {
        /// The oldest unacknowledged PSN.
        psn: Psn,
        /// The number of retries.
        retries: u8,
        /// The time without progress, in milliseconds.
        waited_ms: u32,
        /// Whether the peer has ever acknowledged anything.
        ever_answered: bool,
    },
    /// The peer had no receive posted.
    RnrRetryExceeded {
        /// The number of retries.
        retries: u8,
    },
    /// The peer refused a request.
    Refused {
        /// The NAK that it sent.
        nak: Nak,
        /// The request's remote range. A SEND has only a length.
        range: Range,
    },
    /// A response did not fit its request.
    BadResponse {
        /// The operation of the packet.
        operation: Operation,
        /// The length of its payload.
        len: u32,
        /// The length that was due.
        expected: u32,
    },
    /// We refused a request.
    Request {
        /// The operation of the packet.
        operation: Operation,
        /// What was wrong with it.
        violation: Violation,
    },
    /// From the driver: a completion queue of the QP overran.
    CqOverrun,
    /// From the driver: a completion queue of the QP looks full, as it was polled past its end.
    CqOvertaken,
    /// From the driver: the source address is no longer this host's.
    SourceAddressGone,
    /// From the driver: the route's MTU is too small for the QP's packets.
    PathMtu {
        /// The size of a full IP packet.
        needed: u32,
        /// The route's MTU.
        available: u32,
    },
    /// From the driver: anything else, in its own words.
    Other(&'static str),
}

impl Cause {
    /// The status of the send request that fails for this cause.
    pub const fn send_status(&self) -> Status {
        match *self {
            Self::Send(fault) => fault.status(),
            Self::Bind(_) => Status::WindowBind,
            Self::RetryExceeded { .. } | Self::SourceAddressGone => Status::RetryExceeded,
            Self::RnrRetryExceeded { .. } => Status::RnrRetryExceeded,
            Self::Refused { nak, .. } => match nak {
                Nak::InvalidRequest => Status::RemoteInvalidRequest,
                Nak::RemoteAccess => Status::RemoteAccess,
                Nak::Sequence | Nak::RemoteOperation => Status::RemoteOperation,
            },
            Self::BadResponse { .. } => Status::BadResponse,
            Self::PathMtu { .. } => Status::LocalLength,
            Self::Other(_) => Status::Fatal,
            Self::Receive(_) | Self::Request { .. } => Status::Flushed,
            Self::CqOverrun | Self::CqOvertaken => Status::Flushed,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Send(fault) => write!(out, "bad send request: {fault}"),
            Self::Bind(fault) => write!(out, "cannot bind a memory window: {fault}"),
            Self::Receive(fault) => write!(out, "bad receive request: {fault}"),
            Self::RetryExceeded {
                psn,
                retries,
                waited_ms,
                ever_answered,
            } => {
                write!(
                    out,
                    "no answer to PSN {psn} after {retries} retries in {waited_ms} ms; "
                )?;
                out.write_str(if ever_answered && retries == 0 {
                    "with a retry_cnt of 0, one lost packet fails the QP"
                } else if ever_answered {
                    "the peer answered before, so its QP has failed or gone, or the path is down"
                } else {
                    "the peer never answered: check its GID, QP number and PSN, that its QP is \
                     in RTR, and that no firewall blocks UDP port 4791"
                })
            }
            Self::RnrRetryExceeded { retries } => write!(
                out,
                "the peer had no receive posted, after {retries} retries; post receives earlier \
                 or raise rnr_retry"
            ),
            Self::Refused { nak, range } => match nak {
                Nak::RemoteAccess => write!(
                    out,
                    "the peer denied access to {range}; check the rkey, the range and the \
                     region's access flags"
                ),
                Nak::InvalidRequest => write!(
                    out,
                    "the peer found a request of {} bytes invalid; check its receive size, \
                     qp_access_flags and path MTU, and the alignment of atomics",
                    range.len
                ),
                Nak::Sequence | Nak::RemoteOperation => {
                    out.write_str("the peer failed on a request; check its receive buffers and log")
                }
            },
            Self::BadResponse {
                operation,
                len,
                expected,
            } => write!(
                out,
                "the peer answered with a {operation:?} of {len} bytes where {expected} were \
                 due; both ends must set the same path MTU"
            ),
            Self::Request {
                operation,
                violation,
            } => write!(out, "refused the peer's {operation:?}: {violation}"),
            Self::CqOverrun => {
                out.write_str("its completion queue overran; poll it sooner or make it larger")
            }
            Self::CqOvertaken => out.write_str(
                "its completion queue was polled past its end, which is a bug of ibv_end_poll in \
                 the rxe provider of rdma-core before 55; upgrade that, or use ibv_poll_cq",
            ),
            Self::SourceAddressGone => {
                out.write_str("its source address was removed from the host")
            }
            Self::PathMtu { needed, available } => write!(
                out,
                "its packets need an MTU of {needed} but the route's is {available}; lower the \
                 QP's path MTU"
            ),
            Self::Other(text) => out.write_str(text),
        }
    }
}
