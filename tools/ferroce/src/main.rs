// SPDX-License-Identifier: GPL-2.0

//! `ferroce`: runs a program between RDMA hosts in a User-Mode Linux guest.
//!
//! One static file plays three parts: the command outside the guest ([`run`]), the guest's first
//! process ([`init`]), and the commands on the guest's `PATH` ([`commands`]). Only
//! [`doctor`] looks at the machine's own driver. `Documentation/command-design.rst` has the design.

mod adapters;
mod channel;
mod cluster;
mod commands;
mod criteria;
mod doctor;
mod event;
mod faults;
mod hosts;
mod init;
mod job;
mod modules;
mod options;
mod provider;
mod report;
mod run;
mod status;
mod stdio;
mod sweep;
mod switches;
mod tunnel;
mod units;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use options::{Ferroce, GuestCommand, Subcommand};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let name = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let result = if GuestCommand::NAMES.iter().any(|ours| name.ends_with(ours)) {
        commands::run(parse())
    } else {
        ferroce(parse())
    };
    match result {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            stdio::say(format_args!("{error:#}"));
            ExitCode::from(status::FAILURE)
        }
    }
}

fn ferroce(options: Ferroce) -> Result<u8> {
    match options.subcommand {
        Subcommand::Run { guest, command } => run::run(&guest, command),
        Subcommand::Shell { guest } => run::shell(&guest),
        Subcommand::Sweep(options) => sweep::run(&options),
        Subcommand::Profile(options) => adapters::commands::profile(&options),
        Subcommand::Like { adapter, device } => adapters::commands::like(&adapter, &device),
        Subcommand::Doctor => doctor::run(),
        Subcommand::Completions { shell } => print_completions(shell),
        Subcommand::Init => init::run(),
        Subcommand::Hosts(request) => commands::make_hosts(request),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<u8> {
    // The generators would offer what `--help` hides.
    let all = Ferroce::command();
    let shown = all
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set());
    let mut command = clap::Command::new("ferroce")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown.cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ferroce", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

/// Clap's own status for bad arguments, 2, could be taken for the program's.
fn parse<T: Parser>() -> T {
    let error = match T::try_parse() {
        Ok(options) => return options,
        Err(error) => error,
    };
    if error.kind() == ErrorKind::DisplayVersion {
        let _ = io::stdout().write_all(run::version().as_bytes());
    } else {
        let _ = error.print();
    }
    // The answers to `--help` and `--version` come as errors too.
    if error.use_stderr() {
        std::process::exit(status::FAILURE.into());
    }
    std::process::exit(0)
}
