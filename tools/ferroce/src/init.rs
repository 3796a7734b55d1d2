// SPDX-License-Identifier: GPL-2.0

//! The guest's first process: it does the job, and reports how that ended.

mod capture;
mod mounts;
mod program;
mod reports;
mod stalls;
mod streams;

use crate::channel::{FromGuest, Outcome, Receiver, Sender, ToGuest};
use crate::hosts::{Host, Network, Offloads, Wiring};
use crate::job::{Job, Rdma};
use crate::{faults, status};
use anyhow::{bail, ensure, Context, Result};
use capture::Capture;
use nix::libc;
use reports::Reports;
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::termios::{self, OptionalActions};
use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};
use streams::Streams;

/// The guest's end of the channel: `con1` on the kernel's command line.
const LINE: &str = "/dev/tty1";
const HOSTFS_MAGIC: rustix::fs::FsWord = 0x00c0_ffee;
/// The taints of a bad page, an oops, a warning and a soft lockup.
const FAULT_TAINTS: u64 = (1 << 5) | (1 << 7) | (1 << 9) | (1 << 14);
/// A process that outlives SIGKILL by this long is stuck in the kernel.
const DIES_WITHIN: Duration = Duration::from_secs(30);

pub fn run() -> Result<u8> {
    let is_guest = rustix::fs::statfs("/")?.f_type == HOSTFS_MAGIC;
    ensure!(
        is_guest && process::getpid().is_init(),
        "'init' is for the guest's kernel to run"
    );

    let (to_host, mut from_host) = open_channel()?;
    to_host.send(FromGuest::Booted)?;
    let ToGuest::Job(job) = from_host.receive()? else {
        bail!("the first message is not the job");
    };
    let outcome = work(*job, &to_host, from_host);
    let outcome = match outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))) {
        _ if has_warned() => Outcome::KernelFault("the guest's kernel warned".into()),
        outcome => outcome,
    };
    // The command may have been killed. The kernel then stops by itself, once it has saved what
    // was written through mappings. It would panic first if this process ended.
    let _ = to_host.send(FromGuest::Ended(outcome));
    loop {
        thread::park();
    }
}

fn open_channel() -> Result<(Sender<FromGuest>, Receiver<ToGuest>)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let line = File::from(rustix::fs::open(LINE, flags, Mode::empty())?);
    let mut settings = termios::tcgetattr(&line)?;
    settings.make_raw();
    termios::tcsetattr(&line, OptionalActions::Now, &settings)?;
    // So that a panic here is in the log.
    rustix::stdio::dup2_stderr(File::create("/dev/kmsg")?)?;
    Ok((Sender::new(line.try_clone()?), Receiver::new(line)))
}

fn work(job: Job, to_host: &Sender<FromGuest>, from_host: Receiver<ToGuest>) -> Result<Outcome> {
    let hosts = Host::first(job.rdma.as_ref().map_or(0, |rdma| rdma.hosts));
    if let Some(rdma) = &job.rdma {
        let module = File::open(&rdma.module)?;
        // For the devices that the program adds, too.
        let parameters = rdma.strict.as_ref().map_or(c"", |_| c"strict=1");
        rustix::system::finit_module(module, parameters, 0).context("cannot load the driver")?;
    }
    mounts::set_up(&job, &hosts).context("cannot set up the guest's files")?;
    let (mut capture, mut reports) = (None, None);
    if let Some(rdma) = &job.rdma {
        build_network(&hosts, rdma)?;
        capture = rdma.capture.then(|| Capture::start(to_host)).transpose()?;
        let start = |strict| Reports::start(strict, &hosts, to_host);
        reports = rdma.strict.clone().map(start).transpose()?;
    }
    let ferroce = job.rdma.as_ref().filter(|rdma| rdma.is_ferroce);
    if let Some(rdma) = ferroce {
        faults::set_up(&rdma.faults)?;
    }
    // What dmesg shows from here on is the program's doing.
    // SAFETY: SYSLOG_ACTION_CLEAR takes no buffer.
    unsafe { libc::klogctl(5, std::ptr::null_mut(), 0) };

    let (streams, standard) = Streams::open(job.program.streams, to_host)?;
    let outcome = match program::start(&job.program, hosts.first(), standard)? {
        Ok(program) => {
            let controls = streams.controls();
            let (to_host, hosts) = (to_host.clone(), ferroce.map(|_| hosts.clone()));
            let report_stalls = move || match &hosts {
                Some(hosts) => to_host.send(FromGuest::Stalls(stalls::describe(hosts))),
                None => Ok(()),
            };
            thread::spawn(move || obey(from_host, program, &controls, report_stalls));
            wait_for(program)?
        }
        Err(error) => {
            let (status, message) = status::not_started(&job.program.command[0], &error);
            to_host.send(FromGuest::Notice(message))?;
            Outcome::Exited(status)
        }
    };
    if !end_all_processes() {
        let _ = fs::write("/proc/sysrq-trigger", "w");
        return Ok(Outcome::KernelFault(
            "a process is stuck in the guest's kernel".into(),
        ));
    }
    streams.drain();
    capture.map(Capture::finish).transpose()?;
    let has_reported = reports.map_or(Ok(false), Reports::finish)?;
    for notice in ferroce.map(|_| faults::never_fired()).unwrap_or_default() {
        to_host.send(FromGuest::Notice(notice))?;
    }
    Ok(match outcome {
        Outcome::Exited(0) if has_reported => Outcome::Exited(status::REPORTED),
        outcome => outcome,
    })
}

