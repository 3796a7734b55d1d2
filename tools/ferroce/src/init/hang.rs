// SPDX-License-Identifier: GPL-2.0

//! Finds what the guest waits for when its time is up.

use super::sites::Sites;
use super::task::Task;
use crate::event::{ArmedLate, Role, StalledQp, UnlistedHost, WaitFor};
use crate::event::{Depth, Event, FailedQp, Owner, Peer, Process, Qp, QpKind, QpList, Queue};
use crate::hosts::namespace;
use crate::hosts::rdma::{Devices, QpResource};
use crate::job::Driver;
use rxe_common::marks::Site;
use std::time::Duration;

// <rdma/ib_verbs.h>
const IB_QPT_RC: u8 = 2;
const IB_QPT_UC: u8 = 3;
const IB_QPT_UD: u8 = 4;
const IB_QPS_SQE: u8 = 5;
const IB_QPS_ERR: u8 = 6;

pub fn events(driver: Option<Driver>, sites: &Sites) -> Vec<Event> {
    let mut events = Vec::new();
    if driver == Some(Driver::Ferroce) {
        events.push(Event::Qps(list_qps(sites)));
    }
    events.extend(running_wait_fors().into_iter().map(Event::WaitFor));
    events
}

fn running_wait_fors() -> Vec<WaitFor> {
    let mut waits = Vec::new();
    for process in Task::all_processes() {
        if process.name() != "wait_for" {
            continue;
        }
        let wait = WaitFor {
            host: process.host(),
            command: process.arguments().unwrap_or_default(),
        };
        // One that has ended has no arguments, and one that has just forked shows twice.
        if !wait.command.is_empty() && !waits.contains(&wait) {
            waits.push(wait);
        }
    }
    waits
}

fn list_qps(sites: &Sites) -> QpList {
    let mut list = QpList::default();
    for host in namespace::names() {
        match namespace::within(&host, || Devices::open()?.qps()) {
            Ok(resources) => {
                for resource in &resources {
                    add(&mut list, resource, sites);
                }
            }
            Err(error) => list.unlisted.push(UnlistedHost {
                host,
                error: error.to_string(),
            }),
        }
    }
    list
}

/// Leaves out a QP that is well and has no work.
fn add(list: &mut QpList, resource: &QpResource, sites: &Sites) {
    let Some(qp) = identify(resource) else {
        return;
    };
    if let Some(cq) = armed_late(resource) {
        list.armed_late.push(ArmedLate { qp: qp.clone(), cq });
    }
    if let Some(cause) = failure(resource) {
        list.failed.push(FailedQp { qp, cause });
        return;
    }
    let Some(waiting_for) = resource.text("waiting_for") else {
        return;
    };
    if waiting_for != "nothing" {
        let site = resource.number(if waiting_for == "message" {
            "recv_site"
        } else {
            "send_site"
        });
        let site = site.and_then(|mark| Site::from_mark(mark as u32));
        list.stalled.push(StalledQp {
            qp,
            waiting_for,
            waited: resource.number("waiting_ms").map(Duration::from_millis),
            path_error: resource.text("path_error"),
            next_waiting_for: resource.text("next_waiting_for"),
            depths: depths(resource),
            stack: sites.stack(Role::Posted, site),
        });
    }
}

/// `None` for the RDMA core's own QP, which always has receives posted.
fn identify(resource: &QpResource) -> Option<Qp> {
    let kind = match resource.kind {
        IB_QPT_RC => QpKind::Rc,
        IB_QPT_UC => QpKind::Uc,
        IB_QPT_UD => QpKind::Ud,
        _ => return None,
    };
    let owner = match resource.pid {
        Some(pid) => Owner::Process(Process::with_pid(pid)),
        None => Owner::Module(resource.module.clone().unwrap_or_default()),
    };
    let peer = match (resource.text("dst"), resource.peer_qpn) {
        (Some(address), Some(qp)) => Some(Peer { address, qp }),
        _ => None,
    };
    Some(Qp {
        device: resource.device.clone(),
        owner,
        kind,
        number: resource.qpn,
        peer,
    })
}

/// `None` also if the program has moved the QP to the error state, or has brought it back.
fn failure(resource: &QpResource) -> Option<String> {
    if !matches!(resource.state, IB_QPS_SQE | IB_QPS_ERR) {
        return None;
    }
    resource.text("last_error").filter(|cause| cause != "none")
}

/// A CQ of the QP that is armed, though it is not empty.
fn armed_late(resource: &QpResource) -> Option<Depth> {
    let is_armed = |queue| match queue {
        Queue::SendCq => resource.number("send_cq_armed") == Some(1),
        Queue::ReceiveCq => resource.number("recv_cq_armed") == Some(1),
        _ => false,
    };
    let mut depths = depths(resource).into_iter();
    depths.rfind(|depth| depth.used > 0 && is_armed(depth.queue))
}

fn depths(resource: &QpResource) -> Vec<Depth> {
    let mut depths = Vec::new();
    for (queue, name) in [
        (Queue::Send, "sq"),
        (Queue::Receive, "rq"),
        (Queue::SharedReceive, "srq"),
        (Queue::SendCq, "send_cq"),
        (Queue::ReceiveCq, "recv_cq"),
    ] {
        let used = resource.number(&format!("{name}_used"));
        let size = resource.number(&format!("{name}_size"));
        if let (Some(used), Some(size)) = (used, size) {
            depths.push(Depth { queue, used, size });
        }
    }
    depths
}
