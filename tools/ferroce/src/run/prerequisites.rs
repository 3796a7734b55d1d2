// SPDX-License-Identifier: GPL-2.0

//! What a run needs of the machine.

use crate::provider;
use crate::stdio;

/// Only a warning: a program may bring an rdma-core of its own, or need none.
pub fn warn_without_provider() {
    if !provider::is_installed() {
        stdio::say(format_args!("{}: {}", provider::MISSING, provider::cure()));
    }
}
