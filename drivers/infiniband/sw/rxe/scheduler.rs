// SPDX-License-Identifier: GPL-2.0

//! Runs QPs.
//!
//! Whoever has something for a QP takes its [`OwnerLock`] and asks [`policy::decide`] what to do. If
//! the lock is taken, it leaves a signal for the owner and goes on.
//!
//! Two rules keep users from delaying each other. A QP is owned only with preemption off and for a
//! bounded time, so its owner's priority does not matter. A fault worker is the one owner that may
//! sleep, and it touches no QP but its own.

mod callers;
mod local;
mod observer;
mod policy;
mod runner;
mod stream;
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
use rdma::new_bh_lock;
use rdma::sync::{AccessOnce, BhLock, IdTable, OwnerGuard, OwnerLock};
use roce::{Nanos, Qpn, State};
use stream::Stream;
use worker::{FAULT_WORK, WORK};

/// The QPs of one device, as packets find them.
#[pin_data]
pub(crate) struct Scheduler {
    pub(crate) device: Arc<Device>,
    #[pin]
    pub(crate) tasks: IdTable<QpTask>,
    #[pin]
    pub(crate) groups: Groups,
    /// Until this time, a worker is expected to find no idle CPU.
    busy_until: Atomic<Nanos>,
}

impl Scheduler {
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        let most_groups = device.profile.max_mcast_grp;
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
    timer: Option<timer::Armed>,
}

/// Ownership of a QP. It holds `None` once the QP has been destroyed.
type Guard<'a> = OwnerGuard<'a, Option<Owned>>;

/// The part of a QP that anybody may touch.
#[pin_data]
pub(crate) struct QpTask {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) number: Qpn,
    /// The transport's [`State`] after its last step. Posting verbs read it without the lock.
    state: Atomic<u32>,
    /// A hint that the owner is a softirq which a doorbell [should wait for](policy::expects_reply).
    expects_reply: Atomic<bool>,
    /// A fault worker has let go of the QP to wait for pages, and will run it afterwards.
    is_paging_in: Atomic<bool>,
    /// When the QP must next run.
    deadline: Atomic<Nanos>,
    /// When its timer expires, which may be earlier.
    expiry: Atomic<Nanos>,
    /// Since when work has waited for an ordinary worker.
    handed_over: Atomic<Nanos>,
    /// This is not boxed, since two allocations would each be rounded up to a larger slab.
    #[pin]
    owned: OwnerLock<Option<Owned>>,
    /// What the QP looked like before the step in which a fault worker may now be asleep.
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
    /// Makes the task of a QP. A kernel consumer's QP has no `context`.
    ///
    /// The task must be [stopped](Self::stop) before it is dropped.
    pub(crate) fn new(
        scheduler: &Arc<Scheduler>,
        context: Option<Arc<Context>>,
        number: Qpn,
        engine: impl FnOnce() -> Engine,
    ) -> Result<Arc<Self>> {
        let owned = || Owned {
            engine: engine(),
            stream: Stream::default(),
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

    /// Shows the engine's state to those who post. Returns whether it has changed.
    #[inline]
    fn publish_state(&self, engine: &Engine) -> bool {
        let before = self.state.read_once();
        let after = engine.transport.state() as u32;
        if before == after {
            return false;
        }
        self.state.write_once(after);
        crate::trace::qp_state(&self.device().handle, self.number.get(), before, after);
        true
    }

    /// Leaves `signal` for the QP's owner, or for a worker if it has none. This may be called in any
    /// context.
    pub(crate) fn signal(self: &Arc<Self>, signal: Signal) {
        if let Some(guard) = self.owned.signal_or_lock(signal as u32) {
            drop(guard);
            self.wake_worker();
        }
    }

    /// Puts packets in the inbox. The caller must then make the QP run.
    fn enqueue(&self, batch: Batch<'static>) {
        let packets = batch.packets();
        if self.inbox.push(batch).is_err() {
            self.device().counters.add(Count::InboxFull, packets.into());
        }
    }

    /// Waits to own the QP, and calls `verb` with its engine. `verb` must not sleep.
    pub(crate) fn control<R>(
        self: &Arc<Self>,
        verb: impl FnOnce(&mut Engine, Step<'_>) -> Result<R>,
    ) -> Result<R> {
        self.run_verb(|owned, step| {
            let engine = &mut owned.as_mut().ok_or(EINVAL)?.engine;
            let result = verb(engine, step);
            self.publish_state(engine);
            result
        })
    }

    /// Resets the engine and takes it away. Packets and workers then find nothing to run.
    pub(crate) fn stop(self: &Arc<Self>) {
        let _freed_without_the_lock = self.run_verb(|owned, step| {
            let engine = &mut owned.as_mut()?.engine;
            engine.reset(step);
            self.publish_state(engine);
            owned.take()
        });
    }
}
