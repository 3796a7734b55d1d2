// SPDX-License-Identifier: GPL-2.0

//! Safe Rust over the kernel's RDMA core and network stack, for software RDMA providers.
//!
//! As in the `kernel` crate, the types do not track whether the caller may sleep. Functions that
//! may sleep say so.

// These hold the style of Documentation/contributing.rst.
#![warn(
    clippy::fn_params_excessive_bools,
    clippy::match_bool,
    clippy::needless_for_each,
    clippy::semicolon_if_nothing_returned
)]

mod compat;
pub mod debugfs;
pub mod device;
mod invariant;
mod macros;
pub mod memory;
pub mod module_param;
pub mod net;
pub mod netlink;
pub mod ratelimit;
pub mod span;
#[path = "compat/substitutes.rs"]
mod substitutes;
pub mod sync;
pub mod task;
pub mod text;
pub mod trace;
pub mod verbs;
pub mod work;

use rdma_sys as sys;

/// An unpredictable number. Works in any context.
pub fn random_u32() -> u32 {
    // SAFETY: It has no requirements.
    unsafe { sys::get_random_u32() }
}
