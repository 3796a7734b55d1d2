// SPDX-License-Identifier: GPL-2.0

//! A device's QP numbers and keys.
//!
//! They differ between devices, so that a program which uses its own in place of its peer's fails.

use core::ops::RangeInclusive;
use kernel::sync::atomic::{Atomic, Relaxed};
use roce::invariant::Exact;
use roce::Qpn;
use rxe_common::random::split_mix;

/// Lower numbers have special meanings.
const LOWEST_QPN: u32 = 17;
/// How far apart the first QP numbers of two devices are, if their MACs are consecutive.
const QPN_SPACING: u32 = 1000;

pub(crate) struct Numbers {
    mac: [u8; 6],
    has_repeatable_keys: bool,
    keys_drawn: Atomic<u64>,
}

impl Numbers {
    pub(crate) fn new(mac: [u8; 6], has_repeatable_keys: bool) -> Self {
        Self {
            mac,
            has_repeatable_keys,
            keys_drawn: Atomic::new(0),
        }
    }

    /// The numbers that QPs get in turn. They begin at 17 if the MAC ends in 00:01, at 1017 for
    /// 00:02, and at 117 for 01:01.
    pub(crate) fn qpns(&self) -> RangeInclusive<u32> {
        let [.., subnet, last_byte] = self.mac;
        let place = u32::from(last_byte.wrapping_sub(1)).times(QPN_SPACING);
        let shift = u32::from(subnet % 10).times(QPN_SPACING / 10);
        LOWEST_QPN.plus(place).plus(shift)..=Qpn::MULTICAST.get().minus(1)
    }

    /// A number for a new key, which may be in use.
    pub(crate) fn draw_key(&self) -> u32 {
        if !self.has_repeatable_keys {
            return rdma::random_u32();
        }
        let [a, b, c, d, e, f] = self.mac;
        let seed = u64::from_be_bytes([0, 0, a, b, c, d, e, f]);
        split_mix(seed, self.keys_drawn.fetch_add(1, Relaxed)) as u32
    }
}
