// SPDX-License-Identifier: GPL-2.0

//! Packets that come out of order, and the gap in front of them.
//!
//! All of this is beyond the specification, which drops such packets (C9-122).

use crate::invariant::{Exact, OrWarn};
use crate::psn::PsnSet;
use crate::{Config, Count, Host, Nanos, Packet, Psn, PsnSpace, MAX_WINDOW};

/// The peer's requests that wait for their turn.
pub(crate) type KeptRequests = Kept<false>;

/// The peer's responses that wait for their turn.
pub(crate) type KeptResponses = Kept<true>;

/// The PSNs of the packets that the host keeps for us in one [`PsnSpace`].
#[derive(Debug, Default)]
pub(crate) struct Kept<const ARE_RESPONSES: bool> {
    psns: PsnSet,
}

impl<const ARE_RESPONSES: bool> core::ops::Deref for Kept<ARE_RESPONSES> {
    type Target = PsnSet;

    fn deref(&self) -> &PsnSet {
        &self.psns
    }
}

impl<const ARE_RESPONSES: bool> Kept<ARE_RESPONSES> {
    const SPACE: PsnSpace = if ARE_RESPONSES {
        PsnSpace::Responses
    } else {
        PsnSpace::Requests
    };

    /// Has the host keep a packet that it does not have yet, and returns whether it did.
    ///
    /// The packet is dropped if the host has no room, or if it is too far beyond the `due` PSN.
    pub(crate) fn keep<H: Host>(
        &mut self,
        host: &mut H,
        due: Psn,
        packet: &Packet<H::Payload>,
    ) -> bool {
        let psn = packet.headers.psn;
        if psn.since(due) >= MAX_WINDOW || !host.keep(Self::SPACE, packet) {
            host.count(Count::EarlyDropped);
            return false;
        }
        self.psns.insert(psn);
        host.count(Count::EarlyKept);
        true
    }

    /// Takes back the packet with `psn`, if it is kept.
    pub(crate) fn take<H: Host>(&mut self, host: &mut H, psn: Psn) -> Option<Packet<H::Payload>> {
        if !self.psns.remove(psn) {
            return None;
        }
        host.take(Self::SPACE, psn).or_warn()
    }

    /// Drops any packet that is kept with one of the `count` PSNs from `start` on.
    #[inline]
    pub(crate) fn discard<H: Host>(&mut self, host: &mut H, start: Psn, count: u32) {
        if self.is_empty() {
            return;
        }
        for step in 0..count.min(MAX_WINDOW) {
            self.take(host, start.plus(step));
        }
    }

    /// Drops all the packets.
    pub(crate) fn clear<H: Host>(&mut self, host: &mut H) {
        if !self.is_empty() {
            self.psns = PsnSet::default();
            host.clear(Self::SPACE);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// No packet is missing.
    #[default]
    Closed,
    /// The packet that is due is missing, but may only be late. `overtaken` counts the later ones
    /// that have come.
    Open { since: Nanos, overtaken: u32 },
    /// The packet counts as lost, and has been asked for.
    Lost,
}

/// Decides when a missing packet counts as lost.
///
/// That is as soon as a later one arrives, unless the path has been seen to reorder packets.
#[derive(Debug, Default)]
pub(crate) struct Gap {
    state: State,
    /// For how many more real losses the path is thought to reorder. It is 0 if it does not.
    reordering_memory: u8,
    /// How often the wait for a late packet has doubled, because it proved too short.
    doublings: u8,
}

impl Gap {
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// The packet that is due is missing, and `packets` more have just overtaken it.
    pub(crate) fn open(&mut self, now: Nanos, packets: u32) {
        match &mut self.state {
            State::Closed => {
                self.state = State::Open {
                    since: now,
                    overtaken: packets,
                };
            }
            State::Open { overtaken, .. } => *overtaken = overtaken.saturating_add(packets),
            State::Lost => {}
        }
    }

    /// Begins the wait again, because the peer is resending packets and has yet to reach the gap.
    pub(crate) fn postpone(&mut self, now: Nanos) {
        match &mut self.state {
            State::Open { since, overtaken } if *overtaken == 0 => *since = now,
            _ => {}
        }
    }

    /// The missing packet will not come unasked, so [`Gap::detect_loss`] is not to wait for it.
    pub(crate) fn mark_lost(&mut self, now: Nanos, config: &Config) {
        self.open(now, config.reorder_packets);
    }

    /// The packet that was due has come.
    #[inline]
    pub(crate) fn close(&mut self, config: &Config) {
        match core::mem::take(&mut self.state) {
            // It came unasked after later ones, so the path reorders.
            State::Open { overtaken: 1.., .. } => self.reordering_memory = config.reorder_memory,
            State::Lost => {
                self.reordering_memory = self.reordering_memory.saturating_sub(1);
                self.doublings = self.doublings.min(self.reordering_memory);
            }
            State::Open { .. } | State::Closed => {}
        }
    }

    /// A packet that was given up for lost was only late, so wait longer for the next.
    pub(crate) fn on_late_packet(&mut self, config: &Config) {
        if self.reordering_memory > 0 {
            self.doublings = self.doublings.plus(1).min(config.reorder_doublings);
        }
        self.reordering_memory = config.reorder_memory;
    }

    /// Whether to ask for the missing packet now. It returns true once for each gap.
    pub(crate) fn detect_loss(&mut self, now: Nanos, config: &Config) -> bool {
        let State::Open { overtaken, .. } = self.state else {
            return false;
        };
        let path_keeps_order = self.reordering_memory == 0;
        let is_lost = (overtaken > 0 && path_keeps_order)
            || overtaken >= config.reorder_packets
            || self
                .deadline(config)
                .is_some_and(|deadline| now >= deadline);
        if is_lost {
            self.state = State::Lost;
        }
        is_lost
    }

    /// When the missing packet will count as lost, however few others have overtaken it.
    #[inline]
    pub(crate) fn deadline(&self, config: &Config) -> Option<Nanos> {
        match self.state {
            State::Open { since, .. } => Some(since.plus(config.reorder_time << self.doublings)),
            State::Closed | State::Lost => None,
        }
    }
}
