// SPDX-License-Identifier: GPL-2.0

//! Finds out whether a path carries batches.
//!
//! Unlike a single packet, those of a batch have a UDP checksum and count on the NIC to step
//! their IP ids. A peer that refuses the checksum loses all of every batch, and a NIC that repeats
//! the id spoils all but the first packet. Either way the second is lost, and no single packet.
//!
//! So one batch at a time is watched, and the next retransmission tells its fate, as recovery
//! starts from the oldest packet that is missing. If that is the batch's first or second several
//! times in a row, the path sends single packets for a while. The watch never ends, since a route
//! can move to another NIC.

use kernel::sync::atomic::Atomic;
use rdma::sync::AccessOnce;
use roce::invariant::Exact;
use roce::wire::{Headers, Operation, Service};
use roce::{Psn, PsnSpace};

/// Batches lost in a row before a path falls back. Fewer than a QP's seven retries.
const MAX_LOSSES: u32 = 4;
/// How many packets go singly before the next attempt.
const SINGLES: u32 = 4096;
/// Not a PSN.
const NONE: u32 = u32::MAX;

/// The PSN of a packet that is sent twice only if it is lost, and whose PSN space it is in.
///
/// The opcode is no part of it: a READ response that is sent again may become a first packet.
#[derive(Clone, Copy)]
pub(super) struct RcPsn {
    pub(super) psn: Psn,
    pub(super) space: PsnSpace,
}

impl RcPsn {
    /// Of an RC packet, unless it is an acknowledgement.
    #[inline]
    pub(super) fn space_of(headers: &Headers) -> Option<PsnSpace> {
        let space = match headers.operation.is_response() {
            true => PsnSpace::Responses,
            false => PsnSpace::Requests,
        };
        (headers.service == Service::Rc && headers.operation != Operation::Acknowledge)
            .then_some(space)
    }
}

/// PSNs of requests or of responses, each of which may be [`NONE`].
struct Watch {
    /// The packet that was sent last.
    latest: Atomic<u32>,
    /// The first two packets of the batch that is being watched.
    first: Atomic<u32>,
    second: Atomic<u32>,
}

/// Only RC packets change it, and those of a path are sent by one CPU at a time.
pub(super) struct Fallback {
    requests: Watch,
    responses: Watch,
    /// The watched batches that were lost since one arrived.
    losses: Atomic<u32>,
    /// The packets that are yet to go singly.
    singles: Atomic<u32>,
}

impl Fallback {
    pub(super) fn new() -> Self {
        let space = || Watch {
            latest: Atomic::new(NONE),
            first: Atomic::new(NONE),
            second: Atomic::new(NONE),
        };
        Self {
            requests: space(),
            responses: space(),
            losses: Atomic::new(0),
            singles: Atomic::new(0),
        }
    }

    #[inline]
    pub(super) fn allows_gso(&self) -> bool {
        self.singles.read_once() == 0
    }

    /// Notes that `second` has joined `first`.
    #[inline]
    pub(super) fn batch_formed(&self, first: Option<RcPsn>, second: RcPsn) {
        let space = self.space(second);
        if space.second.read_once() == NONE {
            let first = first.filter(|first| first.space == second.space);
            (space.first).write_once(first.map_or(NONE, |first| first.psn.get()));
            space.second.write_once(second.psn.get());
        }
    }

    /// Notes a packet that is about to be sent, and tells whether that made the path fall back.
    #[inline]
    pub(super) fn sending(&self, packet: RcPsn) -> bool {
        let space = self.space(packet);
        let latest = Psn::new(space.latest.read_once());
        !latest.is_before(packet.psn)
            && self.allows_gso()
            && self.resending(space, packet.psn, latest)
    }

    /// Notes that `count` packets were sent, from `first` on.
    #[inline]
    pub(super) fn sent(&self, first: RcPsn, count: u32) {
        let latest = first.psn.plus(count).previous();
        self.space(first).latest.write_once(latest.get());
        if let singles @ 1.. = self.singles.read_once() {
            self.singles.write_once(singles.saturating_sub(count));
        }
    }

    #[inline]
    fn space(&self, packet: RcPsn) -> &Watch {
        match packet.space {
            PsnSpace::Requests => &self.requests,
            PsnSpace::Responses => &self.responses,
        }
    }

    /// Judges the watched batch by `psn`, which is sent again after `latest`.
    #[cold]
    fn resending(&self, space: &Watch, psn: Psn, latest: Psn) -> bool {
        let (first, second) = (space.first.read_once(), space.second.read_once());
        let is_lost = [first, second].contains(&psn.get());
        // A probe repeats the latest packet, whichever are missing.
        if second == NONE || (psn == latest && !is_lost) {
            return false;
        }
        space.second.write_once(NONE);
        if !is_lost {
            // The loss of an earlier packet says nothing of this batch.
            if Psn::new(second).is_before(psn) {
                self.losses.write_once(0);
            }
            return false;
        }
        let losses = self.losses.read_once().plus(1).min(MAX_LOSSES);
        self.losses.write_once(losses);
        if losses >= MAX_LOSSES {
            self.singles.write_once(SINGLES);
        }
        losses >= MAX_LOSSES
    }
}
