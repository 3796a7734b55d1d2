// SPDX-License-Identifier: GPL-2.0

//! Which of the two drivers called `rdma_rxe` is loaded, and which is installed.

use super::device::Device;
use super::finding::Finding;
use super::system;
use std::path::Path;

const INSTALL: &str = "install the package ferroce-dkms, or run 'make && sudo make install' in \
                       Ferroce's source";

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Ferroce,
    C,
}

impl Driver {
    pub fn loaded() -> Option<Self> {
        let module = Path::new("/sys/module/rdma_rxe");
        if !module.exists() {
            None
        } else if module.join("parameters/trains").exists() {
            Some(Self::Ferroce)
        } else {
            Some(Self::C)
        }
    }

    /// The one that `modprobe` would load.
    fn installed() -> Option<Self> {
        let output = system::output("modinfo", &["-F", "description", "rdma_rxe"]).ok()?;
        if !output.status.success() {
            None
        } else if String::from_utf8_lossy(&output.stdout).contains("Ferroce") {
            Some(Self::Ferroce)
        } else {
            Some(Self::C)
        }
    }
}

pub fn check(loaded: Option<Driver>, device: Option<&Device>) -> Finding {
    match (loaded, Driver::installed()) {
        (Some(Driver::Ferroce), _) => {
            let version = device.and_then(|device| device.read("fw_ver"));
            let version = version.as_deref().unwrap_or("Ferroce");
            Finding::ok(format!("driver: {version} is loaded"))
        }
        (Some(Driver::C), Some(Driver::Ferroce)) => Finding::warning(
            "driver: Ferroce is installed, but the kernel's C driver is still loaded",
            "delete its links with 'sudo rdma link del', run 'sudo rmmod rdma_rxe', and add them \
             again",
        ),
        (Some(Driver::C), _) => {
            Finding::warning("driver: the kernel's C driver is loaded", INSTALL)
        }
        (None, Some(Driver::Ferroce)) => {
            Finding::ok("driver: none is loaded, and the first link will load Ferroce")
        }
        (None, Some(Driver::C)) => Finding::warning(
            "driver: none is loaded, and the first link will load the kernel's C driver",
            INSTALL,
        ),
        (None, None) => Finding::problem(
            "driver: none is loaded, and modinfo finds no rdma_rxe for this kernel",
            format!("{INSTALL}. 'ferroce run' needs neither"),
        ),
    }
}
