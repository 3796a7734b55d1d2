// SPDX-License-Identifier: GPL-2.0

//! Reading and writing the caller's streams, which may be non-blocking.

use super::terminal;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin};
use std::os::fd::BorrowedFd;
use std::thread;
use std::time::Duration;

/// How often a background job looks whether the terminal has become its own.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// Shows a paragraph of ours. A raw terminal needs a `line_end` with a carriage return.
pub fn say(paragraph: &str, line_end: &str) {
    let text = format!("ferroce: {paragraph}\n").replace('\n', line_end);
    // A message that nobody reads is no reason to end the program, or to change its status.
    let _ = write_all(stderr(), text.as_bytes());
}

/// Waits for input. Returns its length, which is 0 at the end or after an error.
pub fn read_input(buffer: &mut [u8]) -> usize {
    loop {
        wait_until(stdin(), PollFlags::IN);
        if terminal::is_in_background() {
            thread::sleep(BACKGROUND_PAUSE);
            continue;
        }
        match rustix::io::read(stdin(), &mut *buffer) {
            Ok(length) => return length,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return 0,
        }
    }
}

pub fn write_all(file: BorrowedFd<'_>, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => wait_until(file, PollFlags::OUT),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn wait_until(file: BorrowedFd<'_>, ready: PollFlags) {
    while poll(&mut [PollFd::new(&file, ready)], None) == Err(Errno::INTR) {}
}
