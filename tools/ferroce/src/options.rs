// SPDX-License-Identifier: GPL-2.0

//! The command lines. `Documentation/ferroce.rst` is their manual page.

mod guest_commands;

pub use guest_commands::{GuestCommand, Modprobe, Protocol};

use crate::adapters;
use crate::criteria::{Allowance, Allowed, Criteria, TrafficNeed};
use crate::hosts::{Impairments, MAX_HOSTS, MAX_NICS};
use crate::job::Driver;
use crate::units;
use anyhow::{ensure, Result};
use clap::{value_parser, Args, Parser, ValueEnum, ValueHint};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// The kernel's `NR_CPUS`.
const MAX_CPUS: i64 = 64;
/// IPv6 needs this much.
const MIN_MTU: i64 = 1280;
const DEFAULT_MTU: u16 = 1500;
const DEFAULT_HOSTS: u8 = 2;

const ABOUT_THE_GUEST: &str = "\
Host a has rxe_a and 10.0.0.1, host b has rxe_b and 10.0.0.2, and so on. PROGRAM runs on a,
and can use `on HOST COMMAND` and `wait_for is_listening HOST PORT`:

  ferroce run -- sh -c 'on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a b -C 3 -v'

`partition a b`, `heal`, `crash b`, `restart b` and `impair b --loss 1%` break the cluster.
`fault RULE` adds a fault at any time. A rule is HOST, what fails, and when:

  a send nth=7 status=REM_ACCESS_ERR     a event CQ_ERR     b link-down after=1M
  a reg_mr nth=3 errno=ENOMEM            b drop nth=5

The exit status is PROGRAM's, or 124 after a timeout, or 125 if ferroce or its kernel failed.
It is 1 in place of 0 after a report of --strict, if a fault never fired, or if
--require-traffic is not met.";

#[derive(Parser)]
#[command(name = "ferroce", version, about)]
pub struct Ferroce {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run a program on host a
    #[command(after_help = ABOUT_THE_GUEST)]
    Run {
        #[command(flatten)]
        guest: Guest,
        /// The program and its arguments
        #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Open a shell on host a
    Shell {
        #[command(flatten)]
        guest: Guest,
    },
    /// Run a program once for each place where something can fail, and fail it there
    Sweep(Sweep),
    /// Make a profile for --like from a real adapter's `ibv_devinfo -v`
    Profile(ProfileOptions),
    /// Have a device of the installed module stand in for an adapter, from when it is next added
    Like {
        /// An adapter, a profile's file, or 'none'
        adapter: String,
        /// The name that `rdma link add` will give it, such as rxe0
        device: String,
    },
    /// Check this machine's own Soft-RoCE, and say how to cure what is wrong
    Doctor,
    /// Print the script by which a shell completes these commands
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Be the guest's first process
    #[command(hide = true)]
    Init,
    /// Make hosts in a guest of the test rig
    #[command(hide = true, subcommand)]
    Hosts(HostsRequest),
}

#[derive(Args)]
pub struct ProfileOptions {
    /// What `ibv_devinfo -v` has printed [default: standard input]
    pub file: Option<PathBuf>,
    /// The device to take, if it lists several that differ
    #[arg(short, long, value_name = "NAME")]
    pub device: Option<String>,
    /// Print the profile of an adapter that comes with ferroce instead
    #[arg(long, value_name = "ADAPTER", conflicts_with_all = ["file", "device"])]
    pub show: Option<String>,
}

#[derive(Args)]
pub struct Sweep {
    /// How many guests run at once [default: the machine's CPUs]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// What counts as one place
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub each: Each,
    #[command(flatten)]
    pub guest: Guest,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Each {
    /// A line that makes a call
    #[default]
    Line,
    /// Each way in which the program comes to such a line
    Stack,
}

#[derive(Args)]
pub struct Guest {
    /// Let the program write to DIR, as it can to the current folder; repeatable
    #[arg(long, value_name = "DIR")]
    pub write: Vec<PathBuf>,
    /// Give the run an empty /tmp, /var/tmp and $TMPDIR of its own
    #[arg(long)]
    pub private_tmp: bool,
    /// End the run after this time, such as 30s or 5min, and show what the guest waits for
    #[arg(long, value_name = "TIME", value_parser = units::timeout)]
    pub timeout: Option<Duration>,
    /// Be root in the guest, and not yourself
    #[arg(long)]
    pub root: bool,
    /// The driver: this one, or the kernel's C driver
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub driver: Driver,
    /// The guest's CPUs [default: the machine's, from 2 to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_CPUS))]
    pub cpus: Option<u8>,
    /// The guest's memory, which is taken only as it is used [default: the machine's, from 2G to 8G]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    pub memory: Option<u64>,
    /// Write the guest kernel's log to FILE
    #[arg(long, value_name = "FILE")]
    pub kernel_log: Option<PathBuf>,
    /// For the test rig: boot this kernel, with no driver and no hosts
    #[arg(long, value_name = "KERNEL", hide = true)]
    pub bare: Option<PathBuf>,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub testing: Testing,
}

impl Guest {
    /// Fails for options that do not go together.
    pub fn criteria(&self) -> Result<Criteria> {
        let testing = &self.testing;
        if self.driver == Driver::C {
            let cure = "needs Ferroce's own driver: leave out --driver c";
            ensure!(!testing.strict, "--strict {cure}");
            ensure!(testing.fault.is_empty(), "--fault {cure}");
            ensure!(self.hardware.like.is_empty(), "--like {cure}");
        }
        for Allowed { rule, .. } in &testing.allow {
            ensure!(
                testing.strict || *rule == Allowance::Unfired,
                "--allow {0} needs --strict, since {0} is one of its rules",
                rule.name()
            );
        }
        let traffic = if testing.require_traffic {
            TrafficNeed::Required
        } else if testing.strict
            || !testing.fault.is_empty()
            || !self.hardware.like.is_empty()
            || self.network.is_changed()
        {
            TrafficNeed::Expected
        } else {
            TrafficNeed::None
        };
        Ok(Criteria {
            is_strict: testing.strict,
            allowed: testing.allow.clone(),
            traffic,
            is_shell: false,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Finding bugs")]
pub struct Testing {
    /// Report what would fail on hardware, and show why each QP fails
    #[arg(long)]
    pub strict: bool,
    /// Switch a rule of --strict off, everywhere or in one function or library; repeatable
    #[arg(long, value_name = "RULE[:PLACE]", value_delimiter = ',')]
    #[arg(value_parser = Allowed::parse, long_help = about_allow())]
    pub allow: Vec<Allowed>,
    /// Make something fail, as in 'a send nth=7 status=REM_ACCESS_ERR'; repeatable
    #[arg(long, value_name = "RULE")]
    pub fault: Vec<String>,
    /// Fail the run if it moves no RoCE packet
    #[arg(long)]
    pub require_traffic: bool,
    /// Write how the run ended, and all that was reported, to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// For `ferroce sweep`: put each place where something can fail in the report
    #[arg(long, hide = true, requires = "strict")]
    pub list_calls: bool,
}

fn about_allow() -> String {
    format!(
        "Switch a rule of --strict off, or with 'unfired' let a fault never fire; repeatable. \
         With :PLACE it is off only for stacks that pass through that function or library. \
         The rules are:\n  {}",
        Allowance::names().join("\n  ")
    )
}

#[derive(Args)]
#[command(next_help_heading = "The machine to stand in for")]
pub struct Hardware {
    #[arg(long, value_name = "[HOST=]ADAPTER", help = about_like())]
    pub like: Vec<String>,
    /// Let each process lock only this much memory, such as 8M, as `ulimit -l` does
    #[arg(long, value_name = "SIZE", value_parser = units::memlock)]
    pub memlock: Option<u64>,
}

fn about_like() -> String {
    format!(
        "Have an adapter's limits: {}, or a profile's file; repeatable",
        adapters::names()
    )
}

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub struct Network {
    /// How many hosts are on the switch
    #[arg(long, value_name = "N", default_value_t = DEFAULT_HOSTS)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_HOSTS)))]
    pub hosts: u8,
    /// How many devices each host has, each on a subnet of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=i64::from(MAX_NICS)))]
    pub nics: u8,
    /// The Ethernet MTU; 1500 gives RDMA an MTU of 1024, and 4200 one of 4096
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MTU)]
    #[arg(value_parser = value_parser!(u16).range(MIN_MTU..))]
    pub mtu: u16,
    #[command(flatten)]
    pub link: Link,
    /// Write every packet that a host sends to FILE, for Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Let every host reach this TCP port of the machine's loopback, as its own; repeatable
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = parse_port)]
    pub forward: Vec<u16>,
    /// Let the machine reach a host's TCP port, on its own loopback; repeatable
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = Endpoint::parse)]
    pub publish: Vec<Endpoint>,
}

