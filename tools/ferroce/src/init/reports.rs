// SPDX-License-Identifier: GPL-2.0

//! Turns strict mode on, and passes on what the driver reports.

use super::follower::Source;
use crate::channel::{FromGuest, Sender};
use crate::event::{Event, Mistake, MistakeCount, Process};
use crate::hosts::{namespace, Host};
use crate::job::Strict;
use anyhow::Result;
use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The longest record of `/dev/kmsg`.
const RECORD_BYTES: usize = 8192;
/// The kernel's facility is 0, so this is also the highest priority of its warnings.
const WARNING: u8 = 4;

pub struct Reports {
    log: OwnedFd,
    /// Each device's file `strict`.
    switches: Vec<File>,
    to_command: Sender<FromGuest>,
}

impl Reports {
    pub fn open(strict: &Strict, hosts: &[Host], to_command: &Sender<FromGuest>) -> Result<Self> {
        let mut switches = Vec::new();
        for host in hosts {
            switches.push(switch_on(host, strict)?);
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let log = rustix::fs::open("/dev/kmsg", flags, Mode::empty())?;
        rustix::fs::seek(&log, SeekFrom::End(0))?;
        Ok(Self {
            log,
            switches,
            to_command: to_command.clone(),
        })
    }

    pub fn send_counts(self) -> Result<()> {
        for mut switch in self.switches {
            // The program may have deleted the device.
            let counts = read_again(&mut switch).unwrap_or_default();
            for count in counts.lines().filter_map(parse_count) {
                self.to_command.send_event(Event::MistakeCount(count))?;
            }
        }
        Ok(())
    }
}

impl Source for Reports {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.log.as_fd()]
    }

    fn catch_up(&mut self) -> Result<()> {
        let mut record = [0; RECORD_BYTES];
        loop {
            match rustix::io::read(&self.log, &mut record) {
                Ok(length) => {
                    let record = String::from_utf8_lossy(&record[..length]);
                    if let Some(line) = warning(&record) {
                        let event = match parse_mistake(line) {
                            Some(mistake) => Event::Mistake(mistake),
                            None => Event::DriverWarning(line.into()),
                        };
                        self.to_command.send_event(event)?;
                    }
                }
                Err(Errno::AGAIN) => return Ok(()),
                // The log has wrapped around. The counts at the end miss nothing.
                Err(Errno::PIPE | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn switch_on(host: &Host, strict: &Strict) -> Result<File> {
    let mut setting = String::from("on");
    for check in &strict.allowed {
        setting += &format!(" -{check}");
    }
    namespace::in_new_thread(|| {
        namespace::enter(&host.name)?;
        let path = format!("/sys/class/infiniband/{}/strict", host.device("rxe"));
        let mut file = File::options().read(true).write(true).open(path)?;
        file.write_all(setting.as_bytes())?;
        Ok(file)
    })
}

fn read_again(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

/// Reads `CHECK COUNT`, unless the count is 0. A check that is off has a word after its count.
fn parse_count(line: &str) -> Option<MistakeCount> {
    let (check, count) = line.split_once(' ')?;
    let count = count.parse().ok()?;
    (count > 0).then_some(MistakeCount {
        check: check.into(),
        count,
    })
}

/// The text of a record, if it is a warning of the driver's.
fn warning(record: &str) -> Option<&str> {
    let (header, text) = record.lines().next()?.split_once(';')?;
    let priority: u8 = header.split(',').next()?.parse().ok()?;
    text.strip_prefix("rdma_rxe: ")
        .filter(|_| priority <= WARNING)
}

fn parse_mistake(line: &str) -> Option<Mistake> {
    let (device, rest) = line.split_once(": strict: ")?;
    let (check, rest) = rest.split_once(": ")?;
    let (name, rest) = rest.split_once('[')?;
    let (pid, rest) = rest.split_once("] ")?;
    let (subject, rest) = rest.split_once(": ")?;
    let rest = rest.replacen(" On hardware: ", "\nOn hardware: ", 1);
    let rest = rest.replacen(" Cure: ", "\nCure: ", 1);
    let mut lines = rest.lines().map(String::from);
    Some(Mistake {
        check: check.into(),
        device: device.into(),
        process: Process {
            name: name.into(),
            pid: pid.parse().ok()?,
        },
        subject: subject.into(),
        description: lines.next()?,
        advice: lines.collect(),
    })
}
