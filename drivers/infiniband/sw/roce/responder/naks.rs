// SPDX-License-Identifier: GPL-2.0

//! When to send a sequence NAK or an RNR NAK.
//!
//! A missing packet gets one NAK (C9-114). Beyond the specification, later packets are kept, so
//! another gap may show when that one is filled. A requester that goes back N is already sending
//! that packet again, and needs a NAK only if it passes over it or stops short. A selective one
//! waits to be told. The wire does not say which the peer is, so it is taken to go back N until it
//! answers a NAK with that packet alone.

use crate::{invariant::Exact, psn::PsnSet, reorder::Gap, wire::Headers};
use crate::{Nanos, Psn, CONFIG, MAX_WINDOW};

/// The NAKs after which the connection goes on.
pub(super) enum Retryable {
    Sequence,
    Rnr,
}

#[derive(Clone, Copy, Debug)]
struct SequenceNak {
    psn: Psn,
    at: Nanos,
    /// How many packets a selective requester would answer it with.
    packets: u32,
}

/// Each state but the first lasts until the expected packet comes.
#[derive(Clone, Copy, Debug, Default)]
enum State {
    /// No NAK is outstanding.
    #[default]
    Open,
    /// The expected packet has been asked for (C9-121).
    SequenceNakSent(SequenceNak),
    /// The expected packet found no receive posted (9.7.5.2.8).
    RnrNakDue,
    /// The peer has been told so (C9-113).
    RnrNakSent,
}

/// How the peer answers a NAK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Peer {
    /// With all from that PSN on (9.1).
    #[default]
    GoesBack,
    /// With only what it is asked for.
    Selective,
    /// The same, and it has just finished. So a gap that remains will not close by itself.
    AwaitsNak,
}

/// The peer's answer to the last NAK, which began with the packet that was asked for.
#[derive(Clone, Copy, Debug)]
struct Retransmission {
    nak: SequenceNak,
    /// How many PSNs after it the peer had sent before, as far as the kept packets show.
    span: u32,
    /// How many packets with those PSNs have come since.
    followers: u32,
    /// When it will be clear that it came alone, unless it has not. The last packet of a selective
    /// retransmission asks for an ACK, so one that does not is never taken to be alone.
    alone_at: Option<Nanos>,
}

impl Retransmission {
    /// Whether going back N from here sends `psn` again.
    fn covers(&self, psn: Psn) -> bool {
        (1..=self.span).contains(&psn.since(self.nak.psn))
    }
}

#[derive(Debug, Default)]
pub(super) struct Naks {
    state: State,
    peer: Peer,
    pub(super) gap: Gap,
    last: Option<Retransmission>,
    /// The PSN of the packet that came last.
    latest: Psn,
    /// A packet that came after its NAK without asking for an ACK. That is how many requesters send
    /// it again, so only a second copy shows that it was the original, and merely late.
    maybe_late: Option<Psn>,
}

impl Naks {
    pub(super) fn peer_goes_back(&self) -> bool {
        self.peer == Peer::GoesBack
    }

    /// Whether a request has had to be asked for lately.
    #[inline]
    pub(super) fn is_lossy(&self, now: Nanos) -> bool {
        (self.last).is_some_and(|last| now.saturating_sub(last.nak.at) < CONFIG.loss_memory)
    }

    /// Whether all after the expected packet is dropped, as it has had no receive.
    pub(super) fn is_rnr(&self) -> bool {
        matches!(self.state, State::RnrNakDue | State::RnrNakSent)
    }

    /// The expected packet is about to be executed.
    #[inline]
    pub(super) fn executing(&mut self) {
        self.state = State::Open;
    }

    /// It has found no receive posted.
    pub(super) fn no_receive(&mut self) {
        self.state = State::RnrNakDue;
    }

    /// Notes any request packet but one that is simply in order.
    pub(super) fn arrived(&mut self, now: Nanos, request: &Headers) {
        let psn = request.psn;
        self.latest = psn;
        if self.maybe_late.take_if(|late| *late == psn).is_some() {
            self.gap.saw_late_packet();
        }
        if matches!(self.state, State::SequenceNakSent(nak) if !psn.is_before(nak.psn)) {
            return;
        }
        if let Some(last) = self.last.as_mut().filter(|last| last.covers(psn)) {
            (last.followers, last.alone_at) = (last.followers.saturating_add(1), None);
            self.peer = match self.peer {
                // That leaves room for one probe.
                _ if last.followers > last.nak.packets => Peer::GoesBack,
                Peer::Selective if request.ack_request => Peer::AwaitsNak,
                peer => peer,
            };
            self.gap.postpone(now);
        }
    }

