// SPDX-License-Identifier: GPL-2.0

//! One caller's time: the QP that it came for, and those of the same device that it sends to.

use super::policy::{self, Budget, Caller, Decision, Pending, COLLECTED_PACKETS};
use super::{Guard, Owned, QpTask, Scheduler};
use crate::clock;
use crate::counters::Count;
use crate::engine::{Engine, Signal, Step, Traffic};
use crate::link::{Backlog, Batch, LocalQps};
use crate::memory::Pager;
use core::{mem::replace, ptr};
use kernel::sync::Arc;
use rdma::memory::PinError;
use rdma::sync::{preempt_disable, AccessOnce, PreemptGuard};
use roce::{Nanos, Progress, State};

/// The pause between the steps of a QP that waits for memory.
const BACK_OFF: Nanos = 2_000_000;
/// The longest that a packet waits for the rest of its message. A shorter wait would need a timer
/// interrupt of its own.
const COLLECT: Nanos = 2 * policy::TIMER_GRID;
/// The longest that a doorbell waits for a softirq.
const REPLY_SPIN: Nanos = 100_000;

pub(super) struct Runner<'a> {
    scheduler: &'a Scheduler,
    /// The QP that the caller came for.
    own: &'a QpTask,
    /// It is to be run again when another task has had the CPU.
    has_yielded: bool,
    budget: Budget,
    preemption: Option<&'a PreemptGuard>,
    /// Only a fault worker that may sleep has one.
    pager: Option<Pager>,
    /// A step may have another QP receive its packets.
    may_nest: bool,
    /// The QPs to run next. They take turns in one loop.
    ready: [Option<Arc<QpTask>>; 2],
}

impl<'a> Runner<'a> {
    #[inline]
    fn new(task: &'a QpTask, caller: Caller, preemption: Option<&'a PreemptGuard>) -> Self {
        Self {
            scheduler: &task.scheduler,
            own: task,
            has_yielded: false,
            budget: Budget {
                caller,
                steps: 0,
                need_resched: false,
                wake_up_cost: rdma::work::WAKE_UP_COST,
            },
            preemption,
            pager: None,
            may_nest: true,
            ready: [None, None],
        }
    }

    /// Gives `task` packets.
    #[inline]
    pub(super) fn in_softirq(task: &'a Arc<QpTask>, batch: Batch<'static>) {
        let mut runner = Self::new(task, Caller::Softirq, None);
        match task.owned.signal_or_lock(0) {
            Some(guard) => {
                runner.run(task, guard, Some(batch));
                task.expects_reply.write_once(false);
            }
            None => {
                task.enqueue(batch);
                runner.try_run(task);
            }
        }
        runner.run_ready();
    }

    #[inline]
    pub(super) fn in_doorbell(task: &Arc<QpTask>) {
        if task.expects_reply.read_once() {
            let deadline = clock::now().saturating_add(REPLY_SPIN);
            while task.expects_reply.read_once() && clock::now() < deadline {
                kernel::processor::cpu_relax();
            }
        }
        Self::in_task(task, Caller::Doorbell);
    }

