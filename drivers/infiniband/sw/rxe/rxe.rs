// SPDX-License-Identifier: GPL-2.0

//! Ferroce: RoCEv2 in software, over any Ethernet interface.
//!
//! This crate joins the transport (`roce`) to the kernel (`rdma`).

#![forbid(unsafe_code)]
// Packets, rings and verb arguments are untrusted, and a panic is a `BUG()`.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
// These hold some of the rule of plain code in Documentation/contributing.rst.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::manual_let_else,
    clippy::map_with_unused_argument_over_ranges,
    clippy::match_bool,
    clippy::needless_for_each,
    clippy::option_map_unit_fn,
    clippy::redundant_else,
    clippy::semicolon_if_nothing_returned,
    clippy::too_many_lines
)]
// The lower layers have a few functions that only the bug finder calls.
#![cfg_attr(not(CONFIG_RDMA_RXE_BUG_FINDER), allow(dead_code, unused_imports))]

mod abi;
mod clock;
mod context;
mod counters;
mod device;
mod engine;
mod events;
#[cfg_attr(not(CONFIG_RDMA_RXE_BUG_FINDER), path = "finder/absent.rs")]
mod finder;
mod limits;
mod link;
mod memory;
mod net;
mod numbers;
mod queues;
mod scheduler;
mod trace;
mod verbs;

use device::Workqueues;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::device::LinkType;
use rdma::netlink::Broadcast;
use rxe_common::event;
use verbs::{Rxe, Shared};

module! {
    type: Ferroce,
    name: "rdma_rxe",
    description: "Soft-RoCE (Ferroce)",
    license: "GPL",
    alias: ["rdma-link-rxe"],
}

rdma::module_parameters! {
    module: "rdma_rxe",
    trains: bool = true, "Send packets in batches, by UDP segmentation offload (default: Y)";
    loopback: bool = true, "Let a device's packets to itself skip the IP stack (default: Y)";
    strict: bool = false, "Make new devices report the mistakes of programs (default: N)";
    repeatable_keys: bool = false, "Give out the same keys in every run, which anybody can guess (default: N)";
}

/// The `fw_ver` of sysfs.
const VERSION: &CStr = c"Ferroce 0.1.0";
/// The `fw_ver` of `ibv_query_device`: 16 bits for each part.
const VERSION_NUMBER: u64 = 1 << 16;

/// Fields are dropped from first to last.
struct Ferroce {
    _finder_files: finder::Files,
    _link_type: LinkType<Rxe>,
    _shared: LastOwner,
    _callbacks: RcuCallbacks,
}

/// Outlasts every other owner of the shared parts, whose drop sleeps.
struct LastOwner(Arc<Shared>);

impl Drop for LastOwner {
    fn drop(&mut self) {
        self.0.workqueues.drain();
        drop(RcuCallbacks);
    }
}

/// Waits, when dropped, for what is being freed after a grace period.
struct RcuCallbacks;

impl Drop for RcuCallbacks {
    fn drop(&mut self) {
        // It takes two: freeing a table's entry may free what that held, after another grace period.
        rcu::rcu_barrier();
        rcu::rcu_barrier();
    }
}

impl kernel::Module for Ferroce {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let callbacks = RcuCallbacks;
        let shared = Shared {
            network: net::Network::new(parameters::trains.value())?,
            workqueues: Arc::new(Workqueues::new()?, GFP_KERNEL)?,
            has_loopback: parameters::loopback.value(),
            has_repeatable_keys: parameters::repeatable_keys.value(),
            listeners: Arc::new(
                Broadcast::register(event::FAMILY, event::GROUP)?,
                GFP_KERNEL,
            )?,
            finder: finder::Finder::new(parameters::strict.value())?,
        };
        let shared = LastOwner(Arc::new(shared, GFP_KERNEL)?);
        Ok(Self {
            _finder_files: shared.0.finder.create_files()?,
            _link_type: LinkType::register(shared.0.clone())?,
            _shared: shared,
            _callbacks: callbacks,
        })
    }
}
