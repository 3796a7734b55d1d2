// SPDX-License-Identifier: GPL-2.0

//! The transport timer (9.7.6.1.3), and two additions to it: the round-trip time, and probes.
//!
//! A probe is a packet that is sent after a short silence, only to draw an answer from the peer.
//! Unlike a timeout, it uses up no retry.

use crate::invariant::{self, Exact};
use crate::{Config, Nanos, Psn};

/// The time that a QP's timeout code of 0 would stand for. Each step of the code doubles it.
const TIMEOUT_UNIT: Nanos = 4096;

/// What a silence of the peer calls for.
pub(super) enum Expiry {
    /// A probe, after so many `earlier` ones in the same silence.
    Probe { earlier: u8 },
    /// A retry, after so many `earlier` ones in the same silence.
    Timeout { earlier: u8 },
}

/// The wait for one kind of [`Expiry`].
#[derive(Clone, Copy, Debug)]
struct Wait {
    since: Nanos,
    /// How many such waits have expired in this silence.
    expiries: u8,
}

impl Wait {
    /// Begins the next wait, and returns how many had expired before this one.
    fn expire(&mut self, now: Nanos) -> u8 {
        let earlier = self.expiries;
        self.since = now;
        self.expiries = earlier.saturating_add(1);
        earlier
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    /// Nothing is in flight.
    #[default]
    Stopped,
    /// Something is in flight, and nothing has been acknowledged after the time `since`.
    Running {
        since: Nanos,
        timeout: Wait,
        probe: Wait,
    },
}

/// The packet whose answer will give the next sample of the round-trip time.
#[derive(Clone, Copy, Debug)]
struct TimedPacket {
    psn: Psn,
    sent_at: Nanos,
}

#[derive(Debug, Default)]
pub(crate) struct Timer {
    state: State,
    rtt: Nanos,
    timed: Option<TimedPacket>,
    lossy_until: Nanos,
    /// The peer has acknowledged something since the QP was reset.
    pub(super) ever_acked: bool,
}

impl Timer {
    /// The smoothed round-trip time, which is zero until it has been measured.
    #[inline]
    pub(crate) fn rtt(&self) -> Nanos {
        self.rtt
    }

    /// For how long nothing has been acknowledged. Something must be in flight.
    pub(super) fn silence(&self, now: Nanos) -> Nanos {
        let State::Running { since, .. } = self.state else {
            invariant::broken();
            return 0;
        };
        now.saturating_sub(since)
    }

    /// The longest that a peer which can be reached is expected to take to answer.
    pub(super) fn longest_answer_time(&self, config: &Config) -> Nanos {
        let round_trips = self.rtt.times(config.neighbour_round_trips);
        round_trips.max(config.neighbour_silence)
    }

    /// Whether the peer has been silent for so long that it may be out of reach.
    pub(super) fn is_answer_overdue(&self, now: Nanos, config: &Config) -> bool {
        self.silence(now) >= self.longest_answer_time(config)
    }

    /// Puts the next timeout off by `time`, which the QP has spent waiting for its own memory.
    pub(crate) fn postpone_timeout(&mut self, time: Nanos) {
        if let State::Running { timeout, .. } = &mut self.state {
            timeout.since = timeout.since.plus(time);
        }
    }

    /// Begins the wait for the next probe again.
    #[inline]
    pub(super) fn postpone_probe(&mut self, now: Nanos) {
        if let State::Running { probe, .. } = &mut self.state {
            probe.since = now;
        }
    }

    /// Whether a packet has been lost within the last [`Config::loss_memory`].
    #[inline]
    pub(crate) fn is_lossy(&self, now: Nanos) -> bool {
        now < self.lossy_until
    }

    pub(super) fn on_loss(&mut self, now: Nanos, config: &Config) {
        self.lossy_until = now.plus(config.loss_memory);
    }

    /// New packets have left.
    #[inline]
    pub(super) fn on_send(&mut self, now: Nanos) {
        match self.state {
            // The specification starts the timer only for a packet that asks for an ACK. We start
            // it for any, so that a probe fetches the ACK if no later packet asks for one.
            State::Stopped => self.restart(now),
            State::Running { .. } => self.postpone_probe(now),
        }
    }

