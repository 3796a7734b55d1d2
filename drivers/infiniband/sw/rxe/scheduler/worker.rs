// SPDX-License-Identifier: GPL-2.0

//! Waking a QP's worker, and what it does.
//!
//! A worker goes wherever the kernel finds room. But where programs poll on every CPU, it would wait
//! for their time slices while they wait for it. So once workers have started late, they interrupt
//! the QP's own process instead, if that is running on another CPU.

use super::policy::Caller;
use super::timer::NEVER;
use super::{QpTask, Runner};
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
/// For this long afterwards, none is looked for.
const BUSY: Nanos = 100_000_000;

impl QpTask {
    /// For any context.
    pub(super) fn wake_worker(self: &Arc<Self>) {
        let queues = &self.device().workqueues;
        let queue = (self.inbox.context.as_ref()).map_or(&queues.kernel, |_| &queues.user);
        self.count_wake_up(queue.enqueue::<_, WORK>(self.clone()).is_ok());
    }

    /// Wakes a worker for work that its caller leaves at `now`.
    pub(super) fn hand_over(self: &Arc<Self>, now: Nanos) {
        let Some(context) = &self.inbox.context else {
            return self.wake_worker();
        };
        if now >= self.scheduler.busy_until.read_once() {
            if self.handed_over.read_once() == NEVER {
                self.handed_over.write_once(now);
            }
            return self.wake_worker();
        }
        let queue = &self.device().workqueues.urgent;
        match queue.interrupt::<_, WORK>(&context.opener, self.clone()) {
            Some(queued) => self.count_wake_up(queued.is_ok()),
            None => self.wake_worker(),
        }
    }

    pub(super) fn wake_fault_worker(self: &Arc<Self>) {
        let queues = &self.device().workqueues;
        let queue = (self.inbox.context.as_ref()).map_or(&queues.kernel, |_| &queues.fault);
        self.count_wake_up(queue.enqueue::<_, FAULT_WORK>(self.clone()).is_ok());
    }

    fn count_wake_up(&self, is_new: bool) {
        if is_new {
            self.device().counters.add(Count::Deferred, 1);
        }
    }
}

impl WorkItem<WORK> for QpTask {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let handed_over = this.handed_over.read_once();
        if handed_over != NEVER {
            this.handed_over.write_once(NEVER);
            let now = clock::now();
            if now.saturating_sub(handed_over) >= LATE {
                (this.scheduler.busy_until).write_once(now.saturating_add(BUSY));
            }
        }
        Runner::in_task(&this, Caller::Worker);
    }
}

impl WorkItem<FAULT_WORK> for QpTask {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // One process's stalled faults must leave workers for the others'.
        match &this.inbox.context {
            Some(context) if !context.faults.take(1) => Runner::in_task(&this, Caller::FaultWorker),
            context => {
                Runner::in_sleeping_task(&this);
                (context.iter()).for_each(|context| context.faults.give_back(1));
            }
        }
    }
}
