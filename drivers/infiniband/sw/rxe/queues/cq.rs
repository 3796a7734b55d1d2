// SPDX-License-Identifier: GPL-2.0

//! Completion queues.
//!
//! A process polls a ring that it has mapped. A kernel consumer's entries are kept by the crate
//! `rdma`, so for its queues this module only decides when the handlers are called.

mod entry;

pub(crate) use entry::CqEntry;
pub(crate) use rdma::verbs::cq::Overrun as CqOverrun;

use super::ring::{Entries, Ring, RingFull};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::new_bh_lock;
use rdma::sync::BhLock;
use rdma::verbs::cq::{Handlers, Notify};
use roce::invariant::{Exact, OrWarn};

/// What has to be done for new completions once no lock is held. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Notification {
    None,
    /// The completion handler must be called.
    Completion,
    /// A completion was lost, so its QP must fail.
    Overrun,
    /// The queue has overrun for the first time. The consumer must be told, and all its QPs fail.
    FirstOverrun,
}

/// How much the entries of a process's queue tell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// All that the driver knows.
    Full,
    /// Only what the verbs promise. See [`CqEntry::bare`].
    Bare,
}

struct State {
    /// The ring that a process polls. A kernel consumer has none.
    ring: Option<Ring>,
    detail: Detail,
    /// How many entries have ever been added, which is also the ring's producer index.
    producer: u32,
    /// The number of entries that the queue reports as its size.
    size: u32,
    /// The notification that the consumer has asked for, and has not had yet.
    armed: Option<Notify>,
    has_overrun: bool,
    /// How many entries waited just after the last was added. Polling can only lower that number.
    most_waiting: u32,
}

impl State {
    /// How many entries wait in a process's `ring`, according to the index that the process wrote.
    #[inline]
    fn waiting_in(&self, ring: &Ring) -> u32 {
        ring.geometry.used(self.producer, ring.consumer())
    }

    /// Adds `entry` to the process's ring.
    #[inline]
    fn push_to_ring(&mut self, entry: &CqEntry) -> Result<(), CqOverrun> {
        let ring = self.ring.as_ref().or_warn().ok_or(CqOverrun)?;
        let waiting = self.waiting_in(ring);
        let bytes = match self.detail {
            Detail::Full => entry.for_process(),
            Detail::Bare => entry.bare(),
        };
        let pushed = ring.push(&mut self.producer, bytes.as_slice().into());
        pushed.map_err(|RingFull| CqOverrun)?;
        self.most_waiting = waiting.plus(1);
        Ok(())
    }

    /// The notification for an `entry` that has been added. Notifying disarms the queue.
    #[inline]
    fn on_added(&mut self, entry: &CqEntry) -> Notification {
        let Some(armed) = self.armed else {
            return Notification::None;
        };
        if armed != Notify::Next && !entry.counts_as_solicited() {
            return Notification::None;
        }
        self.armed = None;
        Notification::Completion
    }

    /// Records that an entry was lost, and returns the notification for that.
    fn on_lost(&mut self) -> Notification {
        if self.has_overrun {
            return Notification::Overrun;
        }
        self.has_overrun = true;
        Notification::FirstOverrun
    }
}

/// How full a queue is at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    /// How many completions have ever been added.
    pub(crate) produced: u32,
    /// How many completions have not been polled.
    pub(crate) waiting: u32,
    pub(crate) size: u32,
    /// The process has polled past the last entry, which makes the ring look full.
    pub(crate) is_overtaken: bool,
    /// The next completion will notify the consumer, so those that wait came before it asked.
    pub(crate) is_armed: bool,
}

#[pin_data]
pub(crate) struct Cq {
    handlers: Handlers,
    #[pin]
    state: SpinLockIrq<State>,
    /// The numbers of the QPs that complete here.
    #[pin]
    members: BhLock<RBTree<u32, ()>>,
}

