// SPDX-License-Identifier: GPL-2.0

//! The congestion window, which is beyond the specification.
//!
//! It grows by a constant in each round trip and shrinks in proportion to its size, so flows that
//! share a link converge on equal shares.

use crate::invariant::Exact;
use crate::{Config, Psn, MAX_WINDOW};

/// The round trip that follows a cut. Further losses in it are likely to have the same cause.
#[derive(Clone, Copy, Debug)]
struct Cut {
    /// The first PSN that is sent after the cut. Its ACK ends the round trip.
    next: Psn,
    /// The size below which no further cut goes until then.
    floor: u32,
}

/// Limits how many packets are in flight. It is empty until the QP enters RTS.
#[derive(Debug, Default)]
pub(crate) struct Window {
    /// The limit, in packets.
    size: u32,
    /// The end of slow start: below this size the window doubles in each round trip.
    threshold: u32,
    /// Growth that does not yet add up to a packet, in units of 1/`size`.
    fraction: u32,
    /// A copy of [`Config::max_burst`], so that the QP's owner can ask for the burst with no host.
    max_burst: u32,
    cut: Option<Cut>,
    /// The window, not the application, is what holds the sender back. Only then does it grow.
    pub(super) is_limiting: bool,
}

impl Window {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            size: config.initial_window,
            threshold: MAX_WINDOW,
            fraction: 0,
            max_burst: config.max_burst,
            cut: None,
            is_limiting: false,
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> u32 {
        self.size
    }

    /// How many packets are sent together and share an ACK.
    ///
    /// Two bursts fit the window, so that one is under way while the other's ACK comes back.
    #[inline]
    pub(crate) fn burst(&self) -> u32 {
        (self.size / 2).min(self.max_burst)
    }

    /// Whether the window has been cut within the last round trip.
    #[inline]
    pub(super) fn was_just_cut(&self) -> bool {
        self.cut.is_some()
    }

    /// `packets` more PSNs have been acknowledged, and `unacked` is now the oldest in flight.
    #[inline]
    pub(super) fn on_progress(&mut self, packets: u32, unacked: Psn, config: &Config) {
        if self.cut.is_some_and(|cut| cut.next.is_before(unacked)) {
            self.cut = None;
        }
        if self.is_limiting && self.size < MAX_WINDOW {
            self.grow(packets, config);
        }
    }

    fn grow(&mut self, acked_packets: u32, config: &Config) {
        if self.size < self.threshold {
            self.size = self.size.plus(acked_packets).min(self.threshold);
            return;
        }
        // A round trip acknowledges `size` packets, which together add `window_gain` to it.
        self.fraction = self.fraction.plus(acked_packets.times(config.window_gain));
        while self.fraction >= self.size {
            self.fraction = self.fraction.minus(self.size);
            self.size = self.size.plus(1).min(MAX_WINDOW);
        }
    }

    /// `packets` were lost in a row. `next` is the next new PSN.
    pub(super) fn on_loss(&mut self, next: Psn, packets: u32, config: &Config) {
        let least = if packets > 1 {
            self.size / config.congestion_cut
        } else if self.cut.is_none() {
            self.size / config.loss_cut
        } else {
            1
        };
        self.shrink(next, packets.max(least), config);
    }

    /// A queue on the path is filling up. That shrinks the window at most once in a round trip.
    pub(super) fn on_congestion(&mut self, next: Psn, config: &Config) {
        if self.cut.is_none() {
            self.shrink(next, self.size / config.congestion_cut, config);
        }
    }

    /// Nothing has got through for a whole timeout, so slow start begins again.
    pub(super) fn on_timeout(&mut self, config: &Config) {
        let largest = self.threshold.max(self.size).max(config.initial_window);
        self.threshold = largest / config.max_cut;
        self.size = config.min_window;
        self.cut = None;
    }

    /// Takes `packets` off the window, as far as this round trip's floor allows.
    fn shrink(&mut self, next: Psn, packets: u32, config: &Config) {
        let cut = self.cut.unwrap_or_else(|| Cut {
            next,
            floor: self.floor(config),
        });
        self.cut = Some(cut);
        self.size = self.size.saturating_sub(packets).max(cut.floor);
        self.threshold = self.size;
    }

    /// The least size that the cuts of one round trip may leave of the present window.
    fn floor(&self, config: &Config) -> u32 {
        let one_cut = self.size.div_ceil(config.congestion_cut.get());
        let floor_if_small = self.size.minus(one_cut).min(config.small_window);
        let floor_if_large = self.size / config.max_cut;
        floor_if_small.max(floor_if_large).max(config.min_window)
    }
}
