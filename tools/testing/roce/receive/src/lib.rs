// SPDX-License-Identifier: GPL-2.0

//! Runs the driver's parser of received batches on the host.
//!
//! The driver's own files are compiled here. To them, this crate is both `kernel` and `rdma`, with
//! plain memory in place of socket buffers.

extern crate self as kernel;
extern crate self as rdma;

#[path = "../../../../../drivers/infiniband/sw/rxe/net/count.rs"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod count;
#[path = "../../../../../drivers/infiniband/rust/net/header.rs"]
#[allow(dead_code, reason = "the driver uses the rest")]
#[allow(clippy::precedence, reason = "the kernel allows it")]
mod header;
#[path = "../../../../../drivers/infiniband/sw/rxe/net/ip.rs"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod ip;
#[path = "../../../../../drivers/infiniband/sw/rxe/net/rx_batch.rs"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod rx_batch;
#[path = "../../../../../drivers/infiniband/sw/rxe/net/rx_icrc.rs"]
mod rx_icrc;
#[path = "../../../../../drivers/infiniband/sw/rxe/net/skb_cursor.rs"]
mod skb_cursor;

mod net;
mod property;
mod sender;
mod span;

pub use property::batch;

macro_rules! static_assert {
    ($condition:expr) => {
        const _: () = assert!($condition);
    };
}
use static_assert;
