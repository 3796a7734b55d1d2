// SPDX-License-Identifier: GPL-2.0

//! Sending again what recovery and the timer call for.

use super::recovery::{Action, Retry, Trigger};
use super::{packets, timer::Expiry, Requester};
use crate::context::{Context, Stop};
use crate::{invariant::Exact, Cause, Count, Host, Psn, SendSlot, WrOpcode, CONFIG};

/// What is left to send again. No new packet goes before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Resend {
    next: Psn,
    pub(super) end: Psn,
    /// No later than the request that takes `next`.
    index: u32,
}

impl Requester {
    /// Decides what to send again, and sends it. Something is or was just now in flight.
    pub(super) fn recover<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        let rnr_wait_end = self.recovery.rnr_wait_end();
        if self.in_flight() == 0
            || self.reordered.contains(self.unacked)
            || self.has_failed(self.head)
            || rnr_wait_end.is_some_and(|end| cx.now < end)
        {
            return Ok(());
        }
        if self.unacked != self.executed {
            self.check_responses(cx);
        } else if let Some(action) = (self.recovery).poll(cx.now, self.unacked, self.timer.rtt()) {
            self.act(cx, action);
        }
        if rnr_wait_end.is_some() {
            self.timer.restart(cx.now);
            self.retry(cx, Trigger::RnrNak, self.missing_responses().max(1));
        } else if core::mem::take(&mut self.recovery.path_changed) {
            cx.host.count(Count::PathRetry);
            self.go_back(cx);
        }
        match self.timer.poll(cx.now, cx.setup.attributes.timeout) {
            None => {}
            Some(Expiry::Probe(earlier)) => self.probe(cx, earlier),
            Some(Expiry::Timeout(earlier)) => self.time_out(cx, earlier)?,
        }
        self.resend(cx)
    }

    /// How many responses in a row, from `unacked` on, the peer has sent and we do not have.
    fn missing_responses(&self) -> u32 {
        (self.reordered).absent_from(self.unacked, self.executed.since(self.unacked))
    }

    /// The peer has executed `unacked`, but its response has not come.
    fn check_responses<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        match self.recovery.retry() {
            // The responses that were asked for have all come, and this one is older than they are.
            Some(last)
                if last.trigger == Trigger::ImpliedNak && !self.unacked.is_before(last.end) =>
            {
                self.gap.mark_lost(cx.now)
            }
            _ => self.gap.open(cx.now, 0),
        }
        if self.gap.detect_loss(cx.now) {
            cx.host.count(Count::MissingResponse);
            self.retry_lost(cx, Trigger::ImpliedNak, self.missing_responses());
        }
    }

    fn act<H: Host>(&mut self, cx: &mut Context<'_, H>, action: Action) {
        match action {
            Action::ResendOne if self.resend.is_some() => {}
            Action::ResendOne => self.queue_resend(self.unacked, self.unacked.next()),
            Action::Selective(packets) => {
                self.retry_lost(cx, Trigger::SequenceNak, packets.min(self.window.burst()))
            }
            Action::GoBack => {
                self.timer.saw_loss(cx.now);
                self.window.lost(self.next, 1);
                self.go_back(cx);
            }
            Action::GoBackAfterRetry(lost) => {
                if lost > 0 {
                    self.window.lost(self.next, lost);
                }
                self.go_back(cx);
            }
        }
    }

    fn retry_lost<H: Host>(&mut self, cx: &mut Context<'_, H>, trigger: Trigger, packets: u32) {
        cx.host.count(Count::SelectiveRetry);
        self.timer.saw_loss(cx.now);
        self.window.lost(self.next, packets);
        self.retry(cx, trigger, packets);
    }

    fn go_back<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        cx.host.count(Count::GoBack);
        self.retry(cx, Trigger::GoBack, self.in_flight());
    }

    /// Begins a retransmission of the oldest `packets` PSNs.
    fn retry<H: Host>(&mut self, cx: &Context<'_, H>, trigger: Trigger, packets: u32) {
        let (start, high, at) = (self.unacked, self.next, cx.now);
        let end = start.plus(packets).earliest(high);
        let again = (self.recovery.retry()).is_some_and(|last| last.start == start);
        match trigger {
            Trigger::RnrNak | Trigger::GoBack => self.timer.time_instead(at, None),
            // A probe may be needless, and if it kept the packet that is being timed from counting,
            // a round-trip time that is too short would never be put right.
            _ if trigger == Trigger::Probe || again => {}
            _ => self.timer.time_instead(at, Some(start)),
        }
        self.recovery.retransmitting(Retry {
            trigger,
            start,
            end,
            high,
            at,
        });
        self.queue_resend(start, end);
    }

    fn queue_resend(&mut self, next: Psn, end: Psn) {
        let index = self.head;
        self.resend = Some(Resend { next, end, index });
    }

    /// Draws an answer from a silent peer, after `earlier` probes have not.
    #[cold]
    fn probe<H: Host>(&mut self, cx: &mut Context<'_, H>, earlier: u8) {
        cx.host.count(Count::Probe);
        if self.timer.doubts_neighbour(cx.now) {
            cx.host.recheck_neighbour();
        }
        let no_loss = (self.recovery).probing(self.next, self.timer.is_lossy(cx.now));
        self.rereads.unanswered(earlier);
        let newest = self.next.previous();
        let mut opcode_at = |psn| Some(self.locate(cx.host, psn, self.head)?.1.request.opcode);
        let (first, last) = (opcode_at(self.unacked), opcode_at(newest));
        let reads = [first, last].iter().flatten().any(WrOpcode::is_rd_atomic);
        if earlier == 0 && no_loss && self.since_ack_request > 0 {
            return self.request_ack(cx);
        }
        if earlier == 0 && no_loss && !reads {
            // Whatever the answer, it cannot be mistaken for a loss that did not happen.
            return self.queue_resend(newest, self.next);
        }
        let is_flush = matches!(first, Some(WrOpcode::Flush(_)));
        if CONFIG.probe_flush_with_write && earlier > 0 && is_flush {
            self.request_ack(cx);
        }
        self.retry(cx, Trigger::Probe, self.missing_responses().max(1));
    }

    /// Uses up a retry (C9-142), or fails if `retries` were all that there are (C9-143).
    #[cold]
    fn time_out<H: Host>(&mut self, cx: &mut Context<'_, H>, retries: u8) -> Result<(), Stop> {
        cx.host.count(Count::Timeout);
        if retries >= cx.setup.attributes.retry_count {
            cx.host.count(Count::RetryExceeded);
            let waited_ms = self.timer.silence(cx.now) / 1_000_000;
            let cause = Cause::RetryExceeded {
                psn: self.unacked,
                retries,
                waited_ms: waited_ms.try_into().unwrap_or(u32::MAX),
                ever_answered: self.timer.ever_acked,
            };
            return Err(Stop::Send(self.head, cause));
        }
        cx.host.recheck_neighbour();
        self.window.timed_out();
        self.go_back(cx);
        Ok(())
    }

    /// Sends what is queued to be sent again, as far as the window and the budget allow.
    fn resend<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        while let Some(Resend { next, end, index }) = self.resend.take() {
            let psn = next.latest(self.unacked);
            let found = psn.is_before(end).then(|| self.locate(cx.host, psn, index));
            let Some((index, slot)) = found.flatten().filter(|found| !self.has_failed(found.0))
            else {
                break;
            };
            let wanted = slot.left(psn).min(end.since(psn));
            let (done, result) = self.resend_request(cx, index, &slot, psn, wanted);
            let next = psn.plus(done);
            self.resend = Some(Resend { next, end, index });
            if self.handle_tx_result(index, result)? && done == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Sends one request's part of `wanted` PSNs again, and returns how many that dealt with.
    fn resend_request<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        index: u32,
        slot: &SendSlot,
        psn: Psn,
        wanted: u32,
    ) -> packets::Sent {
        let (opcode, executed) = (&slot.request.opcode, self.executed.latest(psn).since(psn));
        // For a READ, the PSNs up to the end of the READ request that went first.
        let rest = || self.response_ends.absent_from(psn, slot.left(psn)).plus(1);
        let reread = (executed > 0 && *opcode == WrOpcode::Read).then(rest);
        let count = match reread {
            Some(rest) => self.rereads.length(wanted, rest),
            // A READ that the peer may not have seen must keep the length that it had.
            None if *opcode == WrOpcode::Read => rest(),
            None if executed > 0 && !opcode.is_rd_atomic() => {
                return (wanted.min(executed), Ok(()))
            }
            None => wanted.min(self.window.burst()),
        };
        let going_back = (self.recovery.retry()).is_some_and(|r| r.trigger == Trigger::GoBack);
        let ahead = psn.since(self.unacked);
        let full = going_back && ahead > 0 && ahead.plus(count) > self.window.size();
        if full || !cx.spend(opcode.request_packets(count)) {
            return (0, Ok(()));
        }
        let (sent, result) = packets::send(cx, index, slot, psn, count, true);
        (0..opcode.request_packets(sent)).for_each(|_| cx.host.count(Count::Resent));
        self.timer.postpone_probe(cx.now);
        match reread.filter(|_| sent > 0) {
            Some(rest) if sent < rest => self.rereads.asked_for_part(psn),
            Some(_) if going_back || sent > wanted => {
                self.rereads.asked_for_surplus(psn.plus(sent));
                // Any later gap in this READ request needs no request of its own.
                if let Some(retry) = self.recovery.retry() {
                    retry.end = retry.end.latest(psn.plus(sent));
                }
            }
            _ => {}
        }
        (sent, result)
    }
}
