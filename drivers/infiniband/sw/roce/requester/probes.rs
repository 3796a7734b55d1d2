// SPDX-License-Identifier: GPL-2.0

//! Drawing an answer from a peer that is silent, or that was not asked for an ACK.
//!
//! All of this is beyond the specification, which waits for the transport timer.

use super::recovery::Trigger;
use super::Requester;
use crate::context::Context;
use crate::invariant::Exact;
use crate::wire::{Extension, Operation};
use crate::{Count, Host, Psn, Range, WrOpcode};

impl Requester {
    /// Sends a packet that the peer must answer. `earlier` probes have had no answer.
    #[cold]
    pub(super) fn probe<H: Host>(&mut self, cx: &mut Context<'_, H>, earlier: u8) {
        if !cx.config().free_retries {
            // The peer owes no answer to packets that did not ask for one, so they need a probe.
            if self.since_ack_request > 0 {
                self.request_ack(cx);
            }
            return;
        }
        cx.host.count(Count::Probe);
        if self.timer.is_answer_overdue(cx.now, cx.config()) {
            cx.host.recheck_neighbour();
        }
        self.recovery
            .on_probe(self.next, self.timer.is_lossy(cx.now));
        self.rereads.on_probe(earlier, cx.config());

        let newest = self.next.previous();
        let oldest_opcode = self.opcode_at(cx.host, self.unacked);
        let newest_opcode = self.opcode_at(cx.host, newest);
        if earlier == 0 && self.recovery.is_untroubled() {
            if self.since_ack_request > 0 {
                // The peer is silent because the last packets did not ask for an ACK.
                self.request_ack(cx);
                return;
            }
            let awaits_data = oldest_opcode.is_some_and(|opcode| opcode.is_rd_atomic())
                || newest_opcode.is_some_and(|opcode| opcode.is_rd_atomic());
            if !awaits_data {
                // The newest packet draws a NAK if something is missing, and else an ACK for all.
                // An ACK for just the oldest would look as if the rest were lost.
                self.queue_resend(newest, self.next);
                return;
            }
        }
        let is_flush = matches!(oldest_opcode, Some(WrOpcode::Flush(_)));
        if is_flush && earlier > 0 && cx.config().probe_flush_with_write {
            self.request_ack(cx);
        }
        self.begin_retry(cx, Trigger::Probe, self.missing_responses().max(1));
    }

    /// The opcode of the request that `psn` belongs to. The PSN must be in flight.
    fn opcode_at<H: Host>(&self, host: &mut H, psn: Psn) -> Option<WrOpcode> {
        let outstanding = self.locate(host, psn, self.head)?;
        Some(outstanding.slot.request.opcode)
    }

    /// Asks for the ACK of packets that left without asking. Returns whether it is still expected.
    pub(crate) fn collect_ack<H: Host>(&mut self, cx: &mut Context<'_, H>) -> bool {
        if self.in_flight() == 0 || self.recovery.rnr_wait_end().is_some() {
            return false;
        }
        if self.since_ack_request > 0 {
            self.request_ack(cx);
        }
        cx.now < self.late_ack_until
    }

    /// Has the peer acknowledge all that it has executed, by sending it an empty duplicate WRITE.
    ///
    /// Sending a real packet again would read its buffer. The program may have freed that, if the
    /// peer's reply has told it that the request arrived.
    pub(super) fn request_ack<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        let nothing = Extension::Rdma(Range::default());
        let mut write = cx.headers(Operation::WriteOnly, self.unacked.previous(), nothing);
        write.ack_request = true;
        cx.transmit_empty(&write);
        self.since_ack_request = 0;
        let usual_wait = self.timer.longest_answer_time(cx.config());
        self.late_ack_until = cx.now.plus(usual_wait.max(cx.config().late_ack_wait));
    }
}
