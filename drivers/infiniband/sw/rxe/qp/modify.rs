// SPDX-License-Identifier: GPL-2.0

//! `modify_qp`: all of a change is checked before any of it is made.

use super::engine::Engine;
use super::Qp;
use crate::limits;
use crate::route::Route;
use core::fmt::{self, Display, Formatter};
use core::ops::RangeInclusive;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::abi::*;
use rdma::verbs::ah::Address;
use rdma::verbs::qp::{Attributes, Kind, Mask, Misfit};
use roce::{Access, Changes, Mtu, Psn, Qpn, Reply, State};

/// RC packets that never cross a wire are this many times as long as the path MTU. A multiple, not
/// a constant, so that two ends whose MTUs disagree fail here as they would anywhere.
const LOOPBACK_MTU_FACTOR: u32 = 64;

const STATES: [(State, &str); 7] = [
    (State::Reset, "RESET"),
    (State::Init, "INIT"),
    (State::Rtr, "RTR"),
    (State::Rts, "RTS"),
    (State::Sqd, "SQD"),
    (State::Sqe, "SQE"),
    (State::Error, "ERR"),
];

fn state_name(state: u32) -> &'static str {
    STATES
        .get(state as usize)
        .map_or("an unknown state", |(_, name)| name)
}

/// Why a change is refused.
enum Refusal {
    Misfit(Misfit),
    OutOfRange(&'static str, u32, RangeInclusive<u32>),
    Because(&'static str, Error),
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misfit(Misfit::Transition) => f.write_str("qp_state cannot change like that"),
            Self::Misfit(Misfit::Missing(name)) => write!(f, "{name} is missing from attr_mask"),
            Self::Misfit(Misfit::Unexpected(name)) => {
                write!(f, "{name} is not allowed in attr_mask")
            }
            Self::OutOfRange(name, value, allowed) if allowed.start() == allowed.end() => {
                write!(f, "{name} is {value} but must be {}", allowed.start())
            }
            Self::OutOfRange(name, value, allowed) => {
                write!(
                    f,
                    "{name} is {value} but must be from {} to {}",
                    allowed.start(),
                    allowed.end()
                )
            }
            Self::Because(reason, _) => f.write_str(reason),
        }
    }
}

fn check_values(given: &Attributes, state: u32) -> Result<(), Refusal> {
    let reads = 0..=limits::READS.into();
    let ranges = [
        ("cur_qp_state", given.cur_qp_state, state..=state),
        ("port_num", given.port_num, 1..=1),
        ("pkey_index", given.pkey_index.map(u32::from), 0..=0),
        ("path_mtu", given.path_mtu, IB_MTU_256..=IB_MTU_4096),
        ("dest_qp_num", given.dest_qp_num, 0..=Qpn::MULTICAST.get()),
        ("timeout", given.timeout.map(u32::from), 0..=31),
        ("retry_cnt", given.retry_cnt.map(u32::from), 0..=7),
        ("rnr_retry", given.rnr_retry.map(u32::from), 0..=7),
        ("min_rnr_timer", given.min_rnr_timer.map(u32::from), 0..=31),
        (
            "max_rd_atomic",
            given.max_rd_atomic.map(u32::from),
            reads.clone(),
        ),
        (
            "max_dest_rd_atomic",
            given.max_dest_rd_atomic.map(u32::from),
            reads,
        ),
        (
            "path_mig_state",
            given.path_mig_state,
            IB_MIG_MIGRATED..=IB_MIG_ARMED,
        ),
    ];
    for (name, value, allowed) in ranges {
        if let Some(value) = value.filter(|value| !allowed.contains(value)) {
            return Err(Refusal::OutOfRange(name, value, allowed));
        }
    }
    match given.qp_access_flags {
        Some(flags) if flags as u32 & !IB_ACCESS_SUPPORTED != 0 => Err(Refusal::Because(
            "qp_access_flags has an unknown bit",
            EINVAL,
        )),
        _ => Ok(()),
    }
}

fn new_route(qp: &Qp, address: &Address, old: Option<&Route>) -> Result<Route, Refusal> {
    let vector = &address.vector;
    if vector.source.to_ipv4_mapped().is_some() != vector.destination.to_ipv4_mapped().is_some() {
        return Err(Refusal::Because(
            "ah_attr has one IPv4 and one IPv6 GID; choose another sgid_index",
            EINVAL,
        ));
    }
    let route = Route::new(qp.device(), address).map_err(|error| match error {
        ENOMEM => Refusal::Because("out of memory", error),
        _ => Refusal::Because("the GID at sgid_index has been removed", error),
    })?;
    if old.is_some_and(|old| old.is_local != route.is_local) {
        return Err(Refusal::Because(
            "ah_attr cannot move a connection onto or off its own device",
            EINVAL,
        ));
    }
    Ok(route)
}

fn transport_changes(given: &Attributes, mtu_factor: u32) -> Changes {
    Changes {
        state: given
            .qp_state
            .and_then(|state| Some(STATES.get(state as usize)?.0)),
        receive_psn: given.rq_psn.map(Psn::new),
        send_psn: given.sq_psn.map(Psn::new),
        mtu: given
            .path_mtu_bytes()
            .and_then(|bytes| Mtu::new(bytes.checked_mul(mtu_factor)?)),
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

impl Engine {
    fn try_change(
        &mut self,
        qp: &Arc<Qp>,
        mask: Mask,
        given: &Attributes,
        address: Option<&Address>,
    ) -> Result<(), Refusal> {
        let state = self.transport.state() as u32;
        mask.check(qp.kind, state, given.qp_state.unwrap_or(state))
            .map_err(Refusal::Misfit)?;
        check_values(given, state)?;
        let resources = &mut self.resources;
        let route = address
            .map(|address| new_route(qp, address, resources.route.as_ref()))
            .transpose()?;
        if let Some(reads) = given.max_dest_rd_atomic {
            let slots = roce::reply_slots(reads);
            if resources.replies.is_empty() {
                resources.replies = KVec::from_elem(Reply::default(), slots, GFP_KERNEL_ACCOUNT)
                    .map_err(|_| Refusal::Because("out of memory", ENOMEM))?;
            } else if slots > resources.replies.len() {
                return Err(Refusal::Because(
                    "max_dest_rd_atomic cannot grow once the QP receives",
                    EINVAL,
                ));
            }
        }

        resources.route = route.or(resources.route.take());
        let is_local = resources.route.as_ref().is_some_and(|route| route.is_local);
        let mtu_factor = if is_local && qp.kind == Kind::Rc {
            LOOPBACK_MTU_FACTOR
        } else {
            1
        };
        resources.attributes.merge(given);
        self.modify(qp, &transport_changes(given, mtu_factor));
        Ok(())
    }

    /// Makes a change, or logs why not.
    pub(super) fn change(
        &mut self,
        qp: &Arc<Qp>,
        mask: Mask,
        given: &Attributes,
        address: Option<&Address>,
    ) -> Result {
        let from = self.transport.state() as u32;
        self.try_change(qp, mask, given, address)
            .map_err(|refusal| {
                let (from, to) = (state_name(from), state_name(given.qp_state.unwrap_or(from)));
                qp.device().log(format_args!(
                    "{}: modify_qp from {from} to {to} refused: {refusal}",
                    **qp
                ));
                match refusal {
                    Refusal::Because(_, error) => error,
                    Refusal::Misfit(_) | Refusal::OutOfRange(..) => EINVAL,
                }
            })
    }
}
