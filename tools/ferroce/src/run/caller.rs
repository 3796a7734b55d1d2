// SPDX-License-Identifier: GPL-2.0

//! The job: what the options ask for, and what the program inherits from the caller.

use super::{kernel, terminal};
use crate::criteria::{Criteria, TrafficNeed};
use crate::hosts::{Host, Nic};
use crate::job::{Job, Limit, Program, Rdma, Strict, User};
use crate::options::Guest;
use crate::{adapters, faults};
use anyhow::{ensure, Context, Result};
use rustix::fs::Mode;
use rustix::process::{self, Resource};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub fn job(options: &Guest, criteria: &Criteria, command: Vec<OsString>) -> Result<Job> {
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
    let user = if options.root {
        User::default()
    } else {
        user()?
    };
    let rdma = match options.bare {
        Some(_) => None,
        None => Some(rdma(options, criteria)?),
    };
    Ok(Job {
        program: Program {
            command,
            environment: env::vars_os().collect(),
            folder: folder.into(),
            user,
            umask: umask(),
            open_files: limit(Resource::Nofile),
            stack: limit(Resource::Stack),
            memlock: options.hardware.memlock,
            streams: terminal::streams(),
        },
        writable,
        private,
        cpu_mhz: cpu_mhz()?,
        rdma,
    })
}

fn rdma(options: &Guest, criteria: &Criteria) -> Result<Rdma> {
    let network = &options.network;
    let strict = Strict {
        allowed: criteria.allowed_checks(),
        lists_calls: options.testing.list_calls,
    };
    let nics = Nic::all(&Host::first(network.hosts), network.nics);
    let mut forwarded_ports = network.forward.clone();
    forwarded_ports.sort_unstable();
    forwarded_ports.dedup();
    Ok(Rdma {
        driver: options.driver,
        module: kernel::module(options.driver)?.into(),
        library: kernel::library()?,
        consumers: kernel::consumers()?.into(),
        hosts: network.hosts,
        nics: network.nics,
        profiles: adapters::for_driver(&options.hardware.like, &nics)?,
        forwarded_ports,
        mtu: network.mtu,
        impairments: network.link.impairments(),
        wants_capture: network.pcap.is_some(),
        wants_traffic: criteria.traffic != TrafficNeed::None || options.testing.report.is_some(),
        strict: criteria.is_strict.then_some(strict),
        injection_rules: faults::for_driver(&options.testing.fault, &nics)?,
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

/// The mask can be read only by setting it.
fn umask() -> u32 {
    let mask = process::umask(Mode::empty());
    process::umask(mask);
    mask.bits()
}

fn limit(resource: Resource) -> Limit {
    let limit = process::getrlimit(resource);
    Limit {
        soft: limit.current,
        hard: limit.maximum,
    }
}

fn cpu_mhz() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
    let line = cpus.lines().find(|line| line.starts_with("cpu MHz"));
    Ok(line.unwrap_or_default().into())
}
