// SPDX-License-Identifier: GPL-2.0

//! Answers what `libferroce.so` says from the guest's programs, in strict mode.
//!
//! A program waits for each answer. So whatever is slow or may block, such as reading debug
//! information and sending events, is left to another thread.

use super::address_space::AddressSpace;
use super::follower::Source;
use super::refusals;
use super::sites::{Destroyed, Sites};
use super::task::Task;
use crate::channel::{FromGuest, Sender};
use crate::event::{Call, Event, Process, Refusal, Role};
use crate::hosts::Nic;
use anyhow::{anyhow, Result};
use ferroce_protocol::{Message, Step, MAX_MESSAGE, SOCKET};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rxe_common::injection::Verb;
use rxe_common::marks::Site;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How many connections and how many events may wait.
const BACKLOG: u16 = 4096;
/// A process sends its message as soon as it has connected, unless a debugger has stopped it.
const SENDS_WITHIN: Duration = Duration::from_secs(5);

/// An event that still lacks the stack of its site.
enum Pending {
    Refusal(Refusal, Option<Site>),
    Call(Call, Option<Site>),
}

pub struct LibraryCalls {
    listener: OwnedFd,
    sites: Sites,
    /// How often each device has taken each step.
    counts: HashMap<(String, Step), u64>,
    /// The sites from which each device has taken each step.
    listed: HashSet<(String, Step, Option<Site>)>,
    to_sender: SyncSender<Pending>,
    sender: JoinHandle<Result<()>>,
}

impl LibraryCalls {
    pub fn open(sites: &Sites, to_command: &Sender<FromGuest>) -> Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        net::bind(&listener, &SocketAddrUnix::new(SOCKET)?)?;
        fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o666))?;
        net::listen(&listener, BACKLOG.into())?;

        let (to_sender, pending) = mpsc::sync_channel(BACKLOG.into());
        let senders_sites = sites.clone();
        let to_command = to_command.clone();
        Ok(Self {
            listener,
            sites: sites.clone(),
            counts: HashMap::new(),
            listed: HashSet::new(),
            to_sender,
            sender: thread::spawn(move || send_events(&pending, &senders_sites, &to_command)),
        })
    }

    /// Waits until all events have been sent.
    pub fn close(self) -> Result<()> {
        drop(self.to_sender);
        self.sender.join().map_err(|_| anyhow!("it panicked"))?
    }

    fn attend(&mut self, library: &OwnedFd) -> Result<()> {
        let pid = sockopt::socket_peercred(library)?.pid.as_raw_pid() as u32;
        sockopt::set_socket_timeout(library, Timeout::Recv, Some(SENDS_WITHIN))?;
        let mut room = [0; MAX_MESSAGE];
        let length = rustix::io::read(library, &mut room)?;
        let site = self.handle(pid, postcard::from_bytes(&room[..length])?)?;
        net::send(
            library,
            &Site::to_mark(site).to_ne_bytes(),
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }

    /// Returns the site, if the message asks for one.
    fn handle(&mut self, pid: u32, message: Message) -> Result<Option<Site>> {
        match message {
            Message::Stack(return_addresses) => {
                // A return address may be in the next line already, or in the next function.
                let calls =
                    Vec::from_iter(return_addresses.iter().map(|after| after.wrapping_sub(1)));
                let space = AddressSpace::of(&Task::living_thread(pid))?;
                return Ok(self.sites.site_of(space.locate(&calls)));
            }
            Message::Destroying { object, site } => {
                let site = Site::from_mark(site);
                self.sites.note(Destroyed { pid, object, site });
            }
            Message::Refused {
                function,
                device,
                errno,
                clue,
                site,
            } => {
                let refusal = Refusal {
                    process: Process::with_pid(pid),
                    reason: refusals::reason(&Task::living_thread(pid), &device, errno, clue),
                    device,
                    function,
                    errno,
                    stack: None,
                };
                if !is_explained_by_driver(&refusal) {
                    // It changes no verdict, so it is dropped if the caller's streams are blocked.
                    let _ = self
                        .to_sender
                        .try_send(Pending::Refusal(refusal, Site::from_mark(site)));
                }
            }
            Message::Called {
                device,
                step,
                count,
                site,
            } => {
                self.list(&device, step, count, Site::from_mark(site))?;
            }
        }
        Ok(None)
    }

    /// Counts a step that has been taken `count` times on a device. Only the first from a site is an event.
    fn list(&mut self, device: &str, step: Step, count: u32, site: Option<Site>) -> Result<()> {
        let Some(action) = action_of(step) else {
            return Ok(());
        };
        let host = Nic::name_of_device(device).to_owned();
        let so_far = self.counts.entry((host.clone(), step)).or_default();
        let nth = *so_far + 1;
        *so_far += u64::from(count);
        if count > 0 && self.listed.insert((host.clone(), step, site)) {
            let call = Call {
                host,
                action,
                nth,
                stack: None,
            };
            self.to_sender.send(Pending::Call(call, site))?;
        }
        Ok(())
    }
}

impl Source for LibraryCalls {
    fn files(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.listener.as_fd()]
    }

    fn catch_up(&mut self) -> Result<()> {
        loop {
            match net::accept_with(&self.listener, SocketFlags::CLOEXEC) {
                // The process may be killed meanwhile, which does not fail the run.
                Ok(library) => drop(self.attend(&library)),
                Err(Errno::AGAIN) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// The driver has an event of its own for the attributes of a QP that it refuses.
fn is_explained_by_driver(refusal: &Refusal) -> bool {
    let is_invalid = refusal.errno == Errno::INVAL.raw_os_error();
    refusal.function == "ibv_modify_qp" && is_invalid && refusal.reason.is_none()
}

/// The word of an injection rule for `step`.
fn action_of(step: Step) -> Option<String> {
    match step {
        Step::Verb(index) => Some(Verb::ALL.get(usize::from(index))?.to_string()),
        Step::Send => Some("send".into()),
        Step::Receive => Some("recv".into()),
    }
}

fn send_events(
    pending: &mpsc::Receiver<Pending>,
    sites: &Sites,
    to_command: &Sender<FromGuest>,
) -> Result<()> {
    for event in pending {
        to_command.send_event(match event {
            Pending::Refusal(refusal, site) => Event::Refusal(Refusal {
                stack: sites.stack(Role::Called, site),
                ..refusal
            }),
            Pending::Call(call, site) => Event::Call(Call {
                stack: sites.stack(Role::Called, site),
                ..call
            }),
        })?;
    }
    Ok(())
}