    pub(super) fn in_task(task: &Arc<QpTask>, caller: Caller) {
        let mut steps = 0;
        loop {
            let preemption = preempt_disable();
            let mut runner = Runner::new(task, caller, Some(&preemption));
            runner.budget.steps = steps;
            runner.try_run(task);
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

    pub(super) fn in_sleeping_task(task: &'a Arc<QpTask>) {
        let mut runner = Self::new(task, Caller::FaultWorker, None);
        runner.may_nest = false;
        let mut pager = Pager::default();
        let mut _held_pages = None;
        loop {
            runner.pager = Some(pager);
            runner.try_run(task);
            runner.run_ready();
            pager = runner.pager.take().unwrap_or_default();
            if !task.is_paging_in.read_once() {
                return;
            }
            let result = pager.page_in();
            task.is_paging_in.write_once(false);
            if let Err(PinError::Again) = result {
                // The QP's timer tries again.
                return;
            }
            _held_pages = result.ok();
        }
    }

    /// Waits for the lock. Other QPs are left to workers: their handlers must not run inside a
    /// kernel consumer's verb.
    pub(super) fn in_verb<R>(
        task: &'a Arc<QpTask>,
        verb: impl FnOnce(&mut Option<Owned>, Step<'_>) -> R,
    ) -> R {
        let (_preemption, mut guard) = task.owned.lock();
        let mut runner = Self::new(task, Caller::Doorbell, None);
        runner.may_nest = false;
        let result = verb(&mut guard, runner.step(task, clock::now()));
        // The last owner may have left signals, and a deadline with them.
        if guard.try_unlock().is_err() {
            task.wake_worker();
        }
        result
    }

    #[inline]
    fn step<'s>(&'s mut self, task: &'s QpTask, now: Nanos) -> Step<'s> {
        Step {
            now,
            may_sleep: false,
            expects_reply: task.expects_reply.read_once(),
            inbox: &task.inbox,
            local_qps: self,
        }
    }

    #[inline]
    fn try_run(&mut self, task: &Arc<QpTask>) {
        // A signal to oneself would cost an atomic operation to take back.
        let signal_or_lock = || task.owned.signal_or_lock(Signal::Work as u32);
        if let Some(guard) = task.owned.signal_or_lock(0).or_else(signal_or_lock) {
            self.run(task, guard, None);
        }
    }

    #[inline]
    fn run_ready(&mut self) {
        while let Some(task) = self.ready[0].take() {
            self.ready.swap(0, 1);
            self.try_run(&task);
        }
    }

    /// Sees that `task` runs: later in this caller, or else in a worker.
    fn make_ready(&mut self, task: Arc<QpTask>) {
        let fits = |place: &&mut Option<Arc<QpTask>>| {
            place.as_ref().is_none_or(|other| Arc::ptr_eq(other, &task))
        };
        match self.ready.iter_mut().find(fits) {
            Some(place) => *place = Some(task),
            None => task.wake_worker(),
        }
    }

    /// Does as the policy says, until `task` is idle or somebody is bound to run it.
    #[inline(never)]
    fn run<'t>(
        &mut self,
        task: &'t Arc<QpTask>,
        mut guard: Guard<'t>,
        mut arrival: Option<Batch<'static>>,
    ) {
        let (mut now, mut left) = (clock::now(), None::<Progress>);
        loop {
            let is_signalled = left.is_none() || guard.has_signals();
            let Some(owned) = guard.as_mut() else {
                return discard_packets(task, guard);
            };
            let count = arrival.as_ref().map_or(0, Batch::packets);
            let few = arrival.as_ref().filter(|_| count < COLLECTED_PACKETS);
            let preview = few.and_then(Batch::preview);
            let pending = Pending {
                is_signalled,
                packets: owned.engine.backlog.packets(&task.inbox),
                arrival: arrival.as_ref().map_or(0, Batch::bytes),
                partial: match preview {
                    Some(preview) if preview.is_partial => count,
                    _ => 0,
                },
                is_in_sequence: preview.is_some_and(|preview| {
                    let psn = preview.first_psn;
                    replace(&mut owned.next_psn, psn.plus(count)) == psn
                }),
                left: left.unwrap_or_default(),
                flight: owned.engine.transport.flight(now),
                is_stream: owned.stream.is_flowing(now),
                is_paging_in: task.is_paging_in.read_once(),
            };
            let decision = policy::decide(&self.budget, &pending);
            match decision {
                Decision::Step(packets) if left.is_none() => {
                    (task.expects_reply).write_once(policy::expects_reply(&pending));
                    left = self.take_step(task, &mut guard, now, arrival.take(), packets);
                    continue;
                }
                // Between steps, verbs and other QPs get their turn.
                Decision::Step(_) => {}
                Decision::Idle => task.set_timer(&mut owned.timer, pending.left.deadline),
                Decision::Collect => {
                    (arrival.take().into_iter()).for_each(|batch| task.enqueue(batch));
                    let deadline = now.saturating_add(COLLECT).min(task.deadline.read_once());
                    task.set_timer(&mut owned.timer, Some(deadline));
                }
                Decision::BackOff => {
                    if self.pager.as_ref().is_some_and(Pager::has_missed) {
                        task.is_paging_in.write_once(true);
                    }
                    let deadline = clock::now().saturating_add(BACK_OFF);
                    task.set_timer(&mut owned.timer, Some(deadline));
                }
                // Other QPs must not depend on this worker's priority.
                Decision::Yield if ptr::eq(&**task, self.own) => {
                    self.has_yielded = true;
                    return;
                }
                Decision::Yield | Decision::WakeWorker | Decision::WakeFaultWorker => {
                    arrival.into_iter().for_each(|batch| task.enqueue(batch));
                    drop(guard);
                    return match decision {
                        Decision::WakeFaultWorker => task.wake_fault_worker(),
                        _ => task.hand_over(now),
                    };
                }
            }
            guard = match guard.try_unlock() {
                Err(guard) if self.ready[0].is_none() => guard,
                Ok(()) if !matches!(decision, Decision::Step(_)) => return,
                _ => return self.make_ready(task.clone()),
            };
            (now, left) = (clock::now(), None);
        }
    }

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
        if let Some(batch) = arrival.and_then(|batch| engine.backlog.skip(&task.inbox, batch)) {
            task.enqueue(batch);
        }
        let (mut left, traffic) = if self.pager.is_some() {
            self.take_sleeping_step(task, engine, now, signals, packets)
        } else {
            engine.step(self.step(task, now), signals, packets)
        };
        // After a change of state, look again for requests whose poster saw the old one.
        left.more |= task.publish_state(engine);
        stream.record(&traffic, now);
        self.budget.steps = self.budget.steps.saturating_add(1);
        self.budget.need_resched = self.preemption.is_some_and(PreemptGuard::need_resched);
        Some(left)
    }

    #[cold]
    fn take_sleeping_step(
        &mut self,
        task: &QpTask,
        engine: &mut Engine,
        now: Nanos,
        signals: u32,
        packets: u32,
    ) -> (Progress, Traffic) {
        task.set_asleep(Some(engine), now);
        engine.resources.memory.swap_pager(&mut self.pager);
        let mut step = self.step(task, now);
        step.may_sleep = true;
        let outcome = engine.step(step, signals, packets);
        engine.resources.memory.swap_pager(&mut self.pager);
        task.set_asleep(None, now);
        rdma::work::cond_resched();
        outcome
    }
}

/// Drops the packets of a destroyed QP.
#[cold]
fn discard_packets(task: &QpTask, guard: Guard<'_>) {
    let mut unlocked = Err(guard);
    while let Err(mut guard) = unlocked {
        guard.take_signals();
        Backlog::default().clear(&task.inbox);
        unlocked = guard.try_unlock();
    }
}

impl LocalQps for Runner<'_> {
    fn try_receive(&mut self, qpn: u32, batch: Batch<'_>) -> bool {
        let Some(task) = self.scheduler.tasks.get(qpn).filter(|_| self.may_nest) else {
            return false;
        };
        let Some(mut guard) = task.owned.signal_or_lock(0) else {
            return false;
        };
        self.may_nest = false;
        let received = guard.as_mut().is_some_and(|owned| {
            let received = owned.engine.receive(self.step(&task, clock::now()), batch);
            task.publish_state(&owned.engine);
            received
        });
        self.may_nest = true;
        drop(guard);
        self.make_ready(task);
        received
    }

    fn enqueue(&mut self, qpn: u32, batch: Batch<'static>) {
        let Some(task) = self.scheduler.tasks.get(qpn) else {
            return (self.scheduler.device.counters).add(Count::NoQp, batch.packets().into());
        };
        task.enqueue(batch);
        match self.may_nest {
            true => self.make_ready(task),
            false => task.signal(Signal::Work),
        }
    }

    fn cq_overran(&mut self, qpn: u32) {
        // One in RESET is spared, even if it has left that state when a worker gets to it.
        if let Some(task) = (self.scheduler.tasks.get(qpn)).filter(|it| it.has_reached(State::Init))
        {
            task.signal(Signal::CqOverrun);
        }
    }
}