fn build_network(hosts: &[Host], rdma: &Rdma) -> Result<()> {
    // The hosts share one table, and each knows all the others.
    for version in ["ipv4", "ipv6"] {
        for threshold in 1..=3 {
            let setting = format!("/proc/sys/net/{version}/neigh/default/gc_thresh{threshold}");
            fs::write(setting, (1024 + 4 * hosts.len().pow(2)).to_string())?;
        }
    }
    let offloads = match (rdma.capture, rdma.impairments.any()) {
        (true, _) => Offloads::None,
        (false, true) => Offloads::Checksums,
        (false, false) => Offloads::All,
    };
    let network = Network {
        hosts,
        wiring: Wiring::Switch(rdma.impairments),
        mtu: rdma.mtu,
        offloads,
        link_type: "rxe",
        isolated: true,
    };
    network.build()
}

fn obey(
    mut from_host: Receiver<ToGuest>,
    program: Pid,
    streams: &streams::Controls,
    report_stalls: impl Fn() -> std::io::Result<()>,
) -> Result<()> {
    loop {
        match from_host.receive()? {
            ToGuest::Input(bytes) => streams.give_input(bytes),
            ToGuest::Resize(window) => streams.resize(window),
            ToGuest::Close(stream) => streams.close(stream),
            ToGuest::Signal(signal) => {
                let signal = Signal::from_named_raw(signal).context("an unknown signal")?;
                // It may have ended already.
                let _ = process::kill_process_group(program, signal);
            }
            ToGuest::Stop => {
                // The QPs go with their processes.
                report_stalls()?;
                kill_all();
            }
            ToGuest::Job(_) => bail!("a second job"),
        }
    }
}

/// Reaps orphans meanwhile.
fn wait_for(program: Pid) -> Result<Outcome> {
    loop {
        match process::wait(WaitOptions::empty())? {
            Some((pid, status)) if pid == program => {
                let exited = Outcome::Exited(status.exit_status().unwrap_or_default() as u8);
                return Ok(status.terminating_signal().map_or(exited, Outcome::Killed));
            }
            _ => {}
        }
    }
}

fn kill_all() {
    // SAFETY: It touches no memory. The pid -1 is every process but this one.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}

/// Returns whether all have gone.
fn end_all_processes() -> bool {
    let start = Instant::now();
    kill_all();
    while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
        if start.elapsed() > DIES_WITHIN {
            return false;
        }
        if reaped.is_none() {
            thread::sleep(Duration::from_millis(1));
        }
    }
    true
}

fn has_warned() -> bool {
    let taints = fs::read_to_string("/proc/sys/kernel/tainted").unwrap_or_default();
    taints
        .trim()
        .parse()
        .is_ok_and(|taints: u64| taints & FAULT_TAINTS != 0)
}
