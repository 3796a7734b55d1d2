// SPDX-License-Identifier: GPL-2.0

//! Writing to the caller's streams, which may be non-blocking, full or closed.

use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::stderr;
use std::fmt::Display;
use std::os::fd::BorrowedFd;

/// Shows a paragraph of ours, after our name.
pub fn say(paragraph: impl Display) {
    say_with(paragraph, "\n");
}

/// A raw terminal needs a `line_end` with a carriage return.
pub fn say_with(paragraph: impl Display, line_end: &str) {
    show(&format!("ferroce: {paragraph}\n").replace('\n', line_end));
}

/// Unlike `eprint!`, it does not panic. A message that nobody reads is no reason to end the program,
/// or to change its status.
pub fn show(text: &str) {
    let _ = write_all(stderr(), text.as_bytes());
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

pub fn wait_until(file: BorrowedFd<'_>, ready: PollFlags) {
    while poll(&mut [PollFd::new(&file, ready)], None) == Err(Errno::INTR) {}
}
