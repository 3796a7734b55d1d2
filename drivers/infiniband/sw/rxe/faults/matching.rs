// SPDX-License-Identifier: GPL-2.0

//! Which rules match what happens on a device, and when they fire.
//!
//! A rule counts only what does not depend on timing, so that it fires at the same place in every
//! run of a program.

use roce::Nanos;
use rxe_common::injection::{
    Action, After, Direction, Errno, Event, Fate, Opcode, Pattern, Process,
};
use rxe_common::injection::{Rule, Selector, Status, Verb, CERTAIN};
use rxe_common::random::split_mix;

/// The QP of the connection manager and the other management agents.
pub(crate) const GSI: u32 = 1;

/// Whose verb, request or packet it is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subject<'a> {
    /// A pid and a name. A kernel consumer has none.
    pub(crate) process: Option<(i32, &'a [u8])>,
    pub(crate) qp: Option<u32>,
    pub(crate) has_srq: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub(crate) direction: Direction,
    /// An atomic operation's response does not say which it answers.
    pub(crate) opcodes: [Opcode; 2],
    /// The length of its payload.
    pub(crate) len: u32,
    /// It is no retransmission or probe.
    pub(crate) is_new: bool,
    pub(crate) starts_request: bool,
    /// It is between two QPs of this device, and so is seen twice.
    pub(crate) is_loopback: bool,
}

/// Something that a rule may match. Lengths are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Occasion {
    Verb(Verb, u64),
    /// A request is taken from a send queue.
    Send(Opcode, u32),
    /// A message is about to take a receive.
    Receive,
    /// It has completed that receive.
    Received(u32),
    Packet(Packet),
    /// A QP is in RTS.
    Ready,
    /// A rule has been given, or its time has come.
    Clock {
        /// A process has the device open, and so can hear of an event.
        is_open: bool,
    },
}

/// A set of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Events(u32);

impl Events {
    pub(crate) fn with(self, event: Event) -> Self {
        Self(self.0 | (1 << event as u32))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Event> {
        (Event::ALL.iter().copied()).filter(move |&event| self.with(event) == self)
    }
}

/// What the rules that fire on one occasion call for. Where they differ, the oldest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Effect {
    pub(crate) errno: Option<Errno>,
    pub(crate) status: Option<Status>,
    pub(crate) fate: Option<Fate>,
    pub(crate) events: Events,
}

impl Effect {
    pub(crate) fn add(&mut self, action: Action) {
        match action {
            Action::Verb(_, errno) => self.errno = self.errno.or(Some(errno)),
            Action::Send(status) | Action::Receive(status) => {
                self.status = self.status.or(Some(status))
            }
            Action::Event(event) => self.events = self.events.with(event),
            Action::Packet(fate) => self.fate = self.fate.or(Some(fate)),
            Action::LinkDown(_) => self.fate = Some(Fate::Drop),
            Action::LinkUp => {}
        }
    }
}

/// How an occasion bears on a rule.
#[derive(Clone, Copy, PartialEq)]
enum Match {
    /// It counts, and has so many bytes.
    Counted(u64),
    /// Only its bytes count.
    Bytes(u64),
    /// A retransmission or an ACK, of which the number varies from run to run.
    Uncounted,
}

/// Whether `event` is about the port or the device, and not about an object.
pub(crate) fn is_unaffiliated(event: Event) -> bool {
    event as u32 >= Event::PortErr as u32
}

/// A rule, and how far it has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ActiveRule {
    pub(crate) rule: Rule,
    pub(crate) matched: u64,
    pub(crate) fired: u64,
    begins_at: Nanos,
    bytes: u64,
    /// The matches since it began.
    candidates: u64,
}

impl ActiveRule {
    pub(crate) fn new(rule: Rule, now: Nanos) -> Self {
        let begins_at = match rule.trigger.after {
            Some(After::Time(nanos)) => now.saturating_add(nanos),
            _ => 0,
        };
        Self {
            rule,
            matched: 0,
            fired: 0,
            begins_at,
            bytes: 0,
            candidates: 0,
        }
    }

    /// Whether it changes something that lasts, and so by default fires once.
    fn is_one_shot(&self) -> bool {
        use Action::{Event, LinkDown, LinkUp};
        matches!(self.rule.action, Event(_) | LinkDown(_) | LinkUp)
    }

    /// The time from which it would fire without any traffic, if it is such a rule and has not.
    pub(crate) fn due_at(&self) -> Option<Nanos> {
        let (trigger, selector) = (self.rule.trigger, self.rule.selector);
        let counts = matches!(trigger.after, Some(After::Count(_) | After::Bytes(_)))
            || trigger.pattern.is_some()
            || selector.opcode.is_some()
            || selector.direction.is_some();
        (self.is_one_shot() && !counts && self.fired == 0).then_some(self.begins_at)
    }

    fn selects(&self, subject: &Subject<'_>) -> bool {
        use Event::{QpLastWqeReached, SrqErr, SrqLimitReached};
        let (selector, action) = (&self.rule.selector, self.rule.action);
        let is_process = selector.process.is_none_or(|process| match process {
            Process::Pid(pid) => subject.process.is_some_and(|it| it.0 == pid),
            Process::Named(name) => (subject.process)
                .is_some_and(|it| it.1.eq_ignore_ascii_case(name.as_str().as_bytes())),
            Process::Kernel => subject.process.is_none(),
        });
        let is_qp = (selector.qp).map_or(subject.qp != Some(GSI), |qp| subject.qp == Some(qp));
        let needs_srq = matches!(
            action,
            Action::Event(SrqErr | SrqLimitReached | QpLastWqeReached)
        );
        is_process && is_qp && (subject.has_srq || !needs_srq)
    }

