// SPDX-License-Identifier: GPL-2.0

//! Carries out the policy's decisions, for one caller.
//!
//! A caller runs the QP that it came for, and then the QPs of the same device to which that one
//! has sent packets.

use super::policy::{self, Arrival, Budget, Caller, Decision, Pending};
use super::{Guard, Owned, QpTask};
use crate::clock;
use crate::engine::{Engine, Signal, Step, Traffic};
use crate::link::{Backlog, Batch};
use crate::memory::Pager;
use core::ptr;
use kernel::sync::Arc;
use rdma::sync::{AccessOnce, PreemptGuard};
use roce::{Nanos, Progress};

/// The pause between the steps of a QP that waits for memory.
const BACK_OFF: Nanos = 2_000_000;
/// The longest that a packet waits for the rest of its message. With a shorter wait, a busy QP's timer
/// would interrupt more often.
const COLLECT: Nanos = 8_000_000;
/// The longest that an unsignaled request waits for the ones that follow it.
const COLLECT_POSTS: Nanos = 250_000;

pub(super) struct Runner<'a> {
    /// The QP that the caller came for.
    pub(super) own: &'a QpTask,
    pub(super) budget: Budget,
    /// The caller is to run its QP again, once another task has had the CPU.
    pub(super) has_yielded: bool,
    /// A task has this. It tells whether another task is waiting for the CPU.
    pub(super) preemption: Option<&'a PreemptGuard>,
    /// Only a fault worker that may sleep has this.
    pub(super) pager: Option<Pager>,
    /// The caller may run the QPs to which its own sends packets. Otherwise it wakes their workers.
    pub(super) may_run_others: bool,
    /// The QPs to run next, in order. Two places let a sender and its receiver take turns.
    ready: [Option<Arc<QpTask>>; 2],
}

impl<'a> Runner<'a> {
    #[inline]
    pub(super) fn new(own: &'a QpTask, caller: Caller) -> Self {
        Self {
            own,
            budget: Budget {
                caller,
                steps: 0,
                need_resched: false,
                wake_up_cost: rdma::work::WAKE_UP_COST,
            },
            has_yielded: false,
            preemption: None,
            pager: None,
            may_run_others: true,
            ready: [None, None],
        }
    }

    /// What the engine of `task` borrows for one step.
    #[inline]
    pub(super) fn step<'s>(&'s mut self, task: &'s QpTask, now: Nanos) -> Step<'s> {
        Step {
            now,
            may_sleep: false,
            expects_reply: task.expects_reply.read_once(),
            inbox: &task.inbox,
            local_qps: self,
        }
    }

    /// Runs `task` if nobody owns it, and otherwise tells its owner that there is work.
    #[inline]
    pub(super) fn run_or_signal(&mut self, task: &Arc<QpTask>) {
        // Try without a signal first: taking back our own would cost an atomic operation.
        let mut guard = task.owned.signal_or_lock(0);
        if guard.is_none() {
            guard = task.owned.signal_or_lock(Signal::Work as u32);
        }
        if let Some(guard) = guard {
            self.run(task, guard, None);
        }
    }

    /// Runs the QPs that have been [made ready](Self::make_ready), until none is left.
    #[inline]
    pub(super) fn run_ready(&mut self) {
        while let Some(task) = self.ready[0].take() {
            self.ready.swap(0, 1);
            self.run_or_signal(&task);
        }
    }

    /// Has this caller run `task` later. If the list is full, a worker runs it.
    pub(super) fn make_ready(&mut self, task: Arc<QpTask>) {
        for place in &mut self.ready {
            match place {
                Some(other) if Arc::ptr_eq(other, &task) => return,
                Some(_) => {}
                None => {
                    *place = Some(task);
                    return;
                }
            }
        }
        task.wake_worker();
    }

