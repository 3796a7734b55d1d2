// SPDX-License-Identifier: GPL-2.0

//! Sending what an RC responder owes its peer: responses, ACKs and NAKs.

use super::naks::Retryable;
use super::{acks, Place, Responder};
use crate::context::{Context, Stop};
use crate::wire::{Aeth, Extension, Nak, Operation, RnrTimer, Syndrome};
use crate::{Cause, Count, Fault, Host, Reason, Status, Violation, MAX_WINDOW};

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
                Err(refuse_request(
                    cx,
                    read.place,
                    Operation::ReadRequest,
                    violation,
                ))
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
                send_rnr_nak(cx, self.expected_place(), timer);
            }
            Some(Retryable::Sequence) => {
                self.acks.on_nak();
                // The NAK acknowledges as much, but only an ACK is sure to restore an adapter's retries.
                if cx.config().ack_before_nak && self.naks.peer_goes_back() {
                    self.acks.flush(cx);
                }
                cx.host.count(Count::OutOfSequence);
                send_nak(cx, self.expected_place(), Syndrome::Nak(Nak::Sequence));
            }
            // An ACK now could make the peer resend the packets that we have kept.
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

    /// The first packet that is not yet executed, or whose response is still to be sent.
    pub(crate) fn first_unanswered<H: Host>(&self, host: &mut H) -> Place {
        self.responses
            .first_unsent(host)
            .unwrap_or(self.expected_place())
    }

    /// Asks the peer to send its first unanswered request again after `wait`, as a page is slow.
    pub(crate) fn put_peer_off<H: Host>(&mut self, cx: &mut Context<'_, H>, wait: RnrTimer) {
        let place = self.first_unanswered(cx.host);
        send_rnr_nak(cx, place, wait);
        // If that was a replay, the peer may have had the first response after all. It then ignores
        // the NAK, so the replay must not hold up later requests. If not, it will ask again.
        self.responses.cancel_replays(cx.host);
    }
}

/// Asks the peer to send the packet at `place` again after `wait`.
fn send_rnr_nak<H: Host>(cx: &mut Context<'_, H>, place: Place, wait: RnrTimer) {
    cx.host.count(Count::RnrSent);
    send_nak(cx, place, Syndrome::RnrNak(wait));
}

/// Tells the peer that its request at `place` has ended the connection (C9-124, C9-125).
#[cold]
pub(super) fn refuse_request<H: Host>(
    cx: &mut Context<'_, H>,
    place: Place,
    operation: Operation,
    violation: Violation,
) -> Stop {
    let nak = match violation {
        Violation::Access(..) | Violation::Invalidate(_) => Nak::RemoteAccess,
        _ => Nak::InvalidRequest,
    };
    send_error_nak(cx, place, nak);
    Stop::Receive(Cause::Request {
        operation,
        violation,
    })
}

/// Tells the peer that the connection has ended, because our receive met `fault`.
#[cold]
pub(super) fn refuse_for_bad_receive<H: Host>(
    cx: &mut Context<'_, H>,
    place: Place,
    fault: Fault,
) -> Stop {
    // An imposed status gets the same NAK as a real error with that status would.
    let nak = match fault.reason {
        Reason::Imposed(Status::LocalLength | Status::RemoteInvalidRequest) => Nak::InvalidRequest,
        Reason::Imposed(Status::LocalAccess) => Nak::RemoteAccess,
        _ => Nak::RemoteOperation,
    };
    send_error_nak(cx, place, nak);
    Stop::Receive(Cause::Receive(fault))
}

/// Counts and sends a NAK that ends the connection.
fn send_error_nak<H: Host>(cx: &mut Context<'_, H>, place: Place, nak: Nak) {
    match nak {
        Nak::InvalidRequest => cx.host.count(Count::InvalidRequest),
        Nak::RemoteAccess => cx.host.count(Count::AccessViolation),
        Nak::RemoteOperation | Nak::Sequence => {}
    }
    send_nak(cx, place, Syndrome::Nak(nak));
}

fn send_nak<H: Host>(cx: &mut Context<'_, H>, place: Place, syndrome: Syndrome) {
    let aeth = Extension::Ack(Aeth::new(syndrome, place.msn));
    cx.transmit_empty(&cx.headers(Operation::Acknowledge, place.psn, aeth));
}
