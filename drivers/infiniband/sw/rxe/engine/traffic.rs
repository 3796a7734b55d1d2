// SPDX-License-Identifier: GPL-2.0

//! How much a step does, and what it tells the scheduler of the messages that it saw.

use roce::wire::Headers;

/// The packets after which a step stops receiving, and the most that it sends in each role.
pub(crate) const STEP_PACKETS: u32 = 128;

/// Up to this length, a message that is sent by itself costs its receiver a wake-up for little work.
const SHORT_BYTES: u32 = 8 << 10;

/// The messages of one step.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    /// Posted requests that are unsignaled and short.
    pub(crate) short_unsignaled: u32,
    pub(crate) other_posts: u32,
    /// Received messages of several packets that ask for no ACK.
    pub(crate) unacknowledged: u32,
    pub(crate) other_arrivals: u32,
}

impl Traffic {
    #[inline]
    pub(crate) fn posted(&mut self, len: u32, is_signaled: bool) {
        if len <= SHORT_BYTES && !is_signaled {
            self.short_unsignaled = self.short_unsignaled.saturating_add(1);
        } else {
            self.other_posts = self.other_posts.saturating_add(1);
        }
    }

    #[inline]
    pub(crate) fn received(&mut self, headers: &Headers) {
        let operation = headers.operation;
        if operation.is_response() {
            return;
        }
        let ends_long_message = operation.ends() && !operation.starts();
        if ends_long_message && !headers.ack_request {
            self.unacknowledged = self.unacknowledged.saturating_add(1);
        } else {
            self.other_arrivals = self.other_arrivals.saturating_add(1);
        }
    }
}
