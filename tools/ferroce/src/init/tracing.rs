// SPDX-License-Identifier: GPL-2.0

//! What only tracepoints tell: whom the kernel kills for memory, and that a packet has moved.
//!
//! The trace has an instance of its own, so the program can trace as it likes.

use super::follower::Source;
use super::mounts::mount_new;
use crate::channel::{FromGuest, Sender};
use crate::event::{Event, OutOfMemory, Process};
use anyhow::{Context, Result};
use nix::libc::O_NONBLOCK;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

const TRACEFS: &str = "/run/ferroce/tracing";
const INSTANCE: &str = "/run/ferroce/tracing/instances/ferroce";
const VICTIM_SWITCH: &str = "events/oom/mark_victim/enable";
const PACKET_SWITCH: &str = "events/rdma_rxe/rxe_packet/enable";

pub struct Tracing {
    pipe: BufReader<File>,
    to_command: Sender<FromGuest>,
    reported_kills: u64,
    has_seen_packet: bool,
}

impl Tracing {
    pub fn open(to_command: &Sender<FromGuest>) -> Result<Self> {
        fs::create_dir(TRACEFS)?;
        mount_new("tracefs", TRACEFS, "")?;
        fs::create_dir(INSTANCE)?;
        // A line then starts with its tracepoint's name, and no task switch is slowed to find
        // the names of tasks.
        set("trace_options", "nocontext-info")?;
        set("trace_options", "norecord-cmd")?;
        // The pipe is then readable from the first line on.
        set("buffer_percent", "0")?;
        set(VICTIM_SWITCH, "1")?;
        let pipe = File::options()
            .read(true)
            .custom_flags(O_NONBLOCK)
            .open(format!("{INSTANCE}/trace_pipe"))?;
        Ok(Self {
            pipe: BufReader::new(pipe),
            to_command: to_command.clone(),
            reported_kills: 0,
            has_seen_packet: false,
        })
    }

    /// Unlike a device's counters, the trace outlives the device. Only Ferroce's driver has it.
    pub fn await_first_packet(&self) -> Result<()> {
        set(PACKET_SWITCH, "1")
    }

    pub fn has_seen_packet(&self) -> bool {
        self.has_seen_packet
    }

    fn on_line(&mut self, line: &str) -> Result<()> {
        if line.starts_with("rxe_packet:") && !self.has_seen_packet {
            self.has_seen_packet = true;
            set(PACKET_SWITCH, "0")?;
        }
        if let Some(kill) = parse_victim(line) {
            // The kernel also marks a process that was ending anyway, but does not count it.
            if self.reported_kills < count_kills()? {
                self.reported_kills += 1;
                self.to_command.send_event(Event::OutOfMemory(kill))?;
            }
        }
        Ok(())
    }
}

impl Source for Tracing {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.pipe.get_ref().as_fd()]
    }

    fn catch_up(&mut self) -> Result<()> {
        loop {
            let mut line = Vec::new();
            match self.pipe.read_until(b'\n', &mut line) {
                Ok(0) => return Ok(()),
                Ok(_) => self.on_line(&String::from_utf8_lossy(&line))?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn set(file: &str, value: &str) -> Result<()> {
    fs::write(format!("{INSTANCE}/{file}"), value).with_context(|| format!("cannot set {file}"))
}

/// Reads `mark_victim: pid=7 comm=NAME total-vm=9kB anon-rss=5kB file-rss:0kB shmem-rss:0kB ...`.
fn parse_victim(line: &str) -> Option<OutOfMemory> {
    let (pid, rest) = line
        .strip_prefix("mark_victim: pid=")?
        .split_once(" comm=")?;
    let (name, sizes) = rest.rsplit_once(" total-vm=")?;
    let mut resident_kib = 0;
    for field in sizes.split(' ') {
        if let Some(("anon-rss" | "file-rss" | "shmem-rss", size)) = field.split_once(['=', ':']) {
            resident_kib += size.strip_suffix("kB")?.parse::<u64>().ok()?;
        }
    }
    Some(OutOfMemory {
        process: Process {
            name: name.into(),
            pid: pid.parse().ok()?,
        },
        resident_bytes: resident_kib << 10,
        guest_bytes: rustix::system::sysinfo().totalram,
    })
}

fn count_kills() -> Result<u64> {
    let counters = fs::read_to_string("/proc/vmstat")?;
    let count = counters
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill "));
    Ok(count.context("the kernel does not count kills")?.parse()?)
}
