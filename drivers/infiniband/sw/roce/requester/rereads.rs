// SPDX-License-Identifier: GPL-2.0

//! How much of a READ request to ask for again when some of its responses are lost.
//!
//! A duplicate READ may ask for any part of the original (9.7.5.1.4). We call it a partial reread
//! if it stops short of the original's end, and a whole reread if not. Some adapters ignore partial
//! ones. Only their silence tells them apart, so a partial reread is tried first.

use crate::{Config, Psn, MAX_WINDOW};

/// What is known of how the peer treats partial rereads.
#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Untried,
    /// The first one, which starts at this PSN, awaits its response.
    Trying(Psn),
    /// The peer has answered one.
    Works,
    /// The peer has answered one, and another, which starts at this PSN, awaits its response.
    Using(Psn),
    /// The peer ignores them. That is believed for so many more rereads, and then tested again.
    Ignored(u8),
}

#[derive(Debug, Default)]
pub(super) struct Rereads {
    state: State,
    /// The PSN after the last whole reread, which may bring responses that we already have.
    whole_reread_end: Option<Psn>,
}

impl Rereads {
    /// How many responses to ask for, if the first `missing` of the `rest` of a request are lost.
    pub(super) fn length(&self, missing: u32, rest: u32) -> u32 {
        match self.state {
            State::Ignored(_) => rest,
            _ => missing.min(rest),
        }
    }

    /// A partial reread that starts at `psn` has been sent.
    pub(super) fn on_partial_reread(&mut self, psn: Psn) {
        self.state = match self.state {
            State::Works | State::Using(_) => State::Using(psn),
            _ => State::Trying(psn),
        };
    }

    /// A whole reread that stops before `end` has been sent.
    pub(super) fn on_whole_reread(&mut self, end: Psn) {
        self.whole_reread_end = Some(end);
        // It will fill the gap in any case, so nothing can be learnt of a pending partial reread.
        self.state = match self.state {
            State::Untried | State::Trying(_) => State::Untried,
            State::Works | State::Using(_) => State::Works,
            State::Ignored(left) => left.checked_sub(1).map_or(State::Untried, State::Ignored),
        };
    }

    /// Whether a whole reread explains a second response with `psn`, rather than reordering.
    pub(super) fn explains_duplicate(&self, psn: Psn) -> bool {
        let Some(end) = self.whole_reread_end else {
            return false;
        };
        (1..=MAX_WINDOW).contains(&end.since(psn))
    }

    /// Everything before `unacked` has been answered.
    #[inline]
    pub(super) fn on_progress(&mut self, unacked: Psn) {
        if matches!(self.state, State::Trying(psn) | State::Using(psn) if psn.is_before(unacked)) {
            self.state = State::Works;
        }
    }

    /// The peer is silent, even after `earlier` probes. It may be ignoring a partial reread.
    pub(super) fn on_probe(&mut self, earlier: u8, config: &Config) {
        let seems_ignored = match self.state {
            State::Trying(_) => true,
            State::Using(_) => earlier >= config.partial_reread_probes,
            State::Untried | State::Works | State::Ignored(_) => false,
        };
        if seems_ignored {
            self.state = State::Ignored(config.whole_reread_memory);
        }
    }
}