    fn match_packet(&self, packet: &Packet) -> Option<Match> {
        let (opcode, direction) = (self.rule.selector.opcode, self.rule.selector.direction);
        let is_second_sight = packet.is_loopback && packet.direction == Direction::In;
        if !direction.map_or(!is_second_sight, |wanted| wanted == packet.direction)
            || opcode.is_some_and(|wanted| !packet.opcodes.contains(&wanted))
        {
            return None;
        }
        let counts = match packet.opcodes {
            [Opcode::Ack, _] => opcode.is_some(),
            _ => packet.is_new,
        };
        Some(match counts {
            true => Match::Counted(packet.len.into()),
            false => Match::Uncounted,
        })
    }

    fn matches(&self, occasion: &Occasion) -> Option<Match> {
        let selector = &self.rule.selector;
        match (self.rule.action, *occasion) {
            (Action::Verb(wanted, _), Occasion::Verb(verb, len)) => {
                (verb == wanted).then_some(Match::Counted(len))
            }
            (Action::Send(_) | Action::Event(_), Occasion::Send(opcode, len)) => {
                let is_wanted = selector.opcode.is_none_or(|wanted| wanted == opcode);
                (is_wanted && selector.direction != Some(Direction::In))
                    .then_some(Match::Counted(len.into()))
            }
            (Action::Receive(_), Occasion::Receive) => Some(Match::Counted(0)),
            (Action::Receive(_), Occasion::Received(len)) => Some(Match::Bytes(len.into())),
            (Action::Packet(_) | Action::LinkDown(_), Occasion::Packet(packet)) => {
                self.match_packet(&packet)
            }
            // The peer's requests. Ours have been counted whole, as they were taken.
            (Action::Event(_), Occasion::Packet(packet)) => {
                let is_data_of_read = packet.opcodes[0] == Opcode::Read && !packet.starts_request;
                let is_peers = (packet.direction == Direction::In) != is_data_of_read;
                match self.match_packet(&packet).filter(|_| is_peers)? {
                    Match::Counted(len) if !packet.starts_request => {
                        (!(packet.is_loopback && is_data_of_read)).then_some(Match::Bytes(len))
                    }
                    found => Some(found),
                }
            }
            (Action::Event(_), Occasion::Ready) => self.due_at().map(|_| Match::Counted(0)),
            (action, Occasion::Clock { is_open }) => {
                let needs_no_qp = match action {
                    Action::Event(event) => is_unaffiliated(event) && is_open,
                    _ => true,
                };
                let is_for_all = *selector == Selector::default();
                (self.due_at().filter(|_| needs_no_qp && is_for_all)).map(|_| Match::Counted(0))
            }
            _ => None,
        }
    }

    /// Counts `occasion` if it matches, and says whether the rule fires.
    pub(crate) fn offer(&mut self, subject: &Subject<'_>, occasion: &Occasion, now: Nanos) -> bool {
        let is_early = now < self.begins_at;
        let is_traffic = !matches!(occasion, Occasion::Ready | Occasion::Clock { .. });
        let Some(found) =
            (self.matches(occasion)).filter(|_| self.selects(subject) && (is_traffic || !is_early))
        else {
            return false;
        };
        let trigger = self.rule.trigger;
        let has_begun = match trigger.after {
            Some(After::Count(count)) => self.matched >= count,
            Some(After::Bytes(bytes)) => self.bytes >= bytes,
            _ => !is_early,
        };
        if let Match::Counted(len) | Match::Bytes(len) = found {
            self.bytes = self.bytes.saturating_add(len);
        }
        let is_due = match found {
            Match::Bytes(_) => false,
            // A rule that takes every packet takes these too, once it has taken one that counts.
            Match::Uncounted => {
                let takes_all = trigger.pattern.is_none() && trigger.times.is_none();
                let waits = matches!(trigger.after, Some(After::Count(_) | After::Bytes(_)));
                takes_all && !self.is_one_shot() && has_begun && (self.fired > 0 || !waits)
            }
            Match::Counted(_) => {
                self.matched = self.matched.saturating_add(1);
                self.candidates = self.candidates.saturating_add(has_begun.into());
                has_begun && self.fits_pattern()
            }
        };
        let once = (self.is_one_shot() && trigger.pattern.is_none()).then_some(1);
        let fires = is_due && (trigger.times.or(once)).is_none_or(|most| self.fired < most);
        self.fired = self.fired.saturating_add(fires.into());
        fires
    }

    fn fits_pattern(&self) -> bool {
        match self.rule.trigger.pattern {
            None => true,
            Some(Pattern::Nth(nth)) => self.candidates == nth,
            Some(Pattern::Every(every)) => self.candidates.checked_rem(every) == Some(0),
            Some(Pattern::Random { millionths, seed }) => {
                split_mix(seed, self.candidates).checked_rem(CERTAIN.into())
                    < Some(millionths.into())
            }
        }
    }
}
