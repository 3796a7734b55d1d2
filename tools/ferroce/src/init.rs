// SPDX-License-Identifier: GPL-2.0

//! The guest's first process: it does the job, and reports how that ended.

mod address_space;
mod capture;
mod cluster;
mod core_file;
mod deaths;
mod driver_events;
mod dump;
mod follower;
mod hang;
mod library;
mod library_calls;
mod mounts;
mod network;
mod observers;
mod processes;
mod program;
mod refusals;
mod services;
mod sites;
mod streams;
mod strict;
mod symbols;
mod task;
mod threads;
mod tracing;
mod traffic;
mod unwind;

use crate::channel::{Channel, FromGuest, Outcome, Receiver, Sender, ToGuest};
use crate::event::Event;
use crate::hosts::Host;
use crate::job::{Driver, Job, Rdma};
use crate::status::StartFailure;
use crate::tunnel::Tunnels;
use crate::{faults, switches};
use anyhow::{bail, ensure, Context, Result};
use cluster::Cluster;
use follower::Follower;
use nix::libc;
use observers::Observers;
use rustix::process::{self, Pid, Signal};
use services::Forwards;
use sites::Sites;
use std::fs::{self, File};
use std::sync::Arc;
use std::thread;
use std::time::Duration;
use streams::{Controls, Streams};

/// The guest's end of the channel: `host_pipe` on the kernel's command line.
const LINE: &str = "/dev/host-pipe";
const HOSTFS_MAGIC: rustix::fs::FsWord = 0x00c0_ffee;
/// The taints of a bad page, an oops, a warning and a soft lockup.
const FAILURE_TAINTS: u64 = (1 << 5) | (1 << 7) | (1 << 9) | (1 << 14);
/// How long a service on the machine may take to read what a program has left for it.
const LAST_DATA_WITHIN: Duration = Duration::from_secs(5);
const SYSLOG_ACTION_CLEAR: libc::c_int = 5;

pub fn run() -> Result<u8> {
    let is_guest = rustix::fs::statfs("/")?.f_type == HOSTFS_MAGIC;
    ensure!(
        is_guest && process::getpid().is_init(),
        "'init' is for the guest's kernel to run"
    );

    let channel = open_channel()?;
    let to_command = channel.sender;
    let mut from_command = channel.receiver;
    to_command.send(FromGuest::Booted)?;
    let ToGuest::Job(job) = from_command.receive()? else {
        bail!("the first message is not the job");
    };
    let mut outcome = match work(&job, &to_command, from_command) {
        Ok(outcome) => outcome,
        Err(error) => Outcome::Failed(format!("{error:#}")),
    };
    if has_kernel_warned() {
        outcome = Outcome::KernelFailed("the guest's kernel warned".into());
    }
    // The command may have been killed. The kernel then stops by itself, once it has saved what
    // was written through mappings. It would panic first if this process ended.
    let _ = to_command.send(FromGuest::Ended(outcome));
    loop {
        thread::park();
    }
}

fn open_channel() -> Result<Channel<FromGuest, ToGuest>> {
    let line = File::options().read(true).write(true).open(LINE)?;
    // A panic of this process then shows in the kernel's log.
    rustix::stdio::dup2_stderr(File::create("/dev/kmsg")?)?;
    Ok(Channel::new(line.try_clone()?, line))
}

