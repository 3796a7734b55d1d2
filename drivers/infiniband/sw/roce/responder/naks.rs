// SPDX-License-Identifier: GPL-2.0

//! When to send a sequence NAK or an RNR NAK.
//!
//! A missing packet gets one NAK (C9-114). Beyond the specification, later packets are kept, so a
//! second gap may show when the first is filled. What that gap needs depends on the requester:
//!
//! - One that goes back N is already sending the second packet again. It needs a NAK only if that
//!   packet is lost once more.
//! - A selective one sends only what it is asked for, so it needs a NAK at once.
//!
//! Nothing on the wire says which kind the peer is. It is taken to go back N until it answers a NAK
//! with the missing packet alone.

use crate::invariant::Exact;
use crate::psn::PsnSet;
use crate::reorder::Gap;
use crate::wire::Headers;
use crate::{Config, Nanos, Psn, MAX_WINDOW};

/// The NAKs after which the connection goes on.
pub(super) enum Retryable {
    Sequence,
    Rnr,
}

/// A sequence NAK that has been sent.
#[derive(Clone, Copy, Debug)]
struct SequenceNak {
    psn: Psn,
    sent_at: Nanos,
    /// How many packets a selective requester would answer it with.
    selective_packets: u32,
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
    /// The peer has been told that no receive was posted (C9-113).
    RnrNakSent,
}

/// How the peer answers a NAK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Peer {
    /// It sends everything from the NAK's PSN on (9.1).
    #[default]
    GoesBack,
    /// It sends only what it is asked for.
    Selective,
    /// It is selective, and has just finished its answer. Any gap that remains needs a new NAK.
    AwaitsNak,
}

/// The peer's answer to the last NAK, which began with the packet that was asked for.
#[derive(Clone, Copy, Debug)]
struct Retransmission {
    nak: SequenceNak,
    /// How many PSNs after the NAK's the peer had sent before, as far as the kept packets show.
    span: u32,
    /// How many packets with those PSNs have followed the one that was asked for.
    followers: u32,
    /// If no packet has followed by this time, the retransmission was selective. It is `None` once
    /// the question is settled, or if the first packet gave no reason to ask it.
    selective_at: Option<Nanos>,
}

impl Retransmission {
    /// Whether a peer that goes back N for this NAK will send `psn` again after the first packet.
    fn covers(&self, psn: Psn) -> bool {
        (1..=self.span).contains(&psn.since(self.nak.psn))
    }
}

#[derive(Debug, Default)]
pub(super) struct Naks {
    state: State,
    peer: Peer,
    /// Decides when the expected packet counts as lost.
    pub(super) gap: Gap,
    last_retransmission: Option<Retransmission>,
    /// The PSN of the last packet that came out of order, or while others were.
    latest_arrival: Psn,
    /// A packet that came after its NAK and asked for no ACK. It may be a retransmission, or the
    /// original arriving late. If a second copy comes, it was the original.
    maybe_late: Option<Psn>,
    lossy_until: Nanos,
}

impl Naks {
    pub(super) fn peer_goes_back(&self) -> bool {
        self.peer == Peer::GoesBack
    }

    /// Whether a request has been asked for and resent within the last [`Config::loss_memory`].
    #[inline]
    pub(super) fn is_lossy(&self, now: Nanos) -> bool {
        now < self.lossy_until
    }

    /// Whether the expected packet found no receive. All later ones are dropped until it is resent.
    pub(super) fn awaits_rnr_retry(&self) -> bool {
        matches!(self.state, State::RnrNakDue | State::RnrNakSent)
    }

    /// The expected packet is about to be executed, so no NAK is outstanding any more.
    #[inline]
    pub(super) fn on_expected_packet(&mut self) {
        self.state = State::Open;
    }

    /// The expected packet has found no receive posted.
    pub(super) fn on_no_receive(&mut self) {
        self.state = State::RnrNakDue;
    }

    /// Learns how the peer recovers from a request that is out of order, or comes while others are.
    pub(super) fn on_out_of_order(&mut self, now: Nanos, request: &Headers, config: &Config) {
        let psn = request.psn;
        self.latest_arrival = psn;
        if self.maybe_late == Some(psn) {
            self.maybe_late = None;
            self.gap.on_late_packet(config);
        }
        // From the PSN of an outstanding NAK on, packets are no part of the answer to the last one.
        if matches!(self.state, State::SequenceNakSent(nak) if !psn.is_before(nak.psn)) {
            return;
        }
        let Some(last) = &mut self.last_retransmission else {
            return;
        };
        if !last.covers(psn) {
            return;
        }
        last.followers = last.followers.saturating_add(1);
        last.selective_at = None;
        // The first packet is no follower, so this allows a selective peer one more, for a probe.
        if last.followers > last.nak.selective_packets {
            self.peer = Peer::GoesBack;
        } else if self.peer == Peer::Selective && request.ack_request {
            self.peer = Peer::AwaitsNak;
        }
        self.gap.postpone(now);
    }

