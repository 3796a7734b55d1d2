// SPDX-License-Identifier: GPL-2.0

//! Sending again what recovery and the timer call for.

use super::packets::{self, Burst, Sent};
use super::recovery::{Action, Retry, Trigger};
use super::timer::Expiry;
use super::{Outstanding, Requester};
use crate::context::{Context, Stop};
use crate::invariant::Exact;
use crate::{Cause, Count, Host, Nanos, Psn, WrOpcode};

const NANOS_PER_MS: Nanos = 1_000_000;

/// The PSNs from `next` up to `end`, which are still to be sent again. New packets wait for them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Resend {
    next: Psn,
    pub(super) end: Psn,
    /// Where to start looking for the request that `next` belongs to.
    search_from: u32,
}

impl Requester {
    /// Decides what to send again, and sends it.
    pub(super) fn recover<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        if self.in_flight() == 0 || self.has_failed(self.head) {
            return Ok(());
        }
        // The oldest response is not lost if it is here, and only waits to be placed.
        if self.kept.contains(self.unacked) {
            return Ok(());
        }
        let rnr_wait_end = self.recovery.rnr_wait_end();
        if rnr_wait_end.is_some_and(|end| cx.now < end) {
            return Ok(());
        }

        if self.unacked != self.executed {
            self.handle_missing_response(cx);
        } else {
            let rtt = self.timer.rtt();
            if let Some(action) = self.recovery.poll(cx.now, self.unacked, rtt, cx.config()) {
                self.take_action(cx, action);
            }
        }

        if rnr_wait_end.is_some() {
            self.timer.restart(cx.now);
            self.begin_retry(cx, Trigger::RnrNak, self.missing_responses().max(1));
        } else if self.recovery.path_changed {
            self.recovery.path_changed = false;
            cx.host.count(Count::PathRetry);
            self.go_back(cx);
        }

