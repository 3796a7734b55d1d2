// SPDX-License-Identifier: GPL-2.0

//! Whether something listens on a port, in this thread's network namespace.

use super::rdma::Devices;
use anyhow::Result;
use std::fs;

/// The state as `/proc/net/tcp` shows it.
const TCP_LISTEN: &str = "0A";

pub fn by_tcp(port: u16) -> Result<bool> {
    let suffix = format!(":{port:04X}");
    let is_ours = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        matches!(fields[..], [_, local, _, TCP_LISTEN, ..] if local.ends_with(&suffix))
    };
    for table in ["tcp", "tcp6"] {
        let sockets = fs::read_to_string(format!("/proc/thread-self/net/{table}"))?;
        if sockets.lines().any(is_ours) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A listener on any address shows on every host's device, so its owner decides.
pub fn by_cm(port: u16) -> Result<bool> {
    let here = fs::read_link("/proc/thread-self/ns/net")?;
    let is_here = |pid| {
        let namespace = fs::read_link(format!("/proc/{pid}/ns/net"));
        namespace.is_ok_and(|namespace| namespace == here)
    };
    let listeners = Devices::open()?.listeners()?;
    Ok(listeners
        .iter()
        .any(|listener| listener.port == port && listener.pid.is_none_or(is_here)))
}
