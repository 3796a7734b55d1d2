// SPDX-License-Identifier: GPL-2.0

//! Keeping a connection alive while its memory is paged in.
//!
//! A page fault may outlast all the retries of either side. So the QP's own transport timer stands
//! still meanwhile, and the peer gets RNR NAKs, as it would from an adapter.

use crate::invariant::Exact;
use crate::wire::RnrTimer;
use crate::{Config, Nanos, Psn};

/// What those RNR NAKs ask for: the longest wait, since a peer may have only a few RNR retries.
pub(crate) const RNR_TIMER: RnrTimer = RnrTimer::new(0);

/// A peer that comes back after an RNR NAK waits only this part of the first silence. That spares
/// its retries, and yet lets a page that has come meanwhile be read.
const LATER_SILENCE_DIVISOR: Nanos = 10;

/// An advance may get by without the missing page. Only a longer pause calls a planned NAK off.
const LONGEST_PAUSE: Nanos = 20_000_000;

/// How far the two halves of a QP have got with what they receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) unanswered_request: Psn,
    pub(crate) missing_response: Psn,
}

/// The RNR NAK that the peer will get if the QP is still stuck at `position` by then.
#[derive(Clone, Copy, Debug)]
struct PlannedNak {
    position: Position,
    due_at: Nanos,
}

#[derive(Debug, Default)]
pub(crate) struct PageWait {
    /// When an access last found its page missing.
    blocked_at: Nanos,
    /// No advance has got by without blocking since then.
    is_waiting: bool,
    /// An access has found its page missing since the end of the last advance.
    has_just_blocked: bool,
    planned_nak: Option<PlannedNak>,
    /// Where the QP was stuck when it sent its latest RNR NAK.
    last_nak: Option<Position>,
}

impl PageWait {
    /// An access has found its page missing. Returns how much longer the wait has lasted by now.
    pub(crate) fn on_blocked(&mut self, now: Nanos) -> Nanos {
        self.has_just_blocked = true;
        let passed = now.saturating_sub(self.blocked_at);
        self.blocked_at = now;
        if self.is_waiting {
            return passed;
        }
        self.is_waiting = true;
        if passed > LONGEST_PAUSE {
            // A later wait at the same position, as for a response that is lost twice, starts anew.
            self.planned_nak = None;
        }
        0
    }

    /// The QP has advanced. That ends the wait, unless an access has just blocked again.
    #[inline]
    pub(crate) fn on_advance(&mut self) {
        if !self.has_just_blocked {
            self.is_waiting = false;
        }
        self.has_just_blocked = false;
    }

    /// Whether to send an RNR NAK now, given that the peer's packets are held up at `position`.
    pub(crate) fn poll_nak(&mut self, now: Nanos, position: Position, config: &Config) -> bool {
        match &mut self.planned_nak {
            Some(nak) if nak.position == position => {
                if now < nak.due_at {
                    return false;
                }
                // Sending two in each of the peer's waits covers the loss of one. A peer that is
                // already waiting ignores the second.
                nak.due_at = now.plus(RNR_TIMER.delay() / 2);
                self.last_nak = Some(position);
                true
            }
            _ => {
                let mut silence = config.silent_page_wait;
                if self.last_nak == Some(position) {
                    silence /= LATER_SILENCE_DIVISOR;
                }
                let due_at = now.plus(silence);
                self.planned_nak = Some(PlannedNak { position, due_at });
                false
            }
        }
    }
}
