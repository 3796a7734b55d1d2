// SPDX-License-Identifier: GPL-2.0

//! The two halves of the opcode byte.

/// The transport service: the top three bits of the opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
    /// Congestion notification. Its only opcode, 0x81, reads as [`Operation::SendMiddle`].
    Cnp = 0x80,
}

/// Declares [`Operation`], and the way back to it from an opcode.
macro_rules! operations {
    ($($name:ident = $bits:literal,)*) => {
        /// The operation: the low five bits of the opcode.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        #[expect(missing_docs, reason = "these are the names of the specification")]
        pub enum Operation {
            $($name = $bits,)*
            /// Any RC request that has [`Extension::Invalid`](super::Extension::Invalid).
            InvalidRequest = 0x1f,
        }

        /// The operation of an opcode, unless its low five bits are reserved.
        #[inline]
        fn operation(opcode: u8) -> Option<Operation> {
            match opcode & 0x1f {
                $($bits => Some($name),)*
                _ => None,
            }
        }
    };
}

operations! {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastImmediate = 0x03,
    SendOnly = 0x04,
    SendOnlyImmediate = 0x05,
    WriteFirst = 0x06,
    WriteMiddle = 0x07,
    WriteLast = 0x08,
    WriteLastImmediate = 0x09,
    WriteOnly = 0x0a,
    WriteOnlyImmediate = 0x0b,
    ReadRequest = 0x0c,
    ReadResponseFirst = 0x0d,
    ReadResponseMiddle = 0x0e,
    ReadResponseLast = 0x0f,
    ReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastInvalidate = 0x16,
    SendOnlyInvalidate = 0x17,
    Flush = 0x1c,
    AtomicWrite = 0x1d,
}

use Operation::*;

/// The two halves of an opcode.
pub(super) struct Opcode {
    pub(super) service: Service,
    pub(super) operation: Operation,
}

/// Splits an opcode, if it is one that RoCEv2 defines for RC, UC, UD or congestion control.
#[inline]
pub(super) fn split(opcode: u8) -> Option<Opcode> {
    let service = match opcode {
        0x00..=0x1f => Service::Rc,
        0x20..=0x2b => Service::Uc,
        0x64 | 0x65 => Service::Ud,
        0x81 => Service::Cnp,
        _ => return None,
    };
    let operation = operation(opcode)?;
    Some(Opcode { service, operation })
}

/// Whether an opcode is for the responder of an RC QP. The reserved opcodes of RC count as such.
pub(super) fn is_rc_request(opcode: u8) -> bool {
    let is_rc = opcode < Service::Uc as u8;
    is_rc && !operation(opcode).is_some_and(Operation::is_response)
}

impl Operation {
    /// Whether a responder sends this to a requester.
    #[inline]
    pub const fn is_response(self) -> bool {
        matches!(
            self,
            ReadResponseFirst
                | ReadResponseMiddle
                | ReadResponseLast
                | ReadResponseOnly
                | Acknowledge
                | AtomicAcknowledge
        )
    }

    /// Whether it is neither the first nor the last packet of its message.
    #[inline]
    pub const fn is_middle(self) -> bool {
        matches!(self, SendMiddle | WriteMiddle | ReadResponseMiddle)
    }

    /// Whether this is a packet of a SEND.
    #[inline]
    pub const fn is_send(self) -> bool {
        matches!(
            self,
            SendFirst
                | SendMiddle
                | SendLast
                | SendLastImmediate
                | SendLastInvalidate
                | SendOnly
                | SendOnlyImmediate
                | SendOnlyInvalidate
        )
    }

    /// Whether this is a packet of an RDMA WRITE.
    #[inline]
    pub const fn is_write(self) -> bool {
        matches!(
            self,
            WriteFirst
                | WriteMiddle
                | WriteLast
                | WriteLastImmediate
                | WriteOnly
                | WriteOnlyImmediate
        )
    }

    /// Whether this is the first or only packet of its message.
    #[inline]
    pub const fn starts(self) -> bool {
        !matches!(
            self,
            SendMiddle
                | SendLast
                | SendLastImmediate
                | SendLastInvalidate
                | WriteMiddle
                | WriteLast
                | WriteLastImmediate
                | ReadResponseMiddle
                | ReadResponseLast
        )
    }

    /// Whether this is the last or only packet of its message.
    #[inline]
    pub const fn ends(self) -> bool {
        !self.is_middle() && !matches!(self, SendFirst | WriteFirst | ReadResponseFirst)
    }

    /// Whether the packet carries immediate data.
    #[inline]
    pub const fn has_immediate(self) -> bool {
        matches!(
            self,
            SendLastImmediate | SendOnlyImmediate | WriteLastImmediate | WriteOnlyImmediate
        )
    }

    /// Whether the packet carries a key to invalidate.
    #[inline]
    pub const fn invalidates(self) -> bool {
        matches!(self, SendLastInvalidate | SendOnlyInvalidate)
    }
}
