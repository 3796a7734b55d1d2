// SPDX-License-Identifier: GPL-2.0

//! Receiving what the responder sends back (9.7.6.1).

use super::Requester;
use crate::context::{place_prefix, Context, Stop};
use crate::invariant::{Exact, OrWarn};
use crate::wire::{Extension, Headers, Nak, Operation, RnrTimer, Syndrome};
use crate::{Cause, Count, Host, Packet, Psn, Sink, WrOpcode};

/// The `rnr_retry` that means for ever (C9-132).
const FOR_EVER: u8 = 7;

impl Requester {
    /// Handles up to `count` packets of a batch of responses, and returns how many it has taken.
    pub(crate) fn receive<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let psn = batch.headers.psn;
        let is_in_flight = psn.since(self.unacked) < self.in_flight();
        if !is_in_flight {
            self.receive_stale(cx, &batch.headers);
            return Ok(1);
        }
        match (batch.headers.operation, batch.headers.extension) {
            (Operation::Acknowledge, Extension::Ack(aeth)) => {
                self.receive_ack(cx, psn, aeth.syndrome)?;
                return Ok(1);
            }
            // The middle of a READ that comes in order cannot complete an earlier request.
            (Operation::ReadResponseMiddle, _) if psn == self.unacked => {
                self.executed = self.executed.latest(psn.next());
            }
            _ => self.mark_executed(cx, psn.next()),
        }

