// SPDX-License-Identifier: GPL-2.0

//! The commands that run inside a guest.

use crate::cluster::Request;
use crate::hosts::namespace::{self, Isolation};
use crate::hosts::{self, listener, Host, Impairments, Network, Offloads, Wiring};
use crate::options::{GuestCommand, HostsRequest, Protocol};
use crate::status::{self, StartFailure};
use crate::{faults, modules, stdio, units};
use anyhow::{anyhow, bail, Result};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::iter::Peekable;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io, slice};

const PATIENCE: &str = "60";
const PAUSE: Duration = Duration::from_millis(20);
/// The options of ssh that take a value.
const SSH_VALUED: &str = "BDEFIJLOPQRSWbceilmopw";

pub fn run(command: GuestCommand) -> Result<u8> {
    match command {
        GuestCommand::On { host, command } => on(&host, &command),
        GuestCommand::WaitFor { command } => wait_for(&command),
        GuestCommand::IsListening {
            host,
            protocol,
            port,
        } => {
            let listens = namespace::within(&host, || match protocol {
                Some(Protocol::Tcp) => listener::by_tcp(port),
                Some(Protocol::Cm) => listener::by_cm(port),
                None => Ok(listener::by_tcp(port)? || listener::by_cm(port)?),
            })?;
            Ok(u8::from(!listens))
        }
        GuestCommand::Fault { rule } => {
            faults::command(&rule.join(" "))?;
            Ok(0)
        }
        GuestCommand::Partition { groups } => Request::partition(&groups).make(),
        GuestCommand::Heal => Request::Heal.make(),
        GuestCommand::Crash { host } => Request::Crash(host).make(),
        GuestCommand::Restart { host } => Request::Restart(host).make(),
        GuestCommand::Impair { host, link } => Request::Impair(host, link.impairments()).make(),
        GuestCommand::Modprobe(options) => modules::modprobe(&options),
        GuestCommand::Ssh { arguments } => {
            let login = Login::parse(&arguments)?;
            let shell = crate::run::user_shell();
            if login.line.is_empty() {
                on(&login.host, &[shell])
            } else {
                on(&login.host, &[shell, "-c".into(), login.line])
            }
        }
    }
}

fn on(host: &str, command: &[OsString]) -> Result<u8> {
    namespace::enter(host)?;
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    Ok(not_started(&command[0], &error))
}

fn wait_for(command: &[OsString]) -> Result<u8> {
    let limit = env::var("PATIENCE").unwrap_or_else(|_| PATIENCE.into());
    let limit = units::timeout(&limit).map_err(|cause| anyhow!("PATIENCE={limit}: {cause}"))?;
    let start = Instant::now();
    loop {
        let status = match Command::new(&command[0]).args(&command[1..]).status() {
            Ok(status) => status.code().map(|code| code as u8),
            Err(error) => return Ok(not_started(&command[0], &error)),
        };
        // Our own status for a failure means a mistake in the command, which time does not mend.
        if let Some(status @ (0 | status::FAILURE)) = status {
            return Ok(status);
        }
        if start.elapsed() >= limit {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    let command = command.join(OsStr::new(" "));
    stdio::say(format_args!(
        "waited {limit:?} for: {}",
        command.to_string_lossy()
    ));
    Ok(1)
}

fn not_started(program: &OsStr, error: &io::Error) -> u8 {
    let failure = StartFailure::new(program, error);
    stdio::say(format_args!("{failure}"));
    failure.status()
}

/// What ssh is asked for.
struct Login {
    host: String,
    /// A line of shell, or empty for an interactive shell.
    line: OsString,
}

impl Login {
    /// Options may stand before and after the host.
    fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut rest = arguments.iter().peekable();
        skip_ssh_options(&mut rest);
        let Some(destination) = rest.next() else {
            bail!("this ssh reaches only the guest's hosts: ssh HOST [COMMAND]");
        };
        let destination = destination.to_string_lossy();
        let host = destination.rsplit('@').next().unwrap_or_default();
        skip_ssh_options(&mut rest);
        Ok(Self {
            host: Host::name_of(host),
            line: Vec::from_iter(rest.cloned()).join(OsStr::new(" ")),
        })
    }
}

fn skip_ssh_options(arguments: &mut Peekable<slice::Iter<'_, OsString>>) {
    while let Some(option) = arguments.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        let option = option.to_string_lossy();
        // As in `-qo VALUE`. In `-p22` the rest of the word is the value.
        let is_value_next = option.find(|c| SSH_VALUED.contains(c)) == Some(option.len() - 1);
        if is_value_next {
            arguments.next();
        }
    }
}

pub fn make_hosts(request: HostsRequest) -> Result<u8> {
    match request {
        HostsRequest::Empty { name } => hosts::add_empty(&name, Isolation::Network)?,
        HostsRequest::Connected {
            direct,
            single_packets,
            mtu,
            link_type,
            names,
        } => {
            let wiring = if direct {
                Wiring::Direct
            } else {
                Wiring::Switch(Impairments::default())
            };
            let offloads = if single_packets {
                Offloads::Checksums
            } else {
                Offloads::All
            };
            let network = Network {
                hosts: Host::named(names),
                rails: 1,
                wiring,
                mtu,
                offloads,
                link_type,
                isolation: Isolation::Network,
            };
            network.build()?;
            for nic in network.nics() {
                writeln!(
                    io::stdout(),
                    "{} {} {} {} {}",
                    nic.name(),
                    nic.device(&network.link_type),
                    nic.netdev(),
                    nic.ipv4(),
                    nic.ipv6()
                )?;
            }
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_lines() {
        for (arguments, line) in [
            ("b", ""),
            ("-x b echo -n 1", "echo -n 1"),
            ("-qo BatchMode=yes -p22 me@b -l me -- ls -l", "ls -l"),
            ("-oStrictHostKeyChecking=no 10.0.0.2 true", "true"),
        ] {
            let arguments: Vec<OsString> = arguments.split(' ').map(Into::into).collect();
            let login = Login::parse(&arguments).unwrap();
            assert_eq!(login.host, "b");
            assert_eq!(login.line, line);
        }
        assert!(Login::parse(&["-p".into()]).is_err());
    }
}
