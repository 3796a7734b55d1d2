// SPDX-License-Identifier: GPL-2.0

//! ConnectX adapters that do RoCE by themselves. Such an adapter takes the packets for RoCEv2's UDP
//! port before Linux sees them, so a Soft-RoCE device on it can send but never receives.

use super::finding::{quoted, Finding};
use super::system;
use super::udp_port::PORT;
use std::fs;
use std::path::Path;

/// One warning for each such adapter.
pub fn check() -> Vec<Finding> {
    let devices = system::entries("/sys/class/infiniband");
    devices.iter().filter_map(|device| warn(device)).collect()
}

fn warn(device: &Path) -> Option<Finding> {
    let driver = link_name(&device.join("device/driver"))?;
    if !driver.starts_with("mlx5_core") || !has_roce_enabled(device) {
        return None;
    }
    let netdevs = system::entries(device.join("device/net"));
    let netdev = match netdevs.first() {
        Some(netdev) => system::file_name(netdev),
        None => "its netdev".into(),
    };
    let bus = link_name(&device.join("device/subsystem"))?;
    let address = link_name(&device.join("device"))?;
    let handle = quoted(&format!("{bus}/{address}"));
    let name = system::file_name(device);
    Some(Finding::warning(
        format!(
            "UDP port {PORT}: {name} has RoCE enabled and keeps the port for itself, so Soft-RoCE \
             receives nothing through {netdev}"
        ),
        format!(
            "use {name} itself or another netdev, or: sudo devlink dev param set {handle} name \
             enable_roce value false cmode driverinit && sudo devlink dev reload {handle}"
        ),
    ))
}

/// With RoCE disabled the device remains, for raw Ethernet, but has no table of GIDs.
fn has_roce_enabled(device: &Path) -> bool {
    let port = device.join("ports/1");
    let is_ethernet = system::read(port.join("link_layer")).as_deref() == Some("Ethernet");
    is_ethernet && port.join("gids/0").exists()
}

/// The last part of the path that a link points to.
fn link_name(link: &Path) -> Option<String> {
    Some(system::file_name(&fs::read_link(link).ok()?))
}
