// SPDX-License-Identifier: GPL-2.0

//! Sees processes crash, whoever their parent is.
//!
//! The kernel connects to our socket for each process that is about to dump core, whatever its
//! core limit is. The process stays whole until we answer, so `/proc` can still tell of it.

use super::core_file;
use super::follower::Source;
use super::task::Task;
use crate::channel::{FromGuest, Sender};
use crate::event::{Death, Event, Process};
use anyhow::{Context, Result};
use rustix::net::sockopt::socket_peercred;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

const SOCKET: &str = "/run/ferroce/coredump";
/// Others, such as SIGQUIT, dump core too but are no sign of a bug.
const CRASH_SIGNALS: [i32; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT];

// <linux/coredump.h>
const COREDUMP_KERNEL: u64 = 1 << 0;
const COREDUMP_REJECT: u64 = 1 << 2;
const COREDUMP_WAIT: u64 = 1 << 3;
const COREDUMP_ACK_SIZE_VER0: u32 = 16;

pub struct Deaths {
    listener: UnixListener,
    to_command: Sender<FromGuest>,
}

impl Deaths {
    pub fn open(to_command: &Sender<FromGuest>) -> Result<Self> {
        let listener = UnixListener::bind(SOCKET)?;
        listener.set_nonblocking(true)?;
        fs::write("/proc/sys/kernel/core_pattern", format!("@@{SOCKET}"))?;
        // Without this, a process that has changed its user would die unseen.
        fs::write("/proc/sys/fs/suid_dumpable", "2")?;
        Ok(Self {
            listener,
            to_command: to_command.clone(),
        })
    }

    fn attend(&self, mut kernel: UnixStream) -> Result<()> {
        let pid = socket_peercred(&kernel)?.pid.as_raw_pid() as u32;
        let process = Task::process(pid);
        let thread = process.dumping_thread().context("it has gone")?;
        let signal = process.deadly_signal()?;
        if CRASH_SIGNALS.contains(&signal) {
            self.to_command.send_event(Event::Death(Death {
                process: Process::with_pid(pid),
                host: thread.host(),
                signal,
                had_device_open: thread.has_rdma_device_open(),
            }))?;
        }

        skip_request(&mut kernel)?;
        let Some(core_file) = core_file::create(&thread) else {
            return answer(&mut kernel, COREDUMP_REJECT);
        };
        // By waiting, the process ends only when its core file is whole.
        answer(&mut kernel, COREDUMP_KERNEL | COREDUMP_WAIT)?;
        Ok(core_file.fill(&mut kernel)?)
    }
}

impl Source for Deaths {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.listener.as_fd()]
    }

    fn catch_up(&mut self) -> Result<()> {
        loop {
            match self.listener.accept() {
                // SIGKILL may cut a dump short, or the disk may be full. Neither fails the run.
                Ok((kernel, _)) => drop(self.attend(kernel)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Reads `struct coredump_req`, which starts with its size.
fn skip_request(kernel: &mut UnixStream) -> Result<()> {
    let mut size = [0; size_of::<u32>()];
    kernel.read_exact(&mut size)?;
    let rest = (u32::from_ne_bytes(size) as usize).saturating_sub(size.len());
    Ok(kernel.read_exact(&mut vec![0; rest])?)
}

/// Sends `struct coredump_ack`, and reads the mark with which the kernel confirms it.
fn answer(kernel: &mut UnixStream, mask: u64) -> Result<()> {
    let spare = 0u32;
    let mut ack = Vec::new();
    ack.extend(COREDUMP_ACK_SIZE_VER0.to_ne_bytes());
    ack.extend(spare.to_ne_bytes());
    ack.extend(mask.to_ne_bytes());
    kernel.write_all(&ack)?;
    Ok(kernel.read_exact(&mut [0; size_of::<u32>()])?)
}
