// SPDX-License-Identifier: GPL-2.0

//! The part of the guest kernel's log that is shown if that kernel fails. No verdict depends on it.

use crate::stdio;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};

/// How many lines of the log a failure shows.
const LOG_LINES: usize = 80;
/// How the report of a warning, an oops or a panic begins.
const REPORTS: [&str; 4] = ["cut here", "WARNING:", "BUG:", "Kernel panic"];

/// The lines from the kernel's first report on, or else its last lines.
#[derive(Default)]
pub struct Log {
    lines: VecDeque<String>,
    has_report: bool,
}

impl Log {
    pub fn read(console: File, mut copy: Option<File>) -> Self {
        let mut log = Self::default();
        for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            if let Some(file) = &mut copy {
                if let Err(error) = writeln!(file, "{line}") {
                    stdio::say(format_args!("cannot write the kernel's log: {error}"));
                    copy = None;
                }
            }
            log.add(line);
        }
        log
    }

    fn add(&mut self, line: String) {
        if !self.has_report && REPORTS.iter().any(|start| line.contains(start)) {
            self.has_report = true;
            self.lines.clear();
        }
        if self.lines.len() == LOG_LINES {
            if self.has_report {
                return;
            }
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }

    /// The message for a failure of the kernel's.
    pub fn explain(&self, failure: &str) -> String {
        let text = Vec::from(self.lines.clone()).join("\n");
        if text.contains("SECCOMP userspace requested but not functional") {
            return "the guest cannot install its seccomp filter: it needs Linux 5.9 or later, and \
                    a sandbox that allows seccomp() and close_range(), such as Docker's with \
                    --security-opt seccomp=unconfined"
                .into();
        }
        format!("{failure}; its log says:\n{text}")
    }
}
