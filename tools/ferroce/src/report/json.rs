// SPDX-License-Identifier: GPL-2.0

//! A report as `--report` writes it. `Documentation/report.rst` describes the format.
//!
//! Users' programs read it. So a field may be added, but one is never removed or given another
//! meaning without a new [`FORMAT`].

use super::{broken_check, hang, is_crash, refusal, text, Ending, Entry, Novelty, Report};
use crate::criteria::Allowance;
use crate::event::{self, Call, DriverEvent, Owner, Process, QpList, Stack};
use rxe_common::event::Kind;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Document {
    pub format: u32,
    /// The command's exit status.
    pub status: u8,
    pub ending: End,
    pub events: Vec<Event>,
    /// How often each rule of strict mode was broken.
    pub rules: BTreeMap<String, u64>,
    pub faults: Vec<Fault>,
    pub traffic: Vec<Traffic>,
    pub lost_events: u64,
    /// Only a run of `ferroce sweep` has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum End {
    Exited { status: u8 },
    Killed { signal: i32 },
    NotStarted { cause: String },
    TimedOut,
    Interrupted { signal: i32 },
    Failed { cause: String },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Mistake,
    Crash,
    OutOfMemory,
    QpFailed,
    Refusal,
    FaultFired,
    Notice,
    Stall,
    Threads,
    WaitFor,
}

/// Each field that does not apply is null.
#[derive(Serialize, Deserialize)]
pub struct Event {
    pub r#type: Type,
    pub count: u64,
    pub text: String,
    /// The rule of strict mode that it breaks.
    pub rule: Option<String>,
    /// A name for the cause, which holds no numbers.
    pub code: Option<String>,
    pub host: Option<String>,
    pub device: Option<String>,
    pub process: Option<Process>,
    /// Whether the process has a device or rdma_cm open. Only crashes and threads say.
    pub uses_rdma: Option<bool>,
    pub qp: Option<u32>,
    pub wr_id: Option<u64>,
    pub stacks: Vec<Stack>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub rule: String,
    pub matched: Option<u64>,
    pub fired: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub host: String,
    pub device: String,
    pub sent_packets: u64,
    pub received_packets: u64,
}

impl Document {
    pub fn new(report: &Report) -> Self {
        let breaches = report.breaches().into_iter();
        let mut document = Self {
            format: FORMAT,
            status: report.status(),
            ending: End::new(&report.ending),
            events: Vec::new(),
            rules: breaches.map(|(rule, count)| (rule.into(), count)).collect(),
            faults: Vec::new(),
            traffic: Vec::new(),
            lost_events: 0,
            calls: Vec::new(),
        };
        for entry in &report.events {
            document.add(entry, report);
        }
        document
    }

    fn add(&mut self, entry: &Entry, report: &Report) {
        match &entry.event {
            event::Event::Call(call) => self.calls.push(call.clone()),
            event::Event::Qps(list) => self.add_qps(list),
            event::Event::InjectionCount(count) => self.faults.push(Fault {
                rule: count.rule.clone(),
                matched: count.matched,
                fired: count.fired,
            }),
            event::Event::Traffic(traffic) => {
                for device in &traffic.devices {
                    self.traffic.push(Traffic {
                        host: device.host.clone(),
                        device: device.device.clone(),
                        sent_packets: device.sent_packets,
                        received_packets: device.received_packets,
                    });
                }
            }
            event::Event::DriverEventsLost(count) => self.lost_events += count,
            other => {
                if let Some(event) = Event::from_run(other, report) {
                    let count = entry.count;
                    self.events.push(Event { count, ..event });
                }
            }
        }
    }

    /// A QP that has failed has had its event already.
    fn add_qps(&mut self, list: &QpList) {
        for late in &list.armed_late {
            let event = Event::new(Type::Stall, hang::describe_armed_late(late));
            self.events.push(event.of_qp(&late.qp, "armed_late"));
        }
        for stall in &list.stalled {
            let event = Event {
                stacks: stall.stack.as_slice().into(),
                ..Event::new(Type::Stall, hang::describe_stall(stall))
            };
            self.events.push(event.of_qp(&stall.qp, &stall.waiting_for));
        }
    }
}

