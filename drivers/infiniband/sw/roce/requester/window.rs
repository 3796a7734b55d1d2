// SPDX-License-Identifier: GPL-2.0

//! The congestion window.
//!
//! It grows by a constant in each round trip and shrinks in proportion, so flows converge on equal
//! shares. Random loss comes singly: the first in a round trip costs only an eighth, and each
//! further one a packet. A full queue drops packets in a row: each such run costs a quarter. No
//! round trip costs more than half.

use crate::{pacer::MAX_BURST, Mtu, Psn, MAX_WINDOW};

const MIN: u32 = 4;
const INITIAL: u32 = MAX_BURST;
/// The most bytes in flight, which matters only when packets are large.
const MAX_BYTES: u32 = 2 << 20;
/// The packets gained in a round trip. Fewer would overflow a short queue less, but flows would
/// take longer to even out, and random loss would leave a smaller window.
const GAIN: u32 = 3;
/// A window near this size or below loses at most a quarter in a round trip. While a flow repairs a
/// loss the others grow into its place, so a small one tends to lose again at once.
const SMALL: u32 = 32;

#[derive(Debug)]
pub(super) struct Window {
    /// In packets.
    size: u32,
    max: u32,
    /// Below this size the window doubles in each round trip.
    threshold: u32,
    /// Growth that does not yet add up to a packet, in units of 1/`size`.
    fraction: u32,
    /// The round trip of the last cut: the first PSN sent after it, and the floor for further cuts.
    cut: Option<(Psn, u32)>,
    /// The window, not the application, is what holds the sender back.
    limiting: bool,
}

impl Window {
    pub(super) fn new(mtu: Mtu) -> Self {
        let max = mtu.packets(MAX_BYTES).clamp(MIN, MAX_WINDOW);
        Self {
            size: INITIAL.min(max),
            max,
            threshold: max,
            fraction: 0,
            cut: None,
            limiting: false,
        }
    }

    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    /// How many packets go together and share an ACK. Two bursts fit, so one is always under way.
    #[inline]
    pub(super) fn burst(&self) -> u32 {
        (self.size / 2).min(MAX_BURST)
    }

    /// Whether it has been cut within the last round trip.
    #[inline]
    pub(super) fn was_cut(&self) -> bool {
        self.cut.is_some()
    }

    #[inline]
    pub(super) fn set_limiting(&mut self, limiting: bool) {
        self.limiting = limiting;
    }

    /// `packets` more have been acknowledged, which makes all before `oldest`.
    #[inline]
    pub(super) fn acknowledged(&mut self, packets: u32, oldest: Psn) {
        self.cut.take_if(|(after, _)| after.is_before(oldest));
        if !self.limiting || self.size == self.max {
            return;
        }
        if self.size < self.threshold {
            self.size = self.size.saturating_add(packets).min(self.threshold);
            return;
        }

        self.fraction = self.fraction.saturating_add(packets.saturating_mul(GAIN));
        while self.fraction >= self.size {
            self.fraction = self.fraction.saturating_sub(self.size);
            self.size = self.size.saturating_add(1).min(self.max);
        }
    }

    /// `packets` were lost. `next` is the next new PSN.
    pub(super) fn lost(&mut self, next: Psn, packets: u32) {
        let share = match (packets, self.cut) {
            (2.., _) => self.size / 4,
            (_, None) => self.size / 8,
            _ => 1,
        };
        self.shrink(next, packets.max(share));
    }

    /// A queue is filling up, which unlike a loss cannot be chance.
    pub(super) fn marked(&mut self, next: Psn) {
        if self.cut.is_none() {
            self.shrink(next, self.size / 4);
        }
    }

    /// Nothing has got through for a whole timeout.
    pub(super) fn collapse(&mut self) {
        self.threshold = self.threshold.max(self.size) / 2;
        self.threshold = self.threshold.max(INITIAL.min(self.max) / 2);
        (self.size, self.cut) = (MIN, None);
    }

    fn shrink(&mut self, next: Psn, packets: u32) {
        let gentle = self.size.saturating_sub(self.size.div_ceil(4)).min(SMALL);
        let (_, floor) = *self.cut.get_or_insert((next, gentle.max(self.size / 2)));
        self.size = self.size.saturating_sub(packets).max(floor).max(MIN);
        self.threshold = self.size;
    }
}
