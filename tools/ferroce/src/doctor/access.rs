// SPDX-License-Identifier: GPL-2.0

//! What this user's programs need in order to use a device.

use super::finding::Finding;
use super::system;
use rustix::io::Errno;
use rustix::process::{getrlimit, Resource};
use rustix::thread::{capabilities, CapabilitySet};
use std::fs::File;

/// Below this limit on locked memory, ordinary programs fail.
const ENOUGH_LOCKED: u64 = 1 << 30;

pub fn memlock() -> Finding {
    let limit = getrlimit(Resource::Memlock);
    let Some(bytes) = limit.current else {
        return Finding::ok("memlock: there is no limit");
    };
    if may_lock_anything() {
        return Finding::ok("memlock: this user is exempt, but others may not be");
    }
    let text = format!("memlock: a process can register only {} KiB", bytes >> 10);
    if bytes >= ENOUGH_LOCKED {
        return Finding::ok(text);
    }
    let cure = match limit.maximum {
        None => "ulimit -l unlimited".into(),
        Some(most) if most >= ENOUGH_LOCKED => format!("ulimit -l {}", most >> 10),
        Some(_) => "add '* - memlock unlimited' to /etc/security/limits.conf, and log in again. A \
                    service needs LimitMEMLOCK=infinity, and a container --ulimit memlock=-1"
            .into(),
    };
    Finding::warning(text, cure)
}

/// `CAP_IPC_LOCK` lifts the limit, but not for a process in a user namespace.
fn may_lock_anything() -> bool {
    let Ok(sets) = capabilities(None) else {
        return false;
    };
    sets.effective.contains(CapabilitySet::IPC_LOCK) && !is_in_user_namespace()
}

/// Only the machine's first namespace maps every id to itself.
fn is_in_user_namespace() -> bool {
    match system::read("/proc/self/uid_map") {
        Some(map) => map.split_whitespace().ne(["0", "0", "4294967295"]),
        None => false,
    }
}

pub fn verbs(device: &str) -> Finding {
    for node in system::entries("/sys/class/infiniband_verbs") {
        if system::read(node.join("ibdev")).as_deref() == Some(device) {
            return try_to_open(device, &system::file_name(&node));
        }
    }
    Finding::problem(
        format!("{device}: programs cannot open it, as it has no file in /dev/infiniband"),
        "sudo modprobe ib_uverbs",
    )
}

pub fn connection_manager() -> Finding {
    if system::read("/sys/class/misc/rdma_cm/dev").is_none() {
        return Finding::warning(
            "rdma_cm: it is not loaded, and programs such as rping connect by it",
            "sudo modprobe rdma_ucm. The package rdma-core does that for each new device",
        );
    }
    try_to_open("rdma_cm", "rdma_cm")
}

fn try_to_open(subject: &str, node: &str) -> Finding {
    let path = format!("/dev/infiniband/{node}");
    let Err(error) = File::options().read(true).write(true).open(&path) else {
        return Finding::ok(format!("{subject}: this user can open {path}"));
    };
    let text = format!("{subject}: this user cannot open {path}: {error}");
    if Errno::from_io_error(&error) == Some(Errno::ACCESS) {
        return Finding::problem(text, format!("sudo chmod 666 {path}"));
    }
    // The file is missing, or a cgroup forbids the device.
    Finding::problem(
        text,
        "start a container with --device /dev/infiniband; elsewhere, see that udev runs",
    )
}
