// SPDX-License-Identifier: GPL-2.0

//! Writing a rule out.

use super::names::{Key, Keyword};
use super::values::BILLIONTHS_IN_MILLIONTH;
use super::{Action, After, Fate, Pattern, Process, Rule, Selector, Trigger};
use crate::units::{Percent, Size, Time};
use core::fmt::{self, Display, Formatter};

/// In one spelling, which parses to the same rule.
impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.host)?;
        write_name(f, self.action)?;
        write_selector(f, &self.selector)?;
        write_trigger(f, &self.trigger)?;
        write_argument(f, self.action)
    }
}

fn write_setting(f: &mut Formatter<'_>, key: Key, value: impl Display) -> fmt::Result {
    write!(f, " {key}={value}")
}

fn write_name(f: &mut Formatter<'_>, action: Action) -> fmt::Result {
    match action {
        Action::Verb(verb, _) => verb.fmt(f),
        Action::Send(_) => Keyword::Send.fmt(f),
        Action::Receive(_) => Keyword::Receive.fmt(f),
        Action::Event(event) => write!(f, "{} {event}", Keyword::Event),
        Action::LinkDown(_) => Keyword::LinkDown.fmt(f),
        Action::LinkUp => Keyword::LinkUp.fmt(f),
        Action::Packet(Fate::Drop) => Keyword::Drop.fmt(f),
        Action::Packet(Fate::Delay(_)) => Keyword::Delay.fmt(f),
        Action::Packet(Fate::Repeat) => Keyword::Repeat.fmt(f),
        Action::Packet(Fate::Corrupt) => Keyword::Corrupt.fmt(f),
    }
}

fn write_selector(f: &mut Formatter<'_>, selector: &Selector) -> fmt::Result {
    match selector.process {
        Some(Process::Pid(pid)) => write_setting(f, Key::Pid, pid)?,
        Some(Process::Named(name)) => write_setting(f, Key::Process, name)?,
        Some(Process::Kernel) => write_setting(f, Key::Process, "kernel")?,
        None => {}
    }
    if let Some(qp) = selector.qp {
        write_setting(f, Key::Qp, qp)?;
    }
    if let Some(opcode) = selector.opcode {
        write_setting(f, Key::Opcode, opcode)?;
    }
    if let Some(direction) = selector.direction {
        write_setting(f, Key::Direction, direction)?;
    }
    Ok(())
}

fn write_trigger(f: &mut Formatter<'_>, trigger: &Trigger) -> fmt::Result {
    match trigger.after {
        Some(After::Count(count)) => write_setting(f, Key::After, count)?,
        Some(After::Bytes(bytes)) => write_setting(f, Key::After, Size(bytes))?,
        Some(After::Time(nanos)) => write_setting(f, Key::After, Time(nanos))?,
        None => {}
    }
    match trigger.pattern {
        Some(Pattern::Nth(nth)) => write_setting(f, Key::Nth, nth)?,
        Some(Pattern::Every(every)) => write_setting(f, Key::Every, every)?,
        Some(Pattern::Random { millionths, seed }) => {
            let billionths = BILLIONTHS_IN_MILLIONTH.saturating_mul(millionths.into());
            write_setting(f, Key::Probability, Percent(billionths))?;
            if seed != 0 {
                write_setting(f, Key::Seed, seed)?;
            }
        }
        None => {}
    }
    if let Some(times) = trigger.times {
        write_setting(f, Key::Times, times)?;
    }
    Ok(())
}

fn write_argument(f: &mut Formatter<'_>, action: Action) -> fmt::Result {
    match action {
        Action::Verb(verb, errno) if verb.takes_errno() => write_setting(f, Key::Errno, errno),
        Action::Send(status) | Action::Receive(status) => write_setting(f, Key::Status, status),
        Action::LinkDown(Some(nanos)) | Action::Packet(Fate::Delay(nanos)) => {
            write_setting(f, Key::For, Time(nanos))
        }
        _ => Ok(()),
    }
}
