// SPDX-License-Identifier: GPL-2.0

//! Saying why a rule is refused, and what would be right.

use super::names::{Direction, Errno, Event, Key, Keyword, Opcode, Status, Verb};
use core::fmt::{self, Display, Formatter};

/// Why a rule is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError<'a> {
    pub(super) word: &'a str,
    pub(super) problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    /// The word is not one of these.
    Not(Expected),
    /// One of these must follow the word.
    Needs(Expected),
    Other(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expected {
    Action,
    Key,
    Status,
    Errno,
    Event,
    Opcode,
    Direction,
    Text(&'static str),
}

pub(super) const TIME: Expected = Expected::Text("a time from 1ns to 24h, such as 50us or 10ms");
pub(super) const COUNT: Expected = Expected::Text("a whole number from 1 on, such as 7");

pub(super) fn refuse<T>(word: &str, problem: Problem) -> Result<T, ParseError<'_>> {
    Err(ParseError { word, problem })
}

impl Display for Expected {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fn list(f: &mut Formatter<'_>, what: &str, all: &[impl Display]) -> fmt::Result {
            let mut separator = ": ";
            f.write_str(what)?;
            (all.iter())
                .try_for_each(|one| write!(f, "{}{one}", core::mem::replace(&mut separator, ", ")))
        }
        match self {
            Self::Action => {
                list(f, "an action", Keyword::ALL)?;
                list(f, ", or a verb", Verb::ALL)
            }
            Self::Key => list(f, "a setting", Key::ALL),
            Self::Status => list(f, "an error status", Status::ALL),
            Self::Errno => list(f, "an errno that a verb can return", Errno::ALL),
            Self::Event => list(f, "an event that this device can raise", Event::ALL),
            Self::Opcode => list(f, "an opcode", Opcode::ALL),
            Self::Direction => list(f, "a direction", Direction::ALL),
            Self::Text(text) => f.write_str(text),
        }
    }
}

impl Display for ParseError<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // The word may be anything, and the log's lines are short.
        f.write_str("'")?;
        let shown = |c: char| if c.is_control() { '?' } else { c };
        (self.word.chars().take(64)).try_for_each(|c| write!(f, "{}", shown(c)))?;
        match self.problem {
            Problem::Not(expected) => write!(f, "' is not {expected}"),
            Problem::Needs(expected) => write!(f, "' needs {expected}"),
            Problem::Other(why) => write!(f, "' {why}"),
        }
    }
}
