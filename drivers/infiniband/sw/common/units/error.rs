// SPDX-License-Identifier: GPL-2.0

//! Why a number with a unit is refused.

use super::Percent;
use core::fmt::{self, Display, Formatter};

/// Why a text is refused. The caller words it, since it knows what the value is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error<'a> {
    /// It does not begin with a number, or begins with a negative one.
    NoNumber,
    /// The number is longer than any that makes sense.
    TooManyDigits,
    /// The value does not fit 64 bits.
    TooLarge,
    /// Nothing follows the number.
    NoUnit,
    /// This follows the number, and is no unit of the kind that is wanted.
    UnknownUnit(&'a str),
    /// It could mean two things.
    Ambiguous(Ambiguity<'a>),
}

/// Two meanings of a text. It displays as a sentence without its subject, which offers a spelling
/// for each: "could be a size or a time; say 5M or 5min".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ambiguity<'a> {
    /// A comma is a decimal point in some countries, and groups digits in others.
    Comma {
        /// The number, with its commas.
        number: &'a str,
        /// What follows it.
        unit: &'a str,
    },
    /// This number has the unit `m`, where a size and a time both fit.
    SizeOrTime(&'a str),
    /// This number has the unit `m`, where a short time is as likely as a long one.
    MillisecondsOrMinutes(&'a str),
    /// A share has no `%`, and is at most 1.
    PercentageOrFraction {
        /// The number as it was typed.
        number: &'a str,
        /// The share in billionths, if it is a fraction.
        as_fraction: u64,
    },
    /// A rate has a unit such as `MB`.
    BitsOrBytes {
        /// The number as it was typed.
        number: &'a str,
        /// The unit's prefix, such as `M`.
        prefix: &'static str,
    },
}

impl<'a> From<Ambiguity<'a>> for Error<'a> {
    fn from(ambiguity: Ambiguity<'a>) -> Self {
        Self::Ambiguous(ambiguity)
    }
}

impl Display for Ambiguity<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Comma { number, unit } => write_comma(f, number, unit),
            Self::SizeOrTime(number) => {
                write!(f, "could be a size or a time; say {number}M or {number}min")
            }
            Self::MillisecondsOrMinutes(number) => write!(
                f,
                "could be milliseconds or minutes; say {number}ms or {number}min"
            ),
            Self::PercentageOrFraction {
                number,
                as_fraction,
            } => write!(
                f,
                "could be a percentage or a fraction; say {number}% or {}",
                Percent(as_fraction)
            ),
            Self::BitsOrBytes { number, prefix } => write!(
                f,
                "could be bits or bytes; say {number}{prefix}bit or {number}{prefix}B/s"
            ),
        }
    }
}

fn write_comma(f: &mut Formatter<'_>, number: &str, unit: &str) -> fmt::Result {
    f.write_str("has a comma in its number; say ")?;
    let can_be_point = number.matches([',', '.']).count() == 1;
    match number.split_once(',') {
        Some((whole, fraction)) if can_be_point => write!(f, "{whole}.{fraction}{unit} or ")?,
        _ => {}
    }
    for digits in number.split(',') {
        f.write_str(digits)?;
    }
    f.write_str(unit)
}
