// SPDX-License-Identifier: GPL-2.0

//! How long to put off what an adapter may do later.
//!
//! A mistake shows only if the program gets to run meanwhile. Most show at a QP's first use, so
//! its first delays outlast a turn of the CPU. Later ones are rare enough for a benchmark to end.

use roce::Nanos;

const MS: Nanos = 1_000_000;
const LONG: Nanos = 10 * MS;
const SHORT: Nanos = MS;
/// How many of a QP's first delays are long.
const LONG_DELAYS: u32 = 8;
/// After this many delays, each is followed by a [`REST`].
const RESTLESS_DELAYS: u32 = 1024;
/// A time in which nothing is delayed.
const REST: Nanos = 15 * MS;

#[derive(Default)]
pub(crate) struct Delays {
    count: u32,
    latest_end: Nanos,
}

impl Delays {
    /// Until when to put off what is due `now`. A QP that has had many delays gets none for a while
    /// after each.
    pub(crate) fn next(&mut self, now: Nanos) -> Option<Nanos> {
        if self.count >= RESTLESS_DELAYS && now < self.latest_end.saturating_add(REST) {
            return None;
        }
        let delay = if self.count < LONG_DELAYS {
            LONG
        } else {
            SHORT
        };
        self.latest_end = now.saturating_add(delay);
        self.count = self.count.saturating_add(1);
        Some(self.latest_end)
    }
}

/// Adapters write memory in aligned pieces of at least this size, whatever their order.
const PIECE: u64 = 128;

/// How many of `len` bytes for `address` may land after the others.
///
/// Those are all that lie before the last piece. If there is only one piece, it is late as a whole.
pub(crate) fn late_bytes(address: u64, len: u32) -> u32 {
    let last_byte = address.wrapping_add(len.into()).wrapping_sub(1);
    let in_last_piece = ((last_byte % PIECE) as u32).saturating_add(1);
    match len.saturating_sub(in_last_piece) {
        0 => len,
        before => before,
    }
}
