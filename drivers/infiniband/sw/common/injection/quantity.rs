// SPDX-License-Identifier: GPL-2.0

//! Numbers and their units.

use super::names::{is_same, strip};
use super::{After, CERTAIN};
use core::fmt::{self, Display, Formatter};

const SECOND: u64 = 1_000_000_000;
/// The longest time in a rule, in nanoseconds.
const MAX_TIME: u64 = 24 * 3600 * SECOND;

pub(super) fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ',' || c == '='
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plain,
    Bytes,
    Time,
    Percent,
}

/// Each kind's units, from small to large. A name is printed only if it is the first of its row.
const UNITS: [(Kind, u64, &[&str]); 12] = [
    (Kind::Bytes, 1, &["B", "byte", "bytes"]),
    (Kind::Bytes, 1 << 10, &["K", "KB", "KiB"]),
    (Kind::Bytes, 1 << 20, &["M", "MB", "MiB"]),
    (Kind::Bytes, 1 << 30, &["G", "GB", "GiB"]),
    (Kind::Bytes, 1 << 40, &["T", "TB", "TiB"]),
    (Kind::Time, 1, &["ns", "nsec"]),
    (Kind::Time, 1000, &["us", "usec", "µs", "μs"]),
    (Kind::Time, 1_000_000, &["ms", "msec"]),
    (Kind::Time, SECOND, &["s", "sec", "second", "seconds"]),
    (Kind::Time, 60 * SECOND, &["min", "minute", "minutes"]),
    (Kind::Time, 3600 * SECOND, &["h", "hour", "hours"]),
    (Kind::Percent, CERTAIN as u64 / 100, &["%"]),
];

pub(super) fn unit(word: &str) -> Option<(Kind, u64)> {
    let has_name = |names: &[&str]| names.iter().any(|name| is_same(word, name));
    let (kind, scale, _) = UNITS.iter().find(|(_, _, names)| has_name(names))?;
    Some((*kind, *scale))
}

pub(super) fn split_number(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(rest).unwrap_or_default();
    (number, rest.trim_start_matches(is_separator))
}

/// A decimal number, perhaps with a fraction, times its unit or else `plain`. It must be whole.
fn quantity(text: &str, plain: u64) -> Option<(Kind, u64)> {
    let (number, name) = split_number(text);
    let (kind, scale) = unit(name).or(name.is_empty().then_some((Kind::Plain, plain)))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.chars().chain(fraction.chars()).peekable();
    digits.peek()?;
    let value = digits.try_fold(0u64, |value, digit| {
        (value.checked_mul(10)?).checked_add(digit.to_digit(10)?.into())
    })?;
    let divisor = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
    let value = value.checked_mul(scale)?;
    (value.checked_rem(divisor)? == 0).then_some((kind, value.checked_div(divisor)?))
}

pub(super) fn integer(text: &str) -> Option<u64> {
    match strip(text, "0x") {
        hex if hex != text => u64::from_str_radix(hex, 16).ok(),
        _ => text.parse().ok(),
    }
}

pub(super) fn time(text: &str) -> Option<u64> {
    match quantity(text, 1)? {
        (Kind::Time, nanos @ 1..=MAX_TIME) => Some(nanos),
        _ => None,
    }
}

pub(super) fn after(text: &str) -> Option<After> {
    match quantity(text, 1)? {
        (Kind::Plain, count) => Some(After::Count(count)),
        (Kind::Bytes, bytes) => Some(After::Bytes(bytes)),
        (Kind::Time, nanos @ ..=MAX_TIME) => Some(After::Time(nanos)),
        _ => None,
    }
}

pub(super) fn probability(text: &str) -> Option<u32> {
    let (kind, millionths) = quantity(text, CERTAIN.into())?;
    let millionths = u32::try_from(millionths).ok()?;
    (matches!(kind, Kind::Plain | Kind::Percent) && (1..=CERTAIN).contains(&millionths))
        .then_some(millionths)
}

/// A size or a time, in the largest unit that keeps it whole.
pub(super) struct Quantity(pub(super) Kind, pub(super) u64);

impl Display for Quantity {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut units = UNITS.iter().rev().filter(|unit| unit.0 == self.0);
        let fitting = units.find_map(|&(_, scale, names)| {
            let is_whole = self.1.checked_rem(scale)? == 0 && scale <= self.1.max(1);
            is_whole.then_some((self.1.checked_div(scale)?, names.first()?))
        });
        fitting.map_or(Ok(()), |(number, unit)| write!(f, "{number}{unit}"))
    }
}
