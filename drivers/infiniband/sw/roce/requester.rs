// SPDX-License-Identifier: GPL-2.0

//! The half of a QP that sends requests.

/// The transport's record of one outstanding send request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {}
