// SPDX-License-Identifier: GPL-2.0

//! Waking a QP's worker, and what it does.
//!
//! A worker goes wherever the kernel finds room. But where programs poll on every CPU, it would wait
//! for their time slices while they wait for it. So once workers have started late, they interrupt
//! the QP's own process instead, if that is running on another CPU. This makes READs and SENDs 30%
//! faster.

use super::policy::Caller;
use super::timer::NEVER;
use super::{QpTask, Scheduler};
use crate::clock;
use crate::counters::Count;
use kernel::sync::Arc;
use kernel::workqueue::WorkItem;
use rdma::sync::AccessOnce;
use roce::Nanos;

/// The ids of a QP's two work items.
pub(super) const WORK: u64 = 0;
pub(super) const FAULT_WORK: u64 = 1;

/// A worker that waits this long has found no idle CPU.
const LATE: Nanos = 1_000_000;
/// For this long afterwards, the CPUs are taken to be busy.
const BUSY: Nanos = 100_000_000;

impl Scheduler {
    /// Whether a worker is expected to find no idle CPU.
    #[inline]
    pub(super) fn are_cpus_busy(&self, now: Nanos) -> bool {
        now < self.busy_until.read_once()
    }
}

impl QpTask {
    /// Has a worker run the QP. This may be called in any context.
    pub(super) fn wake_worker(self: &Arc<Self>) {
        let queues = &self.device().workqueues;
        let queue = match self.inbox.context {
            Some(_) => &queues.user,
            None => &queues.kernel,
        };
        if queue.enqueue::<_, WORK>(self.clone()).is_ok() {
            self.count_wake_up();
        }
    }

    /// Has a worker do the work that a caller leaves at `now`.
    pub(super) fn hand_over(self: &Arc<Self>, now: Nanos) {
        let Some(context) = &self.inbox.context else {
            self.wake_worker();
            return;
        };
        if !self.scheduler.are_cpus_busy(now) {
            if self.handed_over.read_once() == NEVER {
                self.handed_over.write_once(now);
            }
            self.wake_worker();
            return;
        }
        let queue = &self.device().workqueues.urgent;
        match queue.interrupt::<_, WORK>(&context.opener, self.clone()) {
            Some(Ok(())) => self.count_wake_up(),
            // The work was queued already.
            Some(Err(_)) => {}
            // The process is not running on another CPU.
            None => self.wake_worker(),
        }
    }

    /// Has a worker that may sleep run the QP.
    pub(super) fn wake_fault_worker(self: &Arc<Self>) {
        let queues = &self.device().workqueues;
        let queue = match self.inbox.context {
            Some(_) => &queues.fault,
            None => &queues.kernel,
        };
        if queue.enqueue::<_, FAULT_WORK>(self.clone()).is_ok() {
            self.count_wake_up();
        }
    }

    fn count_wake_up(&self) {
        self.device().counters.add(Count::Deferred, 1);
    }

    /// Takes the CPUs to be busy for a while, if this worker has had to wait long for one.
    fn note_late_start(&self) {
        let handed_over = self.handed_over.read_once();
        if handed_over == NEVER {
            return;
        }
        self.handed_over.write_once(NEVER);
        let now = clock::now();
        if now.saturating_sub(handed_over) >= LATE {
            let busy_until = now.saturating_add(BUSY);
            self.scheduler.busy_until.write_once(busy_until);
        }
    }
}

impl WorkItem<WORK> for QpTask {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.note_late_start();
        this.run_in_task(Caller::Worker);
    }
}

impl WorkItem<FAULT_WORK> for QpTask {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let Some(context) = &this.inbox.context else {
            this.run_and_page_in();
            return;
        };
        // Only so many workers may sleep for one process, so that some are left for the others.
        if context.faults.take(1) {
            this.run_and_page_in();
            context.faults.give_back(1);
        } else {
            this.run_in_task(Caller::FaultWorker);
        }
    }
}
