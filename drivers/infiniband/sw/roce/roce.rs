// SPDX-License-Identifier: GPL-2.0

//! The RoCEv2 transport, without I/O.
//!
//! A [`Qp`] is the protocol state of one queue pair. It has no clock, allocates nothing and never
//! sees a payload byte: the caller passes the time, and a [`Host`] lends it queues, memory, a link
//! and its [`Config`].
//!
//! The owner of a QP gives it packets with [`Qp::receive`]. It calls [`Qp::advance`] after the last
//! packet that has come, after a doorbell, at a deadline, and after any other method that takes
//! `&mut self`.
//!
//! Numbers such as 9.7.6.1 and C9-88 refer to the InfiniBand Architecture Specification, volume 1.

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(CONFIG_RUST), no_std)]
#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
// These hold the code to a plain style.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::manual_let_else,
    clippy::map_with_unused_argument_over_ranges,
    clippy::match_bool,
    clippy::min_ident_chars,
    clippy::needless_for_each,
    clippy::option_map_unit_fn,
    clippy::redundant_else,
    clippy::semicolon_if_nothing_returned,
    clippy::too_many_lines
)]

mod attributes;
mod cause;
mod config;
mod context;
mod count;
mod host;
pub mod icrc;
pub mod invariant;
mod pacer;
mod page_wait;
mod psn;
mod qp;
mod reorder;
mod requester;
mod resource;
mod responder;
pub mod wire;
mod work;

pub use attributes::{Access, Attributes, Changes, Mtu, QpType, State};
pub use cause::{Cause, Fault, Reason, Violation};
pub use config::Config;
pub use count::Count;
pub use host::{
    Configured, Event, Host, Link, Memory, Observer, Packet, PsnSpace, Queues, Sink, Source, Store,
    Unsent,
};
pub use psn::Psn;
pub use qp::{Blocked, Flight, Progress, Qp, Snapshot};
pub use requester::{timeout_nanos, Stall, Wait};
pub use resource::{responder_resources, ResponderResource};
pub use wire::{Atomic, Flush, Qpn, Range, Rkey};
pub use work::{ImmOrInv, Local, Received, Request, SendSlot, Status, WrOpcode};

/// What the kernel's print macros put before a line.
#[cfg(CONFIG_RUST)]
const __LOG_PREFIX: &[u8] = b"rdma_rxe\0";

/// A time or a duration in nanoseconds.
///
/// Times come from any one monotonic clock. A reading on another CPU may be a little behind, so
/// code that works out the time since an event must saturate at zero.
pub type Nanos = u64;

/// The most PSNs that a requester has outstanding, and so the furthest ahead that a packet is kept.
pub const MAX_WINDOW: u32 = 512;

/// The longest message, in bytes.
pub const MAX_MESSAGE: u32 = 1 << 31;
