// SPDX-License-Identifier: GPL-2.0

//! The check `send-queue-overflow`: more requests are outstanding than an adapter would take.

use super::super::scene::Scene;
use super::retirement::Retirement;
use crate::queues::Occupancy;
use roce::Status;
use rxe_common::event::{Mistake, Request};

/// Requests that overflow the queue unless the program has seen completions that are still in the
/// CQ. It may have: `ibv_start_poll` and `ibv_next_poll` leave them there until `ibv_end_poll`.
/// There is no such doubt where the guest's library counts the polls.
#[derive(Clone, Copy)]
struct Suspects {
    first: Request,
    first_index: u32,
    count: u32,
}

/// How full a send queue is, by an adapter's reckoning.
pub(crate) struct SendQueueUse {
    /// The index of the first request that has not been seen in the ring.
    end: u32,
    retirement: Retirement,
    /// How many successful completions there have been, which is what the library counts.
    successes: u32,
    suspects: Option<Suspects>,
}

impl SendQueueUse {
    /// Starts counting for a send queue of `depth`, unless memory is short. May sleep.
    pub(crate) fn new(depth: u32) -> Option<Self> {
        Some(Self {
            end: 0,
            retirement: Retirement::new(depth)?,
            successes: 0,
            suspects: None,
        })
    }

    /// Counts the requests that `thread` has posted, and returns the index after the last.
    pub(crate) fn count_posts(&mut self, scene: &mut Scene<'_>, thread: Option<i32>) -> u32 {
        let new = scene.queues.sends.posted_from(self.end);
        if new > 0 {
            // The CQ is read after the ring, so it shows all that was polled before these posts.
            self.see_polls(scene);
            self.end = self.end.wrapping_add(new);
            if !scene.qp.has_failed {
                self.check_posts(scene, new, thread);
            }
        }
        self.end
    }

    /// Reports those of the last `new` requests that do not fit, or notes them as suspects.
    fn check_posts(&mut self, scene: &mut Scene<'_>, new: u32, thread: Option<i32>) {
        let sends = &scene.queues.sends;
        let depth = sends.ring.depth;
        let excess = self.retirement.excess(self.end, new, depth);
        let can_poll = excess.in_any_case == 0;
        // A kernel consumer's completions leave the CQ as it sees them.
        let has_doubt = scene.is_user() && sends.ring.polled().is_none();
        let count = if has_doubt && !can_poll {
            excess.in_any_case
        } else {
            excess.unless_polled
        };
        if count == 0 {
            return;
        }
        let first_index = self.end.wrapping_sub(count);
        let first = Request {
            thread,
            ..sends.describe(first_index)
        };
        if !(has_doubt && can_poll) {
            let mistake = Mistake::SendQueueOverflow { depth, can_poll };
            return scene.qp.reporter.report_many(Some(first), mistake, count);
        }
        match &mut self.suspects {
            Some(suspects) => suspects.count = suspects.count.saturating_add(count),
            None => {
                self.suspects = Some(Suspects {
                    first,
                    first_index,
                    count,
                });
            }
        }
    }

    /// Frees the slots of what has been polled, and forgets the suspects if the first of them now fits.
    fn see_polls(&mut self, scene: &Scene<'_>) {
        if let Some(polled) = scene.queues.sends.ring.polled() {
            // The library also counts the completions that were left from before a reset.
            let waiting = (self.successes.wrapping_sub(polled) as i32).max(0);
            self.retirement.polled(self.successes, waiting as u32);
        } else {
            let cq = scene.queues.send_cq.occupancy();
            self.retirement.polled(cq.produced, cq.waiting);
        }
        let depth = scene.queues.sends.ring.depth;
        if let Some(suspects) = self.suspects {
            if self.retirement.fits(suspects.first_index, depth) {
                self.suspects = None;
            }
        }
    }

    /// Request `index` is about to get a completion with `status` in `cq`.
    pub(crate) fn completing(
        &mut self,
        scene: &Scene<'_>,
        index: u32,
        status: Status,
        cq: Occupancy,
    ) {
        if scene.queues.sends.ring.polled().is_none() {
            self.retirement.completed(index, cq.produced);
        } else if status == Status::Success {
            self.retirement.completed(index, self.successes);
            self.successes = self.successes.wrapping_add(1);
        } else {
            // The library cannot count a failure, so it passes for polled with the success before it.
            self.retirement
                .completed(index, self.successes.wrapping_sub(1));
        }
    }

    /// The QP is being reset or destroyed, so what has not been polled by now never was.
    pub(crate) fn report_suspects(&mut self, scene: &mut Scene<'_>) {
        self.see_polls(scene);
        let Some(suspects) = self.suspects.take() else {
            return;
        };
        // The program may have been cut short in the middle of a poll.
        if scene.qp.has_failed || rdma::task::is_killed() {
            return;
        }
        let mistake = Mistake::SendQueueOverflow {
            depth: scene.queues.sends.ring.depth,
            can_poll: true,
        };
        scene
            .qp
            .reporter
            .report_many(Some(suspects.first), mistake, suspects.count);
    }

    pub(crate) fn reset(&mut self) {
        self.end = 0;
        self.successes = 0;
        self.retirement.reset();
    }
}