    /// The expected packet has come, after others that are `kept` or after a NAK.
    pub(super) fn on_gap_filled(
        &mut self,
        now: Nanos,
        request: &Headers,
        kept: &PsnSet,
        config: &Config,
    ) {
        self.gap.close(config);
        let State::SequenceNakSent(nak) = core::mem::take(&mut self.state) else {
            return;
        };
        self.lossy_until = nak.sent_at.plus(config.loss_memory);
        self.watch_for_second_copy(request);

        // Of a selective retransmission, the last packet asks for an ACK and no other does.
        let span = kept.extent_from(request.psn).saturating_sub(1);
        let may_be_whole_answer = request.ack_request && span > 0;
        let asks_too_early =
            request.ack_request && nak.selective_packets > 1 && !request.operation.ends();
        self.peer = if self.peer == Peer::GoesBack || asks_too_early {
            Peer::GoesBack
        } else if may_be_whole_answer {
            Peer::AwaitsNak
        } else {
            Peer::Selective
        };

        let round_trip = now.saturating_sub(nak.sent_at);
        let wait = round_trip
            .times(config.go_back_round_trips)
            .max(config.min_go_back_wait)
            .min(config.max_go_back_wait);
        self.last_retransmission = Some(Retransmission {
            nak,
            span,
            followers: 0,
            selective_at: may_be_whole_answer.then_some(now.plus(wait)),
        });
    }

    /// Remembers a packet that has come after its NAK, if it could be the original and only late.
    ///
    /// One packet is watched at a time, and for no longer than a window.
    fn watch_for_second_copy(&mut self, request: &Headers) {
        if matches!(self.maybe_late, Some(old) if request.psn.since(old) > MAX_WINDOW) {
            self.maybe_late = None;
        }
        if self.maybe_late.is_none() && !request.ack_request {
            self.maybe_late = Some(request.psn);
        }
    }

    /// A peer that goes back N resends `expected` without another NAK. If it has not done so by the
    /// time that this returns, it resends only what it is asked for.
    fn selective_at(&self, expected: Psn) -> Option<Nanos> {
        match self.last_retransmission {
            Some(last) if last.covers(expected) => last.selective_at,
            _ => None,
        }
    }

    /// Whether the ACK must wait until it is clear how the peer recovers.
    ///
    /// If it covered just the resent packet, a selective peer would conclude that we keep nothing.
    pub(super) fn holds_ack_back(&self, expected: Psn) -> bool {
        let Some(last) = self.last_retransmission else {
            return false;
        };
        last.nak.psn.next() == expected && self.selective_at(expected).is_some()
    }

    /// Which NAK to send for `expected` now, if any. `kept` holds only packets beyond it.
    #[inline]
    pub(super) fn poll(
        &mut self,
        now: Nanos,
        expected: Psn,
        kept: &PsnSet,
        config: &Config,
    ) -> Option<Retryable> {
        if let State::RnrNakDue = self.state {
            self.state = State::RnrNakSent;
            return Some(Retryable::Rnr);
        }
        if kept.is_empty() && self.gap.is_closed() {
            if self.peer == Peer::AwaitsNak {
                self.peer = Peer::Selective;
            }
            return None;
        }
        self.poll_gap(now, expected, config)
    }

    /// Calls for a sequence NAK if the `missing` packet has just come to count as lost.
    #[inline(never)]
    fn poll_gap(&mut self, now: Nanos, missing: Psn, config: &Config) -> Option<Retryable> {
        if self.peer == Peer::AwaitsNak {
            self.peer = Peer::Selective;
            self.gap.mark_lost(now, config);
        } else if self.selective_at(missing).is_some_and(|time| now >= time) {
            self.gap.mark_lost(now, config);
        } else if self.gap.is_closed() {
            // This gap showed when an earlier one was filled. A peer that is going back N may not
            // have reached it yet, unless its latest packet is already past it.
            let is_overtaken = missing.is_before(self.latest_arrival);
            self.gap.open(now, is_overtaken.into());
        }
        if !self.gap.detect_loss(now, config) {
            return None;
        }

        let mut selective_packets = 1;
        let mut was_asked_for = false;
        if let Some(last) = &mut self.last_retransmission {
            // Nothing has followed the last packet that we asked for.
            if last.selective_at.take().is_some() {
                self.peer = Peer::Selective;
            }
            // Through consecutive losses, each selective retransmission is twice the one before.
            let resent = last.followers.saturating_add(1);
            if last.nak.psn.plus(resent) == missing {
                selective_packets = resent.saturating_mul(2);
            }
            was_asked_for = last.nak.psn == missing;
        }
        self.state = State::SequenceNakSent(SequenceNak {
            psn: missing,
            sent_at: now,
            selective_packets,
        });
        // The packet has then come once, and we had no room to keep it. Another NAK could end the
        // same way, again and again, so it is left to the peer's timer.
        if was_asked_for {
            return None;
        }
        Some(Retryable::Sequence)
    }

    /// When [`Naks::poll`] will next have something to decide, if no packet comes before.
    #[inline]
    pub(super) fn deadline(&self, expected: Psn, config: &Config) -> Option<Nanos> {
        let lost_at = self.gap.deadline(config)?;
        match self.selective_at(expected) {
            Some(selective_at) => Some(lost_at.min(selective_at)),
            None => Some(lost_at),
        }
    }

    /// When to give up the kept packets, if the one that a NAK asked for has not come by then.
    #[inline]
    pub(super) fn give_up_at(&self, config: &Config) -> Option<Nanos> {
        match self.state {
            State::SequenceNakSent(nak) => Some(nak.sent_at.plus(config.reorder_expiry)),
            _ => None,
        }
    }
}