    /// Measures the round trip of the packet with `psn`, unless another is being measured.
    #[inline]
    pub(super) fn start_rtt_sample(&mut self, now: Nanos, psn: Psn) {
        if self.timed.is_none() {
            self.timed = Some(TimedPacket { psn, sent_at: now });
        }
    }

    /// Gives up measuring a round trip, because a loss has delayed the answer.
    pub(super) fn cancel_rtt_sample(&mut self) {
        self.timed = None;
    }

    /// Starts the timer afresh, which also restores the retries (C9-142).
    #[inline]
    pub(super) fn restart(&mut self, now: Nanos) {
        let wait = Wait {
            since: now,
            expiries: 0,
        };
        self.state = State::Running {
            since: now,
            timeout: wait,
            probe: wait,
        };
    }

    /// Everything before `unacked` has been acknowledged. `next` is the next new PSN.
    #[inline]
    pub(super) fn on_progress(&mut self, now: Nanos, unacked: Psn, next: Psn, config: &Config) {
        if let Some(timed) = self.timed.take_if(|timed| timed.psn.is_before(unacked)) {
            let sample = now.saturating_sub(timed.sent_at).max(1);
            self.rtt = smooth_rtt(self.rtt, sample, config);
        }
        self.ever_acked = true;
        if unacked == next {
            self.state = State::Stopped;
        } else {
            self.restart(now);
        }
    }

    /// When the wait for a probe ends. It doubles with each probe that gets no answer.
    #[inline]
    fn probe_at(&self, probe: Wait, config: &Config) -> Nanos {
        let shortest = if self.is_lossy(probe.since) {
            config.min_lossy_probe_wait
        } else {
            config.min_probe_wait
        };
        let first_wait = self.rtt.times(config.probe_round_trips).max(shortest);
        let doubled = first_wait.saturating_mul(1 << probe.expiries.min(16));
        let wait = doubled.min(config.max_probe_wait).max(first_wait);
        probe.since.plus(wait)
    }

    /// When the next probe or timeout is due, unless the timer is stopped.
    #[inline]
    pub(super) fn deadline(&self, timeout_code: u8, config: &Config) -> Option<Nanos> {
        let State::Running { timeout, probe, .. } = self.state else {
            return None;
        };
        let timeout_at = timeout_at(timeout, timeout_code, config);
        Some(timeout_at.min(self.probe_at(probe, config)))
    }

    /// Returns the probe or the timeout that is due, if any, and begins the wait for the next.
    #[inline]
    pub(super) fn poll(&mut self, now: Nanos, timeout_code: u8, config: &Config) -> Option<Expiry> {
        if now < self.deadline(timeout_code, config)? {
            return None;
        }
        let State::Running { timeout, probe, .. } = &mut self.state else {
            return None;
        };
        if now >= timeout_at(*timeout, timeout_code, config) {
            // The retry draws an answer just as a probe would.
            probe.since = now;
            let earlier = timeout.expire(now);
            Some(Expiry::Timeout { earlier })
        } else {
            let earlier = probe.expire(now);
            Some(Expiry::Probe { earlier })
        }
    }
}

/// When the wait for a timeout ends, given the QP's five-bit timeout code (C9-140).
#[inline]
fn timeout_at(timeout: Wait, code: u8, config: &Config) -> Nanos {
    let code = code & 31;
    if code == 0 {
        return Nanos::MAX;
    }
    timeout
        .since
        .plus(timeout_nanos(code).max(config.min_timeout))
}

/// The time that a five-bit timeout code other than 0 stands for.
#[inline]
pub fn timeout_nanos(code: u8) -> Nanos {
    TIMEOUT_UNIT << (code & 31)
}

/// The smoothed round-trip time after one more sample.
fn smooth_rtt(rtt: Nanos, sample: Nanos, config: &Config) -> Nanos {
    if rtt == 0 {
        return sample;
    }
    if sample < rtt / config.rtt_outlier {
        // A stall must have inflated the estimate, so bring it down quickly.
        return rtt.plus(sample) / 2;
    }
    let outlier = rtt.times(config.rtt_outlier.get());
    let clipped = sample.min(outlier.plus(config.min_lossy_probe_wait));
    let history = rtt.times(config.rtt_weight.get().minus(1));
    history.plus(clipped) / config.rtt_weight
}
