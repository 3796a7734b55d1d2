// SPDX-License-Identifier: GPL-2.0

//! Why a verb or a post has failed, in words.

use super::stack;
use super::text::NEXT_LINE;
use crate::event::Refusal;
use ferroce_protocol::{Gid, Reason};
use nix::errno::Errno;

/// The values of `enum ibv_qp_state` in which a post can be too early.
const EARLY_STATES: [&str; 3] = ["RESET", "INIT", "RTR"];

pub fn describe(refusal: &Refusal) -> String {
    let mut text = format!(
        "{}: {}: {} failed with {:?}",
        refusal.device,
        refusal.process,
        refusal.function,
        Errno::from_raw(refusal.errno)
    );
    if let Some(reason) = &refusal.reason {
        text += &format!("{NEXT_LINE}{}.", in_words(reason));
    }
    text + &stack::lines(refusal.stack.as_slice())
}

fn in_words(reason: &Reason) -> String {
    match reason {
        Reason::BeyondLimit { field, value, limit_field, limit } => {
            format!("{field} is {value}, but {limit_field} is {limit}")
        }
        Reason::BeyondProfile(sentence) => sentence.clone(),
        Reason::Memlock { limit, pinned, wanted } => format!(
            "it would pin {} KiB beside the {} that are pinned, but `ulimit -l` is {}",
            wanted >> 10,
            pinned >> 10,
            limit >> 10
        ),
        Reason::SendQueueFull => {
            "the send queue is full; a request leaves it only when it, or a later one, has a completion".into()
        }
        Reason::ReceiveQueueFull => "the receive queue is full; post no more than it was made for".into(),
        Reason::NotReady(state) => {
            let state = EARLY_STATES.get(*state as usize).unwrap_or(&"an early state");
            format!("the QP is still in {state}; it takes receives from INIT on, and sends from RTS on")
        }
        Reason::BadAtomic => {
            "an atomic operation needs a remote address that is a multiple of 8, and 8 bytes for its result".into()
        }
        Reason::InUse => "other objects still use it; destroy or detach those first".into(),
        Reason::NoGrh => "RoCE needs a GRH: set is_global to 1, and fill in grh.dgid and grh.sgid_index".into(),
        Reason::NoSuchPort(port) => format!("the address's port_num is {port}, but the device has only port 1"),
        Reason::NoSuchGid { index, existing } => {
            let existing = Vec::from_iter(existing.iter().map(|gid| describe_gid(*gid)));
            format!("sgid_index {index} is empty; the port has {}", existing.join(", "))
        }
        Reason::MixedFamilies { source, destination } => format!(
            "sgid_index is {} and dgid is {}, but both must be IPv4 or both IPv6",
            describe_gid(*source),
            destination.to_canonical()
        ),
        Reason::Unreachable { source, destination } => format!(
            "nobody has the dgid {}, as seen from sgid_index {}",
            destination.to_canonical(),
            describe_gid(*source)
        ),
        Reason::NoLocalWrite => {
            "IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need IBV_ACCESS_LOCAL_WRITE too".into()
        }
        Reason::UnknownAccessFlags(flags) => format!("the access flags {flags:#x} have no meaning"),
        Reason::Unmapped(address) => format!("the memory at {address:#x} is not mapped, or cannot be read"),
        Reason::NotWritable(address) => {
            format!("the memory at {address:#x} is read-only, but the access flags let it be written")
        }
        Reason::MappedFile(path) => format!(
            "a shared mapping of {path} cannot be pinned for writing; use IBV_ACCESS_ON_DEMAND, or a file in /dev/shm"
        ),
    }
}

fn describe_gid(gid: Gid) -> String {
    format!("{} ({})", gid.index, gid.address.to_canonical())
}
