// SPDX-License-Identifier: GPL-2.0

//! What each QP waits for, in words, from what `rdma resource show qp -dd` would show.

use crate::hosts::rdma::{Devices, Qp};
use crate::hosts::{namespace, Host};
use std::fmt::Write;
use std::fs;

/// `IB_QPT_GSI`: the RDMA core's own QP, which always has receives posted.
const GSI: u8 = 1;

/// A paragraph for each QP with work outstanding.
pub fn describe(hosts: &[Host]) -> Vec<String> {
    let (mut qps, mut notices) = (Vec::new(), Vec::new());
    for host in hosts {
        match namespace::within(&host.name, || Devices::open()?.qps()) {
            Ok(found) => qps.extend(found),
            Err(error) => notices.push(format!("cannot list host {}'s QPs: {error}", host.name)),
        }
    }
    qps.retain(|qp| {
        qp.kind != GSI
            && qp
                .details
                .get("waiting_for")
                .is_some_and(|w| w != "nothing")
    });
    // Receives may be posted in advance, so they are the weaker hint.
    qps.sort_by_key(|qp| qp.details["waiting_for"] == "message");
    notices.extend(qps.iter().map(|qp| paragraph(qp, &owner(qp))));
    if notices.is_empty() {
        notices.push("no QP had work outstanding".into());
    }
    notices
}

fn owner(qp: &Qp) -> String {
    let Some(pid) = qp.pid else {
        return qp.module.clone().unwrap_or_default();
    };
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    format!("{}[{pid}]", name.trim_end())
}

fn in_words(wait: &str) -> &str {
    match wait {
        "ack" => "an ACK",
        "response" => "the response to a READ or an atomic operation",
        "peer_receive" => "a receive at the peer",
        "route" => "a route",
        "page_fault" => "a page fault",
        "tx_queue" => "room in its host's transmit queue",
        "modify_qp" => "ibv_modify_qp() to make it ready",
        "cpu" => "a CPU",
        "message" => "a message",
        "window" => "the congestion window",
        "fence" => "a fence",
        "max_rd_atomic" => "one of max_rd_atomic to finish",
        other => other,
    }
}

fn paragraph(qp: &Qp, owner: &str) -> String {
    let detail = |name: &str| qp.details.get(name);
    let kind = match qp.kind {
        2 => "RC",
        3 => "UC",
        _ => "UD",
    };
    let mut text = format!("{}: {owner} {kind} QP {}", qp.device, qp.number);
    if let Some((address, peer)) = detail("dst").zip(qp.peer) {
        let _ = write!(text, " (peer {address} QP {peer})");
    }
    let _ = match detail("waiting_ms").and_then(|ms| ms.parse::<f64>().ok()) {
        Some(ms) => write!(text, " has waited {:.1} s for ", ms / 1e3),
        None => write!(text, " waits for "),
    };
    text += in_words(&qp.details["waiting_for"]);
    if let Some(error) = detail("path_error") {
        let _ = write!(text, ": {error}");
    }
    if let Some(wait) = detail("next_waiting_for") {
        let _ = write!(text, "\n    the next request waits for {}", in_words(wait));
    }
    let queues = [
        ("sq", "send queue"),
        ("rq", "receive queue"),
        ("srq", "shared receive queue"),
        ("send_cq", "send CQ"),
        ("recv_cq", "receive CQ"),
    ];
    let depths = queues.iter().filter_map(|(queue, name)| {
        let [used, size] = ["used", "size"].map(|part| detail(&format!("{queue}_{part}")));
        Some(format!("{name} {} of {}", used?, size?))
    });
    format!("{text}\n    {}", Vec::from_iter(depths).join(", "))
}
