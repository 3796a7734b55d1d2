// SPDX-License-Identifier: GPL-2.0

//! The command line.

use std::path::PathBuf;

use clap::Parser;

/// The name of the User-Mode Linux kernel.
pub const NATIVE: &str = "native";

/// Runs tests in as few guests as it can, and counts their cases.
#[derive(Clone, Parser)]
pub struct Options {
    /// A script in tools/testing/host or tools/testing/selftests/rdma, "native:SCRIPT" to run it
    /// in the native guest, "cargo", or "core" for the core set [default: all quick tests]
    pub names: Vec<String>,

    /// The slow tests too
    #[arg(short, long)]
    pub all: bool,

    /// The core set in QEMU and the rest natively; with --all, each test in both
    #[arg(long)]
    pub both_guests: bool,

    /// In strict mode: a report fails its case, unless known_mistakes has it
    #[arg(short, long)]
    pub strict: bool,

    /// Show the output of cases that pass
    #[arg(short, long)]
    pub verbose: bool,

    /// The driver to test
    #[arg(short, long, default_value = "ferroce", value_parser = ["ferroce", "c"])]
    pub driver: String,

    /// Only the cases whose names match
    #[arg(short, long, value_name = "REGEX")]
    #[arg(default_value = "", allow_hyphen_values = true)]
    pub only: String,

    /// Keep the KTAP there [default: build/results.ktap]
    #[arg(long, value_name = "FILE")]
    pub results: Option<PathBuf>,

    /// List the tests, and run none
    #[arg(long)]
    pub list: bool,

    // The script `run` gives the rest, since the rig's shell library decides them.
    #[arg(long, hide = true)]
    pub checkout: PathBuf,

    /// The kernel of the guests that are not asked to be native.
    #[arg(long, hide = true)]
    pub kernel: String,

    /// Whether another of Debian's series takes the stock kernel's place.
    #[arg(long, hide = true)]
    pub other_series: bool,

    /// The factor by which that kernel lengthens time limits.
    #[arg(long, hide = true)]
    pub slowdown: u32,
}

impl Options {
    /// The variables through which the options reach a script's cases.
    pub fn case_variables(&self) -> [(&str, &str); 2] {
        [("VERBOSE", shell_flag(self.verbose)), ("ONLY", &self.only)]
    }
}

/// The scripts take an empty variable for "no".
pub fn shell_flag(is_set: bool) -> &'static str {
    if is_set {
        "yes"
    } else {
        ""
    }
}
