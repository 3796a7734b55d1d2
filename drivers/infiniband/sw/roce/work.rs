// SPDX-License-Identifier: GPL-2.0

//! Work requests and their completions, as far as the transport sees them.

use crate::{Atomic, Flush, Mtu, Psn, QpType, Qpn, Range, Rkey};

/// What goes with a SEND or WRITE besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImmOrInv {
    /// Nothing.
    #[default]
    None,
    /// Immediate data in the CPU's byte order. The verbs and the wire both hold it big-endian.
    Immediate(u32),
    /// A key for the receiver to invalidate. Only an RC SEND can carry one.
    Invalidate(Rkey),
}

/// A request that sends nothing. The host knows its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// Invalidates a key, once every earlier request has completed and so cannot be resent.
    Invalidate,
    /// Registers a free fast-registration region.
    Register,
    /// Binds a memory window.
    Bind,
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrOpcode {
    /// A SEND on a connection.
    Send(ImmOrInv),
    /// A SEND on a UD or GSI QP.
    Datagram {
        /// The QP to send to.
        destination: Qpn,
        /// Its key. With the top bit set, the sender's own is used.
        qkey: u32,
        /// Immediate data.
        immediate: Option<u32>,
    },
    /// An RDMA WRITE, perhaps with immediate data.
    Write(Option<u32>),
    /// An RDMA READ.
    Read,
    /// Compare-and-swap or fetch-and-add.
    Atomic(Atomic),
    /// An ATOMIC WRITE of these bytes.
    AtomicWrite([u8; 8]),
    /// A FLUSH.
    Flush(Flush),
    /// An operation on the requester's own keys.
    Local(Local),
}

impl WrOpcode {
    /// Its number in `enum ib_wr_opcode`.
    #[inline]
    pub const fn number(&self) -> u32 {
        match self {
            Self::Write(None) => 0,
            Self::Write(Some(_)) => 1,
            Self::Send(ImmOrInv::None)
            | Self::Datagram {
                immediate: None, ..
            } => 2,
            Self::Send(ImmOrInv::Immediate(_)) | Self::Datagram { .. } => 3,
            Self::Read => 4,
            Self::Atomic(Atomic::CompareSwap { .. }) => 5,
            Self::Atomic(Atomic::FetchAdd(_)) => 6,
            Self::Local(Local::Invalidate) => 7,
            Self::Local(Local::Bind) => 8,
            Self::Send(ImmOrInv::Invalidate(_)) => 9,
            Self::Flush(_) => 14,
            Self::AtomicWrite(_) => 15,
            Self::Local(Local::Register) => 0x20,
        }
    }

    /// Whether a QP of this type can carry it out.
    #[inline]
    pub const fn is_valid_for(&self, kind: QpType) -> bool {
        match self {
            Self::Datagram { .. } => matches!(kind, QpType::Ud | QpType::Gsi),
            Self::Send(ImmOrInv::None | ImmOrInv::Immediate(_))
            | Self::Write(_)
            | Self::Local(_) => {
                matches!(kind, QpType::Rc | QpType::Uc)
            }
            _ => matches!(kind, QpType::Rc),
        }
    }

    /// Whether the responder answers it with a response of its own, not with an ACK.
    #[inline]
    pub(crate) const fn has_response(&self) -> bool {
        self.is_rd_atomic() || matches!(self, Self::AtomicWrite(_) | Self::Flush(_))
    }

    /// Whether it is a READ or an atomic operation, whose response no later ACK can stand in for.
    #[inline]
    pub(crate) const fn is_rd_atomic(&self) -> bool {
        matches!(self, Self::Read | Self::Atomic(_))
    }

    /// How many packets the requester sends for so many PSNs. One READ request takes many PSNs.
    #[inline]
    pub(crate) fn request_packets(&self, psns: u32) -> u32 {
        if self.has_response() {
            psns.min(1)
        } else {
            psns
        }
    }

    /// Whether it uses up one of the peer's receives.
    #[inline]
    pub const fn needs_receive(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Write(Some(_)))
    }
}

/// A request on the send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What it does.
    pub opcode: WrOpcode,
    /// The length of its local buffers or inline data; for a FLUSH, of the remote range.
    pub len: u32,
    /// The remote address, if the opcode has one.
    pub address: u64,
    /// The remote key, if the opcode has one.
    pub rkey: Rkey,
    /// It waits for earlier READs and atomic operations to complete.
    pub fence: bool,
    /// Its receive completion raises a solicited event.
    pub solicited: bool,
    /// Nobody waits for it to complete: it is unsignaled, and either another request follows it or
    /// the send queue has room to spare. In a stream it may then share the ACK of a later request.
    pub ack_optional: bool,
}

