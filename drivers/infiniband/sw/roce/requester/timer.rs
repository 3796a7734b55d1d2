// SPDX-License-Identifier: GPL-2.0

//! The transport timer (9.7.6.1.3), and beyond the specification the round-trip time and probes.

use crate::invariant::{self, Exact};
use crate::{Nanos, Psn, CONFIG};

/// What a silence calls for, and how many of the same it has called for already.
pub(super) enum Expiry {
    Probe(u8),
    Timeout(u8),
}

/// The wait for one kind of [`Expiry`].
#[derive(Clone, Copy, Debug)]
struct Wait {
    since: Nanos,
    expiries: u8,
}

impl Wait {
    /// Begins the next wait, and returns how many had expired before this one.
    fn expire(&mut self, now: Nanos) -> u8 {
        let earlier = self.expiries;
        (self.since, self.expiries) = (now, earlier.saturating_add(1));
        earlier
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    /// Nothing is in flight.
    #[default]
    Stopped,
    /// Nothing has been acknowledged `since`.
    Running {
        since: Nanos,
        timeout: Wait,
        probe: Wait,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Timer {
    state: State,
    rtt: Nanos,
    /// The packet being timed, and when it left.
    timed: Option<(Psn, Nanos)>,
    lossy_until: Nanos,
    pub(super) ever_acked: bool,
}

impl Timer {
    /// The smoothed round-trip time; zero until measured.
    #[inline]
    pub(crate) fn rtt(&self) -> Nanos {
        self.rtt
    }

    /// For how long the timer, which is running, has seen no progress.
    pub(super) fn silence(&self, now: Nanos) -> Nanos {
        let State::Running { since, .. } = self.state else {
            invariant::broken();
            return 0;
        };
        now.saturating_sub(since)
    }

    /// A silence that is longer than a peer which is there would keep.
    pub(super) fn long_silence(&self) -> Nanos {
        let round_trips = self.rtt.times(CONFIG.neighbour_round_trips);
        round_trips.max(CONFIG.neighbour_silence)
    }

    pub(super) fn doubts_neighbour(&self, now: Nanos) -> bool {
        self.silence(now) >= self.long_silence()
    }

    /// Leaves `time` out of the wait for a timeout, since the peer is not to blame for it.
    pub(crate) fn discount(&mut self, time: Nanos) {
        if let State::Running { timeout, .. } = &mut self.state {
            timeout.since = timeout.since.plus(time);
        }
    }

    #[inline]
    pub(crate) fn is_lossy(&self, now: Nanos) -> bool {
        now < self.lossy_until
    }

    pub(super) fn saw_loss(&mut self, now: Nanos) {
        self.lossy_until = now.plus(CONFIG.loss_memory);
    }

    /// New packets have left, and the one with PSN `ack_request` will be answered.
    #[inline]
    pub(super) fn sent(&mut self, now: Nanos, ack_request: Option<Psn>) {
        match self.state {
            // The specification waits for a packet that asks for an ACK. We ask with a probe.
            State::Stopped => self.restart(now),
            State::Running { .. } => self.postpone_probe(now),
        }
        self.timed = self.timed.or(ack_request.map(|psn| (psn, now)));
    }

    /// Times a retransmission, or nothing, in place of a packet whose answer a loss has put off.
    pub(super) fn time_instead(&mut self, now: Nanos, resent: Option<Psn>) {
        self.timed = resent.map(|psn| (psn, now));
    }

    #[inline]
    pub(super) fn postpone_probe(&mut self, now: Nanos) {
        if let State::Running { probe, .. } = &mut self.state {
            probe.since = now;
        }
    }

    /// Starts the timer afresh, which also restores the retries (C9-142).
    #[inline]
    pub(super) fn restart(&mut self, since: Nanos) {
        let [timeout, probe] = [Wait { since, expiries: 0 }; 2];
        self.state = State::Running {
            since,
            timeout,
            probe,
        };
    }

    /// Everything before `unacked` has been acknowledged. `next` is the next new PSN.
    #[inline]
    pub(super) fn acked(&mut self, now: Nanos, unacked: Psn, next: Psn) {
        if let Some((_, sent)) = self.timed.take_if(|(psn, _)| psn.is_before(unacked)) {
            self.update_rtt(now.saturating_sub(sent).max(1));
        }
        self.ever_acked = true;
        match unacked == next {
            true => self.state = State::Stopped,
            false => self.restart(now),
        }
    }

    fn update_rtt(&mut self, sample: Nanos) {
        let limit = (self.rtt.times(CONFIG.rtt_outlier)).plus(CONFIG.min_lossy_probe_wait);
        let history = self.rtt.times(CONFIG.rtt_weight.minus(1));
        self.rtt = match self.rtt {
            0 => sample,
            old if sample < old / CONFIG.rtt_outlier => old.plus(sample) / 2,
            _ => history.plus(sample.min(limit)) / CONFIG.rtt_weight,
        };
    }

    /// When the next timeout and the next probe are due, given the QP's timeout code (C9-140).
    #[inline]
    fn expiries(&self, code: u8) -> Option<(Nanos, Nanos)> {
        let State::Running { timeout, probe, .. } = self.state else {
            return None;
        };
        let timeout_at = match code & 31 {
            0 => Nanos::MAX,
            code => timeout.since.plus((4096 << code).max(CONFIG.min_timeout)),
        };
        let floor = match self.is_lossy(probe.since) {
            true => CONFIG.min_lossy_probe_wait,
            false => CONFIG.min_probe_wait,
        };
        let first = self.rtt.times(CONFIG.probe_round_trips).max(floor);
        let doubled = first.saturating_mul(1 << probe.expiries.min(16));
        let wait = doubled.min(CONFIG.max_probe_wait).max(first);
        Some((timeout_at, probe.since.plus(wait)))
    }

    /// When [`Timer::poll`] next has something to say, unless the timer is stopped.
    #[inline]
    pub(super) fn deadline(&self, code: u8) -> Option<Nanos> {
        (self.expiries(code)).map(|(timeout_at, probe_at)| timeout_at.min(probe_at))
    }

    #[inline]
    pub(super) fn poll(&mut self, now: Nanos, code: u8) -> Option<Expiry> {
        let (timeout_at, probe_at) = self.expiries(code)?;
        match &mut self.state {
            State::Running { timeout, probe, .. } if now >= timeout_at => {
                probe.since = now;
                Some(Expiry::Timeout(timeout.expire(now)))
            }
            State::Running { probe, .. } if now >= probe_at => {
                Some(Expiry::Probe(probe.expire(now)))
            }
            _ => None,
        }
    }
}