        if psn.is_before(self.unacked) {
            // It was the empty response to an ATOMIC WRITE or a FLUSH, which has just completed.
            return Ok(1);
        }
        if self.kept.contains(psn) {
            cx.host.count(Count::StaleResponse);
            if self.rereads.explains_duplicate(psn) {
                self.note_overtaken(cx);
            }
            return Ok(1);
        }
        if psn == self.unacked {
            // While responses are kept, one of them may be the next in this batch.
            let count = if self.kept.is_empty() { count } else { 1 };
            return self.place(cx, batch, count);
        }
        self.timer.postpone_probe(cx.now);
        self.kept.keep(cx.host, self.unacked, batch);
        self.note_overtaken(cx);
        Ok(1)
    }

    /// Drops a response to nothing outstanding (C9-136, C9-138), after learning what it can.
    #[cold]
    fn receive_stale<H: Host>(&mut self, cx: &mut Context<'_, H>, headers: &Headers) {
        cx.host.count(Count::StaleResponse);
        if headers.operation == Operation::Acknowledge {
            if headers.psn.next() == self.unacked {
                self.recovery.on_duplicate_ack();
            }
        } else if self.rereads.explains_duplicate(headers.psn) {
            // The peer is still working through our reread, so give it time to reach the gap.
            self.timer.postpone_probe(cx.now);
            self.gap.postpone(cx.now);
        } else {
            self.gap.on_late_packet(cx.config());
        }
    }

    /// Records that the peer has executed everything before `end`, and completes what it can.
    ///
    /// Any response implies that of the requests before it (9.7.5.1.2).
    #[inline]
    fn mark_executed<H: Host>(&mut self, cx: &mut Context<'_, H>, end: Psn) {
        if self.executed.is_before(end) {
            self.executed = end;
            self.complete_executed(cx);
        }
    }

    /// A later answer has come before the oldest response, which may thus be lost.
    fn note_overtaken<H: Host>(&mut self, cx: &Context<'_, H>) {
        if !self.kept.contains(self.unacked) {
            self.gap.open(cx.now, 1);
        }
    }

    /// Handles an ACK or a NAK for `psn`, which is in flight.
    fn receive_ack<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        syndrome: Syndrome,
    ) -> Result<(), Stop> {
        // An ACK covers its own PSN, and a NAK only those before it.
        let end = match syndrome {
            Syndrome::Ack(_) => psn.next(),
            Syndrome::Nak(_) | Syndrome::RnrNak(_) => psn,
        };
        self.mark_executed(cx, end);
        if self.unacked != self.executed {
            self.note_overtaken(cx);
        }
        let is_outdated = self.executed != end;
        match syndrome {
            Syndrome::Nak(nak) if nak != Nak::Sequence => {
                if let Some(refused) = self.locate(cx.host, psn, self.head) {
                    let range = refused.slot.request.range();
                    return Err(Stop::send(refused.index, Cause::Refused { nak, range }));
                }
            }
            // The peer may have executed a READ, and yet wait for a page to repeat a lost response.
            Syndrome::RnrNak(timer) if !is_outdated || psn == self.unacked => {
                self.receive_rnr_nak(cx, psn, timer)?;
            }
            Syndrome::Ack(credits) if !is_outdated => {
                // Our outstanding requests will use up some of the receives that it counts.
                let posted = credits.get();
                self.credits = posted.map(|posted| posted.saturating_sub(self.receives_needed));
                self.recovery.on_ack(end);
            }
            Syndrome::Nak(_) if !is_outdated => {
                cx.host.count(Count::SequenceNakReceived);
                // A NAK takes a retry too (C9-142). Progress restores them, so one serves all NAKs.
                if !cx.config().free_retries && cx.setup.attributes.retry_count == 0 {
                    return self.time_out(cx, 0);
                }
                self.recovery.on_sequence_nak(psn);
            }
            _ => cx.host.count(Count::StaleResponse),
        }
        Ok(())
    }

    /// Stops sending for the time that an RNR NAK asks for, or fails if no RNR retry is left.
    fn receive_rnr_nak<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        timer: RnrTimer,
    ) -> Result<(), Stop> {
        cx.host.count(Count::RnrReceived);
        if self.recovery.rnr_wait_end().is_some() {
            return Ok(());
        }
        let retries = cx.setup.attributes.rnr_retry;
        if retries < FOR_EVER && self.recovery.rnr_retries >= retries {
            cx.host.count(Count::RnrRetryExceeded);
            let refused = self.locate(cx.host, psn, self.head);
            let index = refused.map_or(self.head, |refused| refused.index);
            return Err(Stop::send(index, Cause::RnrRetryExceeded { retries }));
        }
        self.recovery.on_rnr_nak(psn, cx.now.plus(timer.delay()));
        self.resend = None;
        if self.credits.is_some() {
            self.credits = Some(0);
        }
        // The peer has dropped all that followed. A smaller window wastes less next time.
        self.on_congestion(cx.config());
        Ok(())
    }

    /// Places up to `count` responses to the oldest request, and returns how many it has taken.
    ///
    /// A READ response may be FIRST, MIDDLE, LAST or ONLY wherever its length is right, because
    /// the C driver restarts a READ with MIDDLE or LAST.
    #[inline]
    fn place<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        batch: &Packet<H::Payload>,
        count: u32,
    ) -> Result<u32, Stop> {
        let index = self.head;
        let mtu = cx.setup.mtu();
        let Some(slot) = cx.host.slot(index).or_warn() else {
            return Ok(1);
        };
        if self.has_failed(index) {
            return Ok(1);
        }
        let offset = slot.offset(self.unacked, mtu);
        let responses_left = slot.psns_from(self.unacked);
        let expected = match slot.request.opcode {
            WrOpcode::Read => slot.request.len.minus(offset).min(mtu.bytes()),
            _ => 0,
        };
        let len = batch.len;
        let placed = match (&slot.request.opcode, &batch.headers.extension) {
            (WrOpcode::Read, Extension::None | Extension::Ack(_)) if len == expected => {
                // Stop before the response that ends a READ request, which is placed by itself.
                let most = count.min(responses_left);
                let middles = self.response_ends.absent_from(self.unacked, most);
                let sink = Sink::Request { index, offset };
                place_prefix(middles.max(1), |count| {
                    if len == 0 {
                        return Ok(());
                    }
                    cx.host.place(sink, &batch.payload, len.times(count))
                })
            }
            (WrOpcode::Atomic(_), &Extension::AtomicAck(_, original)) if len == 0 => {
                cx.host.place_atomic(index, original).map(|()| 1)
            }
            _ => {
                let cause = Cause::BadResponse {
                    operation: batch.headers.operation,
                    len,
                    expected,
                };
                return Err(Stop::send(index, cause));
            }
        };
        let placed = match placed {
            Ok(placed) => placed,
            Err(fault) if fault.would_block() => return Err(Stop::Blocked),
            Err(fault) => return Err(Stop::send(index, Cause::Send(fault))),
        };
        self.executed = self.executed.latest(self.unacked.plus(placed));
        self.mark_acked(cx, placed);
        if placed == responses_left {
            self.complete_executed(cx);
        }
        Ok(placed)
    }

    /// Places the kept responses whose turn has come, as many as the budget allows.
    pub(super) fn place_kept<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        while self.kept.contains(self.unacked) && cx.try_spend(1) {
            let Some(packet) = self.kept.take(cx.host, self.unacked) else {
                break;
            };
            let result = self.place(cx, &packet, 1);
            if let Err(Stop::Blocked) = result {
                self.kept.keep(cx.host, self.unacked, &packet);
            }
            result?;
        }
        Ok(())
    }
}
