// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 packets on an IP network.
//!
//! The module has one [`Network`], and each RDMA device has a [`Port`] on it. Packets leave along a
//! [`Path`] in a [`GsoBatch`], and arrive as an [`RxBatch`]. This layer reaches the rest of the
//! driver only through the trait [`Upper`].
//!
//! A GID is an IPv6 address. An IPv4 address is mapped into one.

mod address;
mod address_table;
mod count;
mod error;
mod fallback;
mod flush;
mod gso_batch;
mod gso_skb;
mod ip;
mod next_hop;
mod path;
mod peer;
mod peer_table;
mod port;
mod registry;
mod rx_batch;
mod rx_icrc;
mod skb_cursor;
mod softirqs;
mod solicit;
mod tx_packet;
mod upper;

pub(crate) use count::{Count, Counters};
pub(crate) use error::{PathError, TxError};
pub(crate) use gso_batch::GsoBatch;
pub(crate) use ip::{Grh, NO_GRH};
pub(crate) use path::{Path, PathInfo};
pub(crate) use port::{Membership, Network, Port};
pub(crate) use rx_batch::{Peeked, RxBatch};
pub(crate) use tx_packet::TxPackets;
pub(crate) use upper::Upper;
