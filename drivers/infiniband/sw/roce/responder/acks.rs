// SPDX-License-Identifier: GPL-2.0

//! When to send an ACK, and for which PSN.

use crate::context::Context;
use crate::wire::{Aeth, Credits, Extension, Operation, Syndrome};
use crate::{Host, Psn};

/// How far an ACK's PSN may lag the expected one. PSNs wrap, so at twice this distance the peer
/// would take it for an ACK of the future.
const MAX_LAG: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The last ACK said all that there is to say.
    #[default]
    Sent,
    /// More has been executed, and may wait for ever to share a later ACK (9.7.5.1.2).
    Coalescing,
    /// More has been executed, and the peer has asked for an ACK (C9-116).
    Due,
    /// A duplicate request asks for the last ACK again (C9-105).
    DueAgain,
}

#[derive(Debug, Default)]
pub(super) struct Acks {
    state: State,
    /// What the next ACK covers: the latest request (C9-95), other than a READ or an atomic one.
    psn: Psn,
    /// The MSN that goes with `psn`. It must not run ahead, as adapters complete requests by it.
    msn: u32,
}

impl Acks {
    /// The peer's first packet will have the PSN `expected`.
    pub(super) fn start(&mut self, expected: Psn) {
        self.psn = expected.previous();
    }

    /// Packets up to `psn` have been executed, and the next ACK is to cover them.
    #[inline]
    pub(super) fn on_executed(&mut self, psn: Psn, msn: u32) {
        self.psn = psn;
        self.msn = msn;
        self.state = match self.state {
            State::Sent | State::Coalescing => State::Coalescing,
            State::Due | State::DueAgain => State::Due,
        };
    }

    /// The packet that has just been executed asks for an ACK.
    #[inline]
    pub(super) fn on_ack_request(&mut self) {
        self.state = State::Due;
    }

    /// A READ or an atomic operation has moved the `expected` PSN on.
    ///
    /// No ACK has such a request's PSN, so the ACK's PSN follows only when it lags too far.
    #[inline]
    pub(super) fn on_rd_atomic(&mut self, expected: Psn) {
        if expected.since(self.psn) > MAX_LAG {
            self.psn = expected.minus(MAX_LAG);
        }
    }

    /// A request has come again, so the peer has not had its ACK.
    pub(super) fn on_duplicate(&mut self) {
        self.state = match self.state {
            State::Sent | State::DueAgain => State::DueAgain,
            State::Coalescing | State::Due => State::Due,
        };
    }

    /// A NAK is leaving. It acknowledges all before its PSN (9.7.4.1.2), so no ACK is due any more.
    pub(super) fn on_nak(&mut self) {
        // Each state becomes the one that is like it, but owes nothing.
        self.state = match self.state {
            State::Sent | State::DueAgain => State::Sent,
            State::Coalescing | State::Due => State::Coalescing,
        };
    }

    /// Sends an ACK if one is due.
    #[inline]
    pub(super) fn send_if_due<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        if self.state != State::Coalescing {
            self.flush(cx);
        }
    }

    /// Sends an ACK if one is due, or would say something new.
    #[inline]
    pub(super) fn flush<H: Host>(&mut self, cx: &mut Context<'_, H>) {
        if self.state == State::Sent {
            return;
        }
        self.state = State::Sent;
        let aeth = Extension::Ack(Aeth::new(syndrome(cx), self.msn));
        cx.transmit_empty(&cx.headers(Operation::Acknowledge, self.psn, aeth));
    }

    /// Answers an ATOMIC WRITE or a FLUSH, or its duplicate, with an empty READ response.
    pub(super) fn send_empty_response<H: Host>(&self, cx: &mut Context<'_, H>, psn: Psn) {
        // The request's own MSN is not recorded. At most one message has ended with each later PSN,
        // so this estimate is never too high.
        let msn = self.msn.saturating_sub(self.psn.since(psn));
        let aeth = Extension::Ack(Aeth::new(syndrome(cx), msn));
        cx.transmit_empty(&cx.headers(Operation::ReadResponseOnly, psn, aeth));
    }
}

/// The syndrome of an ACK. It counts the posted receives, unless they are an SRQ's (C9-158.2.1).
#[inline]
pub(super) fn syndrome<H: Host>(cx: &mut Context<'_, H>) -> Syndrome {
    if cx.setup.shared_receives {
        Syndrome::Ack(Credits::UNLIMITED)
    } else {
        Syndrome::Ack(Credits::at_most(cx.host.posted_receives()))
    }
}
