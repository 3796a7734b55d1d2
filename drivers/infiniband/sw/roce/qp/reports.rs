// SPDX-License-Identifier: GPL-2.0

//! What a QP tells its owner about itself.

use super::Qp;
use crate::{Cause, Config, Nanos, Psn, SendSlot, Stall, State};

/// What the requester has in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flight {
    /// How many PSNs await an ACK or a response.
    pub packets: u32,
    /// A packet to or from the QP has been lost lately.
    pub is_lossy: bool,
}

/// The changing values of a QP, for `query_qp` and for diagnosis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The next new PSN to send.
    pub send_psn: Psn,
    /// The oldest PSN that has not been acknowledged.
    pub unacknowledged_psn: Psn,
    /// The PSN that the peer's next request should have.
    pub receive_psn: Psn,
    /// The smoothed round-trip time. It is 0 until it has been measured.
    pub round_trip: Nanos,
    /// The congestion window, in packets. It is 0 before RTS.
    pub window: u32,
    /// The QP is in SQD and has requests outstanding.
    pub draining: bool,
    /// A receive has been taken from its queue, and has not completed.
    pub holds_receive: bool,
}

impl Qp {
    /// The present PSNs, round-trip time and window.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            send_psn: self.requester.next,
            unacknowledged_psn: self.requester.unacked,
            receive_psn: self.responder.expected,
            round_trip: self.requester.timer.rtt(),
            window: self.requester.window.size(),
            draining: self.is_draining(),
            holds_receive: self.responder.receive.is_some(),
        }
    }

    /// What is in flight at `now`.
    #[inline]
    pub fn flight(&self, now: Nanos) -> Flight {
        Flight {
            packets: self.requester.in_flight(),
            is_lossy: self.requester.timer.is_lossy(now) || self.responder.is_lossy(now),
        }
    }

    /// What the fetched send requests wait for, if anything.
    ///
    /// `slot` returns a copy of what [`Queues::slot`](crate::Queues::slot) has for an index.
    pub fn stall(
        &self,
        now: Nanos,
        config: &Config,
        slot: impl Fn(u32) -> Option<SendSlot>,
    ) -> Option<Stall> {
        if self.state != State::Rts && !self.is_draining() {
            return None;
        }
        self.requester.stall(now, &self.setup, config, slot)
    }

    /// Why the QP last failed, if it has since it was reset.
    pub fn last_failure(&self) -> Option<&Cause> {
        self.failure.as_ref()
    }

    fn is_draining(&self) -> bool {
        self.state == State::Sqd && self.requester.is_busy()
    }
}
