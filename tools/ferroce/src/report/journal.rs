// SPDX-License-Identifier: GPL-2.0

//! Collects a run's events, and folds those that only repeat an earlier one.

use super::broken_check;
use crate::criteria::{Allowance, Criteria};
use crate::event::{Event, Stack};
use rxe_common::event::{self as driver, Kind};
use rxe_common::marks::Site;
use rxe_common::strict::Check;
use std::collections::{BTreeMap, HashMap};

pub struct Entry {
    pub event: Event,
    /// How often it has happened, the first time included.
    pub count: u64,
}

/// How much an event adds to those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    New,
    /// This check has been broken elsewhere before, so the advice is known.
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
        site: Option<Site>,
    },
    MoreMistakes {
        check: &'static str,
    },
    /// The driver gives causes that differ only in their numbers one code.
    QpFailed {
        device: String,
        cause: String,
        site: Option<Site>,
    },
    CompletionLost {
        device: String,
    },
    VerbRefused {
        device: String,
        verb: String,
        cause: String,
        site: Option<Site>,
    },
    Refusal {
        device: String,
        function: String,
        errno: i32,
        stack: Option<Stack>,
    },
    DatagramDropped {
        device: String,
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
        stack: Option<Stack>,
    },
    OutOfMemory {
        program: String,
    },
}

#[derive(Default)]
pub struct Journal {
    pub(super) criteria: Criteria,
    pub(super) entries: Vec<Entry>,
    /// As [`super::Report::excused`].
    pub(super) excused: BTreeMap<&'static str, u64>,
    /// The sites of those mistakes. Their repeats come without the other call's stack.
    excused_sites: Vec<(Check, Site)>,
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
        if self.excuse(event) {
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

    /// Counts a mistake that `--allow` excuses, and returns whether `event` is one.
    fn excuse(&mut self, event: &Event) -> bool {
        let (Event::Driver(driver_event), Some(check)) = (event, check_of(event)) else {
            return false;
        };
        let decoded = driver_event.decode();
        let place = site_of(&decoded).map(|site| (check, site));
        let is_known = place.is_some_and(|place| self.excused_sites.contains(&place));
        let is_repeat = matches!(decoded.kind, Kind::MoreMistakes { .. }) && is_known;
        // A device that the program has added has every check on, even those that are off as a whole.
        if !is_repeat
            && !self
                .criteria
                .allows_at(Allowance::Check(check), &driver_event.stacks)
        {
            return false;
        }
        if !is_known {
            self.excused_sites.extend(place);
        }
        *self.excused.entry(check.name()).or_default() += occurrences(event);
        true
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
                stack: death.stack.clone(),
            }),
            Event::Refusal(refusal) => Some(Likeness::Refusal {
                device: refusal.device.clone(),
                function: refusal.function.clone(),
                errno: refusal.errno,
                stack: refusal.stack.clone(),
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
                site: site_of(event),
            },
            Kind::MoreMistakes { check, .. } => Likeness::MoreMistakes {
                check: check.name(),
            },
            _ if is_shell => return None,
            Kind::QpFailed { cause, .. } => Likeness::QpFailed {
                device,
                cause: cause.code.to_string(),
                site: site_of(event),
            },
            Kind::CompletionLost { .. } => Likeness::CompletionLost { device },
            Kind::VerbRefused { verb, cause, .. } => Likeness::VerbRefused {
                device,
                verb: verb.to_string(),
                cause: cause.code.to_string(),
                site: site_of(event),
            },
            Kind::DatagramDropped => Likeness::DatagramDropped { device },
            Kind::NoDrainEvent => Likeness::NoDrainEvent { device },
            Kind::Injected { rule } => Likeness::Injected {
                rule: rule.to_string(),
            },
        })
    }
}

/// The site by which the driver tells an event from others of its kind.
fn site_of(event: &driver::Event<'_>) -> Option<Site> {
    match (event.kind, event.request) {
        (Kind::MoreMistakes { site, .. }, _) => site,
        (_, Some(request)) => request.site,
        (_, None) => event.modified_at,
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
