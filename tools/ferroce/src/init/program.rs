// SPDX-License-Identifier: GPL-2.0

//! Starts the program as the caller would have.

use super::mounts::BIN;
use super::streams::ProgramEnds;
use crate::hosts::{namespace, Host};
use crate::job::{Limit, Program, User};
use anyhow::{Context, Result};
use rustix::fs::Mode;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

/// What a shell searches if it is given no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The inner error is the program's own failure to start.
pub fn start(
    program: &Program,
    host: Option<&Host>,
    streams: ProgramEnds,
) -> Result<io::Result<Pid>> {
    let mut path = OsString::from(format!("{BIN}:"));
    path.push(variable(program, "PATH").unwrap_or(OsStr::new(DEFAULT_PATH)));
    if let Some(folder) = variable(program, "XDG_RUNTIME_DIR") {
        // The guest's `/run` hides the caller's.
        if Path::new(folder).starts_with("/run") {
            fs::create_dir_all(folder)?;
            std::os::unix::fs::chown(folder, Some(program.user.uid), None)?;
        }
    }
    set_limits(program)?;

    let mut command = Command::new(&program.command[0]);
    command
        .args(&program.command[1..])
        .env_clear()
        .envs(program.environment.iter().cloned())
        .env("PATH", path)
        .stdin(streams.stdin)
        .stdout(streams.stdout)
        .stderr(streams.stderr);
    let terminal = streams.terminal;
    // SAFETY: The closure makes system calls only.
    unsafe {
        command.pre_exec(move || {
            process::setsid()?;
            if let Some(terminal) = &terminal {
                process::ioctl_tiocsctty(terminal)?;
            }
            Ok(())
        })
    };
    namespace::in_new_thread(move || {
        if let Some(host) = host {
            namespace::enter(&host.name)?;
        }
        std::env::set_current_dir(&program.folder).context("cannot enter the current folder")?;
        process::umask(Mode::from_bits_truncate(program.umask));
        if program.memlock.is_some() {
            give_up(CapabilitySet::IPC_LOCK)?;
            // Else a program could raise its own limit, which an ordinary user cannot.
            give_up(CapabilitySet::SYS_RESOURCE)?;
        }
        become_user(&program.user).context("cannot become the caller")?;
        Ok(command.spawn().map(|child| Pid::from_child(&child)))
    })
}

fn variable<'a>(program: &'a Program, wanted: &str) -> Option<&'a OsStr> {
    let (_, value) = program
        .environment
        .iter()
        .find(|(name, _)| name == wanted)?;
    Some(value)
}

fn set_limits(program: &Program) -> Result<()> {
    // The most that the kernel takes, so that the caller's limit on files fits below it.
    fs::write("/proc/sys/fs/nr_open", (i32::MAX & !63).to_string())?;
    set_limit(Resource::Nofile, program.open_files)?;
    set_limit(Resource::Stack, program.stack)?;
    let memlock = Limit {
        soft: program.memlock,
        hard: program.memlock,
    };
    set_limit(Resource::Memlock, memlock)
}

fn set_limit(resource: Resource, limit: Limit) -> Result<()> {
    let limit = Rlimit {
        current: limit.soft,
        maximum: limit.hard,
    };
    Ok(process::setrlimit(resource, limit)?)
}

/// Takes a capability from this thread and its programs, even if they are root's.
fn give_up(capability: CapabilitySet) -> Result<()> {
    thread::remove_capability_from_bounding_set(capability)?;
    let mut sets = thread::capabilities(None)?;
    sets.effective.remove(capability);
    sets.permitted.remove(capability);
    Ok(thread::set_capabilities(None, sets)?)
}

/// The thread and its programs keep their capabilities, which `on`, `ip` and `tc` need.
fn become_user(user: &User) -> Result<()> {
    if user.uid == 0 {
        return Ok(());
    }
    let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
    let mut sets = thread::capabilities(None)?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&groups)?;
    thread::set_thread_gid(Gid::from_raw(user.gid))?;
    thread::set_thread_uid(Uid::from_raw(user.uid))?;
    sets.inheritable = sets.permitted;
    thread::set_capabilities(None, sets)?;
    let known = CapabilitySet::all().intersection(sets.permitted);
    for (_, capability) in known.iter_names() {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}
