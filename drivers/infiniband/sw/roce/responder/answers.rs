// SPDX-License-Identifier: GPL-2.0

//! Sending what an RC responder owes its peer: responses, ACKs and NAKs.

use super::naks::Retryable;
use super::{acks, Responder};
use crate::context::{Context, Stop};
use crate::wire::{Aeth, Extension, Nak, Operation, RnrTimer, Syndrome};
use crate::{Cause, Count, Fault, Host, Psn, Reason, Status, Violation, MAX_WINDOW};

impl Responder {
    /// Sends the responses to READs and atomic operations. Returns whether all have gone.
    pub(super) fn send_responses<H: Host>(
        &mut self,
        cx: &mut Context<'_, H>,
    ) -> Result<bool, Stop> {
        let ack = acks::syndrome(cx);
        match self.responses.send(cx, ack) {
            Ok(all_sent) => Ok(all_sent),
            Err(read) if read.fault.would_block() => Err(Stop::Blocked),
            Err(read) => {
                let violation = Violation::Access(read.range, read.fault);
                Err(self.refuse_request(cx, read.psn, Operation::ReadRequest, violation))
            }
        }
    }

    /// Sends at most one ACK and one NAK for all that has arrived since the last.
    pub(super) fn acknowledge<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        match self
            .naks
            .poll(cx.now, self.expected, &self.kept, cx.config())
        {
            Some(Retryable::Rnr) => {
                self.acks.on_nak();
                let timer = RnrTimer::new(cx.setup.attributes.min_rnr_timer);
                self.send_rnr_nak(cx, self.expected, timer);
            }
            Some(Retryable::Sequence) => {
                self.acks.on_nak();
                if cx.config().ack_before_nak && self.naks.peer_goes_back() {
                    self.acks.flush(cx);
                }
                cx.host.count(Count::OutOfSequence);
                self.send_nak(cx, self.expected, Syndrome::Nak(Nak::Sequence));
            }
            None if !self.kept.is_empty() && self.naks.holds_ack_back(self.expected) => {}
            None => self.acks.send_if_due(cx),
        }
    }

    /// Answers all that has been executed, whether or not the peer has asked for an ACK.
    ///
    /// The QP is about to stop receiving, and so could not answer a retry.
    #[cold]
    pub(crate) fn finish<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        cx.budget = MAX_WINDOW;
        // A READ that cannot be answered now must not keep the ACK back.
        let _ = self.send_responses(cx);
        self.acks.flush(cx);
    }

    /// The first PSN that is not yet executed, or whose response is still to be sent.
    pub(crate) fn first_unanswered<H: Host>(&self, host: &mut H) -> Psn {
        self.responses.first_unsent(host).unwrap_or(self.expected)
    }

    /// Asks the peer to send `psn` again after `wait`.
    pub(crate) fn send_rnr_nak<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn, wait: RnrTimer) {
        cx.host.count(Count::RnrSent);
        self.send_nak(cx, psn, Syndrome::RnrNak(wait));
    }

    /// Tells the peer that its request with `psn` has ended the connection (C9-124, C9-125).
    #[cold]
    pub(super) fn refuse_request<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        psn: Psn,
        operation: Operation,
        violation: Violation,
    ) -> Stop {
        let nak = match violation {
            Violation::Access(..) | Violation::Invalidate(_) => Nak::RemoteAccess,
            _ => Nak::InvalidRequest,
        };
        self.send_error_nak(cx, psn, nak);
        Stop::Receive(Cause::Request {
            operation,
            violation,
        })
    }

    /// Tells the peer that the connection has ended, because our receive met `fault`.
    #[cold]
    pub(super) fn refuse_for_bad_receive<H: Host>(
        &self,
        cx: &mut Context<'_, H>,
        fault: Fault,
    ) -> Stop {
        // An imposed status gets the same NAK as a real error with that status would.
        let nak = match fault.reason {
            Reason::Imposed(Status::LocalLength | Status::RemoteInvalidRequest) => {
                Nak::InvalidRequest
            }
            Reason::Imposed(Status::LocalAccess) => Nak::RemoteAccess,
            _ => Nak::RemoteOperation,
        };
        self.send_error_nak(cx, self.expected, nak);
        Stop::Receive(Cause::Receive(fault))
    }

    /// Counts and sends a NAK that ends the connection.
    fn send_error_nak<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn, nak: Nak) {
        match nak {
            Nak::InvalidRequest => cx.host.count(Count::InvalidRequest),
            Nak::RemoteAccess => cx.host.count(Count::AccessViolation),
            Nak::RemoteOperation | Nak::Sequence => {}
        }
        self.send_nak(cx, psn, Syndrome::Nak(nak));
    }

    fn send_nak<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn, syndrome: Syndrome) {
        let aeth = Extension::Ack(Aeth::new(syndrome, self.msn));
        cx.transmit_empty(&cx.headers(Operation::Acknowledge, psn, aeth));
    }
}