    /// Follows the policy until `task` is idle, or somebody is bound to run it again.
    ///
    /// `arrival` is the batch of packets that a softirq brings.
    #[inline(never)]
    pub(super) fn run<'t>(
        &mut self,
        task: &'t Arc<QpTask>,
        mut guard: Guard<'t>,
        mut arrival: Option<Batch<'static>>,
    ) {
        let mut now = clock::now();
        // What our last step left undone. It is `None` before the first step of each turn.
        let mut left = None::<Progress>;
        loop {
            let has_signals = guard.has_signals();
            let Some(owned) = guard.as_mut() else {
                discard_packets(task, guard);
                return;
            };
            let sends = &mut owned.engine.resources.queues.sends;
            let is_stream = owned.stream.is_flowing(now);
            let are_cpus_busy = task.scheduler.are_cpus_busy(now);
            let pending = Pending {
                has_news: left.is_none() || has_signals,
                waiting_packets: owned.engine.backlog.packets(&task.inbox),
                arrival: arrival.as_ref().map(describe),
                left: left.unwrap_or_default(),
                flight: owned.engine.transport.flight(now),
                is_stream,
                can_posts_wait: is_stream
                    && are_cpus_busy
                    && !has_signals
                    && sends.can_posts_wait(),
                are_cpus_busy,
                is_paging_in: task.is_paging_in.read_once(),
            };

            let decision = policy::decide(&self.budget, &pending);
            if decision == Decision::Idle && sends.require_doorbells() {
                // A request may have been posted since the last step, with no doorbell.
                now = clock::now();
                left = None;
                continue;
            }
            if let (Decision::Step(packets), None) = (decision, left) {
                task.expects_reply
                    .write_once(policy::expects_reply(&pending));
                left = self.take_step(task, &mut guard, now, arrival.take(), packets);
                continue;
            }
            if let Some(batch) = arrival.take() {
                task.enqueue(batch);
            }
            match decision {
                Decision::Step(_) => {}
                Decision::Idle => task.set_timer(&mut owned.timer, pending.left.deadline),
                Decision::Collect => task.run_by(&mut owned.timer, now.saturating_add(COLLECT)),
                Decision::CollectPosts => {
                    sends.waive_doorbells();
                    task.run_by(&mut owned.timer, now.saturating_add(COLLECT_POSTS));
                }
                Decision::BackOff => self.back_off(task, owned),
                // Only our own QP waits for us: others must not depend on this worker's priority.
                Decision::Yield if ptr::eq(&**task, self.own) => {
                    self.has_yielded = true;
                    return;
                }
                Decision::Yield | Decision::WakeWorker => {
                    if pending.is_stream && self.budget.caller == Caller::Doorbell {
                        sends.waive_doorbells();
                    }
                    drop(guard);
                    task.hand_over(now);
                    return;
                }
                Decision::WakeFaultWorker => {
                    drop(guard);
                    task.wake_fault_worker();
                    return;
                }
            }

            // The turn is over. Let go of the QP, so that verbs and other QPs get theirs.
            let Some(kept) = self.end_turn(task, guard, decision) else {
                return;
            };
            guard = kept;
            now = clock::now();
            left = None;
        }
    }

    /// Unlocks `task`, and makes it ready again if it has more to do.
    ///
    /// Returns the guard instead if signals have come meanwhile and no other QP is waiting.
    #[inline]
    fn end_turn<'t>(
        &mut self,
        task: &Arc<QpTask>,
        guard: Guard<'t>,
        decision: Decision,
    ) -> Option<Guard<'t>> {
        let has_more = match guard.try_unlock() {
            Ok(()) => matches!(decision, Decision::Step(_)),
            Err(guard) if self.ready[0].is_none() => return Some(guard),
            Err(guard) => {
                drop(guard);
                true
            }
        };
        if has_more {
            self.make_ready(task.clone());
        }
        None
    }

    /// Has the timer run `task` again soon, which keeps its connection alive while pages are fetched.
    #[cold]
    fn back_off(&self, task: &Arc<QpTask>, owned: &mut Owned) {
        if self.pager.as_ref().is_some_and(Pager::has_missed) {
            task.is_paging_in.write_once(true);
        }
        let deadline = clock::now().saturating_add(BACK_OFF);
        task.set_timer(&mut owned.timer, Some(deadline));
    }

    /// Lets the engine take one step, and returns what that has left undone.
    #[inline]
    fn take_step(
        &mut self,
        task: &QpTask,
        guard: &mut Guard<'_>,
        now: Nanos,
        arrival: Option<Batch<'static>>,
        packets: u32,
    ) -> Option<Progress> {
        let signals = guard.take_signals();
        let Owned { engine, stream, .. } = guard.as_mut()?;
        if let Some(batch) = arrival {
            if let Some(batch) = engine.backlog.skip(&task.inbox, batch) {
                task.enqueue(batch);
            }
        }
        let (mut left, traffic) = if self.pager.is_some() {
            self.take_sleeping_step(task, engine, now, signals, packets)
        } else {
            engine.step(self.step(task, now), signals, packets)
        };
        if task.publish_state(engine) {
            // A poster that saw the old state may have left its request for us to find.
            left.more = true;
        }
        stream.record(&traffic, now);
        if traffic.short_unsignaled > 0 && stream.is_flowing(now) {
            engine.resources.queues.sends.waive_doorbells();
        }
        self.budget.steps = self.budget.steps.saturating_add(1);
        self.budget.need_resched = self.preemption.is_some_and(PreemptGuard::need_resched);
        Some(left)
    }

    /// Takes a step in which the engine has the fault worker's pager, and so may sleep.
    #[cold]
    fn take_sleeping_step(
        &mut self,
        task: &QpTask,
        engine: &mut Engine,
        now: Nanos,
        signals: u32,
        packets: u32,
    ) -> (Progress, Traffic) {
        task.leave_description(engine, now);
        engine.resources.memory.swap_pager(&mut self.pager);
        let mut step = self.step(task, now);
        step.may_sleep = true;
        let outcome = engine.step(step, signals, packets);
        engine.resources.memory.swap_pager(&mut self.pager);
        task.withdraw_description();
        rdma::work::cond_resched();
        outcome
    }
}

/// Describes `batch` to the policy.
#[inline]
fn describe(batch: &Batch<'_>) -> Arrival {
    let packets = batch.packets();
    Arrival {
        packets,
        bytes: batch.bytes(),
        // A long batch is never collected, so its headers need not be read.
        is_partial: packets < policy::COLLECTED_PACKETS && batch.is_partial(),
    }
}

/// Drops the packets of a destroyed QP, and unlocks it.
#[cold]
fn discard_packets(task: &QpTask, mut guard: Guard<'_>) {
    loop {
        guard.take_signals();
        Backlog::default().clear(&task.inbox);
        match guard.try_unlock() {
            Ok(()) => return,
            // More packets may have come meanwhile.
            Err(still_held) => guard = still_held,
        }
    }
}
