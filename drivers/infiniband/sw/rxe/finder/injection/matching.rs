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
const GSI: u32 = 1;

/// A process, as rules name it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller<'a> {
    pub(crate) pid: i32,
    pub(crate) name: &'a [u8],
}

/// Whose verb, request or packet it is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subject<'a> {
    /// A kernel consumer has none.
    pub(crate) process: Option<Caller<'a>>,
    pub(crate) qp: Option<u32>,
    pub(crate) has_srq: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub(crate) direction: Direction,
    /// What it may be part of. The two differ for the response to an atomic operation, which does
    /// not say which kind it answers.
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
    /// A verb is called, which registers `len` bytes.
    Verb {
        verb: Verb,
        len: u64,
    },
    /// A request is taken from a send queue.
    Send {
        opcode: Opcode,
        len: u32,
    },
    /// A message is about to take a receive.
    Receive,
    /// It has completed that receive.
    Received {
        len: u32,
    },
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
        let all = Event::ALL.iter().copied();
        all.filter(move |&event| self.with(event) == self)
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
                self.status = self.status.or(Some(status));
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
    /// How many occasions have counted since it began.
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

    /// When it is to fire without any traffic, if it is such a rule and has not fired yet.
    pub(crate) fn due_at(&self) -> Option<Nanos> {
        let Rule {
            trigger, selector, ..
        } = self.rule;
        let needs_traffic = self.waits_for_traffic()
            || trigger.pattern.is_some()
            || selector.opcode.is_some()
            || selector.direction.is_some();
        if !self.is_one_shot() || needs_traffic || self.fired > 0 {
            return None;
        }
        Some(self.begins_at)
    }

    /// Whether it begins only after some occasions or bytes have passed.
    fn waits_for_traffic(&self) -> bool {
        matches!(
            self.rule.trigger.after,
            Some(After::Count(_) | After::Bytes(_))
        )
    }

    fn selects(&self, subject: &Subject<'_>) -> bool {
        use Event::{QpLastWqeReached, SrqErr, SrqLimitReached};
        let selector = &self.rule.selector;
        let is_process = match (selector.process, subject.process) {
            (None, _) | (Some(Process::Kernel), None) => true,
            (Some(Process::Pid(pid)), Some(caller)) => caller.pid == pid,
            (Some(Process::Named(name)), Some(caller)) => {
                caller.name.eq_ignore_ascii_case(name.as_str().as_bytes())
            }
            _ => false,
        };
        let is_qp = match selector.qp {
            Some(wanted) => subject.qp == Some(wanted),
            None => subject.qp != Some(GSI),
        };
        let needs_srq = matches!(
            self.rule.action,
            Action::Event(SrqErr | SrqLimitReached | QpLastWqeReached)
        );
        is_process && is_qp && (subject.has_srq || !needs_srq)
    }

    fn match_packet(&self, packet: &Packet) -> Option<Match> {
        let Selector {
            opcode, direction, ..
        } = self.rule.selector;
        let has_direction = match direction {
            Some(wanted) => packet.direction == wanted,
            // A packet within the device has been seen already, on its way out.
            None => !(packet.is_loopback && packet.direction == Direction::In),
        };
        let has_opcode = opcode.is_none_or(|wanted| packet.opcodes.contains(&wanted));
        if !has_direction || !has_opcode {
            return None;
        }
        // ACKs count only for a rule that names them.
        let is_counted = match packet.opcodes {
            [Opcode::Ack, _] => opcode.is_some(),
            _ => packet.is_new,
        };
        if is_counted {
            Some(Match::Counted(packet.len.into()))
        } else {
            Some(Match::Uncounted)
        }
    }

    /// How a packet bears on a rule for an event, which counts requests and not packets.
    ///
    /// Only the peer's requests are counted here. Ours were counted whole, as they were taken.
    fn match_request_packet(&self, packet: &Packet) -> Option<Match> {
        let is_read_data = packet.opcodes[0] == Opcode::Read && !packet.starts_request;
        let direction_of_peers = if is_read_data {
            Direction::Out
        } else {
            Direction::In
        };
        if packet.direction != direction_of_peers {
            return None;
        }
        match self.match_packet(packet)? {
            // The READ is one of this device's own, whose bytes have been counted.
            Match::Counted(_) if is_read_data && packet.is_loopback => None,
            Match::Counted(len) if !packet.starts_request => Some(Match::Bytes(len)),
            found => Some(found),
        }
    }

    fn matches(&self, occasion: &Occasion) -> Option<Match> {
        let selector = &self.rule.selector;
        match (self.rule.action, *occasion) {
            (Action::Verb(wanted, _), Occasion::Verb { verb, len }) => {
                (verb == wanted).then_some(Match::Counted(len))
            }
            (Action::Send(_) | Action::Event(_), Occasion::Send { opcode, len }) => {
                let has_opcode = selector.opcode.is_none_or(|wanted| wanted == opcode);
                let is_wanted = has_opcode && selector.direction != Some(Direction::In);
                is_wanted.then_some(Match::Counted(len.into()))
            }
            (Action::Receive(_), Occasion::Receive) => Some(Match::Counted(0)),
            (Action::Receive(_), Occasion::Received { len }) => Some(Match::Bytes(len.into())),
            (Action::Packet(_) | Action::LinkDown(_), Occasion::Packet(packet)) => {
                self.match_packet(&packet)
            }
            (Action::Event(_), Occasion::Packet(packet)) => self.match_request_packet(&packet),
            (Action::Event(_), Occasion::Ready) => self.due_at().and(Some(Match::Counted(0))),
            (action, Occasion::Clock { is_open }) => {
                let needs_no_qp = match action {
                    Action::Event(event) => is_unaffiliated(event) && is_open,
                    _ => true,
                };
                let is_for_all = *selector == Selector::default();
                let is_due = self.due_at().is_some() && needs_no_qp && is_for_all;
                is_due.then_some(Match::Counted(0))
            }
            _ => None,
        }
    }

    /// Counts `occasion` if it matches, and says whether the rule fires.
    pub(crate) fn offer(&mut self, subject: &Subject<'_>, occasion: &Occasion, now: Nanos) -> bool {
        let is_early = now < self.begins_at;
        let is_traffic = !matches!(occasion, Occasion::Ready | Occasion::Clock { .. });
        if !self.selects(subject) || (is_early && !is_traffic) {
            return false;
        }
        let Some(found) = self.matches(occasion) else {
            return false;
        };
        let has_begun = match self.rule.trigger.after {
            Some(After::Count(count)) => self.matched >= count,
            Some(After::Bytes(bytes)) => self.bytes >= bytes,
            _ => !is_early,
        };
        let is_due = match found {
            Match::Bytes(len) => {
                self.bytes = self.bytes.saturating_add(len);
                false
            }
            Match::Counted(len) => {
                self.bytes = self.bytes.saturating_add(len);
                self.matched = self.matched.saturating_add(1);
                self.candidates = self.candidates.saturating_add(has_begun.into());
                has_begun && self.fits_pattern()
            }
            Match::Uncounted => has_begun && self.takes_uncounted(),
        };
        if !is_due || self.is_used_up() {
            return false;
        }
        self.fired = self.fired.saturating_add(1);
        true
    }

    /// A rule that takes every packet takes retransmissions and ACKs too.
    ///
    /// If it waits for traffic it first takes one that counts, so that it begins at a fixed place.
    fn takes_uncounted(&self) -> bool {
        let trigger = self.rule.trigger;
        let takes_all = trigger.pattern.is_none() && trigger.times.is_none() && !self.is_one_shot();
        takes_all && (self.fired > 0 || !self.waits_for_traffic())
    }

    /// Whether it has fired as often as it may.
    fn is_used_up(&self) -> bool {
        let trigger = self.rule.trigger;
        match trigger.times {
            Some(times) => self.fired >= times,
            None => self.is_one_shot() && trigger.pattern.is_none() && self.fired > 0,
        }
    }

    /// Whether the latest candidate is one that `nth=`, `every=` or `prob=` picks.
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
