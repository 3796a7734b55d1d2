// SPDX-License-Identifier: GPL-2.0

//! Short names, kept without an allocator.

use core::fmt::{self, Display, Formatter};

/// Text of at most `N` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Name<N> {
    /// The name that has no characters.
    pub const EMPTY: Self = Self {
        bytes: [0; N],
        len: 0,
    };

    /// Returns `None` if `text` is too long, or has a character that is not printable ASCII.
    pub fn new(text: &str) -> Option<Self> {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let len = text.len();
        let mut bytes = [0; N];
        bytes.get_mut(..len)?.copy_from_slice(text.as_bytes());
        Some(Self { bytes, len })
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        let bytes = self.bytes.get(..self.len).unwrap_or_default();
        core::str::from_utf8(bytes).unwrap_or_default()
    }
}

impl<const N: usize> Display for Name<N> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
