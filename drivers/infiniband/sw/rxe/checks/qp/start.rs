// SPDX-License-Identifier: GPL-2.0

//! The liberty `delay`: a request begins some time after its post.
//!
//! A late start shows the poster's mistakes. But it also gives the peer time, and so could hide a
//! receive that is posted too late or a CQ that is armed too late. So a request is not delayed if it
//! would fail for want of a receive, and arming a CQ waits for the requests that are.

use super::super::connections::{Address, Responder};
use super::super::delays::Delays;
use super::{Check, Checker};
use crate::queues::Cq;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use roce::invariant::Exact;
use roce::{Nanos, Progress, QpType, Request, WrOpcode};

/// The time allowed for a timer and a worker to send a delayed request.
const SENDING_TIME: Nanos = 2_000_000;
/// The `rnr_retry` with which a request waits for ever for a receive.
const FOR_EVER: u8 = 7;

/// When a request may begin.
#[derive(Clone, Copy)]
pub(super) struct Start {
    at: Nanos,
    needs_receive: bool,
}

/// The requests of one QP that have yet to begin.
#[derive(Default)]
pub(super) struct Starts {
    delays: Delays,
    /// That of the post which is being inspected. Its requests share it.
    current: Option<Nanos>,
    latest: Nanos,
    /// Requests that were to begin by this time may do so at once.
    released_until: Nanos,
    /// When the request that the transport last asked for may begin.
    deadline: Option<Nanos>,
    /// How many of them need a receive.
    messages: u32,
}

impl Starts {
    pub(super) fn new_post(&mut self) {
        self.current = None;
    }

    /// When a request of the current post is to begin.
    fn delay(&mut self, now: Nanos) -> Nanos {
        if let Some(at) = self.current {
            return at;
        }
        let mut at = 0;
        if let Some(until) = self.delays.next(now) {
            // `release()` frees all up to `latest`. Keep that rising, so that a new request is not
            // taken for released.
            self.latest = until.max(self.latest.plus(1));
            at = self.latest;
        }
        self.current = Some(at);
        at
    }

    /// Lets all requests begin. Says whether any was still delayed, or waits for the timer.
    pub(super) fn release(&mut self, now: Nanos) -> bool {
        self.current = None;
        self.released_until = self.latest;
        self.deadline.is_some() || self.latest > now
    }

    /// Whether the request that the transport asks for may begin. If not, the timer must be set.
    pub(super) fn is_due(&mut self, start: &Start, now: Nanos) -> bool {
        self.deadline = Some(start.at);
        start.at <= now.max(self.released_until)
    }

    pub(super) fn begin(&mut self, start: Start) {
        self.deadline = None;
        self.messages = self.messages.minus(start.needs_receive.into());
    }

    pub(super) fn reset(&mut self) {
        self.deadline = None;
        self.messages = 0;
    }
}

/// The QP that a request goes to, as it is at the post.
struct Receiver {
    posted_receives: u32,
    cq: Arc<Cq>,
}

fn needs_receive(request: &Request) -> bool {
    request.opcode.needs_receive() || matches!(request.opcode, WrOpcode::Datagram { .. })
}

fn raise_to(time: &Atomic<Nanos>, later: Nanos) {
    time.store(time.load(Relaxed).max(later), Relaxed);
}

impl Checker<'_> {
    /// Decides when `request`, which has just been posted, is to begin.
    pub(super) fn plan_start(&mut self, request: &Request) -> Start {
        let mut start = Start {
            at: 0,
            needs_receive: needs_receive(request),
        };
        // A kernel consumer's requests are left to a worker anyway.
        if self.has(Check::Delay) && self.checks.process.is_some() {
            let receiver = self.receiver_of(request);
            if self.could_fail_if_early(request, receiver.as_ref()) {
                self.checks.starts.release(self.now);
                self.land_late_bytes();
            } else {
                start.at = self.checks.starts.delay(self.now);
                self.announce(start, receiver);
            }
        }
        let starts = &mut self.checks.starts;
        starts.messages = starts.messages.plus(start.needs_receive.into());
        start
    }

    fn receiver_of(&self, request: &Request) -> Option<Receiver> {
        let describe = |peer: &Responder| Receiver {
            posted_receives: peer.receives.posted(),
            cq: peer.receive_cq.clone(),
        };
        if let WrOpcode::Datagram { destination, .. } = request.opcode {
            let qpn = destination.get();
            let connections = &self.checks.strict.connections;
            return connections.ask(Address::Datagram { qpn }, describe);
        }
        self.ask_peer(describe)
    }

    /// Whether `request` could fail or be lost if it began now. An unknown receiver may not be ready.
    fn could_fail_if_early(&self, request: &Request, receiver: Option<&Receiver>) -> bool {
        let earlier = self.checks.starts.messages;
        let has_receive = receiver.is_some_and(|peer| peer.posted_receives > earlier);
        let lacks_receive = needs_receive(request) && !has_receive;
        if self.link.qp_type != QpType::Rc {
            return lacks_receive || receiver.is_none();
        }
        let rnr_retry = self.checks.attributes.map_or(0, |ours| ours.rnr_retry);
        lacks_receive && rnr_retry < FOR_EVER
    }

    /// Tells those who must wait for a delayed request.
    fn announce(&self, start: Start, receiver: Option<Receiver>) {
        if start.at == 0 {
            return;
        }
        let sent_at = start.at.plus(SENDING_TIME);
        raise_to(&self.checks.strict.delayed_until, sent_at);
        raise_to(&self.queues.send_cq.cq.delayed_until, sent_at);
        if let Some(receiver) = receiver.filter(|_| start.needs_receive) {
            raise_to(&receiver.cq.delayed_until, sent_at);
        }
    }

    /// Sees that the transport asks again for a request that it was refused.
    pub(crate) fn advanced(&self, left: &mut Progress) {
        // If the time has passed, the transport is waiting for something else.
        let deadline = self.checks.starts.deadline.filter(|&at| at > self.now);
        left.deadline = left.deadline.into_iter().chain(deadline).min();
    }
}