impl End {
    fn new(ending: &Ending) -> Self {
        match ending {
            Ending::Exited(status) => Self::Exited { status: *status },
            Ending::Killed(signal) => Self::Killed { signal: *signal },
            Ending::NotStarted(failure) => Self::NotStarted {
                cause: failure.to_string(),
            },
            Ending::TimedOut => Self::TimedOut,
            Ending::Interrupted(signal) => Self::Interrupted { signal: *signal },
            Ending::Failed(cause) => Self::Failed {
                cause: cause.clone(),
            },
        }
    }
}

impl Event {
    fn new(r#type: Type, text: String) -> Self {
        Self {
            r#type,
            count: 1,
            text,
            rule: None,
            code: None,
            host: None,
            device: None,
            process: None,
            uses_rdma: None,
            qp: None,
            wr_id: None,
            stacks: Vec::new(),
        }
    }

    fn of_qp(self, qp: &event::Qp, code: &str) -> Self {
        Self {
            code: Some(code.into()),
            device: Some(qp.device.clone()),
            process: match &qp.owner {
                Owner::Process(process) => Some(process.clone()),
                Owner::Module(_) => None,
            },
            qp: Some(qp.number),
            ..self
        }
    }

    /// `None` for what only adds to a total.
    fn from_run(event: &event::Event, report: &Report) -> Option<Self> {
        let live_text = || text::live(event, Novelty::New, &report.criteria);
        Some(match event {
            event::Event::Driver(event) => Self::from_driver(event)?,
            event::Event::Refusal(refused) => Self {
                code: Some(refused.function.clone()),
                device: Some(refused.device.clone()),
                process: Some(refused.process.clone()),
                stacks: refused.stack.as_slice().into(),
                ..Self::new(Type::Refusal, refusal::describe(refused))
            },
            event::Event::Death(death) => Self {
                rule: is_crash(death, &report.criteria).then(|| Allowance::Crash.name().into()),
                code: signal_hook::low_level::signal_name(death.signal).map(String::from),
                host: death.host.clone(),
                process: Some(death.process.clone()),
                uses_rdma: Some(death.had_device_open),
                stacks: death.stack.as_slice().into(),
                ..Self::new(Type::Crash, live_text()?)
            },
            event::Event::OutOfMemory(kill) => Self {
                process: Some(kill.process.clone()),
                ..Self::new(Type::OutOfMemory, live_text()?)
            },
            event::Event::Threads(threads) => Self {
                host: threads.host.clone(),
                process: Some(threads.process.clone()),
                uses_rdma: Some(threads.uses_rdma),
                stacks: threads.stack.as_slice().into(),
                ..Self::new(Type::Threads, hang::describe_threads(threads))
            },
            event::Event::WaitFor(wait) => Self {
                host: wait.host.clone(),
                ..Self::new(Type::WaitFor, hang::describe_wait_for(wait))
            },
            _ => return None,
        })
    }

    fn from_driver(event: &DriverEvent) -> Option<Self> {
        let decoded = event.decode();
        let r#type = match decoded.kind {
            Kind::Mistake { .. } | Kind::MoreMistakes { .. } => Type::Mistake,
            Kind::QpFailed { .. } => Type::QpFailed,
            Kind::VerbRefused { .. } => Type::Refusal,
            Kind::Injected { .. } => Type::FaultFired,
            Kind::CompletionLost { .. } | Kind::NoDrainEvent | Kind::DatagramDropped => {
                Type::Notice
            }
        };
        let code = match decoded.kind {
            Kind::QpFailed { cause, .. } | Kind::CompletionLost { cause } => {
                Some(cause.code.to_string())
            }
            Kind::VerbRefused { verb, .. } => Some(format!("ibv_{verb}")),
            _ => None,
        };
        Some(Self {
            rule: broken_check(decoded.kind).map(|check| check.name().into()),
            code,
            device: Some(decoded.device.to_string()),
            process: decoded.process.map(|process| Process {
                name: process.name.to_string(),
                pid: process.pid as u32,
            }),
            qp: decoded.qp.map(|qp| qp.number),
            wr_id: decoded.request.map(|request| request.id),
            stacks: event.stacks.clone(),
            ..Self::new(r#type, text::describe_driver_event(event, Novelty::New)?)
        })
    }
}
