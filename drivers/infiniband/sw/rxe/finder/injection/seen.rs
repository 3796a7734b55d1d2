// SPDX-License-Identifier: GPL-2.0

//! Telling a packet from its retransmissions.

use roce::{Psn, MAX_WINDOW};

/// Which PSNs of one sequence have passed.
#[derive(Default)]
pub(crate) struct SeenPsns {
    /// The one after the latest.
    next: Option<Psn>,
    /// A ring of bits: those in the window before `next` that were lost or overtaken.
    missing: [u64; MAX_WINDOW as usize / 64],
}

impl SeenPsns {
    /// The word of the ring that has the bit for `psn`, and that bit.
    fn bit(&mut self, psn: Psn) -> Option<(&mut u64, u64)> {
        let place = psn.get() % MAX_WINDOW;
        let word = self.missing.get_mut((place / 64) as usize)?;
        Some((word, 1 << (place % 64)))
    }

    fn is_missing(&mut self, psn: Psn) -> bool {
        self.bit(psn).is_some_and(|(word, bit)| *word & bit != 0)
    }

    /// Changes the bits of `count` PSNs from `first` on.
    fn change(&mut self, first: Psn, count: u32, change: fn(&mut u64, u64)) {
        for place in 0..count.min(MAX_WINDOW) {
            if let Some((word, bit)) = self.bit(first.plus(place)) {
                change(word, bit);
            }
        }
    }

    /// Notes a packet that takes `count` PSNs from `psn` on, and says whether it is new.
    pub(crate) fn insert(&mut self, psn: Psn, count: u32) -> bool {
        let next = self.next.unwrap_or(psn);
        if !psn.is_before(next) {
            // Those that it has overtaken are missing.
            self.change(next, psn.since(next), |word, bit| *word |= bit);
            self.next = Some(psn.plus(count));
        } else if next.since(psn) > MAX_WINDOW || !self.is_missing(psn) {
            return false;
        }
        self.change(psn, count, |word, bit| *word &= !bit);
        true
    }
}