fn work(
    job: &Job,
    to_command: &Sender<FromGuest>,
    from_command: Receiver<ToGuest>,
) -> Result<Outcome> {
    let hosts = Host::first(job.rdma.as_ref().map_or(0, |rdma| rdma.hosts));
    if let Some(rdma) = &job.rdma {
        network::load_driver(rdma).context("cannot load the driver")?;
    }
    mounts::set_up(job, &hosts).context("cannot set up the guest's files")?;
    let sites = Sites::default();
    let tunnels = services::tunnels(to_command);
    let mut cluster = None;
    if let Some(rdma) = &job.rdma {
        cluster = Some(start_cluster(rdma, &hosts, &sites, &tunnels, to_command)?);
    }
    clear_kernel_log();

    let (streams, program_ends) = Streams::open(job.program.streams, to_command)?;
    let outcome = match program::start(&job.program, hosts.first(), program_ends)? {
        Ok(program) => {
            let servant = Servant {
                program,
                streams: streams.controls(),
                driver: job.rdma.as_ref().map(|rdma| rdma.driver),
                sites,
                tunnels: tunnels.clone(),
                to_command: to_command.clone(),
            };
            thread::spawn(move || servant.obey(from_command));
            processes::wait_for(program)?
        }
        Err(error) => Outcome::NotStarted(StartFailure::new(&job.program.command[0], &error)),
    };
    deaths::await_stack();
    if processes::end_all().is_err() {
        // That puts the stacks of the blocked tasks in the log.
        let _ = fs::write("/proc/sysrq-trigger", "w");
        return Ok(Outcome::KernelFailed(
            "a process is stuck in the guest's kernel".into(),
        ));
    }
    streams.drain();
    if let Some(cluster) = cluster {
        cluster.finish()?.observers.finish()?;
    }
    tunnels.drain(LAST_DATA_WITHIN);
    Ok(outcome)
}

fn start_cluster(
    rdma: &Rdma,
    hosts: &[Host],
    sites: &Sites,
    tunnels: &Arc<Tunnels>,
    to_command: &Sender<FromGuest>,
) -> Result<Follower<Cluster>> {
    library::install(&rdma.library).context("cannot install libferroce.so")?;
    if rdma.driver == Driver::Ferroce {
        network::set_up_driver(rdma)?;
    }
    let network = network::build(hosts, rdma)?;
    let observers = Observers::start(rdma, &network, sites, to_command)?;
    let forwards = Forwards::new(rdma.forwarded_ports.clone(), tunnels.clone());
    let cluster = Cluster::new(network, observers, forwards)?;
    if rdma.driver == Driver::Ferroce {
        switches::create(rdma).context("cannot set libferroce.so up")?;
        faults::set_up(&rdma.injection_rules)?;
    }
    Follower::start(cluster)
}

/// What dmesg shows from here on is the program's doing.
fn clear_kernel_log() {
    // SAFETY: This action takes no buffer.
    unsafe { libc::klogctl(SYSLOG_ACTION_CLEAR, std::ptr::null_mut(), 0) };
}

/// Does what the command asks while the program runs.
struct Servant {
    program: Pid,
    streams: Arc<Controls>,
    driver: Option<Driver>,
    sites: Sites,
    tunnels: Arc<Tunnels>,
    to_command: Sender<FromGuest>,
}

impl Servant {
    fn obey(&self, mut from_command: Receiver<ToGuest>) -> Result<()> {
        loop {
            match from_command.receive()? {
                ToGuest::Input(bytes) => self.streams.give_input(bytes),
                ToGuest::Resize(window) => self.streams.resize(window),
                ToGuest::Close(stream) => self.streams.close(stream),
                ToGuest::Signal(signal) => {
                    let signal = Signal::from_named_raw(signal).context("an unknown signal")?;
                    // The program may have ended already.
                    let _ = process::kill_process_group(self.program, signal);
                }
                ToGuest::Tunnel(message) => self.tunnels.receive(message),
                ToGuest::Stop => {
                    // This comes first, because the QPs go with their processes.
                    for event in hang::events(self.driver, &self.sites) {
                        self.to_command.send_event(event)?;
                    }
                    if self.driver.is_some() {
                        for threads in threads::list() {
                            self.to_command.send_event(Event::Threads(threads))?;
                        }
                    }
                    processes::kill_all();
                }
                ToGuest::Job(_) => bail!("a second job"),
            }
        }
    }
}

fn has_kernel_warned() -> bool {
    let taints = fs::read_to_string("/proc/sys/kernel/tainted").unwrap_or_default();
    let taints: u64 = taints.trim().parse().unwrap_or_default();
    taints & FAILURE_TAINTS != 0
}
