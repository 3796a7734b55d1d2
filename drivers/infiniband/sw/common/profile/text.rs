// SPDX-License-Identifier: GPL-2.0

//! A profile as a line of `KEY=VALUE` words.

use super::{Flag, Number, Profile, FLAGS, MAX_NAME, NUMBERS};
use crate::name::Name;
use crate::units;
use core::fmt::{self, Display, Formatter};

const NAME_KEY: &str = "name";

/// Why a profile is refused.
pub enum Error<'a> {
    /// The word is not `KEY=VALUE` with a known key.
    UnknownKey(&'a str),
    /// The name is missing, too long or not plain.
    BadName,
    /// The value is no number, or is out of range.
    BadNumber(&'static Number, &'a str),
    /// The value of the flag with this key is neither true nor false.
    BadFlag(&'static str, &'a str),
}

impl Profile {
    /// Reads a line. A key that it leaves out has the value of its leader, or else Ferroce's own.
    pub fn parse(line: &str) -> Result<Self, Error<'_>> {
        let mut profile = Self::OWN;
        for word in line.split_whitespace() {
            let (key, value) = word.split_once('=').ok_or(Error::UnknownKey(word))?;
            profile.set(key, value)?;
        }
        if !profile.is_adapter() {
            return Err(Error::BadName);
        }
        for number in NUMBERS {
            if let Some(leader) = number.leader.filter(|_| !has_key(line, number.name)) {
                let value = leader(&profile);
                (number.set)(&mut profile, value);
            }
        }
        Ok(profile)
    }

    fn set<'a>(&mut self, key: &'a str, value: &'a str) -> Result<(), Error<'a>> {
        let is_key = |name: &str| name.eq_ignore_ascii_case(key);
        if is_key(NAME_KEY) {
            self.name = Name::new(value).ok_or(Error::BadName)?;
        } else if let Some(number) = NUMBERS.iter().find(|number| is_key(number.name)) {
            (number.set)(self, number.parse(value)?);
        } else if let Some(flag) = FLAGS.iter().find(|flag| is_key(flag.name)) {
            (flag.set)(self, flag.parse(value)?);
        } else {
            return Err(Error::UnknownKey(key));
        }
        Ok(())
    }
}

fn has_key(line: &str, name: &str) -> bool {
    let mut settings = line
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    settings.any(|(key, _)| key.eq_ignore_ascii_case(name))
}

impl Number {
    /// Takes a size such as `1G` too.
    fn parse<'a>(&'static self, text: &'a str) -> Result<u32, Error<'a>> {
        let value = units::integer(text).or_else(|| units::size(text).ok());
        match value.map(u32::try_from) {
            Some(Ok(value)) if self.range.contains(&value) => Ok(value),
            _ => Err(Error::BadNumber(self, text)),
        }
    }
}

impl Flag {
    fn parse<'a>(&self, text: &'a str) -> Result<bool, Error<'a>> {
        if text.eq_ignore_ascii_case("true") {
            Ok(true)
        } else if text.eq_ignore_ascii_case("false") {
            Ok(false)
        } else {
            Err(Error::BadFlag(self.name, text))
        }
    }
}

/// As [`Profile::parse`] reads it, with every key.
impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{NAME_KEY}={}", self.name)?;
        for number in NUMBERS {
            write!(f, " {}={}", number.name, (number.get)(self))?;
        }
        for flag in FLAGS {
            write!(f, " {}={}", flag.name, (flag.get)(self))?;
        }
        Ok(())
    }
}

impl Display for Error<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownKey(key) => {
                write!(
                    f,
                    "'{}' is not a key; there are: {NAME_KEY}",
                    key.escape_debug()
                )?;
                let numbers = NUMBERS.iter().map(|number| number.name);
                for name in numbers.chain(FLAGS.iter().map(|flag| flag.name)) {
                    write!(f, " {name}")?;
                }
                Ok(())
            }
            Self::BadName => write!(
                f,
                "it needs a name of 1 to {MAX_NAME} ASCII characters, with no space"
            ),
            Self::BadNumber(number, text) => write!(
                f,
                "{} is '{}', but must be a number from {} to {}",
                number.name,
                text.escape_debug(),
                number.range.start(),
                number.range.end()
            ),
            Self::BadFlag(name, text) => {
                write!(
                    f,
                    "{name} is '{}', but must be true or false",
                    text.escape_debug()
                )
            }
        }
    }
}
