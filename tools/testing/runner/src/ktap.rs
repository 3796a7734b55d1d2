// SPDX-License-Identifier: GPL-2.0

//! Reads and writes KTAP, the format of the kernel's selftests, and counts the cases in it.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// A line such as `not ok 3 verbs # TIMEOUT 300 s`.
pub struct ResultLine<'a> {
    pub has_passed: bool,
    /// All that follows the number.
    pub description: &'a str,
}

impl<'a> ResultLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let after_not = line.strip_prefix("not ");
        let numbered = after_not.unwrap_or(line).strip_prefix("ok ")?;
        let description = numbered.strip_prefix(|c: char| c.is_ascii_digit())?;
        Some(Self {
            has_passed: after_not.is_none(),
            description: description
                .trim_start_matches(|c: char| c.is_ascii_digit())
                .trim_start(),
        })
    }

    pub fn format(&self, number: usize) -> String {
        let result = if self.has_passed { "ok" } else { "not ok" };
        format!("{result} {number} {}", self.description)
    }
}

/// The lines of a program's output, which need not be UTF-8.
pub fn lines(output: impl Read) -> impl Iterator<Item = String> {
    BufReader::new(output)
        .split(b'\n')
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// How a test has ended, whatever its cases have said.
pub struct Ending {
    pub has_passed: bool,
    /// The time that it took, or what cut it short.
    pub comment: String,
}

impl Ending {
    pub fn failure(cause: impl fmt::Display) -> Self {
        Self {
            has_passed: false,
            comment: format!("{cause:#}"),
        }
    }
}

/// Numbers of cases.
#[derive(Default)]
pub struct Total {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        if self.skipped > 0 {
            write!(f, ", {} skipped", self.skipped)?;
        }
        Ok(())
    }
}

/// The results of a run: one KTAP document, in which each test's own is nested.
pub struct Results {
    file: File,
    tests_ended: usize,
    /// The failed cases of the test that is running.
    failures: Vec<String>,
    pub total: Total,
}

impl Results {
    pub fn create(path: &Path, tests: usize) -> Result<Self> {
        let mut file =
            File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        writeln!(file, "KTAP version 1\n1..{tests}")?;
        Ok(Self {
            file,
            tests_ended: 0,
            failures: Vec::new(),
            total: Total::default(),
        })
    }

    /// Takes a line of the running test's output.
    pub fn add_line(&mut self, line: &str) {
        self.write(&format!("  {line}"));
        let Some(case) = ResultLine::parse(line) else {
            return;
        };
        if !case.has_passed {
            self.failures.push(case.description.to_owned());
        } else if case.description.contains("# SKIP") {
            self.total.skipped += 1;
        } else {
            self.total.passed += 1;
        }
    }

    /// Ends the running test, and returns what has failed in it.
    pub fn end_test(&mut self, name: &str, ending: &Ending) -> Vec<String> {
        let mut failures = std::mem::take(&mut self.failures);
        // A test that fails with no failed case counts as one itself.
        if !ending.has_passed && failures.is_empty() {
            failures.push(format!("the test itself # {}", ending.comment));
        }
        self.total.failed += failures.len();
        self.tests_ended += 1;
        let result = ResultLine {
            has_passed: failures.is_empty(),
            description: &format!("{name} # {}", ending.comment),
        };
        self.write(&result.format(self.tests_ended));
        failures
    }

    /// Shows the line at once, so that a run which is cut short has told all that it knew.
    fn write(&mut self, line: &str) {
        println!("{line}");
        if let Err(error) = writeln!(self.file, "{line}") {
            self.failures
                .push(format!("cannot keep the results: {error}"));
        }
    }
}
