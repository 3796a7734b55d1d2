// SPDX-License-Identifier: GPL-2.0

//! Sees processes crash, whoever their parent is.
//!
//! The kernel connects to our socket for each process that is about to dump core, whatever its
//! core limit is. The process stays whole until we answer, so `/proc` can still tell of it.

use super::core_file;
use super::dump::Dump;
use super::follower::Source;
use super::symbols;
use super::task::Task;
use super::unwind::Unwinder;
use crate::channel::{FromGuest, Sender};
use crate::event::{Death, Event, Process, Role, Stack};
use anyhow::{Context, Result};
use rustix::net::sockopt::socket_peercred;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;

const SOCKET: &str = "/run/ferroce/coredump";
/// Others, such as SIGQUIT, dump core too but are no sign of a bug.
const CRASH_SIGNALS: [i32; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT];

/// Held while a crash is being looked at.
static LOOKING: Mutex<()> = Mutex::new(());

/// Waits for the stack of a process that is crashing, which would be lost if that were killed now.
pub fn await_stack() {
    drop(LOOKING.lock());
}

pub struct Deaths {
    listener: UnixListener,
    is_strict: bool,
    to_command: Sender<FromGuest>,
}

impl Deaths {
    pub fn open(is_strict: bool, to_command: &Sender<FromGuest>) -> Result<Self> {
        let listener = UnixListener::bind(SOCKET)?;
        listener.set_nonblocking(true)?;
        fs::write("/proc/sys/kernel/core_pattern", format!("@@{SOCKET}"))?;
        // Without this, a process that has changed its user would die unseen.
        fs::write("/proc/sys/fs/suid_dumpable", "2")?;
        Ok(Self {
            listener,
            is_strict,
            to_command: to_command.clone(),
        })
    }

    fn attend(&self, kernel: UnixStream) -> Result<()> {
        let looking = LOOKING.lock();
        let pid = socket_peercred(&kernel)?.pid.as_raw_pid() as u32;
        let process = Task::process(pid);
        let thread = process.dumping_thread().context("it has gone")?;
        let signal = process.deadly_signal()?;
        let is_crash = CRASH_SIGNALS.contains(&signal);
        let mut death = Death {
            process: Process::with_pid(pid),
            host: thread.host(),
            signal,
            had_device_open: thread.has_rdma_device_open(),
            stack: None,
        };
        // Only a dump has the registers, and the parent then hears that there was one. So other
        // programs' crashes are left as they would be on the machine.
        let wants_stack = is_crash && (self.is_strict || death.had_device_open);
        let core_file = core_file::create(&thread);
        let mut dump = None;
        if wants_stack || core_file.is_some() {
            dump = Dump::accept(kernel).ok();
        } else {
            // It fails only if the process has been killed meanwhile.
            let _ = Dump::reject(kernel);
        }
        if wants_stack {
            death.stack = dump.as_mut().and_then(|dump| stack(dump, &thread));
        }
        drop(looking);

        if is_crash {
            self.to_command.send_event(Event::Death(death))?;
        }
        if let (Some(core_file), Some(dump)) = (core_file, dump) {
            core_file.fill(dump.into_reader())?;
        }
        Ok(())
    }
}

fn stack(dump: &mut Dump, thread: &Task) -> Option<Stack> {
    let registers = dump.registers()?;
    let mut unwinder = Unwinder::new(thread).ok()?;
    let addresses = unwinder.unwind(registers);
    symbols::stack(Role::Crashed, &unwinder.locate(&addresses))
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
