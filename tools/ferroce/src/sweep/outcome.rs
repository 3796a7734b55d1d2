// SPDX-License-Identifier: GPL-2.0

//! What has come of one fault.

use crate::report::json::{Document, End, Event, Type};
use anyhow::{bail, Result};
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The program ended by itself, with any status.
    Handled,
    Crashed,
    Hung,
    /// Strict mode found a mistake.
    Reported,
    /// The fault never fired, since the program did not make the same calls again.
    Missed,
}

impl Outcome {
    pub const ALL: [Self; 5] = [
        Self::Handled,
        Self::Crashed,
        Self::Hung,
        Self::Reported,
        Self::Missed,
    ];

    /// Fails if the run has, so that it says nothing of the program.
    pub fn of(run: &Document) -> Result<Self> {
        match &run.ending {
            End::Failed { cause } | End::NotStarted { cause } => bail!("a run has failed: {cause}"),
            End::Interrupted { .. } => bail!("a run was interrupted"),
            End::Exited { .. } | End::Killed { .. } | End::TimedOut => {}
        }
        if run.events.iter().any(is_crash) {
            return Ok(Self::Crashed);
        }
        if run.ending == End::TimedOut && !waits_only_for_a_listener(run) {
            return Ok(Self::Hung);
        }
        if !run.rules.is_empty() {
            return Ok(Self::Reported);
        }
        if run.faults.iter().any(|fault| fault.fired == 0) {
            return Ok(Self::Missed);
        }
        Ok(Self::Handled)
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Crashed | Self::Hung | Self::Reported)
    }

    /// The words of the run's events that show this outcome.
    pub fn evidence(self, run: &Document) -> Vec<String> {
        let shows_it = |event: &&Event| match self {
            Self::Crashed => is_crash(event),
            Self::Hung => event.r#type == Type::Threads,
            Self::Reported => event.r#type == Type::Mistake,
            Self::Handled | Self::Missed => false,
        };
        let events = run.events.iter().filter(shows_it);
        events.map(|event| event.text.clone()).collect()
    }
}

/// A crash with a device open breaks a rule, unless `--allow` has excused it.
fn is_crash(event: &Event) -> bool {
    event.r#type == Type::Crash && (event.rule.is_some() || event.uses_rdma == Some(false))
}

/// Whether a server has given up before it listened, and only the script's `wait_for` is left.
fn waits_only_for_a_listener(run: &Document) -> bool {
    let is_waiting = run.events.iter().any(|event| event.r#type == Type::WaitFor);
    is_waiting
        && !run
            .events
            .iter()
            .any(|event| event.uses_rdma == Some(true) && event.r#type == Type::Threads)
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Handled => "handled",
            Self::Crashed => "crashed",
            Self::Hung => "hung",
            Self::Reported => "reported",
            Self::Missed => "missed",
        })
    }
}
