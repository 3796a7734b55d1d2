// SPDX-License-Identifier: GPL-2.0

//! The command lines of the programs on the guest's `PATH`.

use super::Link;
use clap::{Args, Parser, ValueEnum};
use std::ffi::OsString;

/// The commands on the guest's `PATH`, which are links to this program.
#[derive(Parser)]
#[command(multicall = true, rename_all = "snake_case")]
pub enum GuestCommand {
    /// Run a program on a host
    On {
        host: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Repeat a command until it succeeds, for at most $PATIENCE seconds (60)
    WaitFor {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Succeed if a program on the host listens on the port, by TCP or rdma_cm
    #[command(allow_missing_positional = true)]
    IsListening {
        host: String,
        /// Only by this protocol
        #[arg(value_enum, ignore_case = true)]
        protocol: Option<Protocol>,
        port: u16,
    },
    /// Make something fail, as in `fault a send nth=7 status=REM_ACCESS_ERR`
    ///
    /// `fault` alone lists the rules and how often each has fired. `fault clear` removes them.
    Fault { rule: Vec<String> },
    /// Cut all traffic between groups of hosts, as in `partition a,b c,d`
    ///
    /// One group alone is cut off from all other hosts. Partitions add up until `heal`.
    Partition {
        #[arg(value_name = "HOST,...", required = true)]
        groups: Vec<String>,
    },
    /// End all partitions
    Heal,
    /// End a host as a power cut does
    Crash { host: String },
    /// Bring a host back with new devices; one that is running crashes first
    Restart { host: String },
    /// Impair the links of a host, or of one device, in each direction; with no option, mend them
    Impair {
        host: String,
        #[command(flatten)]
        link: Link,
    },
    /// Load a module of the guest's kernel, such as nvme-rdma, with those that it needs
    Modprobe(Modprobe),
    /// Run a line of shell on a host, for launchers such as mpirun; options are ignored
    #[command(disable_help_flag = true)]
    Ssh {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl GuestCommand {
    pub const NAMES: [&str; 11] = [
        "on",
        "wait_for",
        "is_listening",
        "fault",
        "partition",
        "heal",
        "crash",
        "restart",
        "impair",
        "modprobe",
        "ssh",
    ];
}

#[derive(Args)]
pub struct Modprobe {
    /// Take every word for a module, and none for a parameter
    #[arg(short, long)]
    pub all: bool,
    /// Unload the modules
    #[arg(short, long)]
    pub remove: bool,
    /// Say nothing of a module that is not there
    #[arg(short, long)]
    pub quiet: bool,
    /// Name each module that is loaded
    #[arg(short, long)]
    pub verbose: bool,
    #[arg(value_name = "MODULE [PARAMETER=VALUE]", required = true)]
    pub words: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Protocol {
    Tcp,
    Cm,
}
