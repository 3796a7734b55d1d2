// SPDX-License-Identifier: GPL-2.0

//! The options that have units: their ranges, and the wording of their refusals.

use rxe_common::units::{self, Error};
use std::ops::RangeInclusive;
use std::time::Duration;

type Parsed<T> = Result<T, String>;

const MIB: u64 = 1 << 20;
const TIB: u64 = 1 << 40;
/// Less does not boot; more does not fit beside the kernel's own mappings.
const MEMORY: RangeInclusive<u64> = 64 * MIB..=TIB;
const LEAST_BITS_PER_SECOND: u64 = 1000;
/// The kernel adds times to its clock, in 63 bits of nanoseconds.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

fn explain(error: Error<'_>, examples: &str) -> String {
    match error {
        Error::NoNumber => "it must begin with a number that is not negative".into(),
        Error::TooManyDigits => "its number is too long".into(),
        Error::TooLarge => "it is too large".into(),
        Error::NoUnit => format!("it needs a unit, as in {examples}"),
        Error::UnknownUnit(unit) => {
            format!("'{unit}' is not a unit here; write it as in {examples}")
        }
        Error::Ambiguous(ambiguity) => format!("it {ambiguity}"),
    }
}

fn duration(nanos: u64) -> Parsed<Duration> {
    let duration = Duration::from_nanos(nanos);
    if duration > LONGEST {
        return Err("it is too long".into());
    }
    Ok(duration)
}

/// A bare number is seconds.
pub fn timeout(text: &str) -> Parsed<Duration> {
    let nanos = units::timeout(text).map_err(|error| explain(error, "30s or 5min"))?;
    duration(nanos)
}

pub fn delay(text: &str) -> Parsed<Duration> {
    let nanos = units::time(text).map_err(|error| explain(error, "50us or 1ms"))?;
    duration(nanos)
}

/// Returns a fraction of 1.
pub fn loss(text: &str) -> Parsed<f64> {
    let billionths = units::share(text).map_err(|error| explain(error, "1% or 0.01%"))?;
    if billionths > units::WHOLE {
        return Err("it is more than 100%".into());
    }
    Ok(billionths as f64 / units::WHOLE as f64)
}

/// Returns bytes a second.
pub fn rate(text: &str) -> Parsed<u64> {
    let examples = "100Mbit or 10Gbit/s";
    let bits = units::bits_per_second(text).map_err(|error| explain(error, examples))?;
    if bits < LEAST_BITS_PER_SECOND {
        return Err("it is less than 1 kbit/s".into());
    }
    Ok(bits / 8)
}

/// Returns bytes.
pub fn memory(text: &str) -> Parsed<u64> {
    let bytes = units::size(text).map_err(|error| explain(error, "512M or 4G"))?;
    if !MEMORY.contains(&bytes) {
        return Err("it must be between 64M and 1T".into());
    }
    Ok(bytes)
}

