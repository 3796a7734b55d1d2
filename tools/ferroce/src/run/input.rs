// SPDX-License-Identifier: GPL-2.0

//! The caller's standard input.

use super::terminal;
use crate::job::Stdin;
use crate::stdio::wait_until;
use rustix::event::PollFlags;
use rustix::fs::{fcntl_getfl, fstat, FileType, OFlags};
use rustix::io::Errno;
use rustix::stdio::stdin;
use rustix::termios::isatty;
use std::thread;
use std::time::Duration;

/// How often a background job looks whether the terminal has become its own.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

pub fn kind() -> Stdin {
    let is_write_only =
        fcntl_getfl(stdin()).is_ok_and(|flags| flags & OFlags::RWMODE == OFlags::WRONLY);
    let is_folder = fstat(stdin())
        .is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Directory);
    if is_write_only || is_folder {
        Stdin::Unreadable
    } else if isatty(stdin()) {
        Stdin::Terminal
    } else {
        Stdin::Pipe
    }
}

/// Waits for input. Returns its length, which is 0 at the end.
pub fn read(kind: Stdin, buffer: &mut [u8]) -> Result<usize, Errno> {
    loop {
        wait_until(stdin(), PollFlags::IN);
        if terminal::is_in_background() {
            thread::sleep(BACKGROUND_PAUSE);
            continue;
        }
        match rustix::io::read(stdin(), &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // That is how a terminal ends when it hangs up.
            Err(Errno::IO) if kind == Stdin::Terminal => return Ok(0),
            result => return result,
        }
    }
}
