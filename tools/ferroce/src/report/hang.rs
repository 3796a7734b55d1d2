// SPDX-License-Identifier: GPL-2.0

//! What the guest was waiting for when its time was up, in words.

use super::text::{host_prefix, NEXT_LINE};
use super::{stack, Report};
use crate::event::{
    ArmedLate, Depth, Event, FailedQp, Frame, Owner, Qp, QpKind, QpList, Queue, Stack, StalledQp,
    Threads, WaitFor,
};
use rxe_common::event::Kind;
use std::fmt::{self, Display, Formatter};

/// The functions of rdma-core that wait until the program has acknowledged all events of an object,
/// and what it must call for that.
const AWAITS_ACKNOWLEDGEMENT: [(&str, &str); 4] = [
    ("ibv_cmd_destroy_cq", "ibv_destroy_cq() waits until each event from ibv_get_cq_event() has been given to ibv_ack_cq_events()"),
    ("ibv_cmd_destroy_qp", "ibv_destroy_qp() waits until each of the QP's asynchronous events has been given to ibv_ack_async_event()"),
    ("ibv_cmd_destroy_srq", "ibv_destroy_srq() waits until each of the SRQ's asynchronous events has been given to ibv_ack_async_event()"),
    ("rdma_destroy_id", "rdma_destroy_id() waits until each event from rdma_get_cm_event() has been given to rdma_ack_cm_event()"),
];

/// The likeliest causes come first.
pub fn describe_qps(list: &QpList, report: &Report) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for unlisted in &list.unlisted {
        paragraphs.push(format!(
            "cannot list host {}'s QPs: {}",
            unlisted.host, unlisted.error
        ));
    }
    // Strict mode has shown each failure as it happened.
    if !report.criteria.is_strict {
        paragraphs.extend(describe_past_failures(list, report));
    }
    for failed in &list.failed {
        paragraphs.push(format!("{} has failed: {}", failed.qp, failed.cause));
    }
    paragraphs.extend(list.armed_late.iter().map(describe_armed_late));
    // Receives may be posted in advance, so they are the weaker hint.
    let mut stalled = Vec::from_iter(&list.stalled);
    stalled.sort_by_key(|stall| stall.waiting_for == "message");
    for stall in stalled {
        paragraphs.push(describe_stall(stall));
    }
    if list.stalled.is_empty() && list.unlisted.is_empty() {
        paragraphs.push("no QP had work outstanding".into());
    }
    paragraphs
}

/// Those of QPs that have since been destroyed or reset. A peer may still be waiting for one.
fn describe_past_failures(list: &QpList, report: &Report) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for entry in &report.events {
        let Event::Driver(event) = &entry.event else {
            continue;
        };
        let event = event.decode();
        let (Kind::QpFailed { .. }, Some(qp)) = (event.kind, event.qp) else {
            continue;
        };
        let is_same = |failed: &FailedQp| {
            failed.qp.device.as_bytes() == event.device.0 && failed.qp.number == qp.number
        };
        if !list.failed.iter().any(is_same) {
            paragraphs.push(format!("earlier, {event}"));
        }
    }
    paragraphs
}

pub fn describe_armed_late(late: &ArmedLate) -> String {
    format!(
        "{}: its {} was armed after a completion had come, and need raise no event for that\
         {NEXT_LINE}Cure: poll the CQ after each ibv_req_notify_cq(), before waiting for an event.",
        late.qp,
        name_of(late.cq.queue)
    )
}

pub fn describe_threads(threads: &Threads) -> String {
    let host = host_prefix(threads.host.as_deref());
    let which = match threads.ids[..] {
        [id] => format!("thread {id}"),
        _ => format!("{} threads alike", threads.ids.len()),
    };
    let text = format!("{host}{}, {which}", threads.process);
    let Some(stack) = &threads.stack else {
        return format!("{text}: no stack could be read");
    };
    let text = text + &stack::lines(threads.stack.as_slice());
    match missing_acknowledgement(stack) {
        Some(cause) => format!("{text}{NEXT_LINE}An event was never acknowledged: {cause}."),
        None => text,
    }
}

/// What a thread waits for, if rdma-core keeps it waiting for an event's acknowledgement.
fn missing_acknowledgement(stack: &Stack) -> Option<&'static str> {
    let is_wait = |frame: &Frame| {
        frame
            .function
            .as_ref()
            .is_some_and(|name| name.contains("pthread_cond_wait"))
    };
    let wait = stack.frames.iter().rposition(is_wait)?;
    let caller = stack.frames.get(wait + 1)?;
    let (_, cause) = AWAITS_ACKNOWLEDGEMENT
        .iter()
        .find(|(function, _)| caller.is_in(function))?;
    Some(cause)
}

pub fn describe_wait_for(wait: &WaitFor) -> String {
    let host = host_prefix(wait.host.as_deref());
    let command = wait.command.join(" ");
    format!("{host}wait_for was still waiting for: {command}")
}

impl Display for Qp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let owner = match &self.owner {
            Owner::Process(process) => process.to_string(),
            Owner::Module(name) => name.clone(),
        };
        let kind = match self.kind {
            QpKind::Rc => "RC",
            QpKind::Uc => "UC",
            QpKind::Ud => "UD",
        };
        write!(f, "{}: {owner} {kind} QP {}", self.device, self.number)?;
        if let Some(peer) = &self.peer {
            write!(f, " (peer {} QP {})", peer.address, peer.qp)?;
        }
        Ok(())
    }
}

pub fn describe_stall(stall: &StalledQp) -> String {
    let waits = match stall.waited {
        Some(time) => format!("has waited {:.1} s", time.as_secs_f64()),
        None => "waits".into(),
    };
    let mut text = format!("{} {waits} for {}", stall.qp, in_words(&stall.waiting_for));
    if let Some(error) = &stall.path_error {
        text += &format!(": {error}");
    }
    if let Some(wait) = &stall.next_waiting_for {
        text += &format!("{NEXT_LINE}the next request waits for {}", in_words(wait));
    }
    let depths = Vec::from_iter(stall.depths.iter().map(describe_depth));
    text + NEXT_LINE + &depths.join(", ") + &stack::lines(stall.stack.as_slice())
}

fn describe_depth(depth: &Depth) -> String {
    format!("{} {} of {}", name_of(depth.queue), depth.used, depth.size)
}

fn name_of(queue: Queue) -> &'static str {
    match queue {
        Queue::Send => "send queue",
        Queue::Receive => "receive queue",
        Queue::SharedReceive => "shared receive queue",
        Queue::SendCq => "send CQ",
        Queue::ReceiveCq => "receive CQ",
    }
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
