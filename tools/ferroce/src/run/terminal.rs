// SPDX-License-Identifier: GPL-2.0

//! The caller's terminal.

use super::input;
use crate::job::{Stderr, Streams, Window};
use anyhow::Result;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, isatty, OptionalActions, Termios};

pub fn streams() -> Streams {
    let identity = |stream| rustix::fs::fstat(stream).map(|file| (file.st_dev, file.st_ino));
    Streams {
        stdin: input::kind(),
        stdout_is_terminal: isatty(stdout()),
        stderr: if identity(stdout()) == identity(stderr()) {
            Stderr::Stdout
        } else if isatty(stderr()) && !isatty(stdout()) {
            Stderr::Terminal
        } else {
            Stderr::Pipe
        },
        // In a pipeline other programs use the terminal too.
        is_raw: isatty(stdin()) && isatty(stdout()) && !is_in_background(),
        window: window(),
    }
}

/// Whether reading standard input would stop this process.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

pub fn window() -> Window {
    let streams = [stdout(), stderr(), stdin()];
    let size = streams.into_iter().flat_map(termios::tcgetwinsize).next();
    match size {
        Some(size) => Window {
            rows: size.ws_row,
            columns: size.ws_col,
        },
        None => Window::default(),
    }
}

/// Passes every key to the guest, until it is dropped.
pub struct RawMode {
    before: Termios,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.before);
    }
}
