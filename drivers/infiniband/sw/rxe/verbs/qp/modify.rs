// SPDX-License-Identifier: GPL-2.0

//! `modify_qp`: all of a change is checked before any of it is made.

use super::Qp;
use crate::device::{Device, PORT};
use crate::engine::Engine;
use crate::events::{Explained, LogRate, Subject};
use crate::link::Destination;
use core::fmt::{self, Display, Formatter};
use core::ops::RangeInclusive;
use kernel::prelude::*;
use rdma::memory::AccessFlags;
use rdma::task::Process;
use rdma::text::Text;
use rdma::verbs::ah::Address;
use rdma::verbs::qp::{Attributes, Mask, MaskError};
use roce::{Access, Changes, Mtu, Psn, Qpn, ResponderResource, State};
use rxe_common::event::{self, Kind};

const STATES: [(State, &str); 7] = [
    (State::Reset, "RESET"),
    (State::Init, "INIT"),
    (State::Rtr, "RTR"),
    (State::Rts, "RTS"),
    (State::Sqd, "SQD"),
    (State::Sqe, "SQE"),
    (State::Error, "ERR"),
];

fn state_of(number: u32) -> Option<State> {
    let (state, _) = STATES.get(number as usize)?;
    Some(*state)
}

fn state_name(state: u32) -> &'static str {
    match STATES.get(state as usize) {
        Some((_, name)) => name,
        None => "an unknown state",
    }
}

/// Why a change is refused.
enum Refusal {
    Mask(MaskError),
    OutOfRange {
        name: &'static str,
        value: u32,
        allowed: RangeInclusive<u32>,
    },
    UnknownAccessFlag,
    MixedFamilies,
    SourceRemoved(Error),
    LoopbackChange,
    MoreResources,
    NoMemory,
}

impl Refusal {
    fn errno(&self) -> Error {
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
            Self::UnknownAccessFlag => "qp_access_flags",
            Self::MixedFamilies => "mixed-families",
            Self::SourceRemoved(_) => "source-removed",
            Self::LoopbackChange => "loopback-change",
            Self::MoreResources => "more-resources",
            Self::NoMemory => "no-memory",
        }
    }
}

