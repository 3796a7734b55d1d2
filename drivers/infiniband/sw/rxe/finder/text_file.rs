// SPDX-License-Identifier: GPL-2.0

//! What the bug finder's files in debugfs share. `what` is a file's word in the kernel's log.

use core::fmt::Arguments;
use kernel::prelude::*;
use kernel::uaccess::UserSliceReader;

/// The longest write, in bytes.
const MAX_INPUT: usize = 16 << 10;

/// Logs `why`, and returns `error`.
pub(super) fn refuse(what: &str, error: Error, why: Arguments<'_>) -> Error {
    pr_warn!("{what}: refused: {why}\n");
    error
}

/// Gives `store` the text of one write.
pub(super) fn take(
    what: &str,
    reader: &mut UserSliceReader,
    store: impl FnOnce(&str) -> Result,
) -> Result {
    if reader.len() > MAX_INPUT {
        return Err(refuse(
            what,
            E2BIG,
            format_args!("a write may have {MAX_INPUT} bytes at most"),
        ));
    }
    let mut bytes = KVVec::zeroed(reader.len(), GFP_KERNEL)?;
    reader.read_slice(&mut bytes)?;
    match core::str::from_utf8(&bytes) {
        Ok(text) => store(text),
        Err(_) => Err(refuse(what, EINVAL, format_args!("it is not UTF-8 text"))),
    }
}
