// SPDX-License-Identifier: GPL-2.0

//! `modify_qp`: all of a change is checked before any of it is made.

use super::refusal::{self, Refusal};
use super::Qp;
use crate::device::{Device, PORT};
use crate::engine::Engine;
use crate::link::Destination;
use core::ops::RangeInclusive;
use kernel::prelude::*;
use rdma::memory::AccessFlags;
use rdma::verbs::ah::Address;
use rdma::verbs::qp::{Attributes, Mask};
use roce::{Access, Changes, Mtu, Psn, Qpn, ResponderResource, State};
use rxe_common::profile::{Excess, Profile};

/// By their numbers in `enum ib_qp_state`.
const STATES: [State; 7] = [
    State::Reset,
    State::Init,
    State::Rtr,
    State::Rts,
    State::Sqd,
    State::Sqe,
    State::Error,
];

fn state_of(number: u32) -> Option<State> {
    STATES.get(number as usize).copied()
}

/// Checks the attribute `name`, if it is given.
fn check_range(
    name: &'static str,
    value: Option<impl Into<u32>>,
    allowed: RangeInclusive<u32>,
) -> Result<(), Refusal<'static>> {
    match value.map(Into::into) {
        Some(value) if !allowed.contains(&value) => Err(Refusal::OutOfRange {
            name,
            value,
            allowed,
        }),
        _ => Ok(()),
    }
}

fn check_depths(profile: &Profile, given: &Attributes) -> Result<(), Excess> {
    let requester = given.max_rd_atomic.unwrap_or(0).into();
    let responder = given.max_dest_rd_atomic.unwrap_or(0).into();
    Excess::check(
        "max_rd_atomic",
        requester,
        "max_qp_init_rd_atom",
        profile.max_qp_init_rd_atom,
    )?;
    Excess::check(
        "max_dest_rd_atomic",
        responder,
        "max_qp_rd_atom",
        profile.max_qp_rd_atom,
    )
}

/// What an adapter with `profile` makes of the attributes that it is `given`.
fn adapt(profile: &Profile, given: &Attributes) -> Attributes {
    let clamp = |depth: Option<u8>, limit: u32| depth.map(|depth| depth.min(limit as u8));
    let mut adapted = *given;
    if profile.clamps_max_rd_atomic {
        adapted.max_rd_atomic = clamp(given.max_rd_atomic, profile.max_qp_init_rd_atom);
    }
    if profile.clamps_max_dest_rd_atomic {
        adapted.max_dest_rd_atomic = clamp(given.max_dest_rd_atomic, profile.max_qp_rd_atom);
    }
    adapted
}

fn check_values<'a>(device: &'a Device, given: &Attributes, state: u32) -> Result<(), Refusal<'a>> {
    check_range("cur_qp_state", given.cur_qp_state, state..=state)?;
    check_range("port_num", given.port_num, PORT..=PORT)?;
    check_range("pkey_index", given.pkey_index, 0..=0)?;
    check_range("path_mtu", given.path_mtu, Attributes::MTUS)?;
    check_range("dest_qp_num", given.dest_qp_num, 0..=Qpn::MULTICAST.get())?;
    check_range("timeout", given.timeout, 0..=31)?;
    check_range("retry_cnt", given.retry_cnt, 0..=7)?;
    check_range("rnr_retry", given.rnr_retry, 0..=7)?;
    check_range("min_rnr_timer", given.min_rnr_timer, 0..=31)?;
    check_depths(&device.profile, given)
        .map_err(|excess| Refusal::Excess(&device.profile, excess))?;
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

fn new_peer(device: &Device, address: &Address) -> Result<Destination, Refusal<'static>> {
    let vector = &address.vector;
    if vector.source.to_ipv4_mapped().is_some() != vector.destination.to_ipv4_mapped().is_some() {
        return Err(Refusal::MixedFamilies);
    }
    Destination::new(device, address).map_err(|error| match error {
        ENOMEM => Refusal::NoMemory,
        _ => Refusal::SourceRemoved(error),
    })
}

fn transport_changes(profile: &Profile, given: &Attributes) -> Changes {
    // A peer that has atomic operations must not get them from a device that has none.
    let lacking = if profile.atomics { 0 } else { Access::ATOMIC.0 };
    Changes {
        state: given.qp_state.and_then(state_of),
        receive_psn: given.rq_psn.map(Psn::new),
        send_psn: given.sq_psn.map(Psn::new),
        mtu: given.path_mtu_bytes().and_then(Mtu::new),
        peer: given.dest_qp_num.map(Qpn::new),
        access: given
            .qp_access_flags
            .map(|flags| Access(flags as u32 & !lacking)),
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
    ) -> Result<Self, Refusal<'static>> {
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
    fn install(self, engine: &mut Engine) -> Result<(), Refusal<'static>> {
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

/// Makes a change, or reports why not.
pub(super) fn modify(qp: &Qp, mask: Mask, given: &Attributes, address: Option<&Address>) -> Result {
    let device = &qp.rxe.device;
    let given = &adapt(&device.profile, given);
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
            refusal::report(qp, engine, to, &refusal);
            return Err(refusal.errno());
        }
        engine.attributes.merge(given);
        engine.modify(step, &transport_changes(&device.profile, given));
        Ok(())
    })
}
