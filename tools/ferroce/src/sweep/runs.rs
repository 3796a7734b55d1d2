// SPDX-License-Identifier: GPL-2.0

//! Starts the runs of a sweep, each as a `ferroce run` with the sweep's options.

use crate::options::Sweep;
use crate::report::json::Document;
use anyhow::{bail, ensure, Context, Result};
use rustix::fs::{memfd_create, MemfdFlags};
use rustix::process::{self, Signal};
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// The options of `ferroce sweep` that `ferroce run` lacks. Each has a value.
const OWN_OPTIONS: [&str; 2] = ["--jobs", "--each"];

pub struct Runs {
    options: Vec<OsString>,
    command: Vec<OsString>,
}

pub struct Run {
    pub document: Document,
    /// What the program and `ferroce run` have written, if it was kept.
    pub output: Vec<u8>,
}

impl Runs {
    pub fn new(sweep: &Sweep) -> Result<Self> {
        let guest = &sweep.guest;
        for (option, file) in [
            ("--report", &guest.testing.report),
            ("--pcap", &guest.network.pcap),
            ("--kernel-log", &guest.kernel_log),
        ] {
            ensure!(
                file.is_none(),
                "{option} is for one run: give it to the command that repeats a finding"
            );
        }
        ensure!(
            guest.network.publish.is_empty(),
            "--publish is for one run, since only one can have the port"
        );
        let mut options = typed_options(sweep.command.len());
        if !guest.testing.strict {
            options.push("--strict".into());
        }
        Ok(Self {
            options,
            command: sweep.command.clone(),
        })
    }

    pub fn set_timeout(&mut self, limit: Duration) {
        self.options.push("--timeout".into());
        self.options
            .push(format!("{}s", limit.as_secs() + 1).into());
    }

    pub fn list_calls(&self) -> Result<Run> {
        let mut output = memory_file()?;
        let document = self.run(&["--list-calls"], Some(&output));
        let mut bytes = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut bytes)?;
        match document? {
            Some(document) => Ok(Run {
                document,
                output: bytes,
            }),
            None => bail!(
                "{}",
                String::from_utf8_lossy(&bytes)
                    .trim()
                    .trim_start_matches("ferroce: ")
            ),
        }
    }

    pub fn with_fault(&self, rule: &str) -> Result<Run> {
        let document = self.run(&["--fault", rule], None)?;
        Ok(Run {
            document: document
                .with_context(|| format!("this could not run: {}", self.command_line(rule)))?,
            output: Vec::new(),
        })
    }

    /// A line of shell that does what [`Self::with_fault`] does.
    pub fn command_line(&self, rule: &str) -> String {
        let mut words = vec![env::args_os().next().unwrap_or_default()];
        words.extend(self.arguments(&["--fault", rule]));
        let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()));
        String::from_utf8_lossy(&line.expect("an argument has no NUL")).into()
    }

    fn arguments(&self, more_options: &[&str]) -> Vec<OsString> {
        let mut arguments = vec!["run".into()];
        arguments.extend(self.options.iter().cloned());
        arguments.extend(more_options.iter().map(OsString::from));
        arguments.push("--".into());
        arguments.extend(self.command.iter().cloned());
        arguments
    }

    /// Returns `None` if the guest could not be started.
    fn run(&self, more_options: &[&str], output: Option<&File>) -> Result<Option<Document>> {
        let report = memory_file()?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), report.as_raw_fd());
        let stream = || match output {
            Some(file) => file.try_clone().map(Stdio::from),
            None => Ok(Stdio::null()),
        };
        let mut command = Command::new(env::current_exe()?);
        command
            .args(self.arguments(&[more_options, &["--report", &path]].concat()))
            .stdin(Stdio::null())
            .stdout(stream()?)
            .stderr(stream()?);
        // SAFETY: The closure makes one system call.
        unsafe {
            command.pre_exec(|| {
                Ok(process::set_parent_process_death_signal(Some(
                    Signal::KILL,
                ))?)
            });
        }
        command.status().context("cannot start ferroce run")?;
        let json = io::read_to_string(report)?;
        if json.is_empty() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&json)?))
    }
}

fn memory_file() -> Result<File> {
    Ok(memfd_create("ferroce", MemfdFlags::CLOEXEC)?.into())
}

/// The options as they were typed, but for the sweep's own. The last `command_len` arguments are the
/// program's.
fn typed_options(command_len: usize) -> Vec<OsString> {
    let mut typed = Vec::from_iter(env::args_os().skip(2));
    typed.truncate(typed.len() - command_len);
    let mut options = Vec::new();
    let mut typed = typed.into_iter();
    while let Some(word) = typed.next() {
        let text = word.to_string_lossy();
        let name = text.split('=').next().unwrap_or_default();
        if !OWN_OPTIONS.contains(&name) && text != "--" {
            options.push(word);
        } else if OWN_OPTIONS.contains(&&*text) {
            // Its value is the next word.
            typed.next();
        }
    }
    options
}
