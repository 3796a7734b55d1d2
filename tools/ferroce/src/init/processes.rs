// SPDX-License-Identifier: GPL-2.0

//! Waiting for the program, and ending all that it has left behind.

use super::task::Task;
use crate::channel::Outcome;
use crate::hosts::namespace;
use anyhow::{ensure, Result};
use nix::sys::signal::{kill, Signal, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use rustix::process::{self, Pid, WaitOptions};
use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

/// A process that outlives SIGKILL by this long is stuck in the kernel.
const DIES_WITHIN: Duration = Duration::from_secs(30);

/// How long a process that the program has left behind may take to end in good order.
const GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(1);

/// A process has outlived SIGKILL.
pub struct Stuck;

/// Reaps orphans meanwhile.
pub fn wait_for(program: Pid) -> Result<Outcome> {
    loop {
        let Some((pid, status)) = process::wait(WaitOptions::empty())? else {
            continue;
        };
        // A thread stops for us when its stack is read.
        if pid != program || status.stopped() {
            continue;
        }
        return Ok(match status.terminating_signal() {
            Some(signal) => Outcome::Killed(signal),
            None => Outcome::Exited(status.exit_status().unwrap_or_default() as u8),
        });
    }
}

fn signal_all(signal: Signal) {
    let all_but_this_one = nix::unistd::Pid::from_raw(-1);
    // It fails only if there is no other process.
    let _ = kill(all_but_this_one, signal);
}

pub fn kill_all() {
    signal_all(SIGKILL);
}

/// Asks all processes to end, kills those that do not, and waits until they have gone.
pub fn end_all() -> Result<(), Stuck> {
    signal_all(SIGTERM);
    // One that has been stopped would not see the request.
    signal_all(SIGCONT);
    if reap_all(GRACE).is_ok() {
        return Ok(());
    }
    kill_all();
    reap_all(DIES_WITHIN)
}

fn reap_all(limit: Duration) -> Result<(), Stuck> {
    let start = Instant::now();
    // Waiting fails when no child is left.
    while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
        if start.elapsed() > limit {
            return Err(Stuck);
        }
        if reaped.is_none() {
            thread::sleep(PAUSE);
        }
    }
    Ok(())
}

fn processes_on(host: &str) -> Vec<nix::unistd::Pid> {
    let is_there = |thread: &Task| namespace::has_process(host, &thread.file(""));
    let mut processes = Task::all_processes();
    processes.retain(|process| process.id() != 1 && process.threads().iter().any(is_there));
    let pid = |process: &Task| nix::unistd::Pid::from_raw(process.id() as i32);
    processes.iter().map(pid).collect()
}

/// Kills the processes of one host. None runs again, though some may still wait in the kernel.
pub fn kill_on(host: &str) {
    // All are stopped first. A shell must not live to see its child die, and go on to its next line.
    let mut stopped = HashSet::new();
    loop {
        let mut running = processes_on(host);
        running.retain(|pid| stopped.insert(*pid));
        if running.is_empty() {
            break;
        }
        for pid in running {
            // Any of them may have ended by itself.
            let _ = kill(pid, SIGSTOP);
        }
    }
    for pid in stopped {
        let _ = kill(pid, SIGKILL);
    }
}

/// Waits until the host has no process left.
pub fn await_end_on(host: &str) -> Result<()> {
    let start = Instant::now();
    while !processes_on(host).is_empty() {
        ensure!(
            start.elapsed() < DIES_WITHIN,
            "a process of host {host} is stuck in the guest's kernel"
        );
        kill_on(host);
        thread::sleep(PAUSE);
    }
    Ok(())
}
