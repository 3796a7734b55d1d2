// SPDX-License-Identifier: GPL-2.0

//! Keeps track of the questions that are put to a next hop, by ARP or neighbour solicitation.
//!
//! When a next hop changes its MAC address silently, the stack goes on probing the old address for
//! seconds, which is longer than a QP's retries last. So the driver asks for itself. The answers go
//! to the stack's neighbour table, where the driver looks for them. Times are in milliseconds, by
//! [`rdma::net::coarse_millis`].

use rdma::net::{Mac, Neighbour};

/// A next hop has this long to answer. It is also the least time between two questions.
pub(super) const ANSWER_MS: u64 = 100;

/// Who is asked for a next hop's MAC address.
#[derive(Clone, Copy)]
pub(super) enum Question {
    /// The next hop alone, at the address that it is known by.
    Direct(Mac),
    /// Everybody on the link, by broadcast or multicast.
    WholeLink,
}

/// The questions that one peer has put to its next hop.
#[derive(Default)]
pub(super) struct Questions {
    /// When the first question since the last answer was asked, or 0 if none was ever asked.
    asked_at: u64,
    /// The last question was [direct](Question::Direct), and nobody has looked for its answer yet.
    awaits_direct_answer: bool,
}

impl Questions {
    /// Forgets when the next hop was asked, because the route now leads to another one.
    pub(super) fn on_new_next_hop(&mut self) {
        self.asked_at = 0;
    }

    /// Chooses and records the question for a routine check of `neighbour`, if one is needed.
    ///
    /// A check has two rounds. The first asks the next hop directly. The second looks for the
    /// answer, and asks the whole link if there is none.
    pub(super) fn next_check(&mut self, neighbour: Neighbour, now: u64) -> Option<Question> {
        let Some(mac) = self.answer_of(neighbour) else {
            self.on_asking_link(Some(neighbour), now);
            return Some(Question::WholeLink);
        };
        if self.awaits_direct_answer {
            self.awaits_direct_answer = false;
            return None;
        }
        self.asked_at = now;
        self.awaits_direct_answer = true;
        Some(Question::Direct(mac))
    }

    /// Records that the whole link is asked for the next hop, whose table entry is `neighbour`.
    pub(super) fn on_asking_link(&mut self, neighbour: Option<Neighbour>, now: u64) {
        let has_answered = neighbour.is_some_and(|entry| self.answer_of(entry).is_some());
        // Repeating an unanswered question does not give the next hop more time.
        if has_answered || self.asked_at == 0 {
            self.asked_at = now;
        }
        self.awaits_direct_answer = false;
    }

    /// Whether `neighbour` has no known MAC address, or has let the time for its answer pass.
    pub(super) fn is_silent(&self, neighbour: Neighbour, now: u64) -> bool {
        if neighbour.mac.is_none() {
            return true;
        }
        let is_overdue = now.saturating_sub(self.asked_at) >= ANSWER_MS;
        is_overdue && !neighbour.is_static && self.answer_of(neighbour).is_none()
    }

    /// The MAC address of `neighbour`, if it has been heard from since it was asked.
    fn answer_of(&self, neighbour: Neighbour) -> Option<Mac> {
        if neighbour.confirmed < self.asked_at {
            return None;
        }
        neighbour.mac
    }
}
