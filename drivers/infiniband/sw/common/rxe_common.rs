// SPDX-License-Identifier: GPL-2.0

//! What the driver and the command `ferroce` both know.
//!
//! It needs only `core`. It has no floating point, which the kernel does not allow.

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(CONFIG_RUST), no_std)]
#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub mod event;
pub mod injection;
pub mod random;
pub mod strict;
pub mod units;
