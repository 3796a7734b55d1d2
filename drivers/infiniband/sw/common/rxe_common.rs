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

pub mod event;
pub mod injection;
pub mod marks;
pub mod name;
pub mod profile;
pub mod random;
pub mod strict;
pub mod units;
