// SPDX-License-Identifier: GPL-2.0

//! Who has RoCEv2's UDP port in this namespace.

use super::device::Device;
use super::driver::Driver;
use super::finding::Finding;
use super::system;
use std::fs;
use std::path::PathBuf;

pub const PORT: u16 = 4791;

pub fn check(devices: &[Device], driver: Option<Driver>) -> Finding {
    let sockets = sockets();
    let has_device = devices.iter().any(|device| device.netdev.is_some());
    if sockets.is_empty() && has_device {
        return Finding::problem(
            format!("UDP port {PORT}: the driver does not listen on it in this namespace"),
            "delete the link, and add it again from this namespace",
        );
    }
    if sockets.is_empty() {
        return Finding::ok(format!("UDP port {PORT}: it is free"));
    }
    if let Some(owner) = owner(&sockets) {
        return Finding::problem(
            format!("UDP port {PORT}: {owner} has it, so the driver cannot"),
            "end that program, or give it another port",
        );
    }
    // The C driver may open the port as soon as it is loaded, before it has a device.
    if has_device || driver == Some(Driver::C) {
        return Finding::ok(format!("UDP port {PORT}: the driver listens on it"));
    }
    Finding::warning(
        format!("UDP port {PORT}: another user's program or the kernel has it"),
        format!("sudo ss -ulpn sport = :{PORT} names a program. End that"),
    )
}

/// The port's sockets, as the links in `/proc/PID/fd` name them.
fn sockets() -> Vec<PathBuf> {
    let port = format!(":{PORT:04X}");
    let mut sockets = Vec::new();
    for table in ["/proc/net/udp", "/proc/net/udp6"] {
        for line in system::read(table).unwrap_or_default().lines() {
            let columns: Vec<&str> = line.split_whitespace().collect();
            let [_, local_address, _, _, _, _, _, _, _, inode, ..] = columns[..] else {
                continue;
            };
            if local_address.ends_with(&port) {
                sockets.push(format!("socket:[{inode}]").into());
            }
        }
    }
    sockets
}

/// Names a process that has one of the sockets, among those that this user may look into.
fn owner(sockets: &[PathBuf]) -> Option<String> {
    for process in system::entries("/proc") {
        for descriptor in system::entries(process.join("fd")) {
            if fs::read_link(descriptor).is_ok_and(|file| sockets.contains(&file)) {
                let name = system::read(process.join("comm"))?;
                return Some(format!("{name}[{}]", system::file_name(&process)));
            }
        }
    }
    None
}
