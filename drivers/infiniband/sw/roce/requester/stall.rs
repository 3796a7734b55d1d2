// SPDX-License-Identifier: GPL-2.0

//! What the requester waits for. It is worked out only when somebody asks.

use super::Requester;
use crate::context::Setup;
use crate::invariant::Exact;
use crate::{Config, Local, Nanos, QpType, SendSlot, WrOpcode};

/// What a request can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// An acknowledgement.
    Ack,
    /// The response to a READ, an atomic operation, an ATOMIC WRITE or a FLUSH.
    Response,
    /// A receive at the peer, which has sent an RNR NAK or has no credits left.
    PeerReceive,
    /// Room in the host's transmit queue, or the pacer that keeps it from overflowing.
    TxQueue,
    /// Room in the congestion window.
    Window,
    /// The completion of earlier requests.
    Fence,
    /// Fewer READs and atomic operations in flight.
    MaxRdAtomic,
}

/// Why requests have not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// What the oldest request waits for.
    pub oldest: Wait,
    /// When the oldest request last made progress, or began.
    pub since: Nanos,
    /// What keeps the next new packet of an RC QP from being sent, if anything does.
    pub next: Option<Wait>,
}

impl Requester {
    /// What the fetched requests wait for, if anything. `slot` looks one up by its index.
    pub(crate) fn stall(
        &self,
        now: Nanos,
        setup: &Setup,
        config: &Config,
        slot: impl Fn(u32) -> Option<SendSlot>,
    ) -> Option<Stall> {
        let has_unsent = self.current != self.fetched && self.failed.is_none();
        if setup.kind != QpType::Rc {
            return has_unsent.then_some(Stall {
                oldest: Wait::TxQueue,
                since: self.progress_at,
                next: None,
            });
        }
        if self.in_flight() == 0 {
            return None;
        }
        let oldest = if self.is_peer_not_ready(now, config) {
            Wait::PeerReceive
        } else if slot(self.head)?.request.opcode.has_response() {
            Wait::Response
        } else {
            Wait::Ack
        };
        let unsent = if has_unsent { slot(self.current) } else { None };
        Some(Stall {
            oldest,
            since: self.progress_at,
            next: unsent.and_then(|unsent| self.obstacle(setup, &unsent)),
        })
    }

    /// Whether the peer is answering with RNR NAKs. One that has since fallen silent may be gone.
    fn is_peer_not_ready(&self, now: Nanos, config: &Config) -> bool {
        if self.recovery.rnr_wait_end().is_some() {
            return true;
        }
        self.recovery.rnr_retries > 0 && !self.timer.is_answer_overdue(now, config)
    }

    /// What keeps the request in `slot` from being sent, while earlier packets are in flight.
    fn obstacle(&self, setup: &Setup, slot: &SendSlot) -> Option<Wait> {
        let request = &slot.request;
        let is_new = !self.is_mid_request;
        let is_invalidate = request.opcode == WrOpcode::Local(Local::Invalidate);
        let burst = slot.psns_from(self.next).min(self.window.burst());
        if is_invalidate || (is_new && self.is_fenced(request)) {
            Some(Wait::Fence)
        } else if is_new && self.lacks_credit(request) {
            Some(Wait::PeerReceive)
        } else if self.is_at_max_rd_atomic(&request.opcode, setup) {
            Some(Wait::MaxRdAtomic)
        } else if self.in_flight().plus(burst) > self.window.size() {
            Some(Wait::Window)
        } else {
            None
        }
    }
}
