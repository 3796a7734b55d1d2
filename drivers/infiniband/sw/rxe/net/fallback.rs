// SPDX-License-Identifier: GPL-2.0

//! Detects a path that loses GSO batches, and makes it fall back to single packets.
//!
//! Unlike a single packet, the packets of a batch have a UDP checksum, and rely on the NIC to give
//! them consecutive IP ids. A peer that refuses the checksum drops every packet of a batch. A NIC
//! that repeats the id spoils the ICRC of all but the first. In both cases the second packet of
//! every batch is lost, while single packets arrive.
//!
//! So one batch at a time is watched. An RC QP resends from the oldest packet that is missing, so
//! its next retransmission shows whether the watched batch lost its first or second packet. If that
//! happens several times in a row, the path sends single packets for a while. Watching never ends,
//! because a route can move to another NIC.

use super::count::{Count, Counters};
use kernel::sync::atomic::Atomic;
use rdma::sync::AccessOnce;
use roce::invariant::Exact;
use roce::wire::{Headers, Operation, Service};
use roce::{Psn, PsnSpace};

/// A path falls back after losing this many batches in a row, well within a QP's seven retries.
const MAX_LOSSES: u32 = 4;
/// After falling back, a path sends this many single packets before it tries batches again.
const SINGLE_PACKETS: u32 = 4096;
/// Stands for "no packet". A PSN has only 24 bits.
const NO_PSN: u32 = u32::MAX;

/// Identifies an RC request or response packet, which is sent again only if something was lost.
///
/// The opcode is left out, because a MIDDLE response to a READ may be sent again as a FIRST.
#[derive(Clone, Copy)]
pub(super) struct RcPsn {
    pub(super) psn: Psn,
    pub(super) space: PsnSpace,
}

impl RcPsn {
    /// The PSN space of a packet, or `None` if it is an acknowledgement or not an RC packet.
    #[inline]
    pub(super) fn space_of(headers: &Headers) -> Option<PsnSpace> {
        if headers.service != Service::Rc || headers.operation == Operation::Acknowledge {
            None
        } else if headers.operation.is_response() {
            Some(PsnSpace::Responses)
        } else {
            Some(PsnSpace::Requests)
        }
    }
}

/// The PSNs that are watched in one PSN space. Each may be [`NO_PSN`].
struct Watch {
    /// The packet that was sent last.
    latest: Atomic<u32>,
    /// The first packet of the watched batch.
    first: Atomic<u32>,
    /// The second packet of the watched batch. While this is [`NO_PSN`], no batch is watched.
    second: Atomic<u32>,
}

impl Watch {
    fn new() -> Self {
        Self {
            latest: Atomic::new(NO_PSN),
            first: Atomic::new(NO_PSN),
            second: Atomic::new(NO_PSN),
        }
    }
}

/// Decides for one path whether its packets may be sent in batches.
///
/// It needs no lock: only RC packets change it, and one CPU at a time sends those of a path.
pub(super) struct Fallback {
    requests: Watch,
    responses: Watch,
    /// How many watched batches were lost since one last arrived.
    losses: Atomic<u32>,
    /// How many more packets are sent singly before batches are tried again.
    singles_left: Atomic<u32>,
}

impl Fallback {
    pub(super) fn new() -> Self {
        Self {
            requests: Watch::new(),
            responses: Watch::new(),
            losses: Atomic::new(0),
            singles_left: Atomic::new(0),
        }
    }

    #[inline]
    pub(super) fn allows_gso(&self) -> bool {
        self.singles_left.read_once() == 0
    }

    /// Starts watching the batch that begins with `first` and `second`, unless one is watched.
    #[inline]
    pub(super) fn on_new_batch(&self, first: Option<RcPsn>, second: RcPsn) {
        let watch = self.watch(second.space);
        if watch.second.read_once() != NO_PSN {
            return;
        }
        let first = match first {
            Some(first) if first.space == second.space => first.psn.get(),
            _ => NO_PSN,
        };
        watch.first.write_once(first);
        watch.second.write_once(second.psn.get());
    }

    /// Call this before sending `packet`. If it is a retransmission, the path may fall back.
    #[inline]
    pub(super) fn before_send(&self, packet: RcPsn, counters: &dyn Counters) {
        let watch = self.watch(packet.space);
        let latest = Psn::new(watch.latest.read_once());
        let is_retransmission = !latest.is_before(packet.psn);
        if is_retransmission && self.allows_gso() {
            self.judge_watched_batch(watch, packet.psn, latest, counters);
        }
    }

    /// Call this after sending `count` packets with consecutive PSNs from `first` on.
    #[inline]
    pub(super) fn after_send(&self, first: RcPsn, count: u32) {
        let latest = first.psn.plus(count).previous();
        self.watch(first.space).latest.write_once(latest.get());
        let singles_left = self.singles_left.read_once();
        if singles_left > 0 {
            self.singles_left
                .write_once(singles_left.saturating_sub(count));
        }
    }

    #[inline]
    fn watch(&self, space: PsnSpace) -> &Watch {
        match space {
            PsnSpace::Requests => &self.requests,
            PsnSpace::Responses => &self.responses,
        }
    }

    /// Decides whether the watched batch arrived, now that the QP goes back to `resent` after
    /// having sent everything up to `latest`.
    #[cold]
    fn judge_watched_batch(
        &self,
        watch: &Watch,
        resent: Psn,
        latest: Psn,
        counters: &dyn Counters,
    ) {
        let first = watch.first.read_once();
        let second = watch.second.read_once();
        if second == NO_PSN {
            return;
        }
        let was_lost = resent.get() == first || resent.get() == second;
        // A QP that probes for an ACK repeats its latest packet, whichever ones are missing.
        if resent == latest && !was_lost {
            return;
        }
        watch.second.write_once(NO_PSN);
        // If the QP goes back to a packet before the batch, the batch's fate stays unknown.
        if was_lost {
            self.count_loss(counters);
        } else if Psn::new(second).is_before(resent) {
            self.losses.write_once(0);
        }
    }

    /// Counts a lost batch, and falls back to single packets if too many were lost in a row.
    fn count_loss(&self, counters: &dyn Counters) {
        let losses = self.losses.read_once().plus(1).min(MAX_LOSSES);
        self.losses.write_once(losses);
        if losses == MAX_LOSSES {
            self.singles_left.write_once(SINGLE_PACKETS);
            counters.count(Count::GsoFallbacks, 1);
        }
    }
}
