// SPDX-License-Identifier: GPL-2.0

//! The layout of the rings that the driver shares with rdma-core (`rdma/rdma_user_rxe.h`).
//!
//! Whatever is read from a ring is untrusted, and is decoded from a private copy. These modules use
//! only `core` and `roce`, so that the host's tests and fuzzers reach them.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub(crate) mod completion;
mod field;
pub(crate) mod receive;
pub(crate) mod ring;
pub(crate) mod send;
pub(crate) mod sge;
