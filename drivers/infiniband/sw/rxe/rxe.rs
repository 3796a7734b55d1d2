// SPDX-License-Identifier: GPL-2.0

//! Ferroce: RoCEv2 in software, over any Ethernet interface.

#![forbid(unsafe_code)]

#[allow(dead_code, unused_imports)]
mod net;

use kernel::prelude::*;

module! {
    type: Ferroce,
    name: "rdma_rxe",
    description: "Soft-RoCE (Ferroce)",
    license: "GPL",
    alias: ["rdma-link-rxe"],
}

struct Ferroce;

impl kernel::Module for Ferroce {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
