// SPDX-License-Identifier: GPL-2.0

//! Waiting for the program, and ending all that it has left behind.

use crate::channel::Outcome;
use anyhow::Result;
use nix::sys::signal::{kill, SIGKILL};
use rustix::process::{self, Pid, WaitOptions};
use std::thread;
use std::time::{Duration, Instant};

/// A process that outlives SIGKILL by this long is stuck in the kernel.
const DIES_WITHIN: Duration = Duration::from_secs(30);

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

pub fn kill_all() {
    let all_but_this_one = nix::unistd::Pid::from_raw(-1);
    // It fails only if there is no other process.
    let _ = kill(all_but_this_one, SIGKILL);
}

/// Kills all processes, and waits until they have gone.
pub fn end_all() -> Result<(), Stuck> {
    let start = Instant::now();
    kill_all();
    // Waiting fails when no child is left.
    while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
        if start.elapsed() > DIES_WITHIN {
            return Err(Stuck);
        }
        if reaped.is_none() {
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