impl Network {
    /// Whether any of these options makes the hosts' network other than the default.
    fn is_changed(&self) -> bool {
        self.hosts != DEFAULT_HOSTS
            || self.nics != 1
            || self.mtu != DEFAULT_MTU
            || self.link.impairments().any()
            || self.pcap.is_some()
    }
}

#[derive(Args)]
pub struct Link {
    /// Delay each packet, by 50us or 1ms for example
    #[arg(long, value_name = "TIME", value_parser = units::delay)]
    pub delay: Option<Duration>,
    /// Lose this share of the packets, such as 1%
    #[arg(long, value_name = "PERCENT", value_parser = units::loss)]
    pub loss: Option<f64>,
    /// Limit what a link carries to its host, to 100Mbit for example
    #[arg(long, value_parser = units::rate)]
    pub rate: Option<u64>,
}

impl Link {
    pub fn impairments(&self) -> Impairments {
        Impairments {
            delay: self.delay.unwrap_or_default(),
            loss: self.loss.unwrap_or_default(),
            bytes_per_second: self.rate,
        }
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = text
            .rsplit_once(':')
            .ok_or("it needs a host and a port, as in b:8080")?;
        Ok(Self {
            host: host.trim().into(),
            port: parse_port(port)?,
        })
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    match text.trim().parse() {
        Ok(port @ 1..) => Ok(port),
        _ => Err("a port is a number from 1 to 65535".into()),
    }
}

#[derive(clap::Subcommand)]
pub enum HostsRequest {
    /// Make a host with no netdev
    Empty { name: String },
    /// Make hosts with their devices, and print a line for each: name, device, netdev, IPv4, IPv6
    Connected {
        /// Join two hosts by one veth, and not by a switch
        #[arg(long)]
        direct: bool,
        /// Turn segmentation offload off
        #[arg(long)]
        single_packets: bool,
        #[arg(long)]
        mtu: u16,
        /// rxe or siw
        #[arg(long)]
        link_type: String,
        #[arg(required = true, num_args = 1..=usize::from(MAX_HOSTS))]
        names: Vec<String>,
    },
}
