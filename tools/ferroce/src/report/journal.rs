// SPDX-License-Identifier: GPL-2.0

//! Collects a run's events, and folds those that only repeat an earlier one.

use super::broken_check;
use crate::criteria::{Allowance, Criteria};
use crate::event::Event;
use rxe_common::event::{self as driver, Kind};
use rxe_common::strict::Check;
use std::collections::HashMap;

pub struct Entry {
    pub event: Event,
    /// How often it has happened, the first time included.
    pub count: u64,
}

/// How much an event adds to those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    New,
    /// Another program has broken this check before, so the advice is known.
    KnownCheck,
    None,
}

/// What an event has in common with its repeats.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Mistake {
        check: &'static str,
        device: String,
        program: Option<String>,
        pid: Option<i32>,
    },
    MoreMistakes {
        check: &'static str,
    },
    /// The driver gives causes that differ only in their numbers one code.
    QpFailed {
        device: String,
        cause: String,
    },
    CompletionLost {
        device: String,
    },
    VerbRefused {
        device: String,
        verb: String,
        cause: String,
    },
    NoDrainEvent {
        device: String,
    },
    Injected {
        rule: String,
    },
    Death {
        host: Option<String>,
        program: String,
        signal: i32,
        had_device_open: bool,
    },
    OutOfMemory {
        program: String,
    },
}

#[derive(Default)]
pub struct Journal {
    criteria: Criteria,
    entries: Vec<Entry>,
    /// Indices of `entries`.
    firsts: HashMap<Likeness, usize>,
    /// Those whose advice has been given.
    broken_checks: Vec<Check>,
}

impl Journal {
    pub fn new(criteria: Criteria) -> Self {
        Self {
            criteria,
            ..Self::default()
        }
    }

    pub fn add(&mut self, event: &Event) -> Novelty {
        if !self.is_wanted(event) {
            return Novelty::None;
        }
        if let Some(likeness) = self.likeness(event) {
            if let Some(&first) = self.firsts.get(&likeness) {
                self.entries[first].count += occurrences(event);
                return Novelty::None;
            }
            self.firsts.insert(likeness, self.entries.len());
        }
        self.entries.push(Entry {
            event: event.clone(),
            count: occurrences(event),
        });
        if let Some(check) = check_of(event) {
            if self.broken_checks.contains(&check) {
                return Novelty::KnownCheck;
            }
            self.broken_checks.push(check);
        }
        Novelty::New
    }

    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }

    /// A device that the program has added has every check on, even those of `--allow`.
    fn is_wanted(&self, event: &Event) -> bool {
        check_of(event).is_none_or(|check| !self.criteria.allows(Allowance::Check(check)))
    }

    /// `None` for an event that is never folded.
    fn likeness(&self, event: &Event) -> Option<Likeness> {
        match event {
            Event::Driver(event) => self.driver_likeness(&event.decode()),
            _ if self.criteria.is_shell => None,
            Event::Death(death) => Some(Likeness::Death {
                host: death.host.clone(),
                program: death.process.name.clone(),
                signal: death.signal,
                had_device_open: death.had_device_open,
            }),
            Event::OutOfMemory(kill) => Some(Likeness::OutOfMemory {
                program: kill.process.name.clone(),
            }),
            _ => None,
        }
    }

    fn driver_likeness(&self, event: &driver::Event<'_>) -> Option<Likeness> {
        let is_shell = self.criteria.is_shell;
        let device = event.device.to_string();
        Some(match event.kind {
            Kind::Mistake { mistake, .. } => Likeness::Mistake {
                check: mistake.check().name(),
                device,
                program: event.process.map(|process| process.name.to_string()),
                pid: event
                    .process
                    .map(|process| process.pid)
                    .filter(|_| is_shell),
            },
            Kind::MoreMistakes { check, .. } => Likeness::MoreMistakes {
                check: check.name(),
            },
            _ if is_shell => return None,
            Kind::QpFailed { cause, .. } => Likeness::QpFailed {
                device,
                cause: cause.code.to_string(),
            },
            Kind::CompletionLost { .. } => Likeness::CompletionLost { device },
            Kind::VerbRefused { verb, cause, .. } => Likeness::VerbRefused {
                device,
                verb: verb.to_string(),
                cause: cause.code.to_string(),
            },
            Kind::NoDrainEvent => Likeness::NoDrainEvent { device },
            Kind::Injected { rule } => Likeness::Injected {
                rule: rule.to_string(),
            },
        })
    }
}

fn check_of(event: &Event) -> Option<Check> {
    match event {
        Event::Driver(event) => broken_check(event.decode().kind),
        _ => None,
    }
}

/// The driver has folded a QP's mistakes already.
fn occurrences(event: &Event) -> u64 {
    let Event::Driver(event) = event else {
        return 1;
    };
    match event.decode().kind {
        Kind::Mistake { count, .. } | Kind::MoreMistakes { count, .. } => count.into(),
        _ => 1,
    }
}
