// SPDX-License-Identifier: GPL-2.0

//! The states of loss recovery, which decide what to send again.
//!
//! The specification only goes back N (9.1), and its NAK names only the first missing PSN. We go
//! beyond it and resend that packet alone. If the answer acknowledges later packets too, the peer
//! has kept them. If it acknowledges just that packet, the peer has dropped them, and we go back N.

use crate::invariant::Exact;
use crate::{Config, Nanos, Psn};

/// Why some PSNs are sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    /// A NAK named the first of them (9.7.6.1.2). Unlike C9-137, this uses up no retry.
    SequenceNak,
    /// A later answer overtook their responses (9.7.5.1.2). This uses up no retry either.
    ImpliedNak,
    /// The wait after an RNR NAK is over (C9-128).
    RnrNak,
    /// The peer has been silent for a few round trips. This is beyond the specification.
    Probe,
    /// All that is in flight is thought lost.
    GoBack,
}

/// A retransmission of the PSNs from `start` up to `end`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Retry {
    pub(super) trigger: Trigger,
    pub(super) start: Psn,
    pub(super) end: Psn,
    /// The next new PSN when it began. Recovery ends when all before this is acknowledged.
    pub(super) recovery_end: Psn,
    pub(super) began_at: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    /// Nothing is known to be lost.
    #[default]
    Open,
    /// Something was lost, and this is the latest retransmission.
    Retrying(Retry),
    /// The latest ACK ends with this selective retransmission, though later PSNs had been sent.
    PartialAck(Retry),
    /// `psn` got an RNR NAK, and nothing is sent for the time that the NAK gave (C9-130).
    RnrWait { psn: Psn, until: Nanos },
}

/// What the peer has said about a gap. It is acted on once all that came together is received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Feedback {
    #[default]
    None,
    /// A probe on a lossy path has asked whether all before this PSN has arrived.
    Awaited(Psn),
    /// The ACK for that probe does not cover all of it.
    ShortAck,
    /// A sequence NAK has named this PSN.
    Nak(Psn),
}

/// What the peer does with the requests that follow a missing one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Peer {
    /// It keeps them, so only the missing one has to be sent again.
    #[default]
    Keeps,
    /// The last selective retransmission found nothing kept. Once can be an accident of ordering.
    Suspect,
    /// It drops them (C9-122). That is believed for so many more NAKs, and then tested again.
    Drops { naks_left: u8 },
}

/// What to send again, from the oldest unacknowledged PSN on.
pub(super) enum Action {
    /// One packet, which may not have been lost.
    ResendOne,
    /// So many packets, in answer to a NAK.
    Selective { packets: u32 },
    /// Everything, in answer to a NAK.
    GoBack,
    /// Everything, because a selective retransmission has shown that the peer kept nothing.
    GoBackAfterRetry {
        /// How many packets the congestion window is to count as lost.
        lost: u32,
    },
}

#[derive(Debug, Default)]
pub(super) struct Recovery {
    state: State,
    feedback: Feedback,
    peer: Peer,
    /// How many RNR NAKs have come since anything was acknowledged.
    pub(super) rnr_retries: u8,
    /// What is in flight took a path that has gone.
    pub(super) path_changed: bool,
}

impl Recovery {
    /// The latest retransmission, while recovery lasts.
    #[inline]
    pub(super) fn last_retry(&self) -> Option<Retry> {
        match self.state {
            State::Retrying(retry) | State::PartialAck(retry) => Some(retry),
            State::Open | State::RnrWait { .. } => None,
        }
    }

    /// The latest retransmission has turned out to cover all PSNs before `end`.
    pub(super) fn extend_retry(&mut self, end: Psn) {
        if let State::Retrying(retry) | State::PartialAck(retry) = &mut self.state {
            retry.end = retry.end.latest(end);
        }
    }

    /// When sending may resume, if an RNR NAK has stopped it.
    #[inline]
    pub(super) fn rnr_wait_end(&self) -> Option<Nanos> {
        match self.state {
            State::RnrWait { until, .. } => Some(until),
            _ => None,
        }
    }

    /// Whether no loss is being repaired, and the peer is not known to drop what follows one.
    pub(super) fn is_untroubled(&self) -> bool {
        matches!(self.state, State::Open) && !matches!(self.peer, Peer::Drops { .. })
    }

    pub(super) fn on_retry(&mut self, retry: Retry) {
        self.state = State::Retrying(retry);
    }

    /// A probe is leaving, and `next` is the next new PSN.
    ///
    /// Only if the path `is_lossy` will an ACK that stops short of `next` be taken for a loss.
    pub(super) fn on_probe(&mut self, next: Psn, is_lossy: bool) {
        self.feedback = match self.feedback {
            Feedback::Nak(_) => self.feedback,
            _ if is_lossy => Feedback::Awaited(next),
            _ => Feedback::None,
        };
    }

    /// An RNR NAK for `psn` has asked for a pause that lasts `until` then.
    pub(super) fn on_rnr_nak(&mut self, psn: Psn, until: Nanos) {
        self.state = State::RnrWait { psn, until };
        self.feedback = Feedback::None;
        self.rnr_retries = self.rnr_retries.saturating_add(1);
    }

