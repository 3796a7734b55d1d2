// SPDX-License-Identifier: GPL-2.0

//! `ferroce doctor`: checks what commonly breaks Soft-RoCE on this machine. It changes nothing,
//! and sends no packet.

mod access;
mod connectx;
mod device;
mod driver;
mod finding;
mod firewall;
mod rdma_core;
mod ruleset;
mod system;
mod udp_port;

use anyhow::Result;
use device::Device;
use driver::Driver;
use finding::Level;
use std::io::{self, Write};

pub fn run() -> Result<u8> {
    let devices = Device::all();
    let loaded = Driver::loaded();

    let mut findings = vec![
        driver::check(loaded, devices.first()),
        rdma_core::check(),
        access::memlock(),
    ];
    if devices.is_empty() {
        findings.push(device::none());
    } else {
        findings.push(access::connection_manager());
    }
    for device in &devices {
        findings.push(access::verbs(&device.name));
        findings.extend(device.check(loaded));
    }
    findings.push(udp_port::check(&devices, loaded));
    findings.extend(connectx::check());
    findings.push(firewall::check());

    let mut status = 0;
    for finding in findings {
        write!(io::stdout(), "{finding}")?;
        if finding.level == Level::Problem {
            status = 1;
        }
    }
    Ok(status)
}