        let timeout_code = cx.setup.attributes.timeout;
        match self.timer.poll(cx.now, timeout_code, cx.config()) {
            None => {}
            Some(Expiry::Probe { earlier }) => self.probe(cx, earlier),
            Some(Expiry::Timeout { earlier }) => self.time_out(cx, earlier)?,
        }
        self.resend_queued(cx)
    }

    /// How many responses in a row, from the oldest on, the peer has sent and we do not have.
    pub(super) fn missing_responses(&self) -> u32 {
        let sent_by_peer = self.executed.since(self.unacked);
        self.kept.absent_from(self.unacked, sent_by_peer)
    }

    /// Asks again for the oldest response, which the peer has sent, once it counts as lost.
    fn handle_missing_response<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        let has_filled_earlier_gap = self.recovery.last_retry().is_some_and(|last| {
            last.trigger == Trigger::ImpliedNak && !self.unacked.is_before(last.end)
        });
        if has_filled_earlier_gap {
            // Responses that were sent well after this one have come, so it is not just late.
            self.gap.mark_lost(cx.now, cx.config());
        } else {
            self.gap.open(cx.now, 0);
        }
        if self.gap.detect_loss(cx.now, cx.config()) {
            cx.host.count(Count::MissingResponse);
            self.retry_selectively(cx, Trigger::ImpliedNak, self.missing_responses());
        }
    }

    /// Queues the retransmission that recovery has chosen, and shrinks the window to match.
    fn take_action<H: Host>(&mut self, cx: &mut Context<'_, H>, action: Action) {
        match action {
            Action::ResendOne => {
                if self.resend.is_none() {
                    self.queue_resend(self.unacked, self.unacked.next());
                }
            }
            Action::Selective { packets } => {
                let packets = packets.min(self.window.burst());
                self.retry_selectively(cx, Trigger::SequenceNak, packets);
            }
            Action::GoBack => {
                self.timer.on_loss(cx.now, cx.config());
                self.window.on_loss(self.next, 1, cx.config());
                self.go_back(cx);
            }
            Action::GoBackAfterRetry { lost } => {
                if lost > 0 {
                    self.window.on_loss(self.next, lost, cx.config());
                }
                self.go_back(cx);
            }
        }
    }

    /// Counts the oldest `packets` PSNs as lost, and queues only them to be sent again.
    fn retry_selectively<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        trigger: Trigger,
        packets: u32,
    ) {
        cx.host.count(Count::SelectiveRetry);
        self.timer.on_loss(cx.now, cx.config());
        self.window.on_loss(self.next, packets, cx.config());
        self.begin_retry(cx, trigger, packets);
    }

    /// Queues all that is in flight to be sent again.
    fn go_back<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        cx.host.count(Count::GoBack);
        self.begin_retry(cx, Trigger::GoBack, self.in_flight());
    }

    /// Queues the oldest `packets` PSNs to be sent again, and tells recovery and the timer.
    pub(super) fn begin_retry<H: Host>(
        &mut self,
        cx: &Context<'_, H>,
        trigger: Trigger,
        packets: u32,
    ) {
        let start = self.unacked;
        let end = start.plus(packets).earliest(self.next);
        let is_repeat = matches!(self.recovery.last_retry(), Some(last) if last.start == start);
        match trigger {
            Trigger::RnrNak | Trigger::GoBack => self.timer.cancel_rtt_sample(),
            // A probe may only mean that our round-trip time is too short. The running measurement
            // has to go on, or nothing would ever correct that.
            Trigger::Probe => {}
            // The loss delays the answer to the packet that is being timed, so time this one.
            Trigger::SequenceNak | Trigger::ImpliedNak => {
                if !is_repeat {
                    self.timer.cancel_rtt_sample();
                    self.timer.start_rtt_sample(cx.now, start);
                }
            }
        }
        self.recovery.on_retry(Retry {
            trigger,
            start,
            end,
            recovery_end: self.next,
            began_at: cx.now,
        });
        self.queue_resend(start, end);
    }

    /// Queues the PSNs from `start` up to `end` to be sent again, in place of any that are queued.
    pub(super) fn queue_resend(&mut self, start: Psn, end: Psn) {
        self.resend = Some(Resend {
            next: start,
            end,
            search_from: self.head,
        });
    }

    /// Uses up one more retry after `retries` (C9-142), or fails if none is left (C9-143).
    #[cold]
    pub(super) fn time_out<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        retries: u8,
    ) -> Result<(), Stop> {
        cx.host.count(Count::Timeout);
        if retries >= cx.setup.attributes.retry_count {
            cx.host.count(Count::RetryExceeded);
            let waited_ms = self.timer.silence(cx.now) / NANOS_PER_MS;
            let cause = Cause::RetryExceeded {
                psn: self.unacked,
                retries,
                waited_ms: waited_ms.try_into().unwrap_or(u32::MAX),
                ever_answered: self.timer.ever_acked,
            };
            return Err(Stop::send(self.head, cause));
        }
        cx.host.recheck_neighbour();
        self.window.on_timeout(cx.config());
        self.go_back(cx);
        Ok(())
    }

    /// Sends what is queued to be sent again, as far as the window and the budget allow.
    fn resend_queued<H: Host>(&mut self, cx: &mut Context<'_, H>) -> Result<(), Stop> {
        while let Some(resend) = self.resend.take() {
            // Some of it may have been acknowledged since it was queued.
            let psn = resend.next.latest(self.unacked);
            if !psn.is_before(resend.end) {
                break;
            }
            let Some(request) = self.locate(cx.host, psn, resend.search_from) else {
                break;
            };
            if self.has_failed(request.index) {
                break;
            }
            let wanted = request.slot.psns_from(psn).min(resend.end.since(psn));
            let sent = self.resend_request(cx, &request, psn, wanted);
            self.resend = Some(Resend {
                next: psn.plus(sent.psns),
                end: resend.end,
                search_from: request.index,
            });
            self.handle_send_fault(request.index, sent.fault)?;
            let must_wait = sent.psns == 0 && sent.fault.is_none();
            if must_wait {
                break;
            }
        }
        Ok(())
    }

    /// Sends one burst of `request` again, for the `wanted` PSNs from `psn` on.
    ///
    /// It may deal with fewer PSNs than are wanted, and for a READ with more.
    fn resend_request<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        request: &Outstanding,
        psn: Psn,
        wanted: u32,
    ) -> Sent {
        let opcode = &request.slot.request.opcode;
        // How many PSNs from this one on the peer is known to have executed.
        let executed = self.executed.latest(psn).since(psn);
        if *opcode == WrOpcode::Read {
            // A long READ went out as several READ requests, and a duplicate must stay within one.
            let psns_left = request.slot.psns_from(psn);
            let rest = self.response_ends.absent_from(psn, psns_left).plus(1);
            if executed > 0 {
                return self.reread(cx, request, psn, wanted, rest);
            }
            // The peer may not have seen this READ request, so it keeps the length that it had.
            return self.resend_burst(cx, request, psn, rest);
        }
        if executed > 0 && !opcode.is_rd_atomic() {
            // The peer has these, and no data has to come back for them.
            return Sent::without_fault(wanted.min(executed));
        }
        self.resend_burst(cx, request, psn, wanted.min(self.window.burst()))
    }

    /// Asks again for `wanted` responses from `psn` on, of a READ request that has `rest` left.
    fn reread<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        request: &Outstanding,
        psn: Psn,
        wanted: u32,
        rest: u32,
    ) -> Sent {
        let sent = self.resend_burst(cx, request, psn, self.rereads.length(wanted, rest));
        if sent.psns == 0 {
            return sent;
        }
        if sent.psns < rest {
            self.rereads.on_partial_reread(psn);
        } else if sent.psns > wanted || self.is_going_back() {
            let end = psn.plus(sent.psns);
            self.rereads.on_whole_reread(end);
            // Any later gap in this READ request needs no request of its own.
            self.recovery.extend_retry(end);
        }
        sent
    }

    /// Sends `count` PSNs of `request` again, or none if the window or the budget has no room.
    fn resend_burst<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
        request: &Outstanding,
        psn: Psn,
        count: u32,
    ) -> Sent {
        let opcode = &request.slot.request.opcode;
        // Going back N keeps to the window, but its first burst always goes.
        let already_resent = psn.since(self.unacked);
        let is_window_full = self.is_going_back()
            && already_resent > 0
            && already_resent.plus(count) > self.window.size();
        if is_window_full || !cx.try_spend(opcode.request_packets(count)) {
            return Sent::without_fault(0);
        }
        let burst = Burst {
            index: request.index,
            psn,
            count,
            ack_request: true,
        };
        let sent = packets::send(cx, &request.slot, burst);
        for _ in 0..opcode.request_packets(sent.psns) {
            cx.host.count(Count::Resent);
        }
        self.timer.postpone_probe(cx.now);
        sent
    }

    /// Whether the latest retransmission is of all that was in flight.
    fn is_going_back(&self) -> bool {
        matches!(self.recovery.last_retry(), Some(last) if last.trigger == Trigger::GoBack)
    }
}
