// SPDX-License-Identifier: GPL-2.0

//! Detects a stream: messages in quick succession that nobody waits for one by one.
//!
//! A stream is left to a worker, which handles many of its messages in one step. Seeing a stream in
//! the posts makes 64-byte WRITEs seven times as fast. Seeing one in the arrivals gives NVMe-oF a
//! fifth more 4 KiB reads.
//!
//! While a worker has a stream of posts, the send queue waives its poster's doorbells.

use crate::engine::Traffic;
use roce::Nanos;

/// This many messages make a stream.
const STREAM_MESSAGES: u32 = 8;
/// No more than this are counted, so that the end of a stream is soon seen.
const MAX_MESSAGES: u32 = 3 * STREAM_MESSAGES;
/// A pause of this length ends a stream.
const PAUSE: Nanos = 8_000_000;

/// The recent messages of a QP that speak for a stream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stream {
    /// The short unsignaled requests that were posted with no arrival between them.
    posted: u32,
    /// How far the messages that ask for no ACK outnumber the steps that posted.
    received: u32,
    /// When the last message was posted or received.
    last_message: Nanos,
}

impl Stream {
    /// Takes account of the messages of one step.
    #[inline]
    pub(crate) fn record(&mut self, traffic: &Traffic, now: Nanos) {
        let has_posted = traffic.short_unsignaled > 0 || traffic.other_posts > 0;
        let has_received = traffic.unacknowledged > 0 || traffic.other_arrivals > 0;
        if !has_posted && !has_received {
            return;
        }
        if self.has_paused(now) {
            *self = Self::default();
        }
        self.last_message = now;

        // The poster may be waiting for any request that is long or signaled.
        let penalty = traffic.other_posts.saturating_mul(STREAM_MESSAGES);
        let posted = self.posted.saturating_add(traffic.short_unsignaled);
        self.posted = posted.saturating_sub(penalty).min(MAX_MESSAGES);
        if has_received {
            self.posted = 0;
        }

        // A ping-pong posts once for each message that it receives, so its count stays at 0.
        let received = self.received.saturating_add(traffic.unacknowledged);
        self.received = received.saturating_sub(has_posted.into()).min(MAX_MESSAGES);
    }

    #[inline]
    pub(crate) fn is_flowing(&self, now: Nanos) -> bool {
        self.posted.max(self.received) >= STREAM_MESSAGES && !self.has_paused(now)
    }

    #[inline]
    fn has_paused(&self, now: Nanos) -> bool {
        now.saturating_sub(self.last_message) > PAUSE
    }
}
