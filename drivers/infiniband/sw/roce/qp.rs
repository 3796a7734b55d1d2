// SPDX-License-Identifier: GPL-2.0

//! One queue pair: its states, and the entry points of the transport.

use crate::context::{sooner, Context, Setup, Stop};
use crate::invariant::{holds, Exact};
use crate::page_wait::{PageWait, Position, RNR_TIMER};
use crate::wire::{Extension, Headers, Operation, Service};
use crate::{pacer::Pacer, requester::Requester, responder::Responder, Attributes, Cause, Changes};
use crate::{Count, Event, Host, Nanos, Packet, Psn, QpType, Qpn, SendSlot, Stall, State, CONFIG};

/// The bit of a P_Key that makes its holder a full member of the partition.
const FULL_MEMBER: u16 = 0x8000;

/// The packet needs memory that can only be reached from a context that may sleep.
///
/// Present it again from there, before any later packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked;

/// What [`Qp::advance`] left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Progress {
    /// Responses, retransmissions, reordered packets or flushing did not fit the budget.
    pub more: bool,
    /// New requests, or new packets of one, did not fit the budget.
    pub more_requests: bool,
    /// Memory would block: call again from a context that may sleep.
    pub blocked: bool,
    /// Call again at this time, if nothing happens before. A call that is too early is harmless.
    pub deadline: Option<Nanos>,
}

/// What the requester has in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flight {
    /// The PSNs that await an ACK or a response.
    pub packets: u32,
    /// The congestion window, in packets.
    pub window: u32,
    /// How many packets go together and share an ACK.
    pub burst: u32,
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
    /// The smoothed round-trip time; 0 until it has been measured.
    pub round_trip: Nanos,
    /// The congestion window, in packets.
    pub window: u32,
    /// The QP is in SQD and has requests outstanding.
    pub draining: bool,
    /// A receive has been taken from its queue, and has not completed.
    pub holds_receive: bool,
}

/// The transport state of one queue pair.
#[derive(Debug)]
pub struct Qp {
    state: State,
    setup: Setup,
    requester: Requester,
    responder: Responder,
    pacer: Pacer,
    page_wait: PageWait,
    failure: Option<Cause>,
    /// The event that the present state raises once, when its moment comes.
    pending_event: Option<Event>,
    /// A marked packet has come, and the peer is to be told.
    cnp_due: bool,
    cnp_allowed_at: Nanos,
}

/// Whether two P_Keys name one partition, and at least one a full member of it.
#[inline]
fn pkeys_match(a: u16, b: u16) -> bool {
    (a ^ b) & !FULL_MEMBER == 0 && (a | b) > FULL_MEMBER
}

impl Qp {
    /// A QP in RESET. `shared_receives` says that it takes its receives from an SRQ.
    pub fn new(kind: QpType, number: Qpn, shared_receives: bool) -> Self {
        Self {
            state: State::Reset,
            setup: Setup {
                kind,
                number,
                shared_receives,
                attributes: Attributes::RESET,
            },
            requester: Requester::default(),
            responder: Responder::default(),
            pacer: Pacer::default(),
            page_wait: PageWait::default(),
            failure: None,
            pending_event: None,
            cnp_due: false,
            cnp_allowed_at: 0,
        }
    }

