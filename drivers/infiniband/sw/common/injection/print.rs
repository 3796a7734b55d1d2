// SPDX-License-Identifier: GPL-2.0

//! Writing a rule out.

use super::names::{Key, Keyword};
use super::quantity::{Kind, Quantity};
use super::{Action, After, Fate, Pattern, Process, Rule};
use core::fmt::{self, Display, Formatter};

/// In one spelling, which parses to the same rule.
impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fn setting(f: &mut Formatter<'_>, key: Key, value: Option<impl Display>) -> fmt::Result {
            value.map_or(Ok(()), |value| write!(f, " {key}={value}"))
        }
        let time = |nanos| Quantity(Kind::Time, nanos);
        write!(f, "{} ", self.host)?;
        match self.action {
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
        }?;
        match self.selector.process {
            Some(Process::Pid(pid)) => setting(f, Key::Pid, Some(pid)),
            Some(Process::Named(name)) => setting(f, Key::Process, Some(name)),
            process => setting(f, Key::Process, process.map(|_| "kernel")),
        }?;
        setting(f, Key::Qp, self.selector.qp)?;
        setting(f, Key::Opcode, self.selector.opcode)?;
        setting(f, Key::Direction, self.selector.direction)?;
        match self.trigger.after {
            Some(After::Count(count)) => setting(f, Key::After, Some(count)),
            Some(After::Bytes(bytes)) => setting(f, Key::After, Some(Quantity(Kind::Bytes, bytes))),
            Some(After::Time(nanos)) => setting(f, Key::After, Some(time(nanos))),
            None => Ok(()),
        }?;
        match self.trigger.pattern {
            Some(Pattern::Nth(nth)) => setting(f, Key::Nth, Some(nth)),
            Some(Pattern::Every(every)) => setting(f, Key::Every, Some(every)),
            Some(Pattern::Random { millionths, seed }) => {
                let (whole, mut fraction, mut width) =
                    (millionths / 10_000, millionths % 10_000, 4);
                while fraction > 0 && fraction % 10 == 0 {
                    (fraction, width) = (fraction / 10, usize::saturating_sub(width, 1));
                }
                match fraction {
                    0 => write!(f, " prob={whole}%"),
                    _ => write!(f, " prob={whole}.{fraction:0width$}%"),
                }?;
                setting(f, Key::Seed, Some(seed).filter(|&seed| seed != 0))
            }
            None => Ok(()),
        }?;
        setting(f, Key::Times, self.trigger.times)?;
        match self.action {
            Action::Verb(_, errno) => setting(f, Key::Errno, Some(errno)),
            Action::Send(status) | Action::Receive(status) => setting(f, Key::Status, Some(status)),
            Action::LinkDown(nanos) => setting(f, Key::For, nanos.map(time)),
            Action::Packet(Fate::Delay(nanos)) => setting(f, Key::For, Some(time(nanos))),
            _ => Ok(()),
        }
    }
}
