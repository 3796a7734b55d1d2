// SPDX-License-Identifier: GPL-2.0

//! Which faults to try, given the calls of a run without any.

use crate::event::{Call, Frame, Stack};
use crate::options::Each;
use crate::report::stack;
use std::collections::{BTreeSet, HashSet};

/// The asynchronous events that each host gets in turn, at its first request or its peer's.
const EVENTS: [&str; 4] = ["QP_FATAL", "CQ_ERR", "PORT_ERR", "DEVICE_FATAL"];

pub struct Trial {
    /// As `--fault` takes it.
    pub rule: String,
    /// The call that it fails. An asynchronous event has none.
    pub stack: Option<Stack>,
}

pub fn trials(calls: &[Call], each: Each) -> Vec<Trial> {
    let mut trials = Vec::new();
    let mut tried = HashSet::new();
    let mut hosts_with_traffic = BTreeSet::new();
    for call in calls {
        let status = match call.action.as_str() {
            "send" => " status=RETRY_EXC_ERR",
            "recv" => " status=LOC_LEN_ERR",
            _ => "",
        };
        if !status.is_empty() {
            hosts_with_traffic.insert(&call.host);
        }
        if tried.insert((&call.host, &call.action, place_of(call, each))) {
            trials.push(Trial {
                rule: format!("{} {} nth={}{status}", call.host, call.action, call.nth),
                stack: call.stack.clone(),
            });
        }
    }
    for host in hosts_with_traffic {
        for event in EVENTS {
            trials.push(Trial {
                rule: format!("{host} event {event} nth=1"),
                stack: None,
            });
        }
    }
    trials
}

/// The frames that make one call another place than the next.
fn place_of(call: &Call, each: Each) -> Vec<&Frame> {
    let mut frames = call
        .stack
        .as_ref()
        .map(stack::own_frames)
        .unwrap_or_default();
    if each == Each::Line {
        frames.truncate(1);
    }
    frames
}
