// SPDX-License-Identifier: GPL-2.0

//! What `libferroce.so`, in each of the guest's programs, and the guest's init say to each other.
//!
//! The library connects to [`SOCKET`] for each [`Message`], which it sends in postcard's encoding.
//! It then waits for init's answer, a `u32`, so that init can look at the process in `/proc` as it
//! is. It keeps no descriptor open, since programs close and count theirs.

#![no_std]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::Ipv6Addr;
use core::sync::atomic::{AtomicBool, AtomicU32};
use rxe_common::injection::Verb;
use serde::{Deserialize, Serialize};

/// Init listens here in strict mode.
pub const SOCKET: &str = "/run/ferroce/library";
/// A file that holds the [`Switches`].
pub const SWITCHES: &str = "/run/ferroce/switches";
/// The driver's file of injection rules. It is not under `/sys`, which each host mounts anew.
pub const RULES: &str = "/run/ferroce/debug/rdma_rxe/faults";
/// The most frames that a stack has.
pub const MOST_FRAMES: usize = 32;
/// The longest encoded message, in bytes.
pub const MAX_MESSAGE: usize = 1024;

/// What the library is to do. Each process maps this, so that a look costs no system call.
#[repr(C)]
pub struct Switches {
    /// The run's [`rxe_common::strict::Setting`].
    pub setting: AtomicU32,
    /// Every call that could fail is to be sent as [`Message::Called`].
    pub lists_calls: AtomicBool,
    /// A device may stand in for an adapter, so the library must read each one's profile.
    pub has_profiles: AtomicBool,
    /// For each [`Verb`], whether an injection rule has named it.
    pub has_rule: [AtomicBool; Verb::ALL.len()],
}

/// Each `site` is the mark of a [`rxe_common::marks::Site`].
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The return addresses of a stack, innermost first. Init answers with its site.
    Stack(Vec<u64>),
    /// The program is about to destroy an object that a request may still need.
    Destroying { object: Object, site: u32 },
    /// A call has failed.
    Refused {
        /// Its name in C, such as `ibv_reg_mr`.
        function: String,
        device: String,
        errno: i32,
        clue: Clue,
        site: u32,
    },
    /// The program has taken a `step` so many times in one call.
    Called {
        device: String,
        step: Step,
        count: u32,
        site: u32,
    },
}

/// An object, as a work request names it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Region { lkey: u32 },
    AddressHandle { number: u32 },
}

/// Something that an injection rule can count and fail.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// A call of the verb with this place in [`Verb::ALL`].
    Verb(u8),
    /// A request on a send queue.
    Send,
    /// A message that takes a receive.
    Receive,
}

impl From<Verb> for Step {
    fn from(verb: Verb) -> Self {
        Self::Verb(verb as u8)
    }
}

/// What the library knows of why a call has failed.
#[derive(Serialize, Deserialize)]
pub enum Clue {
    None,
    Reason(Reason),
    /// The call had an address vector. Init compares it with the device's GIDs.
    Address {
        sgid_index: u8,
        dgid: Ipv6Addr,
    },
    /// The call had memory that could not be pinned. Init looks at the process's mappings.
    Memory {
        address: u64,
        length: u64,
        is_written: bool,
    },
}

/// Why a call has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    /// The call is beyond the device's profile, as that explains it.
    BeyondProfile(String),
    /// A number is larger than the queue allows. The fields are named as in C.
    BeyondLimit {
        field: String,
        value: u64,
        limit_field: String,
        limit: u64,
    },
    SendQueueFull,
    ReceiveQueueFull,
    /// The QP is in this `enum ibv_qp_state`, which is too early for the post.
    NotReady(u32),
    /// An atomic operation has a misaligned address, or no room for its result.
    BadAtomic,
    /// Other objects still use the one that was to be destroyed.
    InUse,
    NoGrh,
    NoSuchPort(u8),
    NoSuchGid {
        index: u8,
        existing: Vec<Gid>,
    },
    MixedFamilies {
        source: Gid,
        destination: Ipv6Addr,
    },
    Unreachable {
        source: Gid,
        destination: Ipv6Addr,
    },
    /// Remote writes or atomic operations are allowed, and local writes are not.
    NoLocalWrite,
    UnknownAccessFlags(u32),
    Unmapped(u64),
    NotWritable(u64),
    MappedFile(String),
    /// The process may lock too little memory. All three are in bytes.
    Memlock {
        limit: u64,
        pinned: u64,
        wanted: u64,
    },
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
}
