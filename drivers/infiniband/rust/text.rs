// SPDX-License-Identifier: GPL-2.0

//! Short strings that need no allocation.

use core::fmt::{self, Write};
use kernel::prelude::*;

/// Formatted text of less than `N` bytes, cut short if need be.
///
/// # Invariants
///
/// `len < N`, and the bytes from `len` on are zero.
#[derive(Clone)]
pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Text<N> {
    /// Formats `arguments`.
    pub fn new(arguments: fmt::Arguments<'_>) -> Self {
        const { assert!(N > 0) };
        let mut text = Self {
            bytes: [0; N],
            len: 0,
        };
        // Writing never fails, and a failing formatter leaves what it had written.
        let _ = text.write_fmt(arguments);
        text
    }

    pub(crate) fn as_char_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let len = text.len().min(N - 1 - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&text.as_bytes()[..len]);
        self.len += len;
        Ok(())
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes[..self.len]
            .utf8_chunks()
            .try_for_each(|chunk| f.write_str(chunk.valid()))
    }
}
