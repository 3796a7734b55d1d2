// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 packets on an IP network.
//!
//! The module has one [`Network`], and each RDMA device a [`Port`] on it. Packets leave along a
//! [`Path`] in a [`GsoBatch`], and come up as an [`RxBatch`]. All that this layer knows of the rest
//! of the driver is [`Upper`].
//!
//! A GID is an IPv6 address, IPv4-mapped for IPv4.

mod address;
mod address_table;
mod count;
mod error;
mod fallback;
mod flush;
mod gso_batch;
mod ip;
mod next_hop;
mod path;
mod peer;
mod peer_table;
mod port;
mod registry;
mod rx_batch;
mod skb_cursor;
mod softirqs;
mod upper;

pub(crate) use count::{Count, Counters};
pub(crate) use error::{PathError, TxError};
pub(crate) use gso_batch::GsoBatch;
pub(crate) use ip::Grh;
pub(crate) use path::{Path, PathInfo};
pub(crate) use port::{Membership, Network, Port};
pub(crate) use rx_batch::RxBatch;
pub(crate) use upper::Upper;
