// SPDX-License-Identifier: GPL-2.0

//! Numbers with units, as people type them in options and in injection rules.
//!
//! A unit may be in any case, and may have a space before it. What could mean two things is
//! refused, with the spellings to choose from. A value is rounded up to a whole nanosecond, byte
//! or billionth, so that only 0 is read as 0.

mod error;
mod print;
mod quantity;
mod rate;

pub use error::{Ambiguity, Error};
pub(crate) use print::{Percent, Size, Time};
pub use rate::bits_per_second;

use quantity::Quantity;

/// A second, in nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
pub(crate) const HOUR: u64 = 60 * MINUTE;

/// A share of 100%, in billionths.
pub const WHOLE: u64 = 1_000_000_000;
const PERCENT: u64 = WHOLE / 100;

struct Unit {
    /// How many nanoseconds or bytes it is.
    scale: u64,
    /// The spelling that is printed.
    name: &'static str,
    other_names: &'static [&'static str],
}

impl Unit {
    const fn new(scale: u64, name: &'static str, other_names: &'static [&'static str]) -> Self {
        Self {
            scale,
            name,
            other_names,
        }
    }

    fn is_called(&self, word: &str) -> bool {
        let is_word = |name: &&str| name.eq_ignore_ascii_case(word);
        is_word(&self.name) || self.other_names.iter().any(is_word)
    }
}

/// From small to large. Keyboards give either the micro sign or the Greek mu.
const TIMES: &[Unit] = &[
    Unit::new(1, "ns", &["nsec"]),
    Unit::new(1000, "us", &["usec", "µs", "μs"]),
    Unit::new(1_000_000, "ms", &["msec"]),
    Unit::new(SECOND, "s", &["sec", "secs", "second", "seconds"]),
    Unit::new(MINUTE, "min", &["mins", "minute", "minutes"]),
    Unit::new(HOUR, "h", &["hour", "hours"]),
];

/// From small to large. As is usual for memory, 1K and 1KB are 1024 bytes.
const SIZES: &[Unit] = &[
    Unit::new(1, "B", &["byte", "bytes"]),
    Unit::new(1 << 10, "K", &["KB", "Ki", "KiB"]),
    Unit::new(1 << 20, "M", &["MB", "Mi", "MiB"]),
    Unit::new(1 << 30, "G", &["GB", "Gi", "GiB"]),
    Unit::new(1 << 40, "T", &["TB", "Ti", "TiB"]),
];

fn find<'a>(units: &'a [Unit], word: &str) -> Option<&'a Unit> {
    units.iter().find(|unit| unit.is_called(word))
}

/// Whether `word` is the unit of a time, a size or a share.
pub(crate) fn is_unit(word: &str) -> bool {
    word == "%" || find(TIMES, word).is_some() || find(SIZES, word).is_some()
}

/// Reads a whole number with no unit: decimal, or hexadecimal after `0x`.
pub(crate) fn integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Reads a time that may be short or long, in nanoseconds. Only 0 needs no unit.
pub fn time(text: &str) -> Result<u64, Error<'_>> {
    let quantity = Quantity::split(text)?;
    if quantity.is_bare_zero() {
        return Ok(0);
    }
    if quantity.unit.eq_ignore_ascii_case("m") {
        return Err(Ambiguity::MillisecondsOrMinutes(quantity.number).into());
    }
    quantity.in_one_of(TIMES)
}

/// Reads a time limit, in nanoseconds. As for `timeout(1)`, a bare number is seconds and `m` is
/// minutes.
pub fn timeout(text: &str) -> Result<u64, Error<'_>> {
    let quantity = Quantity::split(text)?;
    match quantity.unit {
        "" => quantity.times(SECOND),
        "m" | "M" => quantity.times(MINUTE),
        _ => quantity.in_one_of(TIMES),
    }
}

/// Reads a size, in bytes.
pub fn size(text: &str) -> Result<u64, Error<'_>> {
    Quantity::split(text)?.in_one_of(SIZES)
}

pub(crate) enum SizeOrTime {
    Bytes(u64),
    Nanoseconds(u64),
}

/// Reads a value whose unit alone tells whether it is a size or a time.
pub(crate) fn size_or_time(text: &str) -> Result<SizeOrTime, Error<'_>> {
    let quantity = Quantity::split(text)?;
    if quantity.unit == "m" {
        return Err(Ambiguity::SizeOrTime(quantity.number).into());
    }
    match find(SIZES, quantity.unit) {
        Some(unit) => quantity.times(unit.scale).map(SizeOrTime::Bytes),
        None => quantity.in_one_of(TIMES).map(SizeOrTime::Nanoseconds),
    }
}

/// Reads a percentage, in billionths. It may exceed [`WHOLE`]. Only 0 needs no `%`.
pub fn share(text: &str) -> Result<u64, Error<'_>> {
    let quantity = Quantity::split(text)?;
    if quantity.unit == "%" || quantity.is_bare_zero() {
        return quantity.times(PERCENT);
    }
    if quantity.unit.is_empty() {
        let as_fraction = quantity.times(WHOLE)?;
        if as_fraction <= WHOLE {
            let ambiguity = Ambiguity::PercentageOrFraction {
                number: quantity.number,
                as_fraction,
            };
            return Err(ambiguity.into());
        }
    }
    Err(quantity.wrong_unit())
}
