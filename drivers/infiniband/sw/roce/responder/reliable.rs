// SPDX-License-Identifier: GPL-2.0

//! Receiving on RC: putting requests in order, and saying what has arrived.

use super::{acks, naks::Retryable, NotExecuted, Responder};
use crate::context::{Context, Stop};
use crate::wire::{Aeth, Extension, Headers, Nak, Operation, RnrTimer, Syndrome};
use crate::{
    Cause, Count, Host, Nanos, Packet, Psn, Reason, Status, Violation, CONFIG, MAX_WINDOW,
};

impl Responder {
    /// Whether a request is missing, or one has been lately.
    #[inline]
    pub(crate) fn is_lossy(&self, now: Nanos) -> bool {
        !self.naks.gap.is_closed() || self.naks.is_lossy(now)
    }

    /// Handles up to `count` packets of a batch, and returns how many.
    pub(crate) fn receive_rc<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let no_gap = self.reordered.is_empty() && self.naks.gap.is_closed();
        let in_order = no_gap && batch.headers.psn == self.expected;
        if !in_order && !self.check_order(cx, batch) {
            return Ok(1);
        }
        self.execute(cx, batch, if in_order { count } else { 1 })
    }

    /// Says whether a packet is the one to execute now (9.7.4.1.2), and deals with it if not.
    #[inline(never)]
    fn check_order<H: Host>(&mut self, cx: &mut Context<'_, H>, p: &Packet<H::Payload>) -> bool {
        let psn = p.headers.psn;
        self.naks.arrived(cx.now, &p.headers);
        if psn.is_before(self.expected) {
            self.duplicate(cx, &p.headers);
            return false;
        } else if psn.since(self.expected) < MAX_WINDOW && self.reordered.contains(psn) {
            cx.host.count(Count::DuplicateRequest);
            // If the NAK was lost, this tells a probing requester how far its packets have got.
            if p.headers.ack_request && !self.naks.peer_goes_back() {
                self.acks.duplicate();
            }
        } else if psn == self.expected {
            self.naks.gap_filled(cx.now, &p.headers, &self.reordered);
            return true;
        } else if self.naks.is_rnr() {
            cx.host.count(Count::EarlyDropped);
            return false;
        } else {
            self.reordered.keep(cx.host, self.expected, p);
        }
        if !self.reordered.contains(self.expected) {
            self.naks.gap.open(cx.now, 1);
        }
        false
    }

    /// Answers a request that has been executed before (9.7.5.1.4).
    fn duplicate<H: Host>(&mut self, cx: &mut Context<'_, H>, request: &Headers) {
        cx.host.count(Count::DuplicateRequest);
        let (psn, at) = self.progress;
        let stalled =
            psn == self.expected && cx.now.saturating_sub(at) >= CONFIG.neighbour_duplicate;
        if request.ack_request && stalled {
            cx.host.recheck_neighbour();
        }
        match request.operation {
            Operation::ReadRequest | Operation::CompareSwap | Operation::FetchAdd => {
                self.responses.replay(cx, request)
            }
            // Behind other responses it must wait its turn, and then an ACK covers it.
            Operation::AtomicWrite | Operation::Flush if self.responses.is_idle() => {
                self.acks.send_empty_response(cx, request.psn)
            }
            Operation::InvalidRequest => {}
            _ => self.acks.duplicate(),
        }
    }

    /// Executes up to `count` packets from the expected PSN on, and returns how many it took.
    #[inline]
    fn execute<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let (psn, headers) = (self.expected, &batch.headers);
        self.naks.executing();
        let result = match headers.operation {
            operation if operation.is_write() || operation.is_send() => {
                self.execute_segments(cx, batch, count).inspect(|&count| {
                    self.expected = psn.plus(count);
                    (self.acks).executed(self.expected.previous(), self.msn, headers.ack_request);
                })
            }
            Operation::AtomicWrite | Operation::Flush => {
                self.execute_atomic_write_or_flush(cx, batch).map(|()| {
                    self.expected = psn.next();
                    self.acks.executed(psn, self.msn, false);
                    self.acks.send_empty_response(cx, psn);
                    1
                })
            }
            Operation::InvalidRequest => Err(Violation::Unreadable(headers.opcode()).into()),
            _ => self.execute_rd_atomic(cx, batch).map(|response| {
                let packets = self.responses.push(cx, psn, response);
                self.reordered.skip(cx.host, psn, packets);
                self.expected = psn.plus(packets);
                self.acks.executed_rd_atomic(self.expected);
                1
            }),
        };
        result.or_else(|why| self.not_executed(cx, batch, why).map(|()| 1))
    }

    #[cold]
    fn not_executed<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        why: NotExecuted,
    ) -> Result<(), Stop> {
        let (psn, operation) = (self.expected, packet.headers.operation);
        // A fatal NAK ends the connection, so it too waits for earlier responses (C9-87).
        let may_nak = self.responses.unsent() == 0;
        match why {
            NotExecuted::Blocked => return Err(Stop::Blocked),
            NotExecuted::NoReceive => {
                self.naks.no_receive();
                self.reordered.clear(cx.host);
            }
            NotExecuted::Violation(violation) if may_nak => {
                return Err(self.reject(cx, psn, operation, violation));
            }
            NotExecuted::BadReceive(fault) if may_nak => {
                // The NAK that goes with the receive's status, as in `Responder::report`.
                let nak = match fault.reason {
                    Reason::Imposed(Status::LocalLength | Status::RemoteInvalidRequest) => {
                        cx.host.count(Count::InvalidRequest);
                        Nak::InvalidRequest
                    }
                    Reason::Imposed(Status::LocalAccess) => {
                        cx.host.count(Count::AccessViolation);
                        Nak::RemoteAccess
                    }
                    _ => Nak::RemoteOperation,
                };
                self.send_nak(cx, psn, Syndrome::Nak(nak));
                return Err(Stop::Receive(Cause::Receive(fault)));
            }
            _ => self.defer(cx, packet),
        }
        Ok(())
    }

    /// Keeps the expected packet for later, or has the peer send it again.
    fn defer<H: Host>(&mut self, cx: &mut Context<'_, H>, packet: &Packet<H::Payload>) {
        if !self.reordered.keep(cx.host, self.expected, packet) {
            self.naks.gap.mark_lost(cx.now);
        }
    }

    /// Tells the peer that its request with `psn` has ended the connection (C9-124, C9-125).
    #[cold]
    fn reject<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        operation: Operation,
        violation: Violation,
    ) -> Stop {
        let (count, nak) = match violation {
            Violation::Access(..) | Violation::Invalidate(_) => {
                (Count::AccessViolation, Nak::RemoteAccess)
            }
            _ => (Count::InvalidRequest, Nak::InvalidRequest),
        };
        cx.host.count(count);
        self.send_nak(cx, psn, Syndrome::Nak(nak));
        Stop::Receive(Cause::Request {
            operation,
            violation,
        })
    }

    /// The first PSN that has been neither executed nor, if it needs a response, answered.
    pub(crate) fn first_unanswered<H: Host>(&self, host: &mut H) -> Psn {
        self.responses.first_unsent(host).unwrap_or(self.expected)
    }

    pub(crate) fn send_rnr_nak<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn, wait: RnrTimer) {
        cx.host.count(Count::RnrSent);
        self.send_nak(cx, psn, Syndrome::RnrNak(wait));
    }

    fn send_nak<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn, syndrome: Syndrome) {
        let aeth = Extension::Ack(Aeth::new(syndrome, self.msn));
        cx.transmit_empty(&cx.headers(Operation::Acknowledge, psn, aeth));
    }

    /// Sends responses, executes kept requests whose turn has come, and then acknowledges.
    ///
    /// Returns when it next has something to do.
    pub(crate) fn advance<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
    ) -> Result<Option<Nanos>, Stop> {
        if self.progress.0 != self.expected {
            self.progress = (self.expected, cx.now);
            cx.host.confirm_neighbour();
        }
        // No ACK may overtake a response (C9-27): the requester would take it for lost.
        while self.responses.is_idle() || self.send_responses(cx)? {
            if !self.reordered.contains(self.expected) {
                return Ok(self.acknowledge(cx));
            }
            if !self.execute_reordered(cx)? {
                break;
            }
        }
        Ok(None)
    }

    /// Answers what has been executed, though no ACK was asked for or its turn has not come: the
    /// QP is about to stop receiving, and could not answer a retry.
    #[cold]
    pub(crate) fn finish<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        cx.budget = MAX_WINDOW;
        // A READ that cannot be answered now must not keep the ACK back.
        let _ = self.send_responses(cx);
        self.acks.flush(cx);
    }

    /// Returns whether all responses have gone.
    fn send_responses<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<bool, Stop> {
        let ack = acks::syndrome(cx);
        let result = self.responses.send(cx, ack);
        let read = Operation::ReadRequest;
        result.map_err(|(psn, range, fault)| match fault.would_block() {
            true => Stop::Blocked,
            false => self.reject(cx, psn, read, Violation::Access(range, fault)),
        })
    }

    /// Executes kept requests until one is missing or has to wait; false if the budget ends first.
    fn execute_reordered<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<bool, Stop> {
        while self.reordered.contains(self.expected) {
            if !cx.spend(1) {
                return Ok(false);
            }
            let Some(packet) = self.reordered.take(cx.host, self.expected) else {
                break;
            };
            let result = self.execute(cx, &packet, 1);
            if let Err(Stop::Blocked) = result {
                self.defer(cx, &packet);
            }
            result?;
            if self.expected == packet.headers.psn {
                break;
            }
        }
        Ok(true)
    }

    /// Sends at most one ACK and one NAK for all that has arrived since the last.
    fn acknowledge<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Option<Nanos> {
        match self.naks.poll(cx.now, self.expected, &self.reordered) {
            Some(Retryable::Rnr) => {
                self.acks.covered_by_nak();
                let timer = RnrTimer::new(cx.setup.attributes.min_rnr_timer);
                self.send_rnr_nak(cx, self.expected, timer);
            }
            Some(Retryable::Sequence) => {
                self.acks.covered_by_nak();
                if CONFIG.ack_before_nak && self.naks.peer_goes_back() {
                    self.acks.flush(cx);
                }
                cx.host.count(Count::OutOfSequence);
                self.send_nak(cx, self.expected, Syndrome::Nak(Nak::Sequence));
            }
            None if !self.reordered.is_empty() && self.naks.holds_ack(self.expected) => {}
            None => self.acks.send_if_due(cx),
        }
        match self.naks.expiry().filter(|_| !self.reordered.is_empty()) {
            None => return self.naks.deadline(self.expected),
            Some(expiry) if cx.now < expiry => return Some(expiry),
            Some(_) => self.reordered.clear(cx.host),
        }
        None
    }
}
