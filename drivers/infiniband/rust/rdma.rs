// SPDX-License-Identifier: GPL-2.0

//! Safe Rust over the kernel's RDMA core and network stack, for software RDMA providers.
//!
//! As in the `kernel` crate, the types do not track whether the caller may sleep. Functions that
//! may sleep say so.

pub mod net;
pub mod span;
pub mod sync;
pub mod timer;
pub mod work;

use rdma_sys as sys;
