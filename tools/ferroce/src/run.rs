// SPDX-License-Identifier: GPL-2.0

//! The half of a run that is outside the guest: it boots the guest, and stands in for the program.

mod caller;
mod input;
mod kernel;
mod log;
mod prerequisites;
mod relay;
mod services;
mod signals;
mod terminal;
mod watch;

use crate::channel::Outcome;
use crate::criteria::Criteria;
use crate::hosts::{Host, Nic};
use crate::job::Job;
use crate::options::Guest;
use crate::report::{json, text, Ending, Journal, Report};
use crate::stdio;
use anyhow::{Context, Result};
use kernel::{Kernel, Stopped};
use relay::Relay;
use signal_hook::consts::SIGQUIT;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{mpsc, Arc, Mutex, PoisonError};
use terminal::RawMode;
use watch::{End, Watch};

pub fn user_shell() -> OsString {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    shell.unwrap_or_else(|| "/bin/sh".into())
}

/// `ferroce --version`
pub fn version() -> String {
    let own = concat!("ferroce ", env!("CARGO_PKG_VERSION"));
    match kernel::release() {
        Ok(release) => format!("{own} (guest: Linux {release})\n"),
        Err(error) => format!("{own} (no guest: {error:#})\n"),
    }
}

/// `ferroce shell`
pub fn shell(options: &Guest) -> Result<u8> {
    let criteria = Criteria {
        is_shell: true,
        ..options.criteria()?
    };
    let job = caller::job(options, &criteria, vec![user_shell()])?;
    for nic in Nic::all(&Host::first(options.network.hosts), options.network.nics) {
        stdio::show(&format!(
            "host {}: {} on {}, {} and {}\n",
            nic.host.name,
            nic.device("rxe"),
            nic.netdev(),
            nic.ipv4(),
            nic.ipv6()
        ));
    }
    stdio::show("This shell is on host a. `on HOST COMMAND` runs a command on another.\n");
    run_and_conclude(options, criteria, job)
}

/// `ferroce run`
pub fn run(options: &Guest, command: Vec<OsString>) -> Result<u8> {
    let criteria = options.criteria()?;
    let job = caller::job(options, &criteria, command)?;
    run_and_conclude(options, criteria, job)
}

/// Shows the summary, writes the file of `--report`, and returns the exit status.
fn run_and_conclude(options: &Guest, criteria: Criteria, job: Job) -> Result<u8> {
    // This comes first, so that no older report is left if the run fails.
    let file = create(options.testing.report.as_deref())?;
    let report = run_job(options, criteria, job)?;
    for paragraph in text::summary(&report) {
        stdio::say(paragraph);
    }
    if let Some(mut file) = file {
        let json = serde_json::to_string_pretty(&json::Document::new(&report))? + "\n";
        file.write_all(json.as_bytes())
            .context("cannot write the report")?;
    }
    if let Ending::Interrupted(signal) = report.ending {
        // A shell leaves its loop only if its command died of the interrupt. SIGQUIT would
        // leave a core file.
        if signal != SIGQUIT {
            signal_hook::low_level::emulate_default_handler(signal)?;
        }
    }
    Ok(report.status())
}

/// Fails only if the guest cannot be started. Whatever goes wrong later is in the report.
fn run_job(options: &Guest, criteria: Criteria, job: Job) -> Result<Report> {
    let capture = create(options.network.pcap.as_deref())?;
    let log = create(options.kernel_log.as_deref())?;
    let published = services::publish(&options.network)?;
    if job.rdma.is_some() {
        prerequisites::warn_without_provider();
    }

    let (to_watch, news) = mpsc::channel();
    signals::forward(to_watch.clone())?;
    let (kernel, channel) = Kernel::boot(options, log)?;
    let mut raw_mode = None;
    if job.program.streams.is_raw {
        raw_mode = Some(RawMode::enter()?);
    }
    let journal = Arc::new(Mutex::new(Journal::new(criteria.clone())));
    let mut watch = Watch::new(options.timeout, channel.sender.clone(), journal.clone());
    let relay = Relay {
        to_guest: channel.sender,
        to_watch,
        journal: journal.clone(),
        criteria,
        capture,
        line_end: if raw_mode.is_some() { "\r\n" } else { "\n" },
    };
    relay.start(job, published, channel.receiver);

    let end = watch.until_end(&news);
    let stopped = kernel.stop();
    drop(raw_mode);

    // The relay may still be stuck in a write to the caller, so it is not joined.
    let mut journal = journal.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(Report::new(
        ending(end, &watch, stopped),
        std::mem::take(&mut *journal),
    ))
}

fn create(path: Option<&Path>) -> Result<Option<File>> {
    let Some(path) = path else {
        return Ok(None);
    };
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Some(file))
}

/// A failure of ours outranks a timeout, which outranks the program's own end.
fn ending(end: End, watch: &Watch, stopped: Stopped) -> Ending {
    let program_ending = match end {
        End::Guest(Outcome::KernelFailed(how)) => return Ending::Failed(stopped.log.explain(&how)),
        End::Guest(Outcome::Failed(cause)) => return Ending::Failed(cause),
        End::Lost => return Ending::Failed(stopped.log.explain("the guest's kernel stopped")),
        End::Guest(Outcome::Exited(status)) => Ending::Exited(status),
        End::Guest(Outcome::Killed(signal)) if watch.was_interrupted_by(signal) => {
            Ending::Interrupted(signal)
        }
        End::Guest(Outcome::Killed(signal)) => Ending::Killed(signal),
        End::Guest(Outcome::NotStarted(failure)) => Ending::NotStarted(failure),
        End::Interrupted(signal) => Ending::Interrupted(signal),
        End::Unanswered => Ending::TimedOut,
    };
    if let Err(error) = stopped.saving {
        return Ending::Failed(format!("{error:#}"));
    }
    if watch.has_timed_out() {
        return Ending::TimedOut;
    }
    program_ending
}
