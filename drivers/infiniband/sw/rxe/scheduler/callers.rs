// SPDX-License-Identifier: GPL-2.0

//! The ways in which a QP comes to run: one function for each kind of caller.

use super::policy::Caller;
use super::runner::Runner;
use super::{Owned, QpTask};
use crate::clock;
use crate::engine::Step;
use crate::link::Batch;
use crate::memory::Pager;
use kernel::sync::Arc;
use rdma::memory::PinError;
use rdma::sync::{preempt_disable, AccessOnce};
use roce::Nanos;

/// The longest that a doorbell waits for a softirq that expects a reply.
const REPLY_SPIN: Nanos = 100_000;

impl QpTask {
    /// Gives the QP packets, in the softirq in which they have arrived.
    #[inline]
    pub(super) fn run_in_softirq(self: &Arc<Self>, batch: Batch<'static>) {
        let mut runner = Runner::new(self, Caller::Softirq);
        if let Some(guard) = self.owned.signal_or_lock(0) {
            runner.run(self, guard, Some(batch));
            self.expects_reply.write_once(false);
        } else {
            self.enqueue(batch);
            runner.run_or_signal(self);
        }
        runner.run_ready();
    }

    /// Runs the QP in a system call of its process, which has posted requests.
    #[inline]
    pub(crate) fn doorbell(self: &Arc<Self>) {
        if self.expects_reply.read_once() {
            let deadline = clock::now().saturating_add(REPLY_SPIN);
            while self.expects_reply.read_once() && clock::now() < deadline {
                kernel::processor::cpu_relax();
            }
        }
        self.run_in_task(Caller::Doorbell);
    }

    /// Runs the QP in a task, which has preemption off for as long as it owns a QP.
    pub(super) fn run_in_task(self: &Arc<Self>, caller: Caller) {
        let mut steps = 0;
        loop {
            let preemption = preempt_disable();
            let mut runner = Runner::new(self, caller);
            runner.preemption = Some(&preemption);
            runner.budget.steps = steps;
            runner.run_or_signal(self);
            runner.run_ready();
            if !runner.has_yielded {
                return;
            }
            steps = runner.budget.steps;
            drop(runner);
            drop(preemption);
            rdma::work::cond_resched();
        }
    }

    /// Runs the QP in a fault worker. When a page is missing, the worker lets go of the QP,
    /// fetches the page, and runs the QP again.
    pub(super) fn run_and_page_in(self: &Arc<Self>) {
        let mut runner = Runner::new(self, Caller::FaultWorker);
        runner.may_run_others = false;
        let mut pager = Pager::default();
        // These stay pinned until the next step has used them, so that they cannot be reclaimed.
        let mut _fetched_pages = None;
        loop {
            runner.pager = Some(pager);
            runner.run_or_signal(self);
            runner.run_ready();
            pager = runner.pager.take().unwrap_or_default();
            if !self.is_paging_in.read_once() {
                return;
            }
            let result = pager.page_in();
            self.is_paging_in.write_once(false);
            if let Err(PinError::Again) = result {
                // The QP's timer tries again.
                return;
            }
            _fetched_pages = result.ok();
        }
    }

    /// Waits to own the QP, and calls `verb` with it.
    pub(super) fn run_verb<R>(
        self: &Arc<Self>,
        verb: impl FnOnce(&mut Option<Owned>, Step<'_>) -> R,
    ) -> R {
        let (_preemption, mut guard) = self.owned.lock();
        let mut runner = Runner::new(self, Caller::Doorbell);
        // Other QPs' completion handlers must not be called inside a kernel consumer's verb.
        runner.may_run_others = false;
        let result = verb(&mut guard, runner.step(self, clock::now()));
        // The previous owner may have left signals for us, and a worker has to handle those.
        if guard.try_unlock().is_err() {
            self.wake_worker();
        }
        result
    }
}
