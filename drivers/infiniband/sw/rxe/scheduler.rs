// SPDX-License-Identifier: GPL-2.0

//! Runs QPs.
//!
//! Whoever has something for a QP takes its [`OwnerLock`] and asks [`policy::decide`] what to do. If
//! the lock is taken, it leaves a signal for the owner and goes on.
//!
//! Users are isolated by two rules. A QP is owned only with preemption off and for a bounded
//! time, so the priority of whoever runs it delays nobody. And the one exception, a fault worker,
//! touches no QP but its own.

mod observer;
mod policy;
mod runner;
mod timer;
mod upper;
mod worker;

use crate::context::Context;
use crate::counters::Count;
use crate::device::Device;
use crate::engine::{Description, Engine, Signal, Step};
use crate::link::{Batch, Groups, Inbox};
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use kernel::time::hrtimer::HrTimer;
use kernel::workqueue::{impl_has_work, new_work, Work};
use policy::Stream;
use rdma::new_bh_lock;
use rdma::sync::{AccessOnce, BhLock, IdTable, OwnerGuard, OwnerLock};
use roce::{Nanos, Psn, Qpn, State};
use runner::Runner;
use worker::{FAULT_WORK, WORK};

/// The QPs of one device, as packets find them.
#[pin_data]
pub(crate) struct Scheduler {
    pub(crate) device: Arc<Device>,
    #[pin]
    pub(crate) tasks: IdTable<QpTask>,
    #[pin]
    pub(crate) groups: Groups,
    /// Until when workers are taken to find no idle CPU.
    busy_until: Atomic<Nanos>,
}

impl Scheduler {
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        let most_groups = device.limits.multicast_groups;
        let scheduler = pin_init!(Self {
            device,
            tasks <- IdTable::new(),
            groups <- Groups::new(most_groups),
            busy_until: Atomic::new(0),
        });
        Arc::pin_init(scheduler, GFP_KERNEL)
    }
}

/// All of a QP that only its owner touches.
struct Owned {
    engine: Engine,
    stream: Stream,
    /// The PSN that follows the last batch of a few packets.
    next_psn: Psn,
    timer: Option<timer::Armed>,
}

/// A destroyed QP has nothing to own.
type Guard<'a> = OwnerGuard<'a, Option<Owned>>;

/// The part of a QP that anybody may touch.
#[pin_data]
pub(crate) struct QpTask {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) number: Qpn,
    /// The transport's state after its last step, for those who post.
    state: Atomic<u32>,
    /// A hint that the owner is a softirq which a doorbell [should wait for](policy::expects_reply).
    expects_reply: Atomic<bool>,
    /// A fault worker has let go of the QP to wait for pages, and will run it afterwards.
    is_paging_in: Atomic<bool>,
    /// When the QP must next run, and when its timer fires.
    deadline: Atomic<Nanos>,
    expiry: Atomic<Nanos>,
    /// Since when work has waited for an ordinary worker.
    handed_over: Atomic<Nanos>,
    /// Not boxed: apart, each of the two would be rounded up to a larger slab.
    #[pin]
    owned: OwnerLock<Option<Owned>>,
    /// What a fault worker has left for observers.
    #[pin]
    asleep: BhLock<Option<KBox<Description>>>,
    #[pin]
    inbox: Inbox,
    #[pin]
    timer: HrTimer<Self>,
    #[pin]
    work: Work<Self, WORK>,
    #[pin]
    fault_work: Work<Self, FAULT_WORK>,
}

impl_has_work! {
    impl HasWork<Self, WORK> for QpTask { self.work }
    impl HasWork<Self, FAULT_WORK> for QpTask { self.fault_work }
}

impl QpTask {
    /// For a QP of the process of `context`, or else of the kernel. [Stop](Self::stop) it in the end.
    pub(crate) fn new(
        scheduler: &Arc<Scheduler>,
        context: Option<Arc<Context>>,
        number: Qpn,
        engine: impl FnOnce() -> Engine,
    ) -> Result<Arc<Self>> {
        let owned = || Owned {
            engine: engine(),
            stream: Stream::default(),
            next_psn: Psn::default(),
            timer: None,
        };
        let task = pin_init!(Self {
            scheduler: scheduler.clone(),
            number,
            state: Atomic::new(State::Reset as u32),
            expects_reply: Atomic::new(false),
            is_paging_in: Atomic::new(false),
            deadline: Atomic::new(timer::NEVER),
            expiry: Atomic::new(timer::NEVER),
            handed_over: Atomic::new(timer::NEVER),
            owned <- OwnerLock::new(|| Some(owned())),
            asleep <- new_bh_lock!(None),
            inbox <- Inbox::new(scheduler.device.clone(), context),
            timer <- HrTimer::new(),
            work <- new_work!("rdma_rxe::QpTask::work"),
            fault_work <- new_work!("rdma_rxe::QpTask::fault_work"),
        });
        Arc::pin_init(task, GFP_KERNEL_ACCOUNT)
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.inbox.device
    }

    /// Whether the QP is in `state` or one that comes after it.
    #[inline]
    pub(crate) fn has_reached(&self, state: State) -> bool {
        self.state.read_once() >= state as u32
    }

    /// Says whether the state has changed.
    #[inline]
    fn publish_state(&self, engine: &Engine) -> bool {
        let (before, after) = (self.state.read_once(), engine.transport.state() as u32);
        if before != after {
            self.state.write_once(after);
            crate::trace::qp_state(&self.device().handle, self.number.get(), before, after);
        }
        before != after
    }

    /// For a system call of the QP's process.
    pub(crate) fn doorbell(self: &Arc<Self>) {
        Runner::in_doorbell(self);
    }

    /// Leaves `signal` for the owner or a worker. For any context.
    pub(crate) fn signal(self: &Arc<Self>, signal: Signal) {
        if let Some(guard) = self.owned.signal_or_lock(signal as u32) {
            drop(guard);
            self.wake_worker();
        }
    }

    /// Puts packets in the inbox. The caller sees that the QP runs.
    fn enqueue(&self, batch: Batch<'static>) {
        let packets = batch.packets();
        if self.inbox.push(batch).is_err() {
            self.device().counters.add(Count::InboxFull, packets.into());
        }
    }

    /// Waits for the QP to stand still, and lets a verb at its engine. `verb` must not sleep.
    pub(crate) fn control<R>(
        self: &Arc<Self>,
        verb: impl FnOnce(&mut Engine, Step<'_>) -> Result<R>,
    ) -> Result<R> {
        Runner::in_verb(self, |owned, step| {
            let engine = &mut owned.as_mut().ok_or(EINVAL)?.engine;
            let result = verb(engine, step);
            self.publish_state(engine);
            result
        })
    }

    /// Resets the engine and takes it away. Packets and workers then find nothing to run.
    pub(crate) fn stop(self: &Arc<Self>) {
        let _freed_without_the_lock = Runner::in_verb(self, |owned, step| {
            let engine = &mut owned.as_mut()?.engine;
            engine.reset(step);
            self.publish_state(engine);
            owned.take()
        });
    }
}
