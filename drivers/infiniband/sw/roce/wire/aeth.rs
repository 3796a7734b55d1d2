// SPDX-License-Identifier: GPL-2.0

//! The ACK extended transport header.

use crate::invariant::Exact;
use crate::Nanos;

// Two bits of the syndrome byte give its kind, and the five below them a value.
const KIND_MASK: u8 = 0x60;
const KIND_ACK: u8 = 0x00;
const KIND_RNR_NAK: u8 = 0x20;
const KIND_NAK: u8 = 0x60;
const VALUE_MASK: u8 = 0x1f;

const MSN_MASK: u32 = 0xff_ffff;

/// The ACK extended transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aeth {
    /// The responder's verdict.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, modulo 2^24.
    pub msn: u32,
}

/// The responder's verdict on a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// This PSN and all before it were executed.
    Ack(Credits),
    /// All before this PSN were executed; this one found no receive posted.
    RnrNak(RnrTimer),
    /// All before this PSN were executed; this one was not.
    Nak(Nak),
}

impl Syndrome {
    /// The syndrome as it is on the wire.
    #[inline]
    pub const fn to_byte(self) -> u8 {
        match self {
            Self::Ack(credits) => KIND_ACK | credits.0,
            Self::RnrNak(timer) => KIND_RNR_NAK | timer.0,
            Self::Nak(nak) => KIND_NAK | nak as u8,
        }
    }

    /// Reads a syndrome, unless it is reserved or belongs to reliable datagrams.
    #[inline]
    fn from_byte(byte: u8) -> Option<Self> {
        let value = byte & VALUE_MASK;
        match (byte & KIND_MASK, value) {
            (KIND_ACK, _) => Some(Self::Ack(Credits(value))),
            (KIND_RNR_NAK, _) => Some(Self::RnrNak(RnrTimer(value))),
            (KIND_NAK, 0) => Some(Self::Nak(Nak::Sequence)),
            (KIND_NAK, 1) => Some(Self::Nak(Nak::InvalidRequest)),
            (KIND_NAK, 2) => Some(Self::Nak(Nak::RemoteAccess)),
            (KIND_NAK, 3) => Some(Self::Nak(Nak::RemoteOperation)),
            _ => None,
        }
    }
}

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// It has not arrived, though a later one has.
    Sequence = 0,
    /// It breaks the protocol, or the QP does not allow it.
    InvalidRequest = 1,
    /// Its key does not allow it.
    RemoteAccess = 2,
    /// The responder has failed for a reason of its own.
    RemoteOperation = 3,
}

/// The number of posted receives, on a five-bit logarithmic scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credits(u8);

impl Credits {
    /// The responder does not count its receives.
    pub const UNLIMITED: Self = Self(31);

    /// The largest step of the scale that does not exceed `receives`.
    #[inline]
    pub fn at_most(receives: u32) -> Self {
        let receives = receives.min(1 << 15);
        match receives.checked_ilog2() {
            None | Some(0) => Self(receives as u8),
            Some(log) => {
                // Each power of two has two steps. The second-highest bit chooses between them.
                let half_step = (receives >> log.wrapping_sub(1)) & 1;
                Self(((log << 1) | half_step) as u8)
            }
        }
    }

    /// The number of receives, unless it is unlimited.
    #[inline]
    pub fn get(self) -> Option<u32> {
        (self != Self::UNLIMITED).then(|| half_octaves(self.0))
    }
}

/// How long a requester is to wait after "receiver not ready", on a five-bit logarithmic scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Takes the low five bits of `code`.
    pub const fn new(code: u8) -> Self {
        Self(code & VALUE_MASK)
    }

    /// The time that the code stands for: from 10 µs for 1 to 491 ms for 31, and 655 ms for 0.
    pub fn delay(self) -> Nanos {
        let step = if self.0 == 0 { 32 } else { self.0 };
        Nanos::from(half_octaves(step)).times(10_000)
    }
}

/// The value of a step on the scale 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
#[inline]
fn half_octaves(step: u8) -> u32 {
    match (step >> 1).checked_sub(1) {
        None => step.into(),
        Some(shift) => u32::from(2 | (step & 1)) << shift,
    }
}

impl Aeth {
    /// Takes the low 24 bits of `msn`.
    #[inline]
    pub const fn new(syndrome: Syndrome, msn: u32) -> Self {
        let msn = msn & MSN_MASK;
        Self { syndrome, msn }
    }

    /// Reads the header's 32 bits, unless the syndrome is one that RC does not use.
    #[inline]
    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        let syndrome = Syndrome::from_byte((bits >> 24) as u8)?;
        Some(Self::new(syndrome, bits))
    }

    #[inline]
    pub(super) fn to_bits(self) -> u32 {
        (u32::from(self.syndrome.to_byte()) << 24) | (self.msn & MSN_MASK)
    }
}
