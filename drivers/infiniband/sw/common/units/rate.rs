// SPDX-License-Identifier: GPL-2.0

//! Rates, where the case of one letter can make a factor of eight.

use super::{Ambiguity, Error, Quantity, Unit};

/// Links are rated in powers of ten. `Ki` comes before `k`, because the first that fits is taken.
const PREFIXES: &[Unit] = &[
    Unit::new(1 << 10, "Ki", &[]),
    Unit::new(1 << 20, "Mi", &[]),
    Unit::new(1 << 30, "Gi", &[]),
    Unit::new(1 << 40, "Ti", &[]),
    Unit::new(1000, "k", &[]),
    Unit::new(1_000_000, "M", &[]),
    Unit::new(1_000_000_000, "G", &[]),
    Unit::new(1_000_000_000_000, "T", &[]),
];
const NO_PREFIX: &Unit = &Unit::new(1, "", &[]);

const BIT: Unit = Unit::new(1, "bit", &["bits"]);
const BYTE: Unit = Unit::new(8, "byte", &["bytes"]);

/// The unit of a rate in its parts, such as `M`, `bit` and `/s`. Any of them may be empty.
struct RateUnit<'a> {
    prefix: &'static Unit,
    is_prefix_lower_case: bool,
    stem: &'a str,
    per_second: &'a str,
}

impl<'a> RateUnit<'a> {
    fn split(text: &'a str) -> Self {
        let mut unit = Self {
            prefix: NO_PREFIX,
            is_prefix_lower_case: false,
            stem: text,
            per_second: "",
        };
        for prefix in PREFIXES {
            match text.split_at_checked(prefix.name.len()) {
                Some((start, rest)) if prefix.is_called(start) => {
                    unit.prefix = prefix;
                    unit.is_prefix_lower_case = start.starts_with(char::is_lowercase);
                    unit.stem = rest;
                    break;
                }
                _ => {}
            }
        }
        for suffix in ["/s", "/sec", "ps"] {
            let stem_len = unit.stem.len().saturating_sub(suffix.len());
            match unit.stem.split_at_checked(stem_len) {
                Some((stem, end)) if end.eq_ignore_ascii_case(suffix) => {
                    unit.stem = stem;
                    unit.per_second = end;
                    break;
                }
                _ => {}
            }
        }
        unit
    }

    /// Whether it counts bits or bytes, unless people write it for both.
    fn meaning(&self) -> Option<Unit> {
        match (self.stem, self.per_second) {
            (stem, _) if BIT.is_called(stem) => Some(BIT),
            (stem, _) if BYTE.is_called(stem) => Some(BYTE),
            // As in "a 10G link".
            ("", "") if !self.prefix.name.ends_with('i') => Some(BIT),
            ("b", "ps") => Some(BIT),
            // Whoever writes `mb` has not used the case to say anything.
            ("b", _) if !self.is_prefix_lower_case => Some(BIT),
            ("B", "ps") => Some(BYTE),
            ("B", per_second) if per_second.starts_with('/') => Some(BYTE),
            _ => None,
        }
    }
}

/// Reads a rate, such as `100Mbit`, `10Gbps` or `125MB/s`.
pub fn bits_per_second(text: &str) -> Result<u64, Error<'_>> {
    let quantity = Quantity::split(text)?;
    if quantity.unit.is_empty() {
        return Err(Error::NoUnit);
    }
    let unit = RateUnit::split(quantity.unit);
    if let Some(meaning) = unit.meaning() {
        return quantity.times(unit.prefix.scale.saturating_mul(meaning.scale));
    }
    if !matches!(unit.stem, "" | "b" | "B") {
        return Err(quantity.wrong_unit());
    }
    let ambiguity = Ambiguity::BitsOrBytes {
        number: quantity.number,
        prefix: unit.prefix.name,
    };
    Err(ambiguity.into())
}
