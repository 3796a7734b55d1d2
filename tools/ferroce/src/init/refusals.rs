// SPDX-License-Identifier: GPL-2.0

//! Finds the reason for a failed call from the library's clue, while the process still waits.

use super::address_space::AddressSpace;
use super::task::Task;
use ferroce_protocol::{Clue, Gid, Reason};
use rustix::io::Errno;
use std::net::Ipv6Addr;

const PAGE_BYTES: u64 = 4096;

pub fn reason(process: &Task, device: &str, errno: i32, clue: Clue) -> Option<Reason> {
    match clue {
        Clue::None => None,
        Clue::Reason(reason) => Some(reason),
        Clue::Address { sgid_index, dgid } => explain_address(
            gids(process, device),
            sgid_index,
            dgid,
            Errno::from_raw_os_error(errno),
        ),
        Clue::Memory {
            address, length, ..
        } if errno != Errno::FAULT.raw_os_error() => explain_memlock(process, address, length),
        Clue::Memory {
            address,
            length,
            is_written,
        } => explain_memory(process, address..address.saturating_add(length), is_written),
    }
}

/// The entries that an address vector can name. sysfs shows an empty one as zeros.
fn gids(process: &Task, device: &str) -> Vec<Gid> {
    let mut gids = Vec::new();
    for index in 0..=u8::MAX {
        // Only the process's own sysfs has the devices of its host.
        let path = format!("root/sys/class/infiniband/{device}/ports/1/gids/{index}");
        let text = process.read(&path).unwrap_or_default();
        match text.trim().parse::<Ipv6Addr>() {
            Ok(address) if !address.is_unspecified() => gids.push(Gid { index, address }),
            _ => {}
        }
    }
    gids
}

fn explain_address(
    existing: Vec<Gid>,
    index: u8,
    destination: Ipv6Addr,
    errno: Errno,
) -> Option<Reason> {
    let Some(&source) = existing.iter().find(|gid| gid.index == index) else {
        return Some(Reason::NoSuchGid { index, existing });
    };
    let is_ipv4 = |address: Ipv6Addr| address.to_ipv4_mapped().is_some();
    if is_ipv4(source.address) != is_ipv4(destination) && !destination.is_unspecified() {
        return Some(Reason::MixedFamilies {
            source,
            destination,
        });
    }
    let has_no_answer = matches!(
        errno,
        Errno::TIMEDOUT | Errno::NETUNREACH | Errno::HOSTUNREACH
    );
    (has_no_answer || destination.is_unspecified()).then_some(Reason::Unreachable {
        source,
        destination,
    })
}

fn explain_memlock(process: &Task, address: u64, length: u64) -> Option<Reason> {
    let limit = process.memlock_limit().ok()?;
    let pinned = process.pinned_bytes().ok()?;
    let wanted = length
        .checked_add(address % PAGE_BYTES)?
        .checked_next_multiple_of(PAGE_BYTES)?;
    (pinned.saturating_add(wanted) > limit).then_some(Reason::Memlock {
        limit,
        pinned,
        wanted,
    })
}

fn explain_memory(
    process: &Task,
    addresses: std::ops::Range<u64>,
    is_written: bool,
) -> Option<Reason> {
    let space = AddressSpace::of(process).ok()?;
    let mut mapped_file = None;
    let mut address = addresses.start;
    while address < addresses.end {
        let Some(mapping) = space
            .mapping_at(address)
            .filter(|mapping| mapping.is_readable)
        else {
            return Some(Reason::Unmapped(address));
        };
        if is_written && !mapping.is_writable {
            return Some(Reason::NotWritable(address));
        }
        if is_written && mapping.is_shared {
            mapped_file = mapped_file.or(mapping.path.clone());
        }
        address = mapping.addresses.end;
    }
    mapped_file.map(Reason::MappedFile)
}
