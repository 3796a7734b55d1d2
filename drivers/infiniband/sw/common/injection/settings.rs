// SPDX-License-Identifier: GPL-2.0

//! The `KEY=VALUE` settings of a rule: which action takes which, and where they go.

use super::error::{refuse, Expected, ParseError, Problem, COUNT, TIME};
use super::names::{ActionName, Direction, Errno, Key, Keyword, Opcode, Status, Verb};
use super::values::{self, BadValue};
use super::{Pattern, Selector, Trigger};

impl Key {
    /// What its value must be.
    pub(super) fn expected(self) -> Expected {
        use Expected::Text;
        match self {
            Self::Status => Expected::Status,
            Self::Errno => Expected::Errno,
            Self::Opcode => Expected::Opcode,
            Self::Direction => Expected::Direction,
            Self::For => TIME,
            Self::Nth | Self::Every | Self::Times => COUNT,
            Self::Process => Text("a program's name, a pid, or kernel"),
            Self::Pid => Text("a process id, such as 1234"),
            Self::Qp => Text("a QP number from 1 to 0xffffff"),
            Self::After => Text("a count, a size or a time up to 24h, such as 100, 1M or 10ms"),
            Self::Probability => Text("a probability from 0.0001% to 100%, such as 1%"),
            Self::Seed => Text("a whole number, such as 42"),
        }
    }

    /// Why the key makes no sense for `action`, if it does not.
    pub(super) fn misfit(self, action: ActionName) -> Option<&'static str> {
        use ActionName::{Keyword as Word, Verb as Call};
        use Keyword::{Delay, LinkDown, LinkUp, Receive, Send};
        use Verb::{AttachMcast, CreateAh, ModifyAh, ModifyQp};
        match (self, action) {
            (Self::Status, Word(Send | Receive)) => None,
            (Self::Status, _) => Some("is only for send and recv"),

            (Self::Errno, Call(verb)) if verb.takes_errno() => None,
            (Self::Errno, Call(_)) => {
                Some("is not for connect and disconnect, which end in events")
            }
            (Self::Errno, _) => Some("is only for a verb, such as reg_mr"),

            (Self::For, Word(LinkDown | Delay)) => None,
            (Self::For, _) => Some("is only for link-down and delay"),

            (Self::After, _) => None,
            (_, Word(LinkUp)) => Some("is not for link-up, which takes only after= with a time"),

            (Self::Opcode, Call(_) | Word(Receive)) => {
                Some("is only for send, events, link-down and packets")
            }
            (Self::Direction, Call(_) | Word(Send | Receive)) => {
                Some("is only for events, link-down and packets")
            }

            (Self::Qp, Call(ModifyQp | AttachMcast | CreateAh | ModifyAh)) => None,
            (Self::Qp, Call(_)) => Some("is not for this verb, which names no QP; try process="),

            _ => None,
        }
    }
}

/// What a rule has said so far.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) selector: Selector,
    pub(super) status: Option<Status>,
    pub(super) errno: Option<Errno>,
    /// The value of `for=`, in nanoseconds.
    pub(super) time: Option<u64>,
    trigger: Trigger,
    /// It is kept apart from the trigger, because it may come before `prob=`.
    seed: Option<u64>,
}

impl Settings {
    /// Takes `text` as the value of `key`, which the rule spells `word`.
    pub(super) fn set<'a>(
        &mut self,
        key: Key,
        word: &'a str,
        text: &'a str,
    ) -> Result<(), ParseError<'a>> {
        let was_given = self.has(key);
        match self.store(key, text) {
            Ok(()) => {}
            Err(BadValue::Invalid) => return refuse(text, Problem::Not(key.expected())),
            Err(BadValue::List) => return refuse(text, Problem::List(key)),
            Err(BadValue::Ambiguous(how)) => return refuse(text, Problem::Ambiguous(how)),
        }
        if !was_given {
            return Ok(());
        }
        let why = match key {
            Key::Nth | Key::Every | Key::Probability => {
                "is one too many: give one of nth=, every= and prob="
            }
            _ => "says again what is already given",
        };
        refuse(word, Problem::Other(why))
    }

    /// Whether `key` has been given, or another that excludes it.
    fn has(&self, key: Key) -> bool {
        match key {
            Key::Process | Key::Pid => self.selector.process.is_some(),
            Key::Qp => self.selector.qp.is_some(),
            Key::Opcode => self.selector.opcode.is_some(),
            Key::Direction => self.selector.direction.is_some(),
            Key::After => self.trigger.after.is_some(),
            Key::Nth | Key::Every | Key::Probability => self.trigger.pattern.is_some(),
            Key::Times => self.trigger.times.is_some(),
            Key::Seed => self.seed.is_some(),
            Key::Status => self.status.is_some(),
            Key::Errno => self.errno.is_some(),
            Key::For => self.time.is_some(),
        }
    }

    fn store<'a>(&mut self, key: Key, text: &'a str) -> Result<(), BadValue<'a>> {
        use BadValue::Invalid;
        let selector = &mut self.selector;
        let trigger = &mut self.trigger;
        match key {
            Key::Process => selector.process = Some(values::process(text)?),
            Key::Pid => selector.process = Some(values::pid(text)?),
            Key::Qp => selector.qp = Some(values::qp(text)?),
            Key::Opcode => selector.opcode = Some(Opcode::find(text).ok_or(Invalid)?),
            Key::Direction => selector.direction = Some(Direction::find(text).ok_or(Invalid)?),
            Key::After => trigger.after = Some(values::after(text)?),
            Key::Nth => trigger.pattern = Some(Pattern::Nth(values::count(text)?)),
            Key::Every => trigger.pattern = Some(Pattern::Every(values::count(text)?)),
            Key::Probability => {
                trigger.pattern = Some(Pattern::Random {
                    millionths: values::probability(text)?,
                    seed: 0,
                });
            }
            Key::Times => trigger.times = Some(values::count(text)?),
            Key::Seed => self.seed = Some(values::integer(text)?),
            Key::Status => self.status = Some(Status::find(text).ok_or(Invalid)?),
            Key::Errno => self.errno = Some(values::errno(text)?),
            Key::For => self.time = Some(values::time(text)?),
        }
        Ok(())
    }

    /// When the rule is to fire. Fails if a seed is given for a rule that does not fire at random.
    pub(super) fn trigger(&self) -> Result<Trigger, ParseError<'static>> {
        let mut trigger = self.trigger;
        if let Some(given) = self.seed {
            let Some(Pattern::Random { seed, .. }) = &mut trigger.pattern else {
                return refuse("seed", Problem::Other("is only for use with prob="));
            };
            *seed = given;
        }
        Ok(trigger)
    }
}
