// SPDX-License-Identifier: GPL-2.0

//! The liberty `delay`: a request begins some time after its post.
//!
//! A late start shows the poster's mistakes. But it also gives the peer time, and so could hide a
//! receive that is posted too late or a CQ that is armed too late. So a request is not delayed if it
//! would fail for want of a receive, and arming a CQ waits for the requests that are.

use super::super::connections::{Address, Responder};
use super::super::fifo::Fifo;
use super::super::scene::Scene;
use super::delays::Delays;
use super::CqDelay;
use roce::invariant::Exact;
use roce::{Nanos, QpType, Request, WrOpcode};
use rxe_common::strict::Check;

/// The time allowed for a timer and a worker to send a delayed request.
const SENDING_TIME: Nanos = 2_000_000;
/// The `rnr_retry` with which a request waits for ever for a receive.
const FOR_EVER: u8 = 7;

/// How a request begins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// In its turn, and perhaps after a delay.
    Usual,
    /// At once, and so do all before it.
    Urgent,
}

/// A request between its post and its completion.
#[derive(Clone, Copy, Default)]
struct Planned {
    /// The earliest time at which it may begin.
    at: Nanos,
    /// It has yet to begin, and will then take one of the peer's receives.
    claims_receive: bool,
}

/// The QP that a request goes to, as it is at the post.
struct Receiver {
    posted_receives: u32,
    cq: CqDelay,
}

/// When each request of one QP may begin.
pub(crate) struct Starts {
    /// The requests, by their indices in the send queue.
    planned: Fifo<Planned>,
    /// How many of them claim a receive.
    claims: u32,
    send_cq: CqDelay,
    delays: Delays,
    /// The time for the post that is being inspected. Its requests share it.
    current: Option<Nanos>,
    /// The latest time that a request has been given.
    latest: Nanos,
    /// Requests that were to begin by this time may do so at once.
    released_until: Nanos,
    /// When the request that the transport was last refused may begin.
    deadline: Option<Nanos>,
}

impl Starts {
    /// Makes room for `window` requests under way, unless memory is short. May sleep.
    pub(crate) fn new(window: u32, send_cq: CqDelay) -> Option<Self> {
        Some(Self {
            planned: Fifo::new(window)?,
            claims: 0,
            send_cq,
            delays: Delays::default(),
            current: None,
            latest: 0,
            released_until: 0,
            deadline: None,
        })
    }

    /// The requests that follow are those of another post.
    pub(crate) fn new_post(&mut self) {
        self.current = None;
    }

    /// Lets the next request, which is malformed or will only be flushed, begin in its turn.
    pub(crate) fn skip(&mut self) {
        self.planned.push(Planned::default());
    }

    /// Decides when the next request is to begin.
    pub(crate) fn plan(&mut self, scene: &Scene<'_>, request: &Request) -> Start {
        // A kernel consumer's requests are left to a worker anyway.
        if !scene.has(Check::Delay) || !scene.is_user() {
            self.skip();
            return Start::Usual;
        }
        let is_datagram = matches!(request.opcode, WrOpcode::Datagram { .. });
        let mut planned = Planned {
            at: 0,
            claims_receive: is_datagram || request.opcode.needs_receive(),
        };
        let receiver = receiver_of(scene, request);
        let start = if self.could_fail_if_early(scene, planned, receiver.as_ref()) {
            self.release(scene.now);
            Start::Urgent
        } else {
            planned.at = self.time_for_post(scene.now);
            self.announce(scene, planned, receiver);
            Start::Usual
        };
        self.claims = self.claims.plus(planned.claims_receive.into());
        self.planned.push(planned);
        start
    }

    /// Whether a request could fail or be lost if it began now. An unknown receiver may not be ready.
    fn could_fail_if_early(
        &self,
        scene: &Scene<'_>,
        request: Planned,
        receiver: Option<&Receiver>,
    ) -> bool {
        let has_receive = receiver.is_some_and(|peer| peer.posted_receives > self.claims);
        let lacks_receive = request.claims_receive && !has_receive;
        if scene.link.qp_type != QpType::Rc {
            return lacks_receive || receiver.is_none();
        }
        let rnr_retry = scene.qp.attributes.map_or(0, |ours| ours.rnr_retry);
        lacks_receive && rnr_retry < FOR_EVER
    }

    /// When the requests of the current post may begin, which is 0 if they are not delayed.
    fn time_for_post(&mut self, now: Nanos) -> Nanos {
        if let Some(at) = self.current {
            return at;
        }
        let mut at = 0;
        if let Some(until) = self.delays.next(now) {
            // `release()` frees all requests up to `latest`. Keep that rising, so that a new request
            // is not taken for released.
            self.latest = until.max(self.latest.plus(1));
            at = self.latest;
        }
        self.current = Some(at);
        at
    }

    /// Makes the verbs that must not overtake a delayed request, such as arming its CQs, wait for it.
    fn announce(&self, scene: &Scene<'_>, request: Planned, receiver: Option<Receiver>) {
        if request.at == 0 {
            return;
        }
        let sent_at = request.at.plus(SENDING_TIME);
        scene.qp.reporter.strict.delayed_until.extend_to(sent_at);
        self.send_cq.extend_to(sent_at);
        if let Some(receiver) = receiver.filter(|_| request.claims_receive) {
            receiver.cq.extend_to(sent_at);
        }
    }

    /// Lets all requests begin. Says whether any was still delayed, or waits for the timer.
    pub(crate) fn release(&mut self, now: Nanos) -> bool {
        self.current = None;
        self.released_until = self.latest;
        self.deadline.is_some() || self.latest > now
    }

    /// Whether the transport may have request `index` now.
    pub(crate) fn may_begin(&mut self, scene: &Scene<'_>, index: u32) -> bool {
        // A process can take back what it has put in the ring.
        let Some(planned) = self.planned.get_mut(index) else {
            return false;
        };
        if planned.at > scene.now.max(self.released_until) && !scene.qp.has_failed {
            self.deadline = Some(planned.at);
            return false;
        }
        self.deadline = None;
        if planned.claims_receive {
            planned.claims_receive = false;
            self.claims = self.claims.minus(1);
        }
        true
    }

    /// When the transport should ask again for the request that it was refused.
    pub(crate) fn deadline(&self, now: Nanos) -> Option<Nanos> {
        // If the time has passed, the transport is waiting for something else.
        self.deadline.filter(|&at| at > now)
    }

    /// The oldest request has completed.
    pub(crate) fn complete(&mut self) {
        self.planned.pop();
    }

    pub(crate) fn reset(&mut self) {
        self.planned.clear();
        self.claims = 0;
        self.deadline = None;
    }
}

fn receiver_of(scene: &Scene<'_>, request: &Request) -> Option<Receiver> {
    let describe = |peer: &Responder| Receiver {
        posted_receives: peer.receives.posted(),
        cq: peer.receive_cq.clone(),
    };
    if let WrOpcode::Datagram { destination, .. } = request.opcode {
        let address = Address::Datagram {
            qpn: destination.get(),
        };
        return scene.qp.reporter.strict.connections.ask(address, describe);
    }
    scene.ask_peer(describe)
}
