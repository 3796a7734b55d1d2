// SPDX-License-Identifier: GPL-2.0

//! The signals that the command takes for the program.

use super::watch::News;
use anyhow::Result;
use nix::libc;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;
use std::sync::mpsc;
use std::thread;

const FORWARDED: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

/// Signals that the caller ignores, as under nohup, stay ignored.
pub fn forward(to_watch: mpsc::Sender<News>) -> Result<()> {
    let wanted = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(wanted)?;
    thread::spawn(move || {
        for signal in signals.forever() {
            if to_watch.send(News::Signal(signal)).is_err() {
                break;
            }
        }
    });
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: Zeros are a valid `sigaction`, and without a new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
