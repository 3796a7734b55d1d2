// SPDX-License-Identifier: GPL-2.0

//! Reading a rule.

use super::error::{refuse, Expected, ParseError, Problem, HOST, TIME};
use super::names::{is_same, ActionName, Event, Key, Keyword, Opcode, Verb};
use super::settings::Settings;
use super::values;
use super::words::Words;
use super::{Action, After, Fate, Rule};
use crate::name::Name;
use crate::units;

impl Rule {
    /// Reads one rule.
    pub fn parse(line: &str) -> Result<Self, ParseError<'_>> {
        let mut words = Words::new(line);
        let Some(first) = words.next() else {
            return refuse("", Problem::Not(HOST));
        };
        let Some(host) = Name::new(first) else {
            return refuse(first, Problem::Not(HOST));
        };
        let mut draft = Draft::begin(first, &mut words)?;
        draft.read_rest(&mut words)?;
        let rule = Self {
            host,
            action: draft.action()?,
            selector: draft.settings.selector,
            trigger: draft.settings.trigger()?,
        };
        rule.check_can_fire()?;
        Ok(rule)
    }

    fn check_can_fire(&self) -> Result<(), ParseError<'static>> {
        use Opcode::{Ack, BindMw, LocalInv, RegMr};
        match (self.action, self.trigger.after) {
            (Action::Verb(verb, _), Some(After::Bytes(_))) if verb != Verb::RegMr => {
                let why = "must be a count or a time: this verb has no bytes";
                return refuse("after", Problem::Other(why));
            }
            (Action::LinkUp, Some(After::Bytes(_) | After::Count(_))) => {
                let why = "must be a time: nothing crosses a link that is down";
                return refuse("after", Problem::Other(why));
            }
            _ => {}
        }
        match (self.action, self.selector.opcode) {
            (Action::Send(_) | Action::Event(_), Some(Ack)) => {
                let why = "must be that of a work request, which ACK is not";
                refuse("opcode", Problem::Other(why))
            }
            (Action::Packet(_) | Action::LinkDown(_), Some(LocalInv | BindMw | RegMr)) => {
                let why = "must be one that sends packets, such as SEND";
                refuse("opcode", Problem::Other(why))
            }
            _ => Ok(()),
        }
    }
}

/// What has been read of a rule after its host.
struct Draft<'a> {
    name: ActionName,
    /// The action's name as it was typed.
    word: &'a str,
    event: Option<Event>,
    settings: Settings,
}

impl<'a> Draft<'a> {
    /// Reads the name of the action, which follows the word `host`.
    fn begin(host: &'a str, words: &mut Words<'a>) -> Result<Self, ParseError<'a>> {
        let word = words.next().unwrap_or_default();
        if let Some(name) = action_name(word, words) {
            return Ok(Self {
                name,
                word,
                event: None,
                settings: Settings::default(),
            });
        }
        if ActionName::find(host).is_some() {
            refuse(host, Problem::Other("must have a host before it"))
        } else if word.is_empty() {
            refuse(host, Problem::Needs(Expected::Action))
        } else {
            refuse(word, Problem::Not(Expected::Action))
        }
    }

    /// Reads the settings and the action's argument, which come in any order.
    fn read_rest(&mut self, words: &mut Words<'a>) -> Result<(), ParseError<'a>> {
        while let Some(word) = words.next_with_unit() {
            if let Some(key) = Key::find(word) {
                if let Some(why) = key.misfit(self.name) {
                    return refuse(word, Problem::Other(why));
                }
                let Some(value) = words.next_with_unit() else {
                    return refuse(word, Problem::Needs(key.expected()));
                };
                self.settings.set(key, word, value)?;
            } else if words.is_at_equals_sign() {
                return refuse(word, Problem::Not(Expected::Key));
            } else {
                self.set_argument(word)?;
            }
        }
        Ok(())
    }

    /// Takes a word that has no key, unless it would fit more than one.
    fn set_argument(&mut self, word: &'a str) -> Result<(), ParseError<'a>> {
        let keyword = match self.name {
            ActionName::Keyword(keyword) => keyword,
            ActionName::Verb(verb) if !verb.takes_errno() => {
                return refuse(word, Problem::Not(Expected::Key));
            }
            ActionName::Verb(_) => {
                if let Some(number) = units::integer(word) {
                    let errno = values::errno(word).ok();
                    return refuse(word, Problem::NumberWithoutKey { number, errno });
                }
                return self.settings.set(Key::Errno, word, word);
            }
        };
        match keyword {
            Keyword::Send | Keyword::Receive => self.settings.set(Key::Status, word, word),
            Keyword::Delay => self.settings.set(Key::For, word, word),
            Keyword::Event if self.event.is_none() => {
                let Some(event) = Event::find(word) else {
                    return refuse(word, Problem::Not(Expected::Event));
                };
                self.event = Some(event);
                Ok(())
            }
            Keyword::LinkDown => match values::time(word) {
                Ok(nanos) => refuse(word, Problem::TimeWithoutKey(nanos)),
                Err(_) => refuse(word, Problem::Not(Expected::Key)),
            },
            _ => refuse(word, Problem::Not(Expected::Key)),
        }
    }

    /// The action with its argument, unless it lacks one that it needs.
    fn action(&self) -> Result<Action, ParseError<'a>> {
        let settings = &self.settings;
        let keyword = match self.name {
            ActionName::Keyword(keyword) => keyword,
            ActionName::Verb(verb) => {
                return Ok(Action::Verb(
                    verb,
                    settings.errno.unwrap_or(verb.usual_errno()),
                ));
            }
        };
        let needs = |expected| ParseError {
            word: self.word,
            problem: Problem::Needs(expected),
        };
        Ok(match keyword {
            Keyword::Send => Action::Send(settings.status.ok_or(needs(Expected::Status))?),
            Keyword::Receive => Action::Receive(settings.status.ok_or(needs(Expected::Status))?),
            Keyword::Event => Action::Event(self.event.ok_or(needs(Expected::Event))?),
            Keyword::LinkDown => Action::LinkDown(settings.time),
            Keyword::LinkUp => Action::LinkUp,
            Keyword::Drop => Action::Packet(Fate::Drop),
            Keyword::Delay => Action::Packet(Fate::Delay(settings.time.ok_or(needs(TIME))?)),
            Keyword::Repeat => Action::Packet(Fate::Repeat),
            Keyword::Corrupt => Action::Packet(Fate::Corrupt),
        })
    }
}

/// The action that `word` names. `link down` and `link up` take one more of `words`.
fn action_name(word: &str, words: &mut Words<'_>) -> Option<ActionName> {
    if !is_same(word, "link") {
        return ActionName::find(word);
    }
    match words.next()? {
        state if is_same(state, "down") => Some(ActionName::Keyword(Keyword::LinkDown)),
        state if is_same(state, "up") => Some(ActionName::Keyword(Keyword::LinkUp)),
        _ => None,
    }
}
