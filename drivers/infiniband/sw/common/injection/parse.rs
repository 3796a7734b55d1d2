// SPDX-License-Identifier: GPL-2.0

//! Reading a rule.

use super::error::{refuse, Expected, ParseError, Problem, COUNT, TIME};
use super::names::{is_same, strip, Direction, Errno, Event, Key, Keyword, Opcode, Status, Verb};
use super::quantity::{after, integer, is_separator, probability, split_number, time, unit};
use super::{Action, After, Fate, Name, Pattern, Process, Rule, Selector, Trigger};

impl Key {
    fn expected(self) -> Expected {
        Expected::Text(match self {
            Self::Status => return Expected::Status,
            Self::Errno => return Expected::Errno,
            Self::Opcode => return Expected::Opcode,
            Self::Direction => return Expected::Direction,
            Self::For => return TIME,
            Self::Nth | Self::Every | Self::Times => return COUNT,
            Self::Process => "a program's name, a pid, or kernel",
            Self::Pid => "a process id, such as 1234",
            Self::Qp => "a QP number from 1 to 0xffffff",
            Self::After => "a count, a size or a time up to 24h, such as 100, 1M or 10ms",
            Self::Probability => "a probability from 0.0001% to 100%, such as 1% or 0.01",
            Self::Seed => "a whole number, such as 42",
        })
    }

    /// Why it makes no sense for a rule that has `action` or else `verb`, if it does not.
    fn misfit(self, action: Option<Keyword>, verb: Option<Verb>) -> Option<&'static str> {
        use {Keyword as K, Verb as V};
        let (fits, why) = match self {
            Self::Status => (
                matches!(action, Some(K::Send | K::Receive)),
                "is only for send and recv",
            ),
            Self::Errno => (verb.is_some(), "is only for a verb, such as reg_mr"),
            Self::For => (
                matches!(action, Some(K::LinkDown | K::Delay)),
                "is only for link-down and delay",
            ),
            _ if action == Some(K::LinkUp) => (
                self == Self::After,
                "is not for link-up, which takes only after= with a time",
            ),
            Self::Opcode => (
                !matches!(action, None | Some(K::Receive)),
                "is only for send, events, link-down and packets",
            ),
            Self::Direction => (
                !matches!(action, None | Some(K::Send | K::Receive)),
                "is only for events, link-down and packets",
            ),
            Self::Qp => (
                matches!(
                    verb,
                    None | Some(V::ModifyQp | V::AttachMcast | V::CreateAh | V::ModifyAh)
                ),
                "is not for this verb, which names no QP; try process=",
            ),
            _ => return None,
        };
        (!fits).then_some(why)
    }
}

/// The words of a line, among which `=` and `,` count as spaces.
#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start_matches(is_separator);
        let word;
        (word, self.0) = text.split_at_checked(text.find(is_separator).unwrap_or(text.len()))?;
        Some(word).filter(|word| !word.is_empty())
    }

    /// The next word, with the one after it if that is a number's unit.
    fn value(&mut self) -> Option<&'a str> {
        let start = self.0.trim_start_matches(is_separator);
        let (word, mut ahead) = (self.next()?, *self);
        if split_number(word).1.is_empty() && ahead.next().and_then(unit).is_some() {
            *self = ahead;
        }
        start.strip_suffix(self.0)
    }
}

fn pid(text: &str) -> Option<Process> {
    let pid = text.parse().ok().filter(|&pid| pid > 0);
    pid.map(Process::Pid)
}

/// The kernel knows a program by the first 15 bytes of its file's name.
fn process(text: &str) -> Option<Process> {
    let name = text.rsplit('/').next()?;
    match name.get(..name.len().min(15))? {
        name if name.bytes().all(|byte| byte.is_ascii_digit()) => pid(text),
        name if is_same(name, "kernel") => Some(Process::Kernel),
        name => Name::new(name).map(Process::Named),
    }
}

fn errno(text: &str) -> Option<Errno> {
    let number = integer(strip(text, "-"));
    let has_number = |errno: &Errno| Some(*errno as u64) == number;
    Errno::find(text).or(Errno::ALL.iter().copied().find(has_number))
}

/// What a rule has said so far.
#[derive(Default)]
struct Settings {
    selector: Selector,
    trigger: Trigger,
    seed: Option<u64>,
    status: Option<Status>,
    errno: Option<Errno>,
    time: Option<u64>,
}

impl Settings {
    fn set<'a>(&mut self, key: Key, word: &'a str, text: &'a str) -> Result<(), ParseError<'a>> {
        /// Says whether the place was free.
        fn put<T>(place: &mut Option<T>, value: Option<T>) -> Option<bool> {
            Some(place.replace(value?).is_none())
        }
        let (selector, trigger) = (&mut self.selector, &mut self.trigger);
        let count = integer(text).filter(|&count| count > 0);
        let qp = count.filter(|&qp| qp < 1 << 24).map(|qp| qp as u32);
        let random = |millionths| Pattern::Random {
            millionths,
            seed: 0,
        };
        let was_free = match key {
            Key::Process => put(&mut selector.process, process(text)),
            Key::Pid => put(&mut selector.process, pid(text)),
            Key::Qp => put(&mut selector.qp, qp),
            Key::Opcode => put(&mut selector.opcode, Opcode::find(text)),
            Key::Direction => put(&mut selector.direction, Direction::find(text)),
            Key::After => put(&mut trigger.after, after(text)),
            Key::Nth => put(&mut trigger.pattern, count.map(Pattern::Nth)),
            Key::Every => put(&mut trigger.pattern, count.map(Pattern::Every)),
            Key::Probability => put(&mut trigger.pattern, probability(text).map(random)),
            Key::Times => put(&mut trigger.times, count),
            Key::Seed => put(&mut self.seed, integer(text)),
            Key::Status => put(&mut self.status, Status::find(text)),
            Key::Errno => put(&mut self.errno, errno(text)),
            Key::For => put(&mut self.time, time(text)),
        };
        match (was_free, key) {
            (Some(true), _) => Ok(()),
            (None, _) => refuse(text, Problem::Not(key.expected())),
            (_, Key::Nth | Key::Every | Key::Probability) => refuse(
                word,
                Problem::Other("is one too many: give one of nth=, every= and prob="),
            ),
            _ => refuse(word, Problem::Other("says again what is already given")),
        }
    }
}

