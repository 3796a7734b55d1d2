// SPDX-License-Identifier: GPL-2.0

//! The half of a QP that carries out requests.

/// The responder's record of one READ, atomic operation or FLUSH.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {}

/// How many [`Reply`] entries an RC QP needs.
pub fn reply_slots(max_dest_rd_atomic: u8) -> usize {
    usize::from(max_dest_rd_atomic).next_power_of_two().max(4)
}
