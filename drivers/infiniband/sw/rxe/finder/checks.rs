// SPDX-License-Identifier: GPL-2.0

//! The checks of strict mode. They look and report, and change nothing that a QP does.
//!
//! A false report is worse than a missed one. So whatever cannot be known, or does not fit a
//! bounded record, counts in the program's favour.

mod arrivals;
mod checksum;
mod reads;
mod requests;
mod retirement;
mod send_queue;
mod unpolled;

pub(super) use arrivals::Arrivals;
pub(super) use reads::Buffer;
pub(super) use requests::{Requests, INSPECTION_BUDGET};
pub(super) use send_queue::SendQueueUse;

use super::scene::Scene;
use super::Object;
use crate::abi::sge::Sges;
use crate::memory::KeyKind;
use crate::queues::Occupancy;
use rdma::verbs::ah::AddressVector;
use roce::{Cause, Changes, Status, Violation};
use rxe_common::event::{Mistake, Request};

/// `request` is about to get a completion in `cq`.
pub(super) fn cq_has_room(scene: &mut Scene<'_>, request: Request, cq: Occupancy) {
    // A CQ that was polled past its end only looks full, and that is rdma-core's bug.
    if cq.waiting >= cq.size && !cq.is_overtaken {
        scene.report(request, Mistake::CqOverflow { size: cq.size });
    }
}

/// The current receive is about to complete.
pub(super) fn completing_receive(scene: &mut Scene<'_>, status: Status) {
    let queues = scene.queues;
    let receive = queues.describe_receive();
    cq_has_room(scene, receive, queues.receive_cq.occupancy());
    if let (Status::LocalProtection, Ok(sges)) = (status, queues.receive_sges()) {
        lkeys_are_right(scene, receive, sges);
    }
}

/// `changes` are about to be made.
pub(super) fn path_mtu_fits(scene: &mut Scene<'_>, changes: &Changes) {
    let Some(path) = changes.mtu.map(|mtu| mtu.bytes()) else {
        return;
    };
    let port = scene.port_mtu();
    if path > port {
        scene
            .qp
            .reporter
            .report(None, Mistake::PathMtu { path, port });
    }
}

/// The QP sends from `vector`. A datagram has its `request`, and a connection has none.
pub(super) fn gid_is_routable(
    scene: &mut Scene<'_>,
    request: Option<Request>,
    vector: &AddressVector,
) {
    if vector.is_roce_v1 {
        let sgid_index = vector.source_index;
        scene
            .qp
            .reporter
            .report(request, Mistake::RoceV1 { sgid_index });
    }
}

/// The QP is failing for `cause`. Reports it if the peer has named our memory by its lkey.
pub(super) fn failed(scene: &mut Scene<'_>, cause: &Cause) {
    let Cause::Request {
        violation: Violation::Access(range, _),
        ..
    } = *cause
    else {
        return;
    };
    let key = range.rkey.0;
    if scene.memory.keys().kind_of(key) == KeyKind::LkeyOnly && speaks_for_peer(scene) {
        scene
            .qp
            .reporter
            .report(None, Mistake::PeerUsedLkey { key });
    }
}

/// Whether this side must report the peer's mistakes, since the peer is not known to be checked.
fn speaks_for_peer(scene: &Scene<'_>) -> bool {
    scene.qp.listing.is_some() && scene.ask_peer(|_| ()).is_none()
}

/// Reports the first key in `sges` that the program has mixed up or deregistered.
fn lkeys_are_right(scene: &mut Scene<'_>, request: Request, sges: Sges<'_>) {
    for sge in sges.filter(|sge| sge.len > 0) {
        let lkey = sge.lkey;
        let strict = &scene.qp.reporter.strict;
        let mistake = match scene.memory.keys().kind_of(lkey) {
            KeyKind::RkeyOnly => Mistake::RkeyAsLkey { key: lkey },
            KeyKind::Unknown if strict.was_destroyed(Object::Region { lkey }) => {
                Mistake::RegionDeregistered { lkey }
            }
            _ => continue,
        };
        return scene.report(request, mistake);
    }
}