impl Display for Refusal {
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

/// Checks the attribute `name`, if it is given.
fn check_range(
    name: &'static str,
    value: Option<impl Into<u32>>,
    allowed: RangeInclusive<u32>,
) -> Result<(), Refusal> {
    match value.map(Into::into) {
        Some(value) if !allowed.contains(&value) => Err(Refusal::OutOfRange {
            name,
            value,
            allowed,
        }),
        _ => Ok(()),
    }
}

fn check_values(device: &Device, given: &Attributes, state: u32) -> Result<(), Refusal> {
    let reads = u32::from(device.limits.reads);
    check_range("cur_qp_state", given.cur_qp_state, state..=state)?;
    check_range("port_num", given.port_num, PORT..=PORT)?;
    check_range("pkey_index", given.pkey_index, 0..=0)?;
    check_range("path_mtu", given.path_mtu, Attributes::MTUS)?;
    check_range("dest_qp_num", given.dest_qp_num, 0..=Qpn::MULTICAST.get())?;
    check_range("timeout", given.timeout, 0..=31)?;
    check_range("retry_cnt", given.retry_cnt, 0..=7)?;
    check_range("rnr_retry", given.rnr_retry, 0..=7)?;
    check_range("min_rnr_timer", given.min_rnr_timer, 0..=31)?;
    check_range("max_rd_atomic", given.max_rd_atomic, 0..=reads)?;
    check_range("max_dest_rd_atomic", given.max_dest_rd_atomic, 0..=reads)?;
    check_range(
        "path_mig_state",
        given.path_mig_state,
        Attributes::MIGRATION_STATES,
    )?;
    let access = AccessFlags::from(given.qp_access_flags.unwrap_or(0) as u32);
    if !access.is_supported() {
        return Err(Refusal::UnknownAccessFlag);
    }
    Ok(())
}

fn new_peer(device: &Device, address: &Address) -> Result<Destination, Refusal> {
    let vector = &address.vector;
    if vector.source.to_ipv4_mapped().is_some() != vector.destination.to_ipv4_mapped().is_some() {
        return Err(Refusal::MixedFamilies);
    }
    Destination::new(device, address).map_err(|error| match error {
        ENOMEM => Refusal::NoMemory,
        _ => Refusal::SourceRemoved(error),
    })
}

fn transport_changes(given: &Attributes) -> Changes {
    Changes {
        state: given.qp_state.and_then(state_of),
        receive_psn: given.rq_psn.map(Psn::new),
        send_psn: given.sq_psn.map(Psn::new),
        mtu: given.path_mtu_bytes().and_then(Mtu::new),
        peer: given.dest_qp_num.map(Qpn::new),
        access: given.qp_access_flags.map(|flags| Access(flags as u32)),
        pkey: None,
        qkey: given.qkey,
        timeout: given.timeout,
        retry_count: given.retry_cnt,
        rnr_retry: given.rnr_retry,
        min_rnr_timer: given.min_rnr_timer,
        max_rd_atomic: given.max_rd_atomic,
        max_dest_rd_atomic: given.max_dest_rd_atomic,
        notify_drained: given.en_sqd_async_notify.map(|notify| notify != 0),
    }
}

/// What a change needs that cannot be made while the QP is owned.
struct Prepared {
    peer: Option<Destination>,
    resources: Option<KVec<ResponderResource>>,
}

impl Prepared {
    fn new(
        device: &Device,
        given: &Attributes,
        address: Option<&Address>,
    ) -> Result<Self, Refusal> {
        let mut prepared = Self {
            peer: None,
            resources: None,
        };
        if let Some(address) = address {
            prepared.peer = Some(new_peer(device, address)?);
        }
        if let Some(depth) = given.max_dest_rd_atomic {
            let count = roce::responder_resources(depth);
            let resources =
                KVec::from_elem(ResponderResource::default(), count, GFP_KERNEL_ACCOUNT);
            prepared.resources = Some(resources.map_err(|_| Refusal::NoMemory)?);
        }
        Ok(prepared)
    }

    /// Gives the engine the new peer and responder resources, unless the QP cannot change to them.
    fn install(self, engine: &mut Engine) -> Result<(), Refusal> {
        if let (Some(old), Some(new)) = (&engine.link.peer, &self.peer) {
            if old.is_loopback != new.is_loopback {
                return Err(Refusal::LoopbackChange);
            }
        }
        let old = &mut engine.resources.responder;
        match self.resources {
            Some(new) if old.is_empty() => *old = new,
            Some(new) if new.len() > old.len() => return Err(Refusal::MoreResources),
            _ => {}
        }
        if self.peer.is_some() {
            engine.link.peer = self.peer;
        }
        Ok(())
    }
}

#[cold]
fn report_refusal(qp: &Qp, engine: &Engine, to: u32, refusal: &Refusal) {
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

/// Makes a change, or reports why not.
pub(super) fn modify(qp: &Qp, mask: Mask, given: &Attributes, address: Option<&Address>) -> Result {
    let device = &qp.rxe.device;
    // An error of this is reported last, since a wrong mask or value explains the refusal better.
    let prepared = Prepared::new(device, given, address);
    qp.task.control(|engine, step| {
        let from = engine.transport.state() as u32;
        let to = given.qp_state.unwrap_or(from);
        let check_and_install = || {
            mask.check(qp.kind, from, to).map_err(Refusal::Mask)?;
            check_values(device, given, from)?;
            prepared?.install(engine)
        };
        if let Err(refusal) = check_and_install() {
            report_refusal(qp, engine, to, &refusal);
            return Err(refusal.errno());
        }
        engine.attributes.merge(given);
        engine.modify(step, &transport_changes(given));
        Ok(())
    })
}
