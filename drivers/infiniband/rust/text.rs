// SPDX-License-Identifier: GPL-2.0

//! Short strings that need no allocation.

use core::fmt::{self, Write};
use kernel::prelude::*;

/// The bytes before the first NUL, or all of them.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Formatted text of less than `N` bytes, cut short if need be.
///
/// # Invariants
///
/// The last byte is NUL.
#[derive(Clone)]
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// Formats `arguments`.
    pub fn new(arguments: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; N];
        // The formatter writes what fits before it fails.
        let _ = kernel::str::Formatter::new(&mut bytes[..const { N - 1 }]).write_fmt(arguments);
        // INVARIANT: The formatter was not given the last byte.
        Self(bytes)
    }

    /// The text, without its NUL.
    pub fn as_bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }

    pub(crate) fn as_char_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        kernel::fmt::Display::fmt(CStr::from_bytes_until_nul(&self.0).unwrap_or_default(), f)
    }
}