    pub(super) fn on_sequence_nak(&mut self, missing: Psn) {
        // The C driver follows an RNR NAK with a sequence NAK for that packet, which was not lost.
        let got_rnr_nak = matches!(self.state, State::RnrWait { psn, .. } if psn == missing);
        if !got_rnr_nak {
            self.feedback = Feedback::Nak(missing);
        }
    }

    /// An ACK has come for everything before `end`.
    #[inline]
    pub(super) fn on_ack(&mut self, end: Psn) {
        if let Some(retry) = self.last_retry() {
            self.state = match retry.trigger {
                Trigger::ImpliedNak | Trigger::GoBack => State::Retrying(retry),
                _ if retry.end == end => State::PartialAck(retry),
                _ => State::Retrying(retry),
            };
        }
        self.note_probe_answer();
    }

    /// An ACK has come for nothing new. The specification ignores it (C9-138).
    #[inline]
    pub(super) fn on_duplicate_ack(&mut self) {
        self.note_probe_answer();
    }

    /// An ACK has come. If a probe still awaits its answer, the ACK did not cover all it asked for.
    #[inline]
    fn note_probe_answer(&mut self) {
        if let Feedback::Awaited(_) = self.feedback {
            self.feedback = Feedback::ShortAck;
        }
    }

    /// Everything before `unacked` has been acknowledged, which may end recovery.
    #[inline]
    pub(super) fn on_progress(&mut self, unacked: Psn) {
        self.rnr_retries = 0;
        self.path_changed = false;
        if matches!(self.state, State::Open) && self.feedback == Feedback::None {
            return;
        }
        match &self.state {
            State::Retrying(retry) | State::PartialAck(retry) => {
                // The peer has acknowledged more than was sent again, so it had kept that.
                if retry.trigger == Trigger::SequenceNak && retry.end.is_before(unacked) {
                    self.peer = Peer::Keeps;
                }
                if !unacked.is_before(retry.recovery_end) {
                    self.state = State::Open;
                }
            }
            State::RnrWait { psn, .. } if psn.is_before(unacked) => self.state = State::Open,
            State::RnrWait { .. } | State::Open => {}
        }
        let is_still_news = match self.feedback {
            Feedback::Awaited(end) => unacked.is_before(end),
            Feedback::Nak(missing) => !missing.is_before(unacked),
            Feedback::None | Feedback::ShortAck => false,
        };
        if !is_still_news {
            self.feedback = Feedback::None;
        }
    }

    /// What the latest ACK or NAK calls for. Call it only while no response is missing.
    #[inline]
    pub(super) fn poll(
        &mut self,
        now: Nanos,
        unacked: Psn,
        round_trip: Nanos,
        config: &Config,
    ) -> Option<Action> {
        let feedback = match self.feedback {
            Feedback::Awaited(_) => Feedback::None,
            _ => core::mem::take(&mut self.feedback),
        };
        if let State::PartialAck(retry) = self.state {
            if retry.end == unacked {
                return Some(self.answer_partial_ack(retry, config));
            }
        }
        match feedback {
            Feedback::Nak(_) => self.answer_nak(now, unacked, round_trip),
            // No NAK is repeated (C9-114), so a short ACK is the only sign that one was lost. It
            // may also be a late ACK from before the probe, so it costs only one packet.
            Feedback::ShortAck => Some(Action::ResendOne),
            Feedback::None | Feedback::Awaited(_) => None,
        }
    }

    /// What to send again after a sequence NAK for `missing`, if anything.
    fn answer_nak(&mut self, now: Nanos, missing: Psn, round_trip: Nanos) -> Option<Action> {
        let last = self.last_retry();
        if let Some(last) = last {
            // The peer sent this NAK before our retransmission could reach it.
            if last.start == missing && now <= last.began_at.plus(round_trip) {
                return None;
            }
        }
        if let Peer::Drops { naks_left } = &mut self.peer {
            if *naks_left > 1 {
                *naks_left = naks_left.minus(1);
            } else {
                self.peer = Peer::Suspect;
            }
            return Some(Action::GoBack);
        }
        let packets = match last {
            // A full queue drops many packets in a row. So while the next one is missing too, each
            // retransmission is twice as long as the last.
            Some(last) if last.trigger == Trigger::SequenceNak && last.end == missing => {
                last.end.since(last.start).times(2)
            }
            _ => 1,
        };
        Some(Action::Selective { packets })
    }

    /// The peer has acknowledged `retry` and nothing after it, so the rest must be sent again too.
    fn answer_partial_ack(&mut self, retry: Retry, config: &Config) -> Action {
        let lost = match retry.trigger {
            // The peer dropped the rest itself, which is no sign of congestion.
            Trigger::SequenceNak if retry.end == retry.start.next() => {
                self.peer = match self.peer {
                    Peer::Keeps => Peer::Suspect,
                    Peer::Suspect | Peer::Drops { .. } => Peer::Drops {
                        naks_left: config.go_back_memory,
                    },
                };
                0
            }
            Trigger::RnrNak => 0,
            _ => retry.recovery_end.since(retry.end),
        };
        Action::GoBackAfterRetry { lost }
    }
}
