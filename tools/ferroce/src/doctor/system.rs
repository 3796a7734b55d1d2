// SPDX-License-Identifier: GPL-2.0

//! Ways to look at the machine. What is missing is no error here, but something to report.

use nix::ifaddrs::{getifaddrs, InterfaceAddress};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io};

pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// What a folder holds, in the order of the names.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into()
}

/// Runs a program that may be on root's `PATH` alone.
pub fn output(program: &str, arguments: &[&str]) -> io::Result<Output> {
    let mut path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", path).output()
}

pub struct Address {
    pub ip: IpAddr,
    pub netdev: String,
}

/// This namespace's IP addresses.
pub fn addresses() -> Vec<Address> {
    match getifaddrs() {
        Ok(entries) => entries.filter_map(address_of).collect(),
        Err(_) => Vec::new(),
    }
}

fn address_of(entry: InterfaceAddress) -> Option<Address> {
    let socket_address = entry.address?;
    let ip = match socket_address.as_sockaddr_in() {
        Some(ipv4) => ipv4.ip().into(),
        None => socket_address.as_sockaddr_in6()?.ip().into(),
    };
    // An IPv4 address may have a label, as in eth0:1.
    let netdev = entry.interface_name.split(':').next()?.into();
    Some(Address { ip, netdev })
}
