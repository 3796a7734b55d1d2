// SPDX-License-Identifier: GPL-2.0

//! Saying why a rule is refused, and what would be right.

use super::names::{Direction, Errno, Event, Key, Keyword, Opcode, Status, Verb};
use crate::units::{Ambiguity, Time};
use core::fmt::{self, Display, Formatter, Write};

/// The most characters of a wrong word that a message repeats, since the log's lines are short.
const MAX_QUOTED: usize = 64;

/// Why a rule is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError<'a> {
    pub(super) word: &'a str,
    pub(super) problem: Problem<'a>,
}

/// What is wrong with a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem<'a> {
    /// It is not one of these.
    Not(Expected),
    /// One of these must follow it.
    Needs(Expected),
    /// Its number or its unit could mean two things.
    Ambiguous(Ambiguity<'a>),
    /// It gives this key whole numbers with commas between them.
    List(Key),
    /// It follows a verb, and could count the calls or be the number of `errno`.
    NumberWithoutKey { number: u64, errno: Option<Errno> },
    /// It follows `link-down`, and could say when or for how long. The time is in nanoseconds.
    TimeWithoutKey(u64),
    /// The rest of a sentence that begins with the word.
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

pub(super) const HOST: Expected =
    Expected::Text("the name of a host or device, with which a rule begins");
pub(super) const TIME: Expected = Expected::Text("a time from 1ns to 24h, such as 50us or 10ms");
pub(super) const COUNT: Expected = Expected::Text("a whole number from 1 on, such as 7");

pub(super) fn refuse<'a, T>(word: &'a str, problem: Problem<'a>) -> Result<T, ParseError<'a>> {
    Err(ParseError { word, problem })
}

fn write_choices(f: &mut Formatter<'_>, what: &str, choices: &[impl Display]) -> fmt::Result {
    f.write_str(what)?;
    let mut separator = ": ";
    for choice in choices {
        write!(f, "{separator}{choice}")?;
        separator = ", ";
    }
    Ok(())
}

impl Display for Expected {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action => {
                write_choices(f, "an action", Keyword::ALL)?;
                write_choices(f, ", or a verb", Verb::ALL)
            }
            Self::Key => write_choices(f, "a setting", Key::ALL),
            Self::Status => write_choices(f, "an error status", Status::ALL),
            Self::Errno => write_choices(f, "an errno that a verb can return", Errno::ALL),
            Self::Event => write_choices(f, "an event that this device can raise", Event::ALL),
            Self::Opcode => write_choices(f, "an opcode", Opcode::ALL),
            Self::Direction => write_choices(f, "a direction", Direction::ALL),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// The word may be anything, so this keeps control characters out of the log.
fn write_quoted(f: &mut Formatter<'_>, word: &str) -> fmt::Result {
    f.write_char('\'')?;
    for c in word.chars().take(MAX_QUOTED) {
        f.write_char(if c.is_control() { '?' } else { c })?;
    }
    f.write_char('\'')
}

/// Offers both readings of a list such as `3,5`.
fn write_list(f: &mut Formatter<'_>, key: Key, list: &str) -> fmt::Result {
    write!(f, "could be one number or several; say {key}=")?;
    for digits in list.split(',') {
        f.write_str(digits)?;
    }
    let mut separator = ", or give a rule for each: ";
    for number in list.split(',') {
        write!(f, "{separator}{key}={number}")?;
        separator = " and ";
    }
    Ok(())
}

impl Display for ParseError<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_quoted(f, self.word)?;
        f.write_char(' ')?;
        match self.problem {
            Problem::Not(expected) => write!(f, "is not {expected}"),
            Problem::Needs(expected) => write!(f, "needs {expected}"),
            Problem::Ambiguous(ambiguity) => ambiguity.fmt(f),
            Problem::List(key) => write_list(f, key, self.word),
            Problem::NumberWithoutKey { number, errno } => {
                write!(f, "needs a key; say nth={number}")?;
                match errno {
                    Some(errno) => write!(f, " or errno={errno}"),
                    None => Ok(()),
                }
            }
            Problem::TimeWithoutKey(nanos) => {
                let time = Time(nanos);
                write!(f, "needs a key; say after={time} or for={time}")
            }
            Problem::Other(why) => f.write_str(why),
        }
    }
}
