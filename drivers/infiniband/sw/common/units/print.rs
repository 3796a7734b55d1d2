// SPDX-License-Identifier: GPL-2.0

//! Writing values so that they are read back exactly.

use super::{Unit, PERCENT, SIZES, TIMES};
use core::fmt::{self, Display, Formatter};

/// Nanoseconds, which display in the largest unit that keeps them whole.
pub(crate) struct Time(pub(crate) u64);

/// Bytes, which display in the largest unit that keeps them whole.
pub(crate) struct Size(pub(crate) u64);

/// Billionths, which display as a percentage.
pub(crate) struct Percent(pub(crate) u64);

/// Writes `value` in the largest of `units` in which it is a whole number.
fn write_whole(f: &mut Formatter<'_>, value: u64, units: &[Unit]) -> fmt::Result {
    // Zero is whole in every unit, and gets the smallest.
    let fits =
        |unit: &&Unit| unit.scale <= value.max(1) && value.checked_rem(unit.scale) == Some(0);
    let unit = units.iter().rfind(fits).ok_or(fmt::Error)?;
    let number = value.checked_div(unit.scale).ok_or(fmt::Error)?;
    write!(f, "{number}{}", unit.name)
}

impl Display for Time {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_whole(f, self.0, TIMES)
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_whole(f, self.0, SIZES)
    }
}

impl Display for Percent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0 / PERCENT)?;
        let mut rest = self.0 % PERCENT;
        if rest != 0 {
            f.write_str(".")?;
        }
        while rest != 0 {
            rest = rest.saturating_mul(10);
            write!(f, "{}", rest / PERCENT)?;
            rest %= PERCENT;
        }
        f.write_str("%")
    }
}
