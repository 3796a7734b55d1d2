// SPDX-License-Identifier: GPL-2.0

//! All that differs between the kernels for which the module builds.
//!
//! The rest is written for the newest. `compat/probe` finds what another lacks, and sets
//! `LACKS_*`. `compat/carried` stands in for the kernel's own Rust crates.

#[cfg(LACKS_FAST_CRC32)]
mod crc;
mod operations;

#[cfg(not(LACKS_FAST_CRC32))]
pub(crate) use crate::sys::crc32_le;
#[cfg(LACKS_FAST_CRC32)]
pub(crate) use crc::{crc32_le, FastCrc};
pub(crate) use operations::*;