/// Returns bytes. `ulimit -l` counts in KiB and others in bytes, so only 0 needs no unit.
pub fn memlock(text: &str) -> Parsed<u64> {
    match &*text.trim().to_lowercase() {
        "0" => Ok(0),
        "unlimited" => Ok(u64::MAX),
        _ => units::size(text).map_err(|error| explain(error, "64K or 8M")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times() {
        for text in ["1.5ms", "1.5 MS", " 1500us ", "1500 µs", ".0015s"] {
            assert_eq!(delay(text), Ok(Duration::from_micros(1500)), "{text}");
        }
        for text in ["120", "120s", "2m", "2 Minutes"] {
            assert_eq!(timeout(text), Ok(Duration::from_secs(120)), "{text}");
        }
        assert_eq!(delay("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn losses() {
        assert_eq!(loss("1%"), Ok(0.01));
        assert_eq!(loss("50 %"), Ok(0.5));
        assert_eq!(loss("100%"), Ok(1.0));
        assert_eq!(loss("0"), Ok(0.0));
    }

    #[test]
    fn rates() {
        for text in [
            "1gbit",
            "1 Gbit/s",
            "1G",
            "1Gbps",
            "1gbps",
            "1Gb",
            "1GBIT",
            "125 mbytes/sec",
            "125MB/S",
            "1000Mb/s",
            "125MB/s",
            "125 MBps",
        ] {
            assert_eq!(rate(text), Ok(125_000_000), "{text}");
        }
        assert_eq!(rate("2 MiB/s"), Ok(2 << 20));
        assert_eq!(rate("8000bps"), Ok(1000));
    }

    #[test]
    fn sizes() {
        for text in ["1.5G", "1.5 gb", "1536MiB", "1536m"] {
            assert_eq!(memory(text), Ok(1536 << 20), "{text}");
        }
    }

    #[test]
    fn fractions_are_rounded_up() {
        // A timeout of 0 would be no limit.
        assert_eq!(timeout("0.1ns"), Ok(Duration::from_nanos(1)));
        assert_eq!(
            timeout("0.30000000000000004"),
            Ok(Duration::from_nanos(300_000_001))
        );
        assert_eq!(memory("1.1G"), Ok(1_181_116_007));
        assert_eq!(loss("0.00000001%"), Ok(1e-9));
    }

    /// Checks that `text` is refused with these spellings, and that each of them is taken.
    fn offers<T: std::fmt::Debug>(read: fn(&str) -> Parsed<T>, text: &str, spellings: &str) {
        let error = read(text).expect_err(text);
        assert!(error.ends_with(&format!("; say {spellings}")), "{error}");
        for spelling in spellings.split(" or ") {
            read(spelling).expect(spelling);
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_the_spellings_to_choose_from() {
        offers(rate, "100MB", "100Mbit or 100MB/s");
        offers(rate, "100 MiB", "100Mibit or 100MiB/s");
        offers(rate, "1GBPS", "1Gbit or 1GB/s");
        offers(rate, "100mb", "100Mbit or 100MB/s");
        offers(rate, "100mb/s", "100Mbit or 100MB/s");
        offers(rate, "100M/s", "100Mbit or 100MB/s");
        offers(rate, "100Mi", "100Mibit or 100MiB/s");
        offers(rate, "64kB", "64kbit or 64kB/s");
        offers(rate, "9000B", "9000bit or 9000B/s");
        offers(rate, "1,000,000bit", "1000000bit");
        offers(delay, "5m", "5ms or 5min");
        offers(delay, "1,5 ms", "1.5ms or 15ms");
        offers(timeout, "1,500", "1.500 or 1500");
        offers(memory, "1,5G", "1.5G or 15G");
        offers(loss, "1", "1% or 100%");
        offers(loss, "0.0125", "0.0125% or 1.25%");
    }

    #[test]
    fn refusals_name_the_cause() {
        for (error, cause) in [
            (delay("5").unwrap_err(), "needs a unit"),
            (delay("-1ms").unwrap_err(), "not negative"),
            (timeout("1m30s").unwrap_err(), "'m30s' is not a unit"),
            (timeout("1.2.3").unwrap_err(), "begin with a number"),
            (timeout("5000000000").unwrap_err(), "too long"),
            (memory("99999999T").unwrap_err(), "too large"),
            (timeout("").unwrap_err(), "begin with a number"),
            (timeout(&"9".repeat(400)).unwrap_err(), "too long"),
            (loss("5").unwrap_err(), "needs a unit"),
            (loss("101%").unwrap_err(), "more than 100%"),
            (rate("100").unwrap_err(), "needs a unit"),
            (rate("1 µbit").unwrap_err(), "not a unit"),
            (rate("0Mbit").unwrap_err(), "less than"),
            (memory("4096").unwrap_err(), "needs a unit"),
            (memory("1M").unwrap_err(), "between"),
        ] {
            assert!(error.contains(cause), "{error}");
        }
    }
}
