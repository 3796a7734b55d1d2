// SPDX-License-Identifier: GPL-2.0

//! What a program has asked for beyond a profile, and all that is said of it.

use super::Profile;
use core::fmt::{self, Display, Formatter};

const EINVAL: i32 = 22;
const ENOMEM: i32 = 12;
const EOPNOTSUPP: i32 = 95;

/// Why a device refuses a verb or a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// A number is too large.
    Number {
        /// The program's name for it.
        field: &'static str,
        /// What it is.
        value: u32,
        /// The profile's key for its limit.
        key: &'static str,
        /// The most that would pass.
        limit: u32,
    },
    /// A send queue takes more than its budget of bytes.
    Budget {
        /// Its `max_send_wr`.
        requests: u32,
        /// What each of those takes.
        request_bytes: u32,
        /// How many of that size would fit.
        limit: u32,
    },
    /// All objects of a kind are in use.
    Objects {
        /// The profile's key for their number.
        key: &'static str,
        /// How many there are.
        limit: u32,
    },
    /// The device does not have this at all.
    Lacks(Feature),
}

/// Something that a profile may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Display` words each of them")]
pub enum Feature {
    Uc,
    Ud,
    Srq,
    SrqResize,
    Atomics,
    MemoryPlacement,
    Windows,
    Odp,
    EmptyRegions,
    Multicast,
}

impl Excess {
    /// Fails if the `value` of `field` is above the `limit` that has this `key`.
    pub fn check(
        field: &'static str,
        value: u32,
        key: &'static str,
        limit: u32,
    ) -> Result<(), Self> {
        if value > limit {
            return Err(Self::Number {
                field,
                value,
                key,
                limit,
            });
        }
        Ok(())
    }

    /// The positive errno with which the adapters' drivers refuse a verb for this.
    pub fn errno(self) -> i32 {
        match self {
            Self::Number { .. } | Self::Budget { .. } => EINVAL,
            Self::Lacks(Feature::EmptyRegions | Feature::SrqResize) => EINVAL,
            Self::Objects { .. } => ENOMEM,
            Self::Lacks(_) => EOPNOTSUPP,
        }
    }

    /// As [`Explanation::code`](crate::event::Explanation::code).
    pub fn code(self) -> &'static str {
        match self {
            Self::Objects { .. } => Self::OBJECTS_CODE,
            _ => Self::LIMIT_CODE,
        }
    }

    /// The code of an excess that the verb's arguments alone show.
    pub const LIMIT_CODE: &'static str = "adapter/limit";
    const OBJECTS_CODE: &'static str = "adapter/objects";
}

impl Profile {
    /// Words `excess` as a sentence, without a full stop.
    pub fn explain(&self, excess: Excess) -> impl Display + '_ {
        let adapter = if self.is_adapter() {
            self.name.as_str()
        } else {
            "the device"
        };
        Explained { adapter, excess }
    }
}

struct Explained<'a> {
    adapter: &'a str,
    excess: Excess,
}

impl Display for Explained<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let adapter = self.adapter;
        match self.excess {
            Excess::Number { field, value, key, limit } => {
                write!(f, "{field} is {value}, but {adapter}'s {key} is {limit}")
            }
            Excess::Budget { requests, request_bytes, limit } => write!(
                f,
                "max_send_wr is {requests}, but {adapter}'s send_queue_bytes hold {limit} requests of \
                 {request_bytes} bytes; a lower max_send_sge or max_inline_data may make each smaller"
            ),
            Excess::Objects { key, limit } => {
                write!(f, "{adapter}'s {key} is {limit}, and all are in use")
            }
            Excess::Lacks(feature) => write!(f, "{adapter} has no {feature}"),
        }
    }
}

/// What it is, and how a program can tell or do without.
impl Display for Feature {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uc => "UC QPs; use RC",
            Self::Ud => "UD QPs; use RC",
            Self::Srq => "shared receive queues; its max_srq is 0",
            Self::SrqResize => "way to resize an SRQ; it lacks IBV_DEVICE_SRQ_RESIZE",
            Self::Atomics => "atomic operations; its atomic_cap is IBV_ATOMIC_NONE",
            Self::MemoryPlacement => "ATOMIC WRITE or FLUSH; its device_cap_flags_ex lack them",
            Self::Windows => "memory windows; its max_mw is 0",
            Self::Odp => "on-demand paging; its odp_caps are 0",
            Self::EmptyRegions => "empty regions; register at least 1 byte",
            Self::Multicast => "multicast; its max_mcast_grp is 0",
        })
    }
}
