// SPDX-License-Identifier: GPL-2.0

//! A decimal number and the unit after it.

use super::{find, Ambiguity, Error, Unit};

/// The longest number, in characters. Messages repeat numbers, and must fit a line of the log.
const MAX_NUMBER: usize = 40;
/// The longest unit, in bytes, for the same reason.
const MAX_UNIT: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Quantity<'a> {
    /// At least one digit, and at most one point.
    pub(super) number: &'a str,
    /// It may be empty.
    pub(super) unit: &'a str,
}

impl<'a> Quantity<'a> {
    pub(super) fn split(text: &'a str) -> Result<Self, Error<'a>> {
        let text = text.trim();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ',');
        let number = text.strip_suffix(rest).unwrap_or_default();
        let unit = rest.trim_start();

        let has_digit = number.contains(|c: char| c.is_ascii_digit());
        if !has_digit || number.matches('.').count() > 1 {
            return Err(Error::NoNumber);
        }
        if number.len() > MAX_NUMBER {
            return Err(Error::TooManyDigits);
        }
        let is_part_of_unit = |c: char| c.is_alphabetic() || c == '%' || c == '/';
        if unit.len() > MAX_UNIT || !unit.chars().all(is_part_of_unit) {
            return Err(Error::UnknownUnit(unit));
        }
        if number.contains(',') {
            return Err(Ambiguity::Comma { number, unit }.into());
        }
        Ok(Self { number, unit })
    }

    /// Zero is the same in every unit, so it needs none.
    pub(super) fn is_bare_zero(self) -> bool {
        self.unit.is_empty() && self.times(1) == Ok(0)
    }

    /// The error for a reader that does not know the unit.
    pub(super) fn wrong_unit(self) -> Error<'a> {
        if self.unit.is_empty() {
            Error::NoUnit
        } else {
            Error::UnknownUnit(self.unit)
        }
    }

    /// The number times its unit, which must be among `units`.
    pub(super) fn in_one_of(self, units: &[Unit]) -> Result<u64, Error<'a>> {
        let unit = find(units, self.unit).ok_or(self.wrong_unit())?;
        self.times(unit.scale)
    }

    /// The number times `scale`, rounded up.
    pub(super) fn times(self, scale: u64) -> Result<u64, Error<'a>> {
        multiply(self.number, scale).ok_or(Error::TooLarge)
    }
}

/// Returns `None` on overflow. It goes digit by digit, as the kernel has no 128-bit division.
fn multiply(number: &str, scale: u64) -> Option<u64> {
    let (whole_digits, fraction_digits) = number.split_once('.').unwrap_or((number, ""));
    let scaled = |digit: char| scale.checked_mul(digit.to_digit(10)?.into());

    let mut whole: u64 = 0;
    for digit in whole_digits.chars() {
        whole = whole.checked_mul(10)?.checked_add(scaled(digit)?)?;
    }
    let mut fraction: u64 = 0;
    for digit in fraction_digits.chars().rev() {
        fraction = fraction.checked_add(scaled(digit)?)?.div_ceil(10);
    }
    whole.checked_add(fraction)
}
