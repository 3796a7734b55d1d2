// SPDX-License-Identifier: GPL-2.0

//! Completion queues: a mapped ring for a process, and for a kernel consumer only the arming.

use super::Ring;
use crate::abi::completion::{Completion, IpVersion};
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::new_bh_lock;
use rdma::sync::BhLock;
use rdma::verbs::cq::{self, Handlers, Notify, Sender};
use roce::invariant::{Exact, OrWarn};
use roce::Status;

/// What completions have made due, for when no lock is held.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Notification {
    None,
    /// A call of the completion handler.
    Completion,
    /// A completion is lost, and its QP must fail.
    Overrun,
    /// The same for the first time: the consumer must be told, and every QP must fail.
    FirstOverrun,
}

struct State {
    /// A kernel consumer's entries are with its [`rdma::verbs::Outstanding`] requests.
    ring: Option<Ring>,
    producer: u32,
    /// The entries that the consumer is told it holds.
    size: u32,
    armed: Option<Notify>,
    has_overrun: bool,
    /// How many entries waited after the last was added. Polling can only lower that.
    most_waiting: u32,
}

impl State {
    /// How many entries wait in a process's ring, if its index is to be believed.
    #[inline]
    fn waiting_in(&self, ring: &Ring) -> u32 {
        ring.geometry.used(self.producer, ring.consumer())
    }
}

/// How full a queue is at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    /// How many completions it has ever had.
    pub(crate) produced: u32,
    /// How many of them have not been polled.
    pub(crate) waiting: u32,
    pub(crate) size: u32,
    /// The process has polled past the last entry, which makes the ring look full.
    pub(crate) is_overtaken: bool,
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

#[inline]
fn ip_version(sender: Sender) -> IpVersion {
    if sender.is_ipv4 {
        IpVersion::V4
    } else {
        IpVersion::V6
    }
}

pub(super) fn to_kernel(completion: Completion, sender: Option<Sender>) -> cq::Completion {
    let status = (completion.status as u32).try_into().or_warn();
    let opcode = completion.opcode.try_into().or_warn();
    cq::Completion {
        status: status.unwrap_or(cq::Status::Fatal),
        opcode: opcode.unwrap_or(cq::Opcode::Send),
        flags: completion.flags.into(),
        length: completion.len,
        imm_or_rkey: completion.ex,
        port: crate::device::PORT,
        sender,
    }
}

impl Cq {
    pub(crate) fn new(ring: Option<Ring>, size: u32, handlers: Handlers) -> Result<Arc<Self>> {
        let state = State {
            ring,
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

    /// Moves to `ring`, unless more than `entries` wait.
    pub(crate) fn resize(&self, ring: Ring, entries: u32) -> Result {
        let size = ring.depth;
        ring.replace(&self.state, entries, |state| {
            let (ring, producer) = (state.ring.as_mut()?, state.producer);
            let used = ring.geometry.used(producer, ring.consumer());
            Some((ring, (producer.wrapping_sub(used), producer)))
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
        }
    }

    pub(crate) fn arm(&self, notify: Notify) {
        let mut state = self.state.lock();
        state.armed = state.armed.max(Some(notify));
    }
}

/// One QP's end of a completion queue. Handlers are called once for a batch of completions.
pub(crate) struct CqProducer {
    cq: Arc<Cq>,
    qpn: u32,
    due: Notification,
}

impl CqProducer {
    pub(crate) fn new(cq: Arc<Cq>, qpn: u32) -> Result<Self> {
        let node = RBTreeNode::new(qpn, (), GFP_KERNEL_ACCOUNT)?;
        let due = Notification::None;
        cq.members.lock().insert(node);
        Ok(Self { cq, qpn, due })
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        self.cq.occupancy()
    }

    /// Adds `completion` to the ring, or has `kernel` add it, unless the queue is full.
    #[inline]
    pub(super) fn push(
        &mut self,
        completion: Completion,
        sender: Option<Sender>,
        solicited: bool,
        kernel: Option<impl FnOnce() -> bool>,
    ) -> bool {
        let state = &mut *self.cq.state.lock();
        let entry = || completion.encode(sender.map(ip_version));
        let has_room = match &state.ring {
            Some(ring) => {
                let waiting = state.waiting_in(ring);
                let has_room = ring.push(&mut state.producer, entry()[..].into());
                if has_room {
                    state.most_waiting = waiting.plus(1);
                }
                has_room
            }
            None => {
                let has_room = kernel.or_warn().is_some_and(|push| push());
                state.producer = state.producer.wrapping_add(has_room.into());
                has_room
            }
        };
        let is_urgent = solicited || completion.status != Status::Success;
        let due = if has_room {
            let fired = (state.armed).take_if(|armed| is_urgent || *armed == Notify::Next);
            fired.map_or(Notification::None, |_| Notification::Completion)
        } else if core::mem::replace(&mut state.has_overrun, true) {
            Notification::Overrun
        } else {
            Notification::FirstOverrun
        };
        self.due = self.due.max(due);
        due < Notification::Overrun
    }

    /// Makes all due that follows a first overrun.
    pub(super) fn overrun(&mut self) {
        self.cq.state.lock().has_overrun = true;
        self.due = Notification::FirstOverrun;
    }

    /// Calls the handlers that are due, and says whether a completion was lost. The first time
    /// that one is, it calls `fail` with the number of each QP of the queue.
    #[inline]
    pub(super) fn notify(&mut self, fail: impl FnMut(u32)) -> bool {
        let due = core::mem::replace(&mut self.due, Notification::None);
        // An overrun may have hidden a notification.
        if due != Notification::None {
            self.cq.handlers.completed();
        }
        if due == Notification::FirstOverrun {
            self.cq.handlers.overran();
            self.cq.members.lock().keys().copied().for_each(fail);
        }
        due >= Notification::Overrun
    }
}

impl Drop for CqProducer {
    fn drop(&mut self) {
        self.cq.members.lock().remove(&self.qpn);
    }
}
