// SPDX-License-Identifier: GPL-2.0

//! Runs tests in one guest, and boots it again whenever one of them ends it.
//!
//! In the guest, `run_in_guest` prints each test's output indented, and then its result.

use std::collections::VecDeque;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, Result};

use crate::ktap::{self, Ending, ResultLine, Results};
use crate::options::{shell_flag, Options};
use crate::plan::{GuestKind, GuestTest};
use crate::script::GUEST_FOLDER;

/// The status with which `run_in_guest` asks for a new guest, after it has given a result.
const WANTS_NEW_GUEST: i32 = 1;
/// What a boot allows for each test beyond its limit, so that the guest can report a hang.
const SPARE_SECONDS: u32 = 10;

enum Event {
    Line(String),
    End(Ending),
}

/// A guest whose tests run in the background, and whose results are taken in order.
pub struct Guest {
    /// The work, until it has been started.
    worker: Option<Worker>,
    events: Receiver<Event>,
}

impl Guest {
    pub fn new(kind: GuestKind, tests: Vec<GuestTest>, options: &Options) -> Self {
        let (sender, events) = mpsc::channel();
        let worker = Worker {
            kind,
            options: options.clone(),
            remaining: tests.into(),
            events: sender,
        };
        Self {
            worker: Some(worker),
            events,
        }
    }

    /// Boots the guest, unless that has been done.
    pub fn start(&mut self) {
        if let Some(worker) = self.worker.take() {
            thread::spawn(|| worker.run());
        }
    }

    /// Passes on the output of the next test until it ends. The last ends after the guest has.
    pub fn follow_next_test(&mut self, results: &mut Results) -> Ending {
        self.start();
        for event in &self.events {
            match event {
                Event::Line(line) => results.add_line(&line),
                Event::End(ending) => return ending,
            }
        }
        Ending::failure("the runner has lost its guest")
    }
}

struct Worker {
    kind: GuestKind,
    options: Options,
    /// The tests that have not ended. The first is the one that is running.
    remaining: VecDeque<GuestTest>,
    events: Sender<Event>,
}

impl Worker {
    /// Each boot ends at least one test, so this ends too.
    fn run(mut self) {
        while !self.remaining.is_empty() {
            if let Err(error) = self.run_one_boot() {
                self.end_test(Ending::failure(error));
            }
        }
    }

    fn run_one_boot(&mut self) -> Result<()> {
        let tests_at_boot = self.remaining.len();
        let mut boot = self.boot()?;
        let output = boot.stdout.take().context("the guest has no output")?;
        let mut last_ending = None;
        for line in ktap::lines(output) {
            match parse_ending(&line) {
                // Only the guest's status shows whether it has survived its last test.
                Some(ending) if self.remaining.len() == 1 => last_ending = Some(ending),
                Some(ending) => self.end_test(ending),
                None => {
                    let line = line.strip_prefix("  ").unwrap_or(&line);
                    self.send(Event::Line(line.to_owned()));
                }
            }
        }

        let status = boot.wait()?.code();
        let has_survived = matches!(status, Some(0 | WANTS_NEW_GUEST));
        let has_ended_a_test = self.remaining.len() < tests_at_boot;
        match last_ending {
            Some(ending) if has_survived || !ending.has_passed => self.end_test(ending),
            None if status == Some(WANTS_NEW_GUEST) && has_ended_a_test => {}
            _ => self.end_test(Ending::failure("the guest crashed or hung")),
        }
        Ok(())
    }

    /// Starts a guest for all the remaining tests. `boot` makes QEMU guests take turns.
    fn boot(&self) -> Result<Child> {
        let options = &self.options;
        let limits = self
            .remaining
            .iter()
            .map(|test| test.seconds + SPARE_SECONDS);

        let mut boot = Command::new(options.checkout.join("tools/testing/vm/boot"));
        boot.env("FERROCE_KERNEL", &self.kind.kernel);
        boot.args(["-d", &options.driver]);
        boot.args(["-p", self.kind.peer.as_deref().unwrap_or_default()]);
        boot.args(["-t", &limits.sum::<u32>().to_string()]);
        boot.args(["env", &format!("STRICT={}", shell_flag(options.strict))]);
        for (name, value) in options.case_variables() {
            boot.arg(format!("{name}={value}"));
        }
        boot.arg(format!("{GUEST_FOLDER}/run_in_guest"));
        for test in &self.remaining {
            boot.arg(format!("{}:{}", test.name, test.seconds));
        }
        boot.stdin(Stdio::null()).stdout(Stdio::piped());
        boot.spawn().context("cannot start the guest")
    }

    fn end_test(&mut self, ending: Ending) {
        self.remaining.pop_front();
        self.send(Event::End(ending));
    }

    fn send(&self, event: Event) {
        // This fails only when the runner is exiting.
        let _ = self.events.send(event);
    }
}

/// Reads a test's own result, which has the form `ok 1 NAME # COMMENT`.
fn parse_ending(line: &str) -> Option<Ending> {
    let result = ResultLine::parse(line)?;
    let (_name, comment) = result.description.split_once(" # ")?;
    Some(Ending {
        has_passed: result.has_passed,
        comment: comment.to_owned(),
    })
}
