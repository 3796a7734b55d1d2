// SPDX-License-Identifier: GPL-2.0

//! Whether the run has used RDMA at all: the openings of devices, and their counters.

use crate::event::DeviceTraffic;
use crate::hosts::namespace;
use crate::hosts::rdma::Devices;
use anyhow::Result;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::OwnedFd;

/// The kernel queues the openings, and merges those that repeat, until they are read.
pub struct DeviceOpenings {
    /// It is never closed, because that would keep the run waiting for a grace period.
    inotify: ManuallyDrop<OwnedFd>,
}

impl DeviceOpenings {
    pub fn watch() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&inotify, "/dev/infiniband", WatchFlags::OPEN)?;
        Ok(Self {
            inotify: ManuallyDrop::new(inotify),
        })
    }

    /// Whether a program has opened a device for verbs.
    pub fn has_any(&self) -> Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut openings = inotify::Reader::new(&*self.inotify, &mut buffer);
        loop {
            let opening = match openings.next() {
                Ok(opening) => opening,
                Err(Errno::AGAIN) => return Ok(false),
                Err(error) => return Err(error.into()),
            };
            let name = opening.file_name().unwrap_or_default();
            if name.to_bytes().starts_with(b"uverbs") {
                return Ok(true);
            }
        }
    }
}

pub struct DeviceCounters {
    host: String,
    device: String,
    counts: HashMap<String, u64>,
}

impl DeviceCounters {
    /// It includes the devices and the hosts that the program has added.
    pub fn of_all_devices() -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for host in namespace::names() {
            // The program may have left a file there that is no namespace.
            let Ok(devices) = namespace::within(&host, Devices::open) else {
                continue;
            };
            for device in devices.list()? {
                all.push(Self {
                    // A device goes by itself some time after its netdev.
                    counts: devices.counters(&device).unwrap_or_default(),
                    host: host.clone(),
                    device: device.name,
                });
            }
        }
        Ok(all)
    }

    pub fn traffic(&self) -> DeviceTraffic {
        DeviceTraffic {
            host: self.host.clone(),
            device: self.device.clone(),
            sent_packets: self.count("sent_pkts"),
            received_packets: self.count("rcvd_pkts"),
        }
    }

    pub fn lost_events(&self) -> u64 {
        self.count("lost_events")
    }

    fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or_default()
    }
}