    /// The expected packet has come, after others that are `kept` or after a NAK.
    pub(super) fn gap_filled(&mut self, now: Nanos, request: &Headers, kept: &PsnSet) {
        self.gap.close();
        let State::SequenceNakSent(nak) = core::mem::take(&mut self.state) else {
            return;
        };
        let (psn, asks) = (request.psn, request.ack_request);
        self.maybe_late.take_if(|old| psn.since(*old) > MAX_WINDOW);
        self.maybe_late = self.maybe_late.or((!asks).then_some(psn));
        let span = kept.extent_from(psn).saturating_sub(1);
        self.peer = match self.peer {
            Peer::GoesBack => Peer::GoesBack,
            // A selective retransmission would not ask yet. This peer asks on every packet.
            _ if asks && nak.packets > 1 && !request.operation.ends() => Peer::GoesBack,
            _ if asks && span > 0 => Peer::AwaitsNak,
            _ => Peer::Selective,
        };
        let wait = now.saturating_sub(nak.at).times(CONFIG.go_back_round_trips);
        let wait = wait.clamp(CONFIG.min_go_back_wait, CONFIG.max_go_back_wait);
        self.last = Some(Retransmission {
            nak,
            span,
            followers: 0,
            alone_at: (asks && span > 0).then_some(now.plus(wait)),
        });
    }

    /// When to stop waiting for the peer to send `expected` again unasked.
    fn alone_at(&self, expected: Psn) -> Option<Nanos> {
        self.last.filter(|last| last.covers(expected))?.alone_at
    }

    /// Whether an ACK should wait until it is clear how the peer recovers. A selective requester
    /// would take one for just its retransmission to mean that nothing was kept.
    pub(super) fn holds_ack(&self, expected: Psn) -> bool {
        self.last
            .is_some_and(|last| last.nak.psn.next() == expected)
            && self.alone_at(expected).is_some()
    }

    /// Which NAK to send for `expected` now, if any. `kept` holds only packets beyond it.
    #[inline]
    pub(super) fn poll(&mut self, now: Nanos, expected: Psn, kept: &PsnSet) -> Option<Retryable> {
        if let State::RnrNakDue = self.state {
            self.state = State::RnrNakSent;
            return Some(Retryable::Rnr);
        }
        let awaited = self.peer == Peer::AwaitsNak;
        if awaited {
            self.peer = Peer::Selective;
        }
        let in_order = kept.is_empty() && self.gap.is_closed();
        (!in_order && self.detect_loss(now, expected, awaited)).then_some(Retryable::Sequence)
    }

    #[inline(never)]
    fn detect_loss(&mut self, now: Nanos, psn: Psn, awaited: bool) -> bool {
        if awaited || self.alone_at(psn).is_some_and(|at| now >= at) {
            self.gap.mark_lost(now);
        } else if self.gap.is_closed() {
            self.gap.open(now, psn.is_before(self.latest).into());
        }
        if !self.gap.detect_loss(now) {
            return false;
        }
        let (at, mut packets) = (now, 1);
        if let Some(last) = &mut self.last {
            if last.alone_at.take().is_some() {
                self.peer = Peer::Selective;
            }
            // Through consecutive losses, each selective retransmission is twice the one before.
            let resent = last.followers.saturating_add(1);
            if last.nak.psn.plus(resent) == psn {
                packets = resent.saturating_mul(2);
            }
        }
        self.state = State::SequenceNakSent(SequenceNak { psn, at, packets });
        // It may have come and been dropped for want of room, as it could be after every NAK.
        self.last.is_none_or(|last| last.nak.psn != psn)
    }

    /// When [`Naks::poll`] will next have something to decide, if nothing comes before.
    #[inline]
    pub(super) fn deadline(&self, expected: Psn) -> Option<Nanos> {
        let lost_at = self.gap.deadline()?;
        Some(lost_at.min(self.alone_at(expected).unwrap_or(lost_at)))
    }

    /// When to give up the kept packets, if the one that a NAK asked for has not come by then.
    #[inline]
    pub(super) fn expiry(&self) -> Option<Nanos> {
        match self.state {
            State::SequenceNakSent(nak) => Some(nak.at.plus(CONFIG.reorder_expiry)),
            _ => None,
        }
    }
}
