// SPDX-License-Identifier: GPL-2.0

//! What the program inherits from the caller.

use super::{kernel, terminal};
use crate::faults;
use crate::hosts::Host;
use crate::job::{Job, Program, Rdma, Strict, User};
use crate::options::{Driver, Guest};
use anyhow::{ensure, Context, Result};
use rustix::fs::Mode;
use rustix::process::{self, Resource};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub fn job(options: &Guest, command: Vec<OsString>, is_shell: bool) -> Result<Job> {
    let (testing, is_ferroce) = (&options.testing, options.driver == Driver::Ferroce);
    for (option, is_given) in [
        ("--strict", testing.strict),
        ("--fault", !testing.fault.is_empty()),
    ] {
        ensure!(
            is_ferroce || !is_given,
            "{option} needs Ferroce's own driver: leave out --driver c"
        );
    }
    let folder = env::current_dir().context("cannot find the current folder")?;
    let mut writable = vec![folder.clone().into()];
    for path in &options.write {
        let found = resolve(path).with_context(|| format!("--write {}", path.display()))?;
        writable.push(found);
    }
    let mut private = Vec::new();
    if options.private_tmp {
        private = temporary_folders();
    } else {
        writable.extend(temporary_folders());
    }
    let rdma = || -> Result<Rdma> {
        Ok(Rdma {
            module: kernel::module(options.driver)?.into(),
            hosts: options.network.hosts,
            mtu: options.network.mtu,
            impairments: options.network.impairments(),
            capture: options.network.pcap.is_some(),
            is_ferroce,
            strict: testing.strict.then(|| Strict {
                allowed: testing.allow.clone(),
                is_shell,
            }),
            faults: faults::for_driver(&testing.fault, &Host::first(options.network.hosts))?,
        })
    };
    Ok(Job {
        program: Program {
            command,
            environment: env::vars_os().collect(),
            folder: folder.into(),
            user: match options.root {
                true => User::default(),
                false => user()?,
            },
            umask: umask(),
            open_files: limit(Resource::Nofile),
            stack: limit(Resource::Stack),
            streams: terminal::streams(),
        },
        writable,
        private,
        cpu_mhz: cpu_mhz()?,
        rdma: options.bare.is_none().then(rdma).transpose()?,
    })
}

/// Leaves out those that the machine lacks.
fn temporary_folders() -> Vec<OsString> {
    let folders = [PathBuf::from("/tmp"), "/var/tmp".into(), env::temp_dir()];
    folders.iter().flat_map(|path| resolve(path)).collect()
}

fn resolve(folder: &Path) -> Result<OsString> {
    let folder = folder.canonicalize()?;
    ensure!(folder.is_dir(), "it is not a folder");
    Ok(folder.into())
}

fn user() -> Result<User> {
    let groups = process::getgroups()?;
    Ok(User {
        uid: process::geteuid().as_raw(),
        gid: process::getegid().as_raw(),
        groups: groups.iter().map(|group| group.as_raw()).collect(),
    })
}

fn umask() -> u32 {
    let mask = process::umask(Mode::empty());
    process::umask(mask);
    mask.bits()
}

fn limit(resource: Resource) -> [Option<u64>; 2] {
    let limit = process::getrlimit(resource);
    [limit.current, limit.maximum]
}

fn cpu_mhz() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
    let line = cpus.lines().find(|line| line.starts_with("cpu MHz"));
    Ok(line.unwrap_or_default().into())
}
