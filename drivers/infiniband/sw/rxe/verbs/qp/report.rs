// SPDX-License-Identifier: GPL-2.0

//! What a QP tells of itself, to `query_qp` and to `rdma resource`.

use super::Qp;
use crate::clock;
use crate::engine::{Description, PathStatus, Posted};
use crate::net::{PathError, PathInfo};
use crate::queues::QpQueues;
use kernel::prelude::*;
use rdma::verbs::qp::{Capacity, Details, Kind, Report};
use roce::{invariant::Exact, Snapshot, State};
use rxe_common::profile::Profile;

pub(super) fn capacity(queues: &QpQueues, profile: &Profile) -> Capacity {
    let sends = &queues.sends;
    let mut capacity = Capacity {
        max_send_wr: sends.ring.depth.min(profile.max_send_wr),
        max_send_sge: sends.limits.max_sge,
        max_inline_data: sends.limits.max_inline,
        max_recv_wr: 0,
        max_recv_sge: 0,
        max_rdma_ctxs: 0,
    };
    if !queues.receives.is_shared() {
        let receives = queues.receives.attributes();
        capacity.max_recv_wr = receives.max_wr.min(profile.max_recv_wr);
        capacity.max_recv_sge = receives.max_sge;
    }
    capacity
}

pub(super) fn query(qp: &Qp, description: &Description) -> Report {
    let snapshot = &description.transport;
    let mut attributes = description.attributes;
    attributes.qp_state = Some(description.state as u32);
    attributes.cur_qp_state = attributes.qp_state;
    // The PSNs move on from where the consumer has set them.
    attributes.sq_psn = attributes.sq_psn.and(Some(snapshot.send_psn.get()));
    attributes.rq_psn = attributes.rq_psn.and(Some(snapshot.receive_psn.get()));
    Report {
        attributes,
        port: crate::device::PORT,
        address: description.address,
        draining: snapshot.draining,
        capacity: qp.capacity,
        signal_all: description.signal_all,
    }
}

pub(super) fn describe(
    qp: &Qp,
    description: &Description,
    path: Option<PathStatus>,
    details: &mut Details<'_>,
) -> Result {
    if let Some(address) = &description.address {
        let source = address.source.to_canonical();
        let destination = address.destination.to_canonical();
        details.text(c"src", format_args!("{source}"))?;
        details.text(c"dst", format_args!("{destination}"))?;
        if let Some(path) = &path {
            describe_path(&path.info, details)?;
        }
        details.number(c"loopback", description.is_loopback.into())?;
    }
    if matches!(qp.kind, Kind::Rc) {
        describe_window(&description.transport, details)?;
    }
    match description.failure {
        Some(cause) => details.text(c"last_error", format_args!("{cause}"))?,
        None => details.text(c"last_error", format_args!("none"))?,
    }
    // The queues are read here, so that they are up to date even while the QP sleeps.
    let holds_receive = description.transport.holds_receive;
    let receives = qp.receives.posted().plus(holds_receive.into());
    let path_error = path.and_then(|path| path.error);
    describe_wait(qp, description, receives, path_error, details)?;
    describe_queues(qp, receives, details)?;
    describe_sites(qp, description, details)
}

/// Where the oldest requests were posted. Only the guest's library marks that.
fn describe_sites(qp: &Qp, description: &Description, details: &mut Details<'_>) -> Result {
    if sends_from(qp, description.oldest_send) > 0 {
        if let Some(site) = qp.send_ring.site(description.oldest_send) {
            details.number(c"send_site", site.0.get())?;
        }
    }
    if let Some(site) = qp
        .receives
        .describe_oldest()
        .and_then(|receive| receive.site)
    {
        details.number(c"recv_site", site.0.get())?;
    }
    Ok(())
}

fn describe_path(path: &PathInfo, details: &mut Details<'_>) -> Result {
    if let Some(netdev) = path.netdev {
        details.text(c"netdev", fmt!("{netdev}"))?;
    }
    if let Some(next_hop) = path.next_hop {
        details.text(c"next_hop", format_args!("{next_hop}"))?;
    }
    if let Some(mac) = path.mac {
        details.text(c"next_hop_mac", fmt!("{mac}"))?;
    }
    if let Some(mtu) = path.mtu {
        details.number(c"route_mtu", mtu)?;
    }
    details.number(c"trains", path.gso.into())
}

fn describe_window(snapshot: &Snapshot, details: &mut Details<'_>) -> Result {
    let round_trip = u32::try_from(snapshot.round_trip.div_ceil(1000));
    details.number(c"rtt_us", round_trip.unwrap_or(u32::MAX))?;
    details.number(c"window", snapshot.window)?;
    details.number(c"unacked_psn", snapshot.unacknowledged_psn.get())
}

/// How many requests the send ring has from `index` on.
fn sends_from(qp: &Qp, index: u32) -> u32 {
    qp.send_ring.geometry.used(qp.send_ring.producer(), index)
}

fn describe_wait(
    qp: &Qp,
    description: &Description,
    receives: u32,
    path_error: Option<PathError>,
    details: &mut Details<'_>,
) -> Result {
    // A QP that has failed leaves shared receives to the others.
    let has_left_srq = qp.receives.is_shared() && description.state == State::Error;
    let posted = Posted {
        // In strict mode a request can keep its place in the ring after it has ended.
        sends: sends_from(qp, description.oldest_send),
        receives: if has_left_srq { 0 } else { receives },
    };
    let wait = description.wait(posted, path_error);
    details.text(c"waiting_for", format_args!("{}", wait.what))?;
    if let Some(since) = wait.since {
        let millis = u32::try_from(clock::now().saturating_sub(since) / 1_000_000);
        details.number(c"waiting_ms", millis.unwrap_or(u32::MAX))?;
    }
    if let Some(next) = wait.next {
        details.text(c"next_waiting_for", format_args!("{next}"))?;
    }
    if let ("route", Some(error)) = (wait.what, path_error) {
        details.text(c"path_error", fmt!("{error}"))?;
    }
    Ok(())
}

fn describe_queues(qp: &Qp, receives: u32, details: &mut Details<'_>) -> Result {
    details.number(c"sq_used", sends_from(qp, qp.send_ring.consumer()))?;
    details.number(c"sq_size", qp.capacity.max_send_wr)?;
    let receive_size = qp.receives.attributes().max_wr;
    if qp.receives.is_shared() {
        details.number(c"srq_used", receives)?;
        details.number(c"srq_size", receive_size)?;
    } else {
        details.number(c"rq_used", receives)?;
        details.number(c"rq_size", receive_size)?;
    }
    let send_cq = qp.send_cq.occupancy();
    details.number(c"send_cq_used", send_cq.waiting)?;
    details.number(c"send_cq_size", send_cq.size)?;
    details.number(c"send_cq_armed", send_cq.is_armed.into())?;
    let receive_cq = qp.receive_cq.occupancy();
    details.number(c"recv_cq_used", receive_cq.waiting)?;
    details.number(c"recv_cq_size", receive_cq.size)?;
    details.number(c"recv_cq_armed", receive_cq.is_armed.into())
}