impl Request {
    /// A request with no remote range and no flags.
    pub const fn new(opcode: WrOpcode, len: u32) -> Self {
        Self {
            opcode,
            len,
            address: 0,
            rkey: Rkey(0),
            fence: false,
            solicited: false,
            ack_optional: false,
        }
    }

    /// The remote bytes that it names.
    #[inline]
    pub const fn range(&self) -> Range {
        Range {
            address: self.address,
            rkey: self.rkey,
            len: self.len,
        }
    }
}

/// The transport's record of one outstanding send request.
#[derive(Clone, Copy, Debug)]
pub struct SendSlot {
    pub(crate) request: Request,
    /// The PSN of its first packet.
    pub(crate) first: Psn,
    /// How many PSNs it takes. A local request takes none.
    pub(crate) packets: u32,
}

impl Default for SendSlot {
    fn default() -> Self {
        Self {
            request: Request::new(WrOpcode::Send(ImmOrInv::None), 0),
            first: Psn::default(),
            packets: 0,
        }
    }
}

impl SendSlot {
    /// How many of its PSNs are at or after `psn`. That must not be before its first.
    #[inline]
    pub(crate) fn psns_from(&self, psn: Psn) -> u32 {
        self.packets.saturating_sub(psn.since(self.first))
    }

    /// Where in its message the packet with `psn` starts.
    #[inline]
    pub(crate) fn offset(&self, psn: Psn, mtu: Mtu) -> u32 {
        mtu.span(psn.since(self.first))
    }
}

/// A message that has arrived and used up a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// Its length, which for UD includes the 40 bytes of the GRH.
    pub len: u32,
    /// It was a WRITE with immediate data, and the receive's buffers are untouched.
    pub is_write: bool,
    /// Its immediate data, or the key that it invalidated.
    pub imm_or_inv: ImmOrInv,
    /// The sender asked for a solicited event.
    pub solicited: bool,
    /// The QP that sent it.
    pub source: Qpn,
}

/// How a work request ended, numbered as in `enum ib_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Success = 0,
    /// The message is too long, or too long for its receive.
    LocalLength = 1,
    /// The request is malformed, or the QP cannot carry it out.
    LocalQpOperation = 2,
    /// An error of the reliable datagram service, which this transport does not offer.
    LocalEecOperation = 3,
    /// A local key does not cover a buffer.
    LocalProtection = 4,
    /// The QP was in error.
    Flushed = 5,
    /// A window could not be bound.
    WindowBind = 6,
    /// The response did not fit the request.
    BadResponse = 7,
    /// A WRITE with immediate data that took this receive broke a protection rule.
    LocalAccess = 8,
    /// The responder found the request invalid.
    RemoteInvalidRequest = 9,
    /// The remote key does not allow it.
    RemoteAccess = 10,
    /// The responder had a fault of its own.
    RemoteOperation = 11,
    /// The responder did not answer.
    RetryExceeded = 12,
    /// The responder had no receive posted.
    RnrRetryExceeded = 13,
    /// An error of the reliable datagram service, which this transport does not offer.
    LocalRddViolation = 14,
    /// An error of the reliable datagram service, which this transport does not offer.
    RemoteInvalidRdRequest = 15,
    /// The responder gave the operation up.
    RemoteAbort = 16,
    /// An error of the reliable datagram service, which this transport does not offer.
    InvalidEecNumber = 17,
    /// An error of the reliable datagram service, which this transport does not offer.
    InvalidEecState = 18,
    /// The device or a completion queue failed.
    Fatal = 19,
    /// A management request got no response.
    ResponseTimeout = 20,
    /// Any other error.
    General = 21,
}

impl Status {
    /// The status with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        use Status::*;
        #[rustfmt::skip]
        const ALL: [Status; 22] = [
            Success, LocalLength, LocalQpOperation, LocalEecOperation, LocalProtection, Flushed,
            WindowBind, BadResponse, LocalAccess, RemoteInvalidRequest, RemoteAccess,
            RemoteOperation, RetryExceeded, RnrRetryExceeded, LocalRddViolation,
            RemoteInvalidRdRequest, RemoteAbort, InvalidEecNumber, InvalidEecState, Fatal,
            ResponseTimeout, General,
        ];
        ALL.get(number as usize).copied()
    }
}