impl Rule {
    /// Reads one rule.
    pub fn parse(line: &str) -> Result<Self, ParseError<'_>> {
        let mut words = Words(line);
        let first = words.next().unwrap_or_default();
        let Some(host) = Name::new(first).filter(|_| !first.is_empty()) else {
            let host = Expected::Text("the name of a host or device, with which a rule begins");
            return refuse(first, Problem::Not(host));
        };
        let (name, mut ahead) = (words.next(), words);
        let verb = name.and_then(Verb::find);
        let keyword = match (name, ahead.next()) {
            (Some(link), Some(state)) if is_same(link, "link") => {
                words = ahead;
                let states = [("down", Keyword::LinkDown), ("up", Keyword::LinkUp)];
                (states.into_iter()).find_map(|(name, to)| is_same(state, name).then_some(to))
            }
            _ => name.and_then(Keyword::find),
        };
        let name = match name {
            Some(name) if keyword.is_some() || verb.is_some() => name,
            _ if Keyword::find(first).is_some() || Verb::find(first).is_some() => {
                return refuse(first, Problem::Other("must have a host before it"))
            }
            Some(name) => return refuse(name, Problem::Not(Expected::Action)),
            None => return refuse(first, Problem::Needs(Expected::Action)),
        };

        // An action's own argument needs no key.
        let argument = [Key::Status, Key::Errno, Key::For]
            .into_iter()
            .find(|key| key.misfit(keyword, verb).is_none());
        let (mut given, mut event) = (Settings::default(), None);
        while let Some(word) = words.value() {
            let is_key = words.0.trim_start().starts_with('=');
            match (Key::find(word), argument) {
                (Some(key), _) => match (key.misfit(keyword, verb), words.value()) {
                    (Some(why), _) => return refuse(word, Problem::Other(why)),
                    (None, None) => return refuse(word, Problem::Needs(key.expected())),
                    (None, Some(value)) => given.set(key, word, value)?,
                },
                (None, Some(key)) if !is_key => given.set(key, word, word)?,
                (None, _) if !is_key && keyword == Some(Keyword::Event) && event.is_none() => {
                    let problem = Problem::Not(Expected::Event);
                    event = Some(Event::find(word).ok_or(ParseError { word, problem })?);
                }
                (None, _) => return refuse(word, Problem::Not(Expected::Key)),
            }
        }

        let errno = given.errno.unwrap_or(Errno::NoMem);
        let action = match keyword {
            None => (verb.map(|verb| Action::Verb(verb, errno))).ok_or(Expected::Action),
            Some(Keyword::Send) => given.status.map(Action::Send).ok_or(Expected::Status),
            Some(Keyword::Receive) => given.status.map(Action::Receive).ok_or(Expected::Status),
            Some(Keyword::Event) => event.map(Action::Event).ok_or(Expected::Event),
            Some(Keyword::LinkDown) => Ok(Action::LinkDown(given.time)),
            Some(Keyword::LinkUp) => Ok(Action::LinkUp),
            Some(Keyword::Drop) => Ok(Action::Packet(Fate::Drop)),
            Some(Keyword::Delay) => (given.time.map(Fate::Delay).map(Action::Packet)).ok_or(TIME),
            Some(Keyword::Repeat) => Ok(Action::Packet(Fate::Repeat)),
            Some(Keyword::Corrupt) => Ok(Action::Packet(Fate::Corrupt)),
        };
        let action = action.or_else(|expected| refuse(name, Problem::Needs(expected)))?;
        match (&mut given.trigger.pattern, given.seed) {
            (Some(Pattern::Random { seed, .. }), Some(given)) => *seed = given,
            (_, Some(_)) => return refuse("seed", Problem::Other("is only for use with prob=")),
            _ => {}
        }
        let (selector, trigger) = (given.selector, given.trigger);
        let rule = Self {
            host,
            action,
            selector,
            trigger,
        };
        (rule.contradiction()).map_or(Ok(rule), |(word, why)| refuse(word, Problem::Other(why)))
    }

    /// The key that keeps the rule from ever firing, and why.
    fn contradiction(&self) -> Option<(&'static str, &'static str)> {
        use Opcode::{Ack, BindMw, LocalInv, RegMr};
        match (self.action, self.trigger.after, self.selector.opcode) {
            (Action::Verb(verb, _), Some(After::Bytes(_)), _) if verb != Verb::RegMr => {
                Some(("after", "must be a count or a time: this verb has no bytes"))
            }
            (Action::LinkUp, Some(After::Bytes(_) | After::Count(_)), _) => Some((
                "after",
                "must be a time: nothing crosses a link that is down",
            )),
            (Action::Send(_) | Action::Event(_), _, Some(Ack)) => {
                Some(("opcode", "must be that of a work request, which ACK is not"))
            }
            (Action::Packet(_) | Action::LinkDown(_), _, Some(LocalInv | BindMw | RegMr)) => {
                Some(("opcode", "must be one that sends packets, such as SEND"))
            }
            _ => None,
        }
    }
}
