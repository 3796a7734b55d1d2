// SPDX-License-Identifier: GPL-2.0

//! The half of a run that is outside the guest: it boots the guest, and stands in for the program.

mod caller;
mod kernel;
mod log;
mod prerequisites;
mod relay;
mod terminal;

use crate::channel::{Outcome, ToGuest};
use crate::hosts::Host;
use crate::job::Job;
use crate::options::Guest;
use crate::status;
use anyhow::{bail, Context, Result};
use kernel::{Kernel, Stopped};
use relay::Event;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// After a timeout, how long the guest has to hand over its output.
const GRACE: Duration = Duration::from_secs(5);
/// timeout(1) sends its signal twice, which is not a second request.
const SAME_REQUEST: Duration = Duration::from_millis(200);

pub fn user_shell() -> OsString {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    shell.unwrap_or_else(|| "/bin/sh".into())
}

pub fn shell(options: Guest) -> Result<u8> {
    let job = caller::job(&options, vec![user_shell()], true)?;
    for host in Host::first(options.network.hosts) {
        let (name, device, netdev) = (&host.name, host.device("rxe"), host.netdev());
        let (ipv4, ipv6) = (host.ipv4(), host.ipv6());
        eprintln!("host {name}: {device} on {netdev}, {ipv4} and {ipv6}");
    }
    eprintln!("This shell is on host a. `on HOST COMMAND` runs a command on another.");
    run_job(&options, job)
}

pub fn run(options: Guest, command: Vec<OsString>) -> Result<u8> {
    run_job(&options, caller::job(&options, command, false)?)
}

fn run_job(options: &Guest, job: Job) -> Result<u8> {
    let capture = options.network.pcap.as_deref().map(create).transpose()?;
    let log = options.kernel_log.as_deref().map(create).transpose()?;
    if job.rdma.is_some() {
        prerequisites::warn_without_provider();
    }

    let (events, inbox) = mpsc::channel();
    relay::watch_signals(events.clone())?;
    let (kernel, to_guest, from_guest) = Kernel::boot(options, log)?;
    let raw_mode = job.program.streams.raw.then(terminal::RawMode::enter);
    let raw_mode = raw_mode.transpose()?;
    relay::start(job, to_guest.clone(), from_guest, capture, events);

    let mut watch = Watch {
        deadline: options.timeout.filter(|limit| !limit.is_zero()),
        ..Watch::default()
    };
    // A guest that has gone cannot take a message, and the relay reports that.
    let end = watch.until_end(&inbox, |message| drop(to_guest.send(message)));
    let Stopped { saving, log } = kernel.stop();
    drop(raw_mode);

    if watch.timed_out {
        eprintln!(
            "ferroce: the program did not end within {:?}",
            options.timeout.unwrap_or_default()
        );
    }
    for stall in &watch.stalls {
        eprintln!("ferroce: {stall}");
    }
    match end {
        End::Guest(Outcome::KernelFault(fault)) => bail!("{}", log.explain(&fault)),
        End::Lost => bail!("{}", log.explain("the guest's kernel stopped")),
        End::Guest(Outcome::Failed(cause)) => bail!("{cause}"),
        _ => saving?,
    }
    match end {
        _ if watch.timed_out => Ok(status::TIMEOUT),
        End::Guest(Outcome::Exited(status)) => Ok(status),
        End::Guest(Outcome::Killed(signal)) | End::Interrupted(signal) => {
            // A shell leaves its loop only if its command died of the interrupt.
            if watch.interrupt.is_some_and(|(ours, _)| ours == signal) && signal != SIGQUIT {
                signal_hook::low_level::emulate_default_handler(signal)?;
            }
            Ok(status::killed_by(signal))
        }
        _ => Ok(status::TIMEOUT),
    }
}

fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}

enum End {
    Guest(Outcome),
    /// The kernel has gone without a word.
    Lost,
    /// The guest did not stop after the timeout.
    Unanswered,
    /// A signal ended the run without the guest's help.
    Interrupted(i32),
}

/// Keeps the time limit and passes signals on.
#[derive(Default)]
struct Watch {
    /// Since the start.
    deadline: Option<Duration>,
    timed_out: bool,
    stalls: Vec<String>,
    has_job: bool,
    /// The last signal that asked the run to end, and when.
    interrupt: Option<(i32, Instant)>,
}

impl Watch {
    fn until_end(&mut self, events: &mpsc::Receiver<Event>, send: impl Fn(ToGuest)) -> End {
        let start = Instant::now();
        loop {
            let left = self.deadline.map(|at| at.saturating_sub(start.elapsed()));
            match events.recv_timeout(left.unwrap_or(Duration::MAX)) {
                Ok(Event::JobSent) => self.has_job = true,
                Ok(Event::Stalls(stalls)) => self.stalls = stalls,
                Ok(Event::Ended(outcome)) => return End::Guest(outcome),
                Ok(Event::Lost) => return End::Lost,
                Ok(Event::Signal(signal @ (SIGHUP | SIGINT | SIGQUIT | SIGTERM))) => {
                    let earlier = self.interrupt.replace((signal, Instant::now()));
                    match earlier {
                        None if self.has_job => send(ToGuest::Signal(signal)),
                        Some((_, then)) if then.elapsed() < SAME_REQUEST => {}
                        _ => return End::Interrupted(signal),
                    }
                }
                Ok(Event::Signal(_)) if !self.has_job => {}
                Ok(Event::Signal(SIGWINCH)) => send(ToGuest::Resize(terminal::window())),
                Ok(Event::Signal(signal)) => send(ToGuest::Signal(signal)),
                Err(_) => {
                    if std::mem::replace(&mut self.timed_out, true) || !self.has_job {
                        return End::Unanswered;
                    }
                    self.deadline = Some(start.elapsed() + GRACE);
                    send(ToGuest::Stop);
                }
            }
        }
    }
}
