// SPDX-License-Identifier: GPL-2.0

//! The exit statuses that are not the program's. From 124 on they are those of timeout(1).

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fmt::{self, Display, Formatter};
use std::io;

/// The program exited with 0, but the run did not meet its [`crate::criteria::Criteria`].
pub const CRITERIA_NOT_MET: u8 = 1;
pub const TIMEOUT: u8 = 124;
pub const FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What a shell reports for a program that a signal has ended.
pub fn killed_by(signal: i32) -> u8 {
    128 + signal as u8
}

/// Why a program did not start.
#[derive(Serialize, Deserialize)]
pub struct StartFailure {
    program: String,
    errno: i32,
}

impl StartFailure {
    pub fn new(program: &OsStr, error: &io::Error) -> Self {
        let errno = Errno::from_io_error(error).unwrap_or(Errno::INVAL);
        Self {
            program: program.to_string_lossy().into(),
            errno: errno.raw_os_error(),
        }
    }

    pub fn status(&self) -> u8 {
        if self.errno == Errno::NOENT.raw_os_error() {
            NOT_FOUND
        } else {
            NOT_EXECUTABLE
        }
    }
}

impl Display for StartFailure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let error = io::Error::from_raw_os_error(self.errno);
        write!(f, "cannot run '{}': {error}", self.program)?;
        if self.status() == NOT_FOUND && self.program.contains(' ') {
            f.write_str("; a line of shell needs sh -c before it")?;
        }
        Ok(())
    }
}
