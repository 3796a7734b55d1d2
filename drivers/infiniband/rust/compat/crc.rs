// SPDX-License-Identifier: GPL-2.0

//! CRC-32 by the crypto API, for kernels in which only that uses the CPU's instructions.

use crate::sys;
use core::ptr::null_mut;
use kernel::sync::atomic::{Acquire, Atomic, Full};
use kernel::{error::from_err_ptr, prelude::*, sync::rcu};

/// The hash in use, or null. One that is replaced is freed after a grace period.
static HASH: Atomic<*mut sys::crypto_shash> = Atomic::new(null_mut());

/// Makes [`crc32_le`] fast while it lives. Making and dropping it sleep.
pub(crate) struct FastCrc(());

impl FastCrc {
    pub(crate) fn new() -> Self {
        // SAFETY: It has no requirements.
        let hash = from_err_ptr(unsafe { sys::rs_crc32_alloc() });
        // Without one the result is the same, but slower.
        Self::replace(hash.unwrap_or(null_mut()));
        Self(())
    }

    fn replace(hash: *mut sys::crypto_shash) {
        let former = HASH.xchg(hash, Full);
        if !former.is_null() {
            rcu::synchronize_rcu();
            // SAFETY: The exchange made it ours, and its last reader has finished.
            unsafe { sys::rs_crc32_free(former) };
        }
    }
}

impl Drop for FastCrc {
    fn drop(&mut self) {
        Self::replace(null_mut());
    }
}

/// As `crc32_le()` in C.
///
/// # Safety
///
/// `len` bytes must be readable at `bytes`.
pub(crate) unsafe fn crc32_le(seed: u32, bytes: *const c_void, len: usize) -> u32 {
    let _rcu = rcu::read_lock();
    let hash = HASH.load(Acquire);
    match u32::try_from(len) {
        // SAFETY: RCU keeps the hash, and the caller vouches for the bytes.
        Ok(len) if !hash.is_null() => unsafe { sys::rs_crc32_update(hash, seed, bytes, len) },
        // SAFETY: The caller vouches for the bytes.
        _ => unsafe { sys::crc32_le(seed, bytes.cast(), len) },
    }
}
