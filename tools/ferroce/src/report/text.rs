// SPDX-License-Identifier: GPL-2.0

//! Events and reports in words. Each `String` is a paragraph, to be shown after "ferroce: ".

use super::{broken_check, hang, is_crash, refusal, stack, Ending, Entry, Novelty, Report};
use crate::criteria::{Allowance, Criteria, TrafficNeed};
use crate::event::{Death, DriverEvent, Event, InjectionCount, OutOfMemory, Process, Traffic};
use rxe_common::event::{Culprit, Kind};
use signal_hook::low_level::signal_name;
use std::fmt::{self, Display, Formatter};

/// Starts a further line of a paragraph.
pub(super) const NEXT_LINE: &str = "\n    ";

impl Display for Process {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name, self.pid)
    }
}

/// What to show when an event arrives.
pub fn live(event: &Event, novelty: Novelty, criteria: &Criteria) -> Option<String> {
    if novelty == Novelty::None {
        return None;
    }
    match event {
        Event::Driver(event) if criteria.is_strict => describe_driver_event(event, novelty),
        Event::Refusal(refusal) => Some(refusal::describe(refusal)),
        Event::Death(death) => Some(describe_death(death, criteria)),
        Event::OutOfMemory(kill) => Some(describe_out_of_memory(kill)),
        _ => None,
    }
}

/// What to show when the run has ended.
pub fn summary(report: &Report) -> Vec<String> {
    if let Ending::NotStarted(failure) = &report.ending {
        return vec![failure.to_string()];
    }
    let mut paragraphs = Vec::new();
    for entry in &report.events {
        paragraphs.extend(describe_repeats(entry, &report.criteria));
    }
    for (check, count) in report.breaches() {
        paragraphs.push(describe_breaches(check, count));
    }
    for count in report.unfired() {
        paragraphs.push(describe_unfired(count));
    }
    if report.lacks_injection() && matches!(report.ending, Ending::Exited(0)) {
        let allowance = Allowance::Unfired.name();
        paragraphs.push(format!(
            "a fault that never fired fails the run; --allow {allowance} lets it pass"
        ));
    }
    for entry in &report.events {
        match &entry.event {
            Event::TimeUp(limit) => {
                paragraphs.push(format!("the program did not end within {limit:?}"));
            }
            Event::Qps(list) => paragraphs.extend(hang::describe_qps(list, report)),
            Event::Threads(threads) => paragraphs.push(hang::describe_threads(threads)),
            Event::WaitFor(wait) => paragraphs.push(hang::describe_wait_for(wait)),
            Event::Traffic(traffic) => {
                paragraphs.extend(describe_traffic(traffic, report.criteria.traffic));
            }
            Event::DriverEventsLost(count) if report.criteria.is_strict => paragraphs.push(format!(
                "{count} of the driver's reports came too fast to be shown; --kernel-log may have them"
            )),
            Event::PacketsMissed(count) => paragraphs.push(format!(
                "the capture lacks {count} packets, which came faster than it could write them: \
                 lower --rate, or raise --memory"
            )),
            _ => {}
        }
    }
    if let Ending::Failed(cause) = &report.ending {
        paragraphs.push(cause.clone());
    }
    paragraphs
}

/// What goes before the name of a process.
pub(super) fn host_prefix(host: Option<&str>) -> String {
    match host {
        Some(host) => format!("host {host}: "),
        None => String::new(),
    }
}

pub(super) fn describe_driver_event(event: &DriverEvent, novelty: Novelty) -> Option<String> {
    let stacks = stack::lines(&event.stacks);
    let event = event.decode();
    let mistake = match event.kind {
        Kind::Mistake { mistake, .. } => mistake,
        // These only add to the total.
        Kind::MoreMistakes { .. } => return None,
        _ => return Some(format!("{event}{stacks}")),
    };
    let mut text = format!(
        "strict: {}: {}: {}{NEXT_LINE}{mistake}.{stacks}",
        mistake.check().name(),
        event.device,
        Culprit(&event)
    );
    if novelty == Novelty::New {
        let advice = mistake.advice();
        text += &format!("{NEXT_LINE}On hardware: {}.", advice.on_hardware);
        text += &format!("{NEXT_LINE}Cure: {}.", advice.cure);
    }
    Some(text)
}

fn describe_death(death: &Death, criteria: &Criteria) -> String {
    let host = host_prefix(death.host.as_deref());
    let signal = signal_name(death.signal).unwrap_or("a signal");
    let text = format!("{host}{} died of {signal}", death.process);
    let stack = stack::lines(death.stack.as_slice());
    if is_crash(death, criteria) {
        let check = Allowance::Crash.name();
        return format!("strict: {check}: {text} with an RDMA device open{stack}");
    }
    text + &stack
}

fn describe_out_of_memory(kill: &OutOfMemory) -> String {
    format!(
        "{} was killed for lack of memory: it had {}M, of {}M that the guest can use; \
         --memory gives the guest more",
        kill.process,
        kill.resident_bytes >> 20,
        kill.guest_bytes >> 20
    )
}

/// Repeats that break a check are in that check's total.
fn describe_repeats(entry: &Entry, criteria: &Criteria) -> Option<String> {
    let is_breach = match &entry.event {
        Event::Driver(event) => broken_check(event.decode().kind).is_some(),
        Event::Death(death) => is_crash(death, criteria),
        _ => false,
    };
    if is_breach || entry.count == 1 {
        return None;
    }
    let first = live(&entry.event, Novelty::New, criteria)?;
    let headline = first.lines().next()?;
    Some(format!("{} more like: {headline}", entry.count - 1))
}

fn describe_breaches(check: &str, count: u64) -> String {
    let times = match count {
        1 => "once".into(),
        _ => format!("{count} times"),
    };
    format!("strict: {check} was broken {times}; --allow {check} switches it off")
}

fn describe_unfired(count: &InjectionCount) -> String {
    let detail = match count.matched {
        Some(1) => "it matched 1 time".into(),
        Some(matched) => format!("it matched {matched} times"),
        None => "its device was deleted".into(),
    };
    format!("the fault '{}' never fired; {detail}", count.rule)
}

fn describe_traffic(traffic: &Traffic, need: TrafficNeed) -> Option<String> {
    if traffic.has_moved_packets() {
        return None;
    }
    let fact = if traffic.was_device_opened {
        "an RDMA device was opened, but no RoCE packet was moved"
    } else {
        "no RDMA device was opened, and no RoCE packet was moved"
    };
    match need {
        TrafficNeed::Required => Some(format!("{fact}; with --require-traffic that fails the run")),
        TrafficNeed::Expected if traffic.was_device_opened => {
            Some(format!("{fact}; --require-traffic fails such a run"))
        }
        TrafficNeed::Expected | TrafficNeed::None => None,
    }
}
