// SPDX-License-Identifier: GPL-2.0

//! What the guest is asked to do. Paths are `OsString`s, which serde carries whatever they hold.

use crate::hosts::Impairments;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub program: Program,
    /// The folders whose changes reach the caller.
    pub writable: Vec<OsString>,
    /// The folders that are the run's own, and start empty.
    pub private: Vec<OsString>,
    /// What the guest's `/proc/cpuinfo` lacks, and perftest needs.
    pub cpu_mhz: String,
    /// `None` for the test rig, which loads the driver and makes hosts by itself.
    pub rdma: Option<Rdma>,
}

#[derive(Serialize, Deserialize)]
pub struct Rdma {
    pub driver: Driver,
    pub module: OsString,
    pub library: Library,
    /// The folder of the modules for `modprobe`.
    pub consumers: OsString,
    pub hosts: u8,
    /// How many NICs each host has.
    pub nics: u8,
    /// As the driver's file `profiles` takes them.
    pub profiles: Vec<String>,
    /// The ports of each host's loopback that lead to the machine's.
    pub forwarded_ports: Vec<u16>,
    pub mtu: u16,
    pub impairments: Impairments,
    pub wants_capture: bool,
    /// Whether to read the devices' counters at the end, and send the traffic and the lost events.
    pub wants_traffic: bool,
    pub strict: Option<Strict>,
    /// As the driver takes them.
    pub injection_rules: Vec<String>,
}

// Only Ferroce's has strict mode and injections, and says what its QPs wait for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Driver {
    #[default]
    Ferroce,
    C,
}

/// `libferroce.so`, which wraps the rxe provider in the guest's programs.
#[derive(Serialize, Deserialize)]
pub struct Library {
    /// The file itself, since the guest may hide the folder that it is installed in.
    pub contents: Vec<u8>,
    /// The files that make libibverbs load the provider.
    pub provider_configs: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct Strict {
    /// The checks and liberties that are switched off.
    pub allowed: Vec<String>,
    /// Whether to send an event for each site where something can fail.
    pub lists_calls: bool,
}

impl Strict {
    /// As the driver's file `strict` takes it.
    pub fn setting(&self) -> String {
        let mut setting = String::from("on");
        for check in &self.allowed {
            setting += &format!(" -{check}");
        }
        setting
    }
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: OsString,
    pub user: User,
    pub umask: u32,
    pub open_files: Limit,
    pub stack: Limit,
    /// How many bytes a process may lock, if it is to have no privilege for more.
    pub memlock: Option<u64>,
    pub streams: Streams,
}

/// A resource limit. `None` is unlimited.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// What the caller's standard streams are. Those that are no terminal become pipes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Streams {
    pub stdin: Stdin,
    pub stdout_is_terminal: bool,
    pub stderr: Stderr,
    /// Whether the caller's terminal is raw, so that echo and line editing are the guest's job.
    pub is_raw: bool,
    pub window: Window,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stdin {
    Terminal,
    Pipe,
    /// As after `nohup`. That is no failure unless the program reads it.
    Unreadable,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stderr {
    /// The same file, so one stream keeps the order of the two.
    Stdout,
    Terminal,
    Pipe,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}
