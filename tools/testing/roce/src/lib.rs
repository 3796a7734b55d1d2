// SPDX-License-Identifier: GPL-2.0

//! Runs the driver's RoCEv2 transport and ring formats on the host.
//!
//! A [`World`] joins pairs of [`Endpoint`]s by [`Link`]s, in simulated time. An endpoint is a
//! [`Node`], which plays the driver and the application, and either the real transport or a model
//! of the C driver or of a hardware adapter. Everything random comes from a seed.

mod adapter;
mod c_driver;
mod endpoint;
mod link;
mod model;
mod node;
pub mod properties;
mod random;
mod workload;
mod world;

#[path = "../../../../drivers/infiniband/sw/rxe"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod rxe {
    pub(crate) mod abi;
}

pub use endpoint::{settings, Datagram, Endpoint, Engine};
pub use link::Link;
pub use node::{Batched, Buffer, Node, Payload, Region, KEY};
pub use random::Random;
pub use workload::Workload;
pub use world::{Cpu, World};

/// A microsecond.
pub const US: roce::Nanos = 1000;
/// A millisecond.
pub const MS: roce::Nanos = 1000 * US;
/// A second.
pub const SECOND: roce::Nanos = 1000 * MS;