impl Cq {
    /// A queue of `size` entries. Only a process's queue has a `ring`.
    pub(crate) fn new(
        ring: Option<Ring>,
        size: u32,
        detail: Detail,
        handlers: Handlers,
    ) -> Result<Arc<Self>> {
        let state = State {
            ring,
            detail,
            producer: 0,
            size,
            armed: None,
            has_overrun: false,
            most_waiting: 0,
        };
        let cq = pin_init!(Self {
            handlers,
            state <- new_spinlock_irq!(state),
            members <- new_bh_lock!(RBTree::new()),
        });
        Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)
    }

    /// Moves a process's queue to `ring`. Fails with `EINVAL` if more than `most` completions wait.
    pub(crate) fn resize(&self, ring: Ring, most: u32) -> Result {
        let size = ring.depth;
        ring.replace(&self.state, most, |state| {
            let waiting = state.waiting_in(state.ring.as_ref()?);
            let entries = Entries {
                consumer: state.producer.wrapping_sub(waiting),
                producer: state.producer,
            };
            Some((state.ring.as_mut()?, entries))
        })?;
        self.state.lock().size = size;
        Ok(())
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        let state = self.state.lock();
        let in_ring = state.ring.as_ref().map(|ring| state.waiting_in(ring));
        Occupancy {
            produced: state.producer,
            waiting: in_ring.unwrap_or_else(|| self.handlers.waiting()),
            size: state.size,
            is_overtaken: in_ring.is_some_and(|waiting| waiting > state.most_waiting),
            is_armed: state.armed == Some(Notify::Next),
        }
    }

    /// Asks for one notification. A request for any completion outranks one for solicited ones.
    pub(crate) fn arm(&self, notify: Notify) {
        let mut state = self.state.lock();
        state.armed = state.armed.max(Some(notify));
    }
}

/// One QP's end of a completion queue.
///
/// Adding a completion calls no handler. [`Self::notify`] does that, once for a batch of them.
pub(crate) struct CqProducer {
    cq: Arc<Cq>,
    qpn: u32,
    due: Notification,
}

impl CqProducer {
    pub(crate) fn new(cq: Arc<Cq>, qpn: u32) -> Result<Self> {
        let node = RBTreeNode::new(qpn, (), GFP_KERNEL_ACCOUNT)?;
        cq.members.lock().insert(node);
        Ok(Self {
            cq,
            qpn,
            due: Notification::None,
        })
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        self.cq.occupancy()
    }

    /// Adds `entry` to the ring of a process's queue.
    #[inline]
    pub(super) fn push_for_process(&mut self, entry: &CqEntry) -> Result<(), CqOverrun> {
        self.push(entry, |state| state.push_to_ring(entry))
    }

    /// Has `complete` add `entry` to a kernel consumer's queue. It is called with interrupts off.
    #[inline]
    pub(super) fn push_for_kernel(
        &mut self,
        entry: &CqEntry,
        complete: impl FnOnce() -> Result<(), CqOverrun>,
    ) -> Result<(), CqOverrun> {
        self.push(entry, |state| {
            complete()?;
            state.producer = state.producer.wrapping_add(1);
            Ok(())
        })
    }

    /// Has `add` add `entry` under the queue's lock, and records the notification that is then due.
    #[inline]
    fn push(
        &mut self,
        entry: &CqEntry,
        add: impl FnOnce(&mut State) -> Result<(), CqOverrun>,
    ) -> Result<(), CqOverrun> {
        let mut state = self.cq.state.lock();
        let result = add(&mut state);
        let notification = match result {
            Ok(()) => state.on_added(entry),
            Err(CqOverrun) => state.on_lost(),
        };
        self.due = self.due.max(notification);
        result
    }

    /// Makes the next [`Self::notify`] act as if the queue had overrun for the first time.
    pub(super) fn overrun(&mut self) {
        self.cq.state.lock().has_overrun = true;
        self.due = Notification::FirstOverrun;
    }

    /// Calls the handlers that are due. Fails if this QP has lost a completion since the last call.
    ///
    /// After the queue's first overrun, this calls `fail_qp` with the number of each of its QPs.
    #[inline]
    pub(super) fn notify(&mut self, mut fail_qp: impl FnMut(u32)) -> Result<(), CqOverrun> {
        let due = core::mem::replace(&mut self.due, Notification::None);
        // This includes an overrun, which may have replaced a due call of the completion handler.
        if due >= Notification::Completion {
            self.cq.handlers.completed();
        }
        if due == Notification::FirstOverrun {
            self.cq.handlers.overran();
            for &qpn in self.cq.members.lock().keys() {
                fail_qp(qpn);
            }
        }
        if due >= Notification::Overrun {
            return Err(CqOverrun);
        }
        Ok(())
    }
}

impl Drop for CqProducer {
    fn drop(&mut self) {
        self.cq.members.lock().remove(&self.qpn);
    }
}
