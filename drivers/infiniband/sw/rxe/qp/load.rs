// SPDX-License-Identifier: GPL-2.0

//! When a QP is better run by a worker than on the spot.
//!
//! Running on the spot is quickest for one message. For a stream it is not: the poster waits for
//! each request to cross the stack by itself, and sender and receiver may end up sharing a CPU.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use rdma::timer;
use roce::{wire::Headers, Nanos};

/// This much evidence makes a stream.
const STREAM: u8 = 8;
/// A pause of this length ends it.
const PAUSE: Nanos = 4_000_000;
/// A run of this many packets is evidence.
const LONG_RUN: u32 = 12;

/// Evidence of one kind of stream, gathered by the QP's owner.
#[derive(Default)]
pub(super) struct Streak {
    score: u8,
    grew: bool,
    last_grew: Nanos,
}

impl Streak {
    #[inline]
    pub(super) fn grow(&mut self) {
        (self.score, self.grew) = (self.score.saturating_add(1).min(const { 3 * STREAM }), true);
    }

    #[inline]
    pub(super) fn ran(&mut self, packets: u32) {
        if packets >= LONG_RUN {
            self.grow();
        }
    }

    /// Somebody may be waiting for this very message.
    #[inline]
    pub(super) fn doubt(&mut self) {
        self.score = self.score.saturating_sub(STREAM);
    }

    #[inline]
    fn publish(&mut self, stream: &Stream, began: Nanos) {
        if core::mem::take(&mut self.grew) {
            if began.saturating_sub(self.last_grew) > PAUSE {
                self.score = 1;
            }
            // A step of a stream can itself be long.
            self.last_grew = if self.score > 1 { timer::now() } else { began };
        }
        let until = if self.score >= STREAM {
            self.last_grew.saturating_add(PAUSE)
        } else {
            0
        };
        stream.until.store(until, Relaxed);
    }
}

/// Whether a QP is streaming, for those who do not own it.
#[derive(Default)]
pub(super) struct Stream {
    until: AtomicU64,
}

impl Stream {
    #[inline]
    pub(super) fn is_flowing(&self) -> bool {
        let until = self.until.load(Relaxed);
        until != 0 && timer::now() < until
    }
}

/// Evidence that long trains stream into a device, though no one QP may see enough of them.
///
/// CPUs may overwrite each other's evidence, which only delays the verdict.
#[derive(Default)]
pub(crate) struct Rush {
    last: AtomicU64,
    score: AtomicU32,
}

impl Rush {
    /// Notes a train, and says whether it is part of a stream.
    #[inline]
    pub(super) fn takes_in(&self, packets: u64) -> bool {
        if packets < LONG_RUN.into() {
            return false;
        }
        let now = timer::now();
        let score = match now.saturating_sub(self.last.load(Relaxed)) > PAUSE {
            true => 0,
            false => self.score.load(Relaxed).saturating_add(1),
        };
        self.last.store(now, Relaxed);
        self.score.store(score, Relaxed);
        score >= STREAM.into()
    }
}

/// One `T` for each kind of stream.
#[derive(Default)]
pub(super) struct Load<T> {
    /// Short unsignaled requests, with nothing coming the other way. A worker sends them, so that
    /// they share trains.
    pub(super) posts: T,
    /// Long runs of packets that leave. The doorbell sends them, in the process's own time.
    pub(super) outgoing: T,
    /// Long runs that arrive, or messages for whose ACK nobody waits. A worker takes them, on
    /// another CPU.
    pub(super) incoming: T,
}

impl Load<Streak> {
    #[inline]
    pub(super) fn request_arrived(&mut self, headers: &Headers) {
        // This is a conversation.
        self.posts.doubt();
        if headers.operation.ends() && !headers.operation.starts() && !headers.ack_request {
            self.incoming.grow();
        }
    }

    /// Tells `streams` what the step that began at `began` has shown.
    #[inline]
    pub(super) fn publish(&mut self, streams: &Load<Stream>, began: Nanos) {
        self.posts.publish(&streams.posts, began);
        self.outgoing.publish(&streams.outgoing, began);
        self.incoming.publish(&streams.incoming, began);
    }
}
