// SPDX-License-Identifier: GPL-2.0

//! The hosts and their network, for both kinds of guest.

mod ethtool;
pub mod generic;
pub mod link;
pub mod listener;
mod names;
pub mod namespace;
pub mod netem;
pub mod netlink;
mod network;
pub mod rdma;

pub use names::{Host, Nic, MAX_HOSTS, MAX_NICS};
pub use netem::Impairments;
pub use network::{add_empty, bridge_of, Network, Offloads, Wiring};

/// The host that has the bridges.
pub const SWITCH: &str = "switch";
/// The netdev by which a host sends to itself.
pub const LO: &str = "lo";
/// RoCEv2's UDP port.
pub const ROCE_PORT: u16 = 4791;
