// SPDX-License-Identifier: GPL-2.0

//! Why `modify_qp` refuses a change, in words.

use super::Qp;
use crate::engine::Engine;
use crate::events::{Explained, LogRate, Subject};
use core::fmt::{self, Display, Formatter};
use core::ops::RangeInclusive;
use kernel::prelude::*;
use rdma::task::Process;
use rdma::text::Text;
use rdma::verbs::qp::MaskError;
use rxe_common::event::{self, Kind};
use rxe_common::profile::{Excess, Profile};

/// By their numbers in `enum ib_qp_state`.
const STATE_NAMES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];

fn state_name(state: u32) -> &'static str {
    STATE_NAMES
        .get(state as usize)
        .unwrap_or(&"an unknown state")
}

/// Why a change is refused.
pub(super) enum Refusal<'a> {
    Mask(MaskError),
    OutOfRange {
        name: &'static str,
        value: u32,
        allowed: RangeInclusive<u32>,
    },
    Excess(&'a Profile, Excess),
    UnknownAccessFlag,
    MixedFamilies,
    SourceRemoved(Error),
    LoopbackChange,
    MoreResources,
    NoMemory,
}

impl Refusal<'_> {
    pub(super) fn errno(&self) -> Error {
        match self {
            Self::SourceRemoved(errno) => *errno,
            Self::NoMemory => ENOMEM,
            _ => EINVAL,
        }
    }

    /// As [`event::Explanation::code`].
    fn code(&self) -> &'static str {
        match self {
            Self::Mask(MaskError::Transition) => "transition",
            Self::Mask(MaskError::Missing(name) | MaskError::Unexpected(name))
            | Self::OutOfRange { name, .. } => name,
            Self::Excess(_, excess) => excess.code(),
            Self::UnknownAccessFlag => "qp_access_flags",
            Self::MixedFamilies => "mixed-families",
            Self::SourceRemoved(_) => "source-removed",
            Self::LoopbackChange => "loopback-change",
            Self::MoreResources => "more-resources",
            Self::NoMemory => "no-memory",
        }
    }
}

impl Display for Refusal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mask(MaskError::Transition) => f.write_str("qp_state cannot change like that"),
            Self::Mask(MaskError::Missing(name)) => write!(f, "{name} is missing from attr_mask"),
            Self::Mask(MaskError::Unexpected(name)) => {
                write!(f, "{name} is not allowed in attr_mask")
            }
            Self::OutOfRange {
                name,
                value,
                allowed,
            } if allowed.start() == allowed.end() => {
                write!(f, "{name} is {value} but must be {}", allowed.start())
            }
            Self::OutOfRange {
                name,
                value,
                allowed,
            } => {
                write!(
                    f,
                    "{name} is {value} but must be from {} to {}",
                    allowed.start(),
                    allowed.end()
                )
            }
            Self::Excess(profile, excess) => profile.explain(*excess).fmt(f),
            Self::UnknownAccessFlag => f.write_str("qp_access_flags has an unknown bit"),
            Self::MixedFamilies => {
                f.write_str("ah_attr has one IPv4 and one IPv6 GID; choose another sgid_index")
            }
            Self::SourceRemoved(_) => f.write_str("the GID at sgid_index has been removed"),
            Self::LoopbackChange => {
                f.write_str("ah_attr cannot move a connection onto or off its own device")
            }
            Self::MoreResources => {
                f.write_str("max_dest_rd_atomic cannot grow once the QP receives")
            }
            Self::NoMemory => f.write_str("out of memory"),
        }
    }
}

/// Reports that a change of `qp` to the state `to` has been refused.
#[cold]
pub(super) fn report(qp: &Qp, engine: &Engine, to: u32, refusal: &Refusal<'_>) {
    let from = state_name(engine.transport.state() as u32);
    let arguments = Text::<48>::new(format_args!("from {from} to {}", state_name(to)));
    let explained = Explained::new(refusal.code(), format_args!("{refusal}"));
    let subject = Subject {
        process: (!qp.limits.kernel).then(Process::current),
        qp: Some(qp.name),
        request: None,
        modified_at: qp.send_ring.modified_at(),
    };
    let kind = Kind::VerbRefused {
        verb: event::Text(b"modify_qp"),
        arguments: event::Text(arguments.as_bytes()),
        errno: refusal.errno().to_errno().wrapping_neg(),
        cause: explained.explanation(),
    };
    qp.rxe.device.report(&subject, kind, LogRate::Low);
}
