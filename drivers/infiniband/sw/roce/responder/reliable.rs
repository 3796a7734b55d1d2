// SPDX-License-Identifier: GPL-2.0

//! Receiving requests on RC, and executing each once and in order.

use super::{answers, NotExecuted, Responder};
use crate::context::{Context, Stop};
use crate::wire::{Headers, Operation};
use crate::{Count, Host, Nanos, Packet, Violation, MAX_WINDOW};

impl Responder {
    /// Whether a request is missing, or one has been lately.
    #[inline]
    pub(crate) fn is_lossy(&self, now: Nanos) -> bool {
        !self.naks.gap.is_closed() || self.naks.is_lossy(now)
    }

    /// Handles up to `count` packets of a batch of requests, and returns how many it has taken.
    pub(crate) fn receive_rc<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let is_in_order =
            self.kept.is_empty() && self.naks.gap.is_closed() && batch.headers.psn == self.expected;
        if !is_in_order && !self.sort_out_of_order(cx, batch) {
            return Ok(1);
        }
        // Near a gap packets go one by one, since the next may be among those that are kept.
        let count = if is_in_order { count } else { 1 };
        self.execute(cx, batch, count)
    }

    /// Deals with a packet that is out of order, or that comes while others are (9.7.4.1.2).
    ///
    /// Returns true if it is the expected packet, which the caller then executes.
    #[inline(never)]
    fn sort_out_of_order<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
    ) -> bool {
        let headers = &packet.headers;
        let psn = headers.psn;
        self.naks.on_out_of_order(cx.now, headers, cx.config());
        if psn.is_before(self.expected) {
            self.answer_duplicate(cx, headers);
            return false;
        }
        let is_already_kept = psn.since(self.expected) < MAX_WINDOW && self.kept.contains(psn);
        if is_already_kept {
            cx.host.count(Count::DuplicateRequest);
            // If our NAK was lost, an ACK tells a probing requester how far its packets have got.
            if headers.ack_request && !self.naks.peer_goes_back() {
                self.acks.on_duplicate();
            }
        } else if psn == self.expected {
            self.naks
                .on_gap_filled(cx.now, headers, &self.kept, cx.config());
            return true;
        } else if self.naks.awaits_rnr_retry() {
            cx.host.count(Count::EarlyDropped);
            return false;
        } else {
            self.kept.keep(cx.host, self.expected, packet);
        }
        if !self.kept.contains(self.expected) {
            self.naks.gap.open(cx.now, 1);
        }
        false
    }

    /// Answers a request that has been executed before (9.7.5.1.4).
    fn answer_duplicate<H: Host>(&mut self, cx: &mut Context<'_, H>, request: &Headers) {
        cx.host.count(Count::DuplicateRequest);
        // A peer that has long sent only duplicates may not be getting our answers.
        let since_progress = cx.now.saturating_sub(self.last_progress.seen_at);
        let is_stuck = self.last_progress.expected == self.expected
            && since_progress >= cx.config().neighbour_duplicate;
        if request.ack_request && is_stuck {
            cx.host.recheck_neighbour();
        }
        match request.operation {
            Operation::ReadRequest | Operation::CompareSwap | Operation::FetchAdd => {
                self.responses.replay(cx, request);
            }
            // This response must not overtake others. If any are waiting, the ACK that follows them
            // answers the request instead.
            Operation::AtomicWrite | Operation::Flush if self.responses.is_idle() => {
                self.acks.send_empty_response(cx, request.psn);
            }
            Operation::InvalidRequest => {}
            _ => self.acks.on_duplicate(),
        }
    }

    /// Executes up to `count` packets from the expected PSN on, and returns how many it has taken.
    ///
    /// A packet that cannot be executed is taken too: it is kept for later, or refused.
    #[inline]
    fn execute<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        self.naks.on_expected_packet();
        match self.try_execute(cx, batch, count) {
            Ok(executed) => Ok(executed),
            Err(why) => {
                self.handle_not_executed(cx, batch, why)?;
                Ok(1)
            }
        }
    }

    /// Executes up to `count` packets, moves the expected PSN past them, and returns how many.
    #[inline(always)]
    fn try_execute<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, NotExecuted> {
        let psn = self.expected;
        let headers = &batch.headers;
        match headers.operation {
            operation if operation.is_write() || operation.is_send() => {
                let executed = self.execute_segments(cx, batch, count)?;
                self.expected = psn.plus(executed);
                self.acks.on_executed(self.expected.previous(), self.msn);
                if headers.ack_request {
                    self.acks.on_ack_request();
                }
                Ok(executed)
            }
            Operation::AtomicWrite | Operation::Flush => {
                self.execute_atomic_write_or_flush(cx, batch)?;
                self.expected = psn.next();
                self.acks.on_executed(psn, self.msn);
                self.acks.send_empty_response(cx, psn);
                Ok(1)
            }
            Operation::InvalidRequest => Err(Violation::Unreadable(headers.opcode()).into()),
            _ => {
                let response = self.execute_rd_atomic(cx, batch)?;
                let psns = self.responses.push(cx, psn, response);
                // The responses take these PSNs, so no request that was kept with one is valid.
                self.kept.discard(cx.host, psn, psns);
                self.expected = psn.plus(psns);
                self.acks.on_rd_atomic(self.expected);
                Ok(1)
            }
        }
    }

    /// Refuses the expected packet or puts it off, according to `why` it was not executed.
    #[cold]
    fn handle_not_executed<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        packet: &Packet<H::Payload>,
        why: NotExecuted,
    ) -> Result<(), Stop> {
        // A NAK for an error ends the connection, so earlier responses must go first (C9-87).
        let may_refuse = self.responses.unsent() == 0;
        match why {
            NotExecuted::Blocked => return Err(Stop::Blocked),
            NotExecuted::NoReceive => {
                self.naks.on_no_receive();
                self.kept.clear(cx.host);
            }
            NotExecuted::Violation(violation) if may_refuse => {
                let operation = packet.headers.operation;
                return Err(answers::refuse_request(
                    cx,
                    self.expected_place(),
                    operation,
                    violation,
                ));
            }
            NotExecuted::BadReceive(fault) if may_refuse => {
                return Err(answers::refuse_for_bad_receive(
                    cx,
                    self.expected_place(),
                    fault,
                ));
            }
            NotExecuted::Deferred | NotExecuted::Violation(_) | NotExecuted::BadReceive(_) => {
                self.defer(cx, packet);
            }
        }
        Ok(())
    }

    /// Keeps the expected packet for later. If there is no room, the peer is asked for it again.
    fn defer<H: Host>(&mut self, cx: &mut Context<'_, H>, packet: &Packet<H::Payload>) {
        if !self.kept.keep(cx.host, self.expected, packet) {
            self.naks.gap.mark_lost(cx.now, cx.config());
        }
    }

    /// Sends responses, executes the kept requests whose turn has come, and then acknowledges.
    ///
    /// Returns when it will next have something to do, if no packet comes before.
    pub(crate) fn advance<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
    ) -> Result<Option<Nanos>, Stop> {
        if self.last_progress.expected != self.expected {
            self.last_progress.expected = self.expected;
            self.last_progress.seen_at = cx.now;
            cx.host.confirm_neighbour();
        }
        loop {
            // No ACK may overtake a response (C9-27), or the requester would take that for lost.
            if !self.responses.is_idle() && !self.send_responses(cx)? {
                return Ok(None);
            }
            if !self.kept.contains(self.expected) {
                self.acknowledge(cx);
                return Ok(self.watch_gap(cx));
            }
            if !self.execute_kept(cx)? {
                return Ok(None);
            }
        }
    }

    /// Executes kept requests until one is missing or has to wait.
    ///
    /// Returns false if the budget runs out first.
    fn execute_kept<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<bool, Stop> {
        while self.kept.contains(self.expected) {
            if !cx.try_spend(1) {
                return Ok(false);
            }
            let Some(packet) = self.kept.take(cx.host, self.expected) else {
                break;
            };
            let result = self.execute(cx, &packet, 1);
            if let Err(Stop::Blocked) = result {
                self.defer(cx, &packet);
            }
            result?;
            let has_to_wait = self.expected == packet.headers.psn;
            if has_to_wait {
                break;
            }
        }
        Ok(true)
    }

    /// Drops the kept requests if the peer has left a NAK unanswered for too long.
    ///
    /// Returns when the gap in front of them needs another look.
    #[inline]
    fn watch_gap<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Option<Nanos> {
        match self.naks.give_up_at(cx.config()) {
            Some(give_up_at) if !self.kept.is_empty() => {
                if cx.now < give_up_at {
                    return Some(give_up_at);
                }
                self.kept.clear(cx.host);
                None
            }
            _ => self.naks.deadline(self.expected, cx.config()),
        }
    }
}
