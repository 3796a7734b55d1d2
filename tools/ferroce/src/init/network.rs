// SPDX-License-Identifier: GPL-2.0

//! The driver and the network that a job asks for.

use super::mounts;
use crate::hosts::namespace::Isolation;
use crate::hosts::{Host, Network, Offloads, Wiring};
use crate::job::{Driver, Rdma};
use anyhow::{Context, Result};
use std::ffi::CString;
use std::fs::{self, File};

/// It is not under `/sys`, which each host mounts anew.
const DEBUGFS: &str = "/run/ferroce/debug";

pub fn load_driver(rdma: &Rdma) -> Result<()> {
    let parameters = match rdma.driver {
        Driver::Ferroce => ferroce_parameters(rdma).join(" "),
        Driver::C => String::new(),
    };
    let module = File::open(&rdma.module)?;
    rustix::system::finit_module(module, &CString::new(parameters)?, 0)?;
    Ok(())
}

fn ferroce_parameters(rdma: &Rdma) -> Vec<&'static str> {
    // A report or a failure then has the same keys when the run is repeated.
    let mut parameters = vec!["repeatable_keys=1"];
    if rdma.strict.is_some() {
        // That covers the devices that the program adds.
        parameters.push("strict=1");
    }
    if rdma.wants_capture || rdma.impairments.any() {
        // A device's packets to itself then cross `lo`, where they can be seen and impaired.
        parameters.push("loopback=0");
        // Nothing splits a batch before it reaches the queue of `lo`, which would lose it whole.
        parameters.push("trains=0");
    }
    parameters
}

/// Mounts the driver's files in debugfs, and gives it the profiles of the devices to come.
pub fn set_up_driver(rdma: &Rdma) -> Result<()> {
    fs::create_dir_all(DEBUGFS)?;
    mounts::mount_new("debugfs", DEBUGFS, "mode=755")?;
    for line in &rdma.profiles {
        fs::write(format!("{DEBUGFS}/rdma_rxe/profiles"), line)
            .context("the driver refuses a profile")?;
    }
    Ok(())
}

pub fn build(hosts: &[Host], rdma: &Rdma) -> Result<Network> {
    // The hosts share one table of neighbours, and each knows all the others.
    let neighbours = 1024 + 4 * hosts.len().pow(2) * usize::from(rdma.nics);
    for version in ["ipv4", "ipv6"] {
        for threshold in 1..=3 {
            let setting = format!("/proc/sys/net/{version}/neigh/default/gc_thresh{threshold}");
            fs::write(setting, neighbours.to_string())?;
        }
    }
    let offloads = if rdma.wants_capture {
        Offloads::None
    } else if rdma.impairments.any() {
        Offloads::Checksums
    } else {
        Offloads::All
    };
    let network = Network {
        hosts: hosts.to_vec(),
        rails: rdma.nics,
        wiring: Wiring::Switch(rdma.impairments),
        mtu: rdma.mtu,
        offloads,
        link_type: "rxe".into(),
        isolation: Isolation::Full,
    };
    network.build()?;
    Ok(network)
}