    /// The present state.
    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    /// The present settings.
    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.setup.attributes
    }

    /// The present PSNs, round-trip time and window.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            send_psn: self.requester.next,
            unacknowledged_psn: self.requester.unacked,
            receive_psn: self.responder.expected,
            round_trip: self.requester.timer.rtt(),
            window: self.requester.window.size(),
            draining: self.state == State::Sqd && self.requester.is_busy(),
            holds_receive: self.responder.receive.is_some(),
        }
    }

    /// What is in flight at `now`.
    #[inline]
    pub fn flight(&self, now: Nanos) -> Flight {
        Flight {
            packets: self.requester.in_flight(),
            window: self.requester.window.size(),
            burst: self.requester.window.burst(),
            is_lossy: self.requester.timer.is_lossy(now) || self.responder.is_lossy(now),
        }
    }

    /// What the fetched send requests wait for, if anything. `slot` is as [`crate::Queues::slot`].
    pub fn stall(&self, now: Nanos, slot: impl Fn(u32) -> Option<SendSlot>) -> Option<Stall> {
        let is_sending = self.state == State::Rts || self.snapshot().draining;
        is_sending.then(|| self.requester.stall(now, &self.setup, slot))?
    }

    /// Why the QP last failed, since it was reset.
    pub fn last_failure(&self) -> Option<&Cause> {
        self.failure.as_ref()
    }

    /// Applies changes that `ib_modify_qp_is_ok` has accepted.
    ///
    /// Entering RESET completes nothing: the host discards what is posted and the current receive.
    /// Entering it or the error state first sends the responses and the ACK that are due.
    pub fn modify<H: Host>(&mut self, changes: &Changes, host: &mut H) {
        let (from, to) = (self.state, changes.state.unwrap_or(self.state));
        let connected = self.setup.kind.service() != Service::Ud;
        let mtu = self.setup.attributes.mtu;
        if matches!(to, State::Reset | State::Error) {
            self.finish_responding(host);
        }
        self.setup.attributes.apply(changes);
        if connected && !matches!(from, State::Reset | State::Init) {
            // Messages under way have been cut up by it.
            self.setup.attributes.mtu = mtu;
        }
        match (from, to) {
            (_, State::Reset) => {
                self.enter_error(host, None);
                let setup = &self.setup;
                *self = Self::new(setup.kind, setup.number, setup.shared_receives);
            }
            // The QP may have failed since the caller checked the change.
            (State::Error, _) => return,
            (_, State::Error) => self.enter_error(host, None),
            (State::Init, State::Rtr) => {
                (self.responder).start(changes.receive_psn.unwrap_or_default());
                self.pending_event = connected.then_some(Event::Established);
            }
            (State::Rtr, State::Rts) => {
                self.requester.start(changes.send_psn.unwrap_or_default());
                self.pending_event = None;
            }
            (State::Rts, State::Sqd) => {
                let notify = self.setup.attributes.notify_drained;
                self.pending_event = notify.then_some(Event::SqDrained);
            }
            (State::Sqd | State::Sqe, State::Rts) => self.pending_event = None,
            (State::Reset, State::Init) => {}
            _ => return,
        }
        self.state = to;
    }

    /// Handles packets from the front of a batch, and returns how many: at least 1.
    ///
    /// Acknowledgements wait for [`Qp::advance`], so that one covers all that came together.
    #[inline]
    pub fn receive<H: Host>(
        &mut self,
        now: Nanos,
        batch: &Packet<H::Payload>,
        host: &mut H,
    ) -> Result<u32, Blocked> {
        let headers = &batch.headers;
        let usual = self.state == State::Rts
            && headers.service == self.setup.kind.service()
            && pkeys_match(headers.pkey, self.setup.attributes.pkey);
        if !usual && !self.admit(headers, host) {
            return Ok(1);
        }
        // Each ECN mark counts by itself.
        let together = batch.count > 1 && !batch.congested && holds(headers.operation.is_middle());
        let count = if together { batch.count } else { 1 };
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        let result = match headers.service {
            Service::Rc if headers.operation.is_response() => {
                self.requester.receive(cx, batch, count)
            }
            Service::Rc => self.responder.receive_rc(cx, batch, count),
            Service::Uc => self.responder.receive_uc(cx, batch, count),
            Service::Ud | Service::Cnp => self.responder.receive_ud(cx, batch).map(|()| 1),
        };
        let taken = match result {
            Ok(taken) => taken,
            Err(Stop::Blocked) => {
                self.hold_arrivals(now, host);
                return Err(Blocked);
            }
            Err(stop) => self.handle_stop(stop, host).map(|()| 1)?,
        };
        if batch.congested {
            self.handle_ecn_mark(now, headers, host);
        }
        Ok(taken)
    }

    /// Decides about a packet that is not the usual one for a QP in RTS.
    #[inline(never)]
    fn admit<H: Host>(&mut self, headers: &Headers, host: &mut H) -> bool {
        let count = if !self.can_receive() {
            Count::WrongState
        } else if !pkeys_match(headers.pkey, self.setup.attributes.pkey) {
            Count::BadPkey
        } else if headers.service == Service::Cnp {
            self.requester.congested();
            self.pacer.slow_down();
            Count::CnpReceived
        } else if headers.service != self.setup.kind.service() {
            Count::WrongService
        } else {
            self.raise(Event::Established, host);
            return true;
        };
        host.count(count);
        false
    }

    #[cold]
    fn handle_ecn_mark<H: Host>(&mut self, now: Nanos, headers: &Headers, host: &mut H) {
        host.count(Count::EcnMarked);
        // Only data fills a queue, and a UD QP has no path back to the sender.
        if headers.service == Service::Ud || headers.operation == Operation::Acknowledge {
            return;
        }
        if headers.operation.is_response() {
            // The window sets the rate of READs. Slowing the responder too would count twice.
            self.requester.congested();
        } else if now >= self.cnp_allowed_at {
            self.cnp_due = true;
            self.cnp_allowed_at = now.plus(CONFIG.cnp_interval);
        }
    }

    /// Does what is due: kept packets, timeouts, responses, requests and flushing.
    ///
    /// Each half of the QP handles at most `budget` packets or flushed requests, and begins no
    /// burst that does not fit what is left. Every burst fits 64. A READ request costs 1, and ACKs,
    /// NAKs and timers nothing.
    pub fn advance<H: Host>(&mut self, now: Nanos, budget: u32, host: &mut H) -> Progress {
        let mut progress = Progress::default();
        if self.setup.kind == QpType::Rc && self.can_receive() {
            let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
            cx.budget = budget;
            let result = self.responder.advance(cx);
            progress.more = cx.over_budget;
            match result {
                Ok(deadline) => progress.deadline = deadline,
                Err(stop) => progress.blocked = self.handle_stop(stop, host).is_err(),
            }
            if progress.blocked {
                self.hold_arrivals(now, host);
            }
        }
        if matches!(self.state, State::Rts | State::Sqd) {
            let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
            cx.budget = budget;
            let result = self.requester.advance(cx);
            progress.more |= core::mem::take(&mut cx.over_budget);
            let may_begin = self.state == State::Rts;
            let result = result.and_then(|()| self.requester.send(cx, may_begin));
            progress.more_requests = cx.over_budget;
            let deadline = self.requester.deadline(self.setup.attributes.timeout);
            progress.deadline = sooner(progress.deadline, deadline);
            if let Err(stop) = result {
                progress.blocked |= self.handle_stop(stop, host).is_err();
            }
        }
        if progress.blocked {
            self.requester.timer.discount(self.page_wait.blocked(now));
        }
        self.page_wait.advanced(now);
        if self.state == State::Sqd && !self.requester.is_busy() {
            self.raise(Event::SqDrained, host);
        }
        if core::mem::take(&mut self.cnp_due) && self.can_receive() {
            self.send_cnp(now, host);
        }
        progress.deadline = sooner(progress.deadline, self.pacer.take_deadline());
        if matches!(self.state, State::Sqe | State::Error) {
            progress = Progress::default();
            progress.more = self.flush(now, budget, host);
        }
        progress
    }

    /// What the peer has sent must wait for memory.
    #[cold]
    fn hold_arrivals<H: Host>(&mut self, now: Nanos, host: &mut H) {
        if self.setup.kind != QpType::Rc {
            return;
        }
        self.requester.timer.discount(self.page_wait.blocked(now));
        let position = Position {
            unanswered_request: self.responder.first_unanswered(host),
            missing_response: self.requester.unacked,
        };
        if self.page_wait.is_nak_due(now, position) {
            let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
            self.responder
                .send_rnr_nak(cx, position.unanswered_request, RNR_TIMER);
        }
    }

    /// Asks for the ACK of requests that left without asking, and says whether one is on its way.
    ///
    /// Entering the error state before it has come would flush requests that have long arrived.
    pub fn collect_ack<H: Host>(&mut self, now: Nanos, host: &mut H) -> bool {
        if self.setup.kind != QpType::Rc {
            return false;
        }
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        self.requester.collect_ack(cx)
    }

    #[inline]
    fn can_receive(&self) -> bool {
        !matches!(self.state, State::Reset | State::Init | State::Error)
    }

    #[cold]
    fn send_cnp<H: Host>(&mut self, now: Nanos, host: &mut H) {
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        let mut cnp = cx.headers(Operation::SendMiddle, Psn::default(), Extension::Congestion);
        cnp.service = Service::Cnp;
        cx.host.count(Count::CnpSent);
        cx.transmit_empty(&cnp);
    }

    /// Returns whether some is left.
    #[cold]
    fn flush<H: Host>(&mut self, now: Nanos, budget: u32, host: &mut H) -> bool {
        let cx = &mut Context::new(host, &self.setup, &mut self.pacer, now);
        cx.budget = budget;
        self.requester.flush(cx);
        if self.state == State::Error {
            cx.budget = budget;
            self.responder.flush(cx);
        }
        let more = cx.over_budget;
        self.raise(Event::LastWqeReached, host);
        more
    }

    /// The route or the next hop has changed: what is unacknowledged is sent again at once.
    pub fn path_changed(&mut self) {
        self.requester.path_changed();
    }

    /// The host's own queue dropped some of the packets just sent: slow down.
    pub fn congested(&mut self, now: Nanos) {
        self.requester.dropped(now);
        self.pacer.slow_down();
    }

    /// Puts the QP in error for a cause that the driver found, and raises [`Event::Fatal`].
    ///
    /// The oldest send request gets [`Cause::send_status`]. Does nothing in RESET or in error.
    pub fn fail<H: Host>(&mut self, cause: Cause, host: &mut H) {
        if !matches!(self.state, State::Reset | State::Error) {
            self.record_failure(cause, host);
            self.enter_error(host, Some((None, cause)));
            host.event(Event::Fatal);
        }
    }

    /// Answers what has been executed, puts the QP in error and raises `event`.
    ///
    /// All requests are flushed. Does nothing in RESET or in error.
    #[cold]
    pub fn abort<H: Host>(&mut self, cause: Cause, event: Event, host: &mut H) {
        if !matches!(self.state, State::Reset | State::Error) {
            self.finish_responding(host);
            self.record_failure(cause, host);
            self.enter_error(host, None);
            host.event(event);
        }
    }

    /// Acts on a failure of either half.
    #[cold]
    fn handle_stop<H: Host>(&mut self, stop: Stop, host: &mut H) -> Result<(), Blocked> {
        match stop {
            Stop::Blocked => return Err(Blocked),
            Stop::Send(index, cause) => {
                self.record_failure(cause, host);
                let error = Some((Some(index), cause));
                if self.setup.kind == QpType::Rc {
                    self.finish_responding(host);
                    self.enter_error(host, error);
                } else {
                    self.requester.abort(host, error);
                    self.state = State::Sqe;
                }
            }
            Stop::Receive(cause) => {
                self.record_failure(cause, host);
                self.enter_error(host, None);
                self.responder.report(host, &cause);
            }
        }
        Ok(())
    }

    fn record_failure<H: Host>(&mut self, cause: Cause, host: &mut H) {
        self.failure = Some(cause);
        host.failed(&cause);
    }

    /// The application may have seen a request's effect, so the peer must see it succeed.
    fn finish_responding<H: Host>(&mut self, host: &mut H) {
        if self.setup.kind == QpType::Rc && self.can_receive() {
            let unpaced = &mut Pacer::default();
            (self.responder).finish(&mut Context::new(host, &self.setup, unpaced, 0));
        }
    }

    fn enter_error<H: Host>(&mut self, host: &mut H, error: Option<(Option<u32>, Cause)>) {
        self.requester.abort(host, error);
        self.responder.reordered.clear(host);
        self.pending_event = self.setup.shared_receives.then_some(Event::LastWqeReached);
        self.state = State::Error;
    }

    /// Raises `event` if it is pending.
    #[inline]
    fn raise<H: Host>(&mut self, event: Event, host: &mut H) {
        if self.pending_event.take_if(|e| *e == event).is_some() {
            host.event(event);
        }
    }
}
