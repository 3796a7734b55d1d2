// SPDX-License-Identifier: GPL-2.0

//! What cannot happen unless this crate or its user is wrong.

/// Warns of a broken invariant, the first time only. The backtrace says which one it is.
#[cold]
pub(crate) fn broken() {
    kernel::do_once_lite! { kernel::warn_on!(true); };
}
