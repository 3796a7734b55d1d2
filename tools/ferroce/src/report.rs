// SPDX-License-Identifier: GPL-2.0

//! The result of a run, from which its exit status and its last lines follow.

mod hang;
mod journal;
pub mod json;
mod refusal;
pub mod stack;
#[cfg(test)]
mod tests;
pub mod text;

use crate::criteria::{Allowance, Criteria, TrafficNeed};
use crate::event::{Death, Event, InjectionCount};
use crate::status::{self, StartFailure};
pub use journal::{Entry, Journal, Novelty};
use rxe_common::event::Kind;
use rxe_common::strict::Check;
use std::collections::BTreeMap;

pub struct Report {
    pub ending: Ending,
    /// In the order of their arrival, with repeats folded into the first.
    pub events: Vec<Entry>,
    /// How many mistakes `--allow` has excused by their stacks, for each check by its name.
    pub excused: BTreeMap<&'static str, u64>,
    pub criteria: Criteria,
}

pub enum Ending {
    Exited(u8),
    Killed(i32),
    NotStarted(StartFailure),
    TimedOut,
    /// This signal to the command has ended the run.
    Interrupted(i32),
    /// The command or the guest's kernel has failed, for this reason.
    Failed(String),
}

impl Report {
    pub fn new(ending: Ending, journal: Journal) -> Self {
        Self {
            ending,
            events: journal.entries,
            excused: journal.excused,
            criteria: journal.criteria,
        }
    }

    pub fn status(&self) -> u8 {
        match &self.ending {
            Ending::Exited(0) if !self.meets_criteria() => status::CRITERIA_NOT_MET,
            Ending::Exited(status) => *status,
            Ending::Killed(signal) | Ending::Interrupted(signal) => status::killed_by(*signal),
            Ending::NotStarted(failure) => failure.status(),
            Ending::TimedOut => status::TIMEOUT,
            Ending::Failed(_) => status::FAILURE,
        }
    }

    fn meets_criteria(&self) -> bool {
        self.breaches().is_empty() && !self.lacks_injection() && !self.lacks_required_traffic()
    }

    /// How often each check of strict mode was broken, by its name.
    fn breaches(&self) -> BTreeMap<&str, u64> {
        let mut reported = BTreeMap::new();
        let mut counted = BTreeMap::<&str, u64>::new();
        for Entry { event, count } in &self.events {
            match event {
                Event::Driver(event) => {
                    if let Some(check) = broken_check(event.decode().kind) {
                        *reported.entry(check.name()).or_default() += count;
                    }
                }
                Event::Death(death) if is_crash(death, &self.criteria) => {
                    *reported.entry(Allowance::Crash.name()).or_default() += count;
                }
                Event::MistakeCount(total) => {
                    *counted.entry(total.check.as_str()).or_default() += total.count;
                }
                _ => {}
            }
        }
        // Events can be lost, and so can a device's count, if the program deletes the device.
        for (check, count) in counted {
            let excused = self.excused.get(check).copied().unwrap_or_default();
            let total: &mut u64 = reported.entry(check).or_default();
            *total = (*total).max(count.saturating_sub(excused));
        }
        reported.retain(|_, count| *count > 0);
        reported
    }

    /// The injection rules that never fired.
    fn unfired(&self) -> impl Iterator<Item = &InjectionCount> {
        self.events.iter().filter_map(|entry| match &entry.event {
            Event::InjectionCount(count) if count.fired == 0 => Some(count),
            _ => None,
        })
    }

    fn lacks_injection(&self) -> bool {
        !self.criteria.allows(Allowance::Unfired) && self.unfired().any(|count| !count.is_random)
    }

    fn lacks_required_traffic(&self) -> bool {
        let shows_traffic = |entry: &Entry| match &entry.event {
            Event::Traffic(traffic) => traffic.has_moved_packets(),
            _ => false,
        };
        self.criteria.traffic == TrafficNeed::Required && !self.events.iter().any(shows_traffic)
    }
}

fn broken_check(kind: Kind<'_>) -> Option<Check> {
    match kind {
        Kind::Mistake { mistake, .. } => Some(mistake.check()),
        Kind::MoreMistakes { check, .. } => Some(check),
        _ => None,
    }
}

/// Whether a death breaks the check `crash`.
fn is_crash(death: &Death, criteria: &Criteria) -> bool {
    criteria.is_strict
        && death.had_device_open
        && !criteria.allows_at(Allowance::Crash, death.stack.as_slice())
}
