// SPDX-License-Identifier: GPL-2.0

//! Collects a run's events, and folds those that only repeat an earlier one.

use crate::criteria::Criteria;
use crate::event::Event;
use std::collections::{HashMap, HashSet};

pub struct Entry {
    pub event: Event,
    /// How many events it stands for, itself included.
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
        check: String,
        device: String,
        program: String,
        pid: Option<u32>,
    },
    DriverWarning(String),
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
    broken_checks: HashSet<String>,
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
                self.entries[first].count += 1;
                return Novelty::None;
            }
            self.firsts.insert(likeness, self.entries.len());
        }
        self.entries.push(Entry {
            event: event.clone(),
            count: 1,
        });
        if let Event::Mistake(mistake) = event {
            let is_first = self.broken_checks.insert(mistake.check.clone());
            if !is_first {
                return Novelty::KnownCheck;
            }
        }
        Novelty::New
    }

    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }

    /// A device that the program has added has every check on, even those of `--allow`.
    fn is_wanted(&self, event: &Event) -> bool {
        match event {
            Event::Mistake(mistake) => !self.criteria.allowed_checks().contains(&mistake.check),
            _ => true,
        }
    }

    /// `None` for an event that is never folded.
    fn likeness(&self, event: &Event) -> Option<Likeness> {
        let is_shell = self.criteria.is_shell;
        match event {
            Event::Mistake(mistake) => Some(Likeness::Mistake {
                check: mistake.check.clone(),
                device: mistake.device.clone(),
                program: mistake.process.name.clone(),
                pid: is_shell.then_some(mistake.process.pid),
            }),
            _ if is_shell => None,
            Event::DriverWarning(line) => Some(Likeness::DriverWarning(without_numbers(line))),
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
}

/// Leaves out each word that starts with a digit: QPs, keys, addresses and lengths.
fn without_numbers(line: &str) -> String {
    let words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
    Vec::from_iter(words.filter(|word| word.starts_with(char::is_alphabetic))).join(" ")
}
