// SPDX-License-Identifier: GPL-2.0

//! Reading what stands after an `=`.

use super::names::{is_same, Errno};
use super::{After, Process, CERTAIN, MAX_PROCESS_NAME};
use crate::name::Name;
use crate::units::{self, Ambiguity, SizeOrTime};

/// The longest time in a rule, in nanoseconds.
const MAX_TIME: u64 = 24 * units::HOUR;
const MAX_QP: u32 = 0xff_ffff;
/// The longest list of numbers that a message repeats, in bytes.
const MAX_LIST: usize = 32;
/// Shares are read in billionths, and a rule keeps millionths.
pub(super) const BILLIONTHS_IN_MILLIONTH: u64 = units::WHOLE / CERTAIN as u64;

/// Why a value is refused.
pub(super) enum BadValue<'a> {
    /// It is not what the key takes.
    Invalid,
    /// It is whole numbers with commas between them, such as `3,5`.
    List,
    Ambiguous(Ambiguity<'a>),
}

impl<'a> From<units::Error<'a>> for BadValue<'a> {
    fn from(error: units::Error<'a>) -> Self {
        match error {
            units::Error::Ambiguous(ambiguity) => Self::Ambiguous(ambiguity),
            _ => Self::Invalid,
        }
    }
}

fn is_list(text: &str) -> bool {
    let is_number = |part: &str| units::integer(part).is_some();
    text.len() <= MAX_LIST && text.contains(',') && text.split(',').all(is_number)
}

pub(super) fn integer(text: &str) -> Result<u64, BadValue<'_>> {
    if is_list(text) {
        return Err(BadValue::List);
    }
    units::integer(text).ok_or(BadValue::Invalid)
}

/// A whole number from 1 on.
pub(super) fn count(text: &str) -> Result<u64, BadValue<'_>> {
    match integer(text)? {
        0 => Err(BadValue::Invalid),
        count => Ok(count),
    }
}

pub(super) fn qp(text: &str) -> Result<u32, BadValue<'_>> {
    match u32::try_from(count(text)?) {
        Ok(qp @ ..=MAX_QP) => Ok(qp),
        _ => Err(BadValue::Invalid),
    }
}

pub(super) fn pid(text: &str) -> Result<Process, BadValue<'_>> {
    let pid = i32::try_from(count(text)?).map_err(|_| BadValue::Invalid)?;
    Ok(Process::Pid(pid))
}

/// A pid, the word `kernel`, or a program, of whose path only the file's name counts.
pub(super) fn process(text: &str) -> Result<Process, BadValue<'_>> {
    let file = text.rsplit('/').next().unwrap_or(text);
    let name = file.get(..MAX_PROCESS_NAME).unwrap_or(file);
    if text.contains(',') || name.bytes().all(|byte| byte.is_ascii_digit()) {
        return pid(text);
    }
    if is_same(name, "kernel") {
        return Ok(Process::Kernel);
    }
    Name::new(name).map(Process::Named).ok_or(BadValue::Invalid)
}

/// An errno's name or number, with or without a minus sign.
pub(super) fn errno(text: &str) -> Result<Errno, BadValue<'_>> {
    if let Some(errno) = Errno::find(text) {
        return Ok(errno);
    }
    let number = integer(text.strip_prefix('-').unwrap_or(text))?;
    let errno = Errno::ALL.iter().find(|&&errno| errno as u64 == number);
    errno.copied().ok_or(BadValue::Invalid)
}

/// In nanoseconds.
pub(super) fn time(text: &str) -> Result<u64, BadValue<'_>> {
    match units::time(text)? {
        nanos @ 1..=MAX_TIME => Ok(nanos),
        _ => Err(BadValue::Invalid),
    }
}

pub(super) fn after(text: &str) -> Result<After, BadValue<'_>> {
    match integer(text) {
        Err(BadValue::Invalid) => {}
        count => return count.map(After::Count),
    }
    match units::size_or_time(text)? {
        SizeOrTime::Bytes(bytes) => Ok(After::Bytes(bytes)),
        SizeOrTime::Nanoseconds(nanos @ ..=MAX_TIME) => Ok(After::Time(nanos)),
        SizeOrTime::Nanoseconds(_) => Err(BadValue::Invalid),
    }
}

/// Reads a percentage, and returns it as millionths of 1.
pub(super) fn probability(text: &str) -> Result<u32, BadValue<'_>> {
    let billionths = units::share(text)?;
    let is_exact = billionths % BILLIONTHS_IN_MILLIONTH == 0;
    match u32::try_from(billionths / BILLIONTHS_IN_MILLIONTH) {
        Ok(millionths @ 1..=CERTAIN) if is_exact => Ok(millionths),
        _ => Err(BadValue::Invalid),
    }
}
