// SPDX-License-Identifier: GPL-2.0

//! Keeping a connection alive while its memory is paged in.
//!
//! A fault may outlast all the retries of either side. So the QP's own transport timer stands still
//! meanwhile, and the peer gets RNR NAKs, as it would from an adapter.

use crate::invariant::Exact;
use crate::wire::RnrTimer;
use crate::{Nanos, Psn, CONFIG};

/// The longest wait, since a peer may have only a few RNR retries.
pub(crate) const RNR_TIMER: RnrTimer = RnrTimer::new(0);

/// How far the two halves of a QP have got with what they receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) unanswered_request: Psn,
    pub(crate) missing_response: Psn,
}

#[derive(Debug, Default)]
pub(crate) struct PageWait {
    /// When memory last blocked, unless the QP has since advanced without that.
    blocked_at: Option<Nanos>,
    /// Where arrivals are held up, and when the peer is next told so.
    next_nak: Option<(Position, Nanos)>,
}

impl PageWait {
    /// Memory has blocked. Returns the time since it last did, in the same wait.
    pub(crate) fn blocked(&mut self, now: Nanos) -> Nanos {
        let earlier = self.blocked_at.replace(now).unwrap_or(now);
        now.saturating_sub(earlier)
    }

    /// The QP has advanced, which ends the wait unless memory has just blocked again.
    #[inline]
    pub(crate) fn advanced(&mut self, now: Nanos) {
        if self.blocked_at != Some(now) {
            self.blocked_at = None;
        }
    }

    /// Arrivals are held up at `position`. Says whether to send an RNR NAK now.
    pub(crate) fn is_nak_due(&mut self, now: Nanos, position: Position) -> bool {
        match self.next_nak {
            Some((same, due_at)) if same == position && now < due_at => false,
            Some((same, _)) if same == position => {
                // A peer that is waiting ignores it, so sending twice as often covers a loss.
                self.next_nak = Some((position, now.plus(RNR_TIMER.delay() / 2)));
                true
            }
            _ => {
                self.next_nak = Some((position, now.plus(CONFIG.silent_page_wait)));
                false
            }
        }
    }
}
