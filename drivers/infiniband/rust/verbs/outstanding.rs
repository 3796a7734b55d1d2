// SPDX-License-Identifier: GPL-2.0

//! The requests that a kernel consumer has posted and not got back.
//!
//! A request's identifier is a pointer that the core follows, and its buffers are plain kernel
//! addresses. Both are valid only until it completes, or its queue pair is reset or destroyed. So
//! they are kept here, where they are handed back once and in order, and a provider only borrows.

use super::completion::{Completion, Overrun, Received, Status};
use super::cq::Entries;
use super::qp::Capacity;
use super::work_queue::{KeyChange, LockedQueue, Request, Size, WorkQueue};
use super::wr::{Operation, SendFlag, SendWr};
use super::Provider;
use crate::memory::fast::FastRegions;
use crate::memory::{FastPages, View};
use crate::{invariant, sys};
use kernel::prelude::*;
use kernel::sync::{new_spinlock_irq, rcu, Arc};

/// The number of the only request in [`Queues::current_receive`].
const CURRENT_RECEIVE: u32 = 0;

/// What the queues of a new queue pair are connected to.
pub(super) struct Connections {
    pub(super) qp: *mut sys::ib_qp,
    pub(super) send_cq: Arc<Entries>,
    pub(super) receive_cq: Arc<Entries>,
    pub(super) srq: Option<Arc<LockedQueue>>,
    pub(super) fast_regions: FastRegions,
    /// Whether every send request counts as signaled.
    pub(super) signal_all: bool,
}

/// The queues of a kernel consumer's queue pair.
#[pin_data]
pub(super) struct Queues {
    /// The address of the `ib_qp`, which only completions carry.
    qp: usize,
    #[pin]
    sends: LockedQueue,
    /// The receive that has been taken for a message. It has no room after destruction.
    #[pin]
    current_receive: LockedQueue,
    receives: Arc<LockedQueue>,
    has_srq: bool,
    signal_all: bool,
    send_cq: Arc<Entries>,
    receive_cq: Arc<Entries>,
    fast_regions: FastRegions,
}

impl Queues {
    /// Queues without room. May sleep.
    pub(super) fn new(connections: Connections) -> Result<Arc<Self>> {
        let has_srq = connections.srq.is_some();
        let receives = match connections.srq {
            Some(shared) => shared,
            None => WorkQueue::for_receives()?,
        };
        let queues = pin_init!(Self {
            qp: connections.qp as usize,
            sends <- new_spinlock_irq!(WorkQueue::default()),
            current_receive <- new_spinlock_irq!(WorkQueue::default()),
            receives,
            has_srq,
            signal_all: connections.signal_all,
            send_cq: connections.send_cq,
            receive_cq: connections.receive_cq,
            fast_regions: connections.fast_regions,
        });
        Arc::pin_init(queues, GFP_KERNEL)
    }

    /// The receive queue, unless it is a shared one.
    pub(super) fn own_receives(&self) -> Option<&LockedQueue> {
        if self.has_srq {
            None
        } else {
            Some(&self.receives)
        }
    }

    /// Makes room for what the consumer is told that it may post. May sleep.
    pub(super) fn reserve(&self, capacity: &Capacity, dma_lkey: u32) -> Result {
        let send_size = Size {
            max_wr: capacity.max_send_wr,
            max_sge: capacity.max_send_sge,
        };
        WorkQueue::reserve(&self.sends, send_size, dma_lkey)?;
        if let Some(receives) = self.own_receives() {
            let receive_size = Size {
                max_wr: capacity.max_recv_wr,
                max_sge: capacity.max_recv_sge,
            };
            WorkQueue::reserve(receives, receive_size, dma_lkey)?;
        }

        // A shared receive queue has its own size, and may be of another domain.
        let receives = self.receives.lock();
        let one_receive = Size {
            max_wr: 1,
            max_sge: receives.max_sge,
        };
        let receive_lkey = receives.dma_lkey;
        drop(receives);
        WorkQueue::reserve(&self.current_receive, one_receive, receive_lkey)
    }

    /// Records a send request, if it fits and `post` hands it to the provider.
    pub(super) fn post_send<P: Provider>(
        &self,
        wr: &SendWr<'_, P>,
        post: impl FnOnce() -> Result,
    ) -> Result {
        let invalidation = match wr.operation {
            Operation::Invalidate { key } => self.fast_regions.invalidation(key),
            _ => None,
        };
        let request = Request {
            id: wr.id,
            opcode: wr.operation.completion_opcode(),
            length: wr.length(),
            is_signaled: self.signal_all || wr.flags.contains(SendFlag::Signaled),
            permission: wr.operation.buffer_permission(),
            key_change: invalidation.map_or(KeyChange::None, KeyChange::Due),
        };
        let post = || match &wr.registration {
            Some(registration) => registration.post(post),
            None => post(),
        };
        self.sends.lock().post(request, wr.sges, post)
    }

    /// Forgets all requests, and returns when no view of their buffers is left. May sleep.
    pub(super) fn reset(&self) {
        if let Some(receives) = self.own_receives() {
            receives.lock().clear();
        }
        let mut may_be_viewed = false;
        for queue in [&self.sends, &self.current_receive] {
            let mut queue = queue.lock();
            may_be_viewed |= !queue.is_empty();
            queue.clear();
        }
        if may_be_viewed {
            rcu::synchronize_rcu();
        }
    }

    /// Like [`Self::reset`], and then no completion names the queue pair, or ever will.
    pub(super) fn destroy(&self) {
        // What is left behind has no room, so no more receives of a shared queue can be viewed.
        let current_receive = core::mem::take(&mut *self.current_receive.lock());
        if !current_receive.is_empty() {
            rcu::synchronize_rcu();
        }
        self.reset();
        self.send_cq.purge(self.qp);
        self.receive_cq.purge(self.qp);
    }
}

/// A provider's hold on the requests of a kernel consumer's queue pair. Works in any context.
///
/// Send requests have numbers. The first after creation or a reset has number 0.
///
/// # Invariants
///
/// There is no other for the queue pair, so no request completes while this is borrowed.
///
/// # Examples
///
/// ```
/// use kernel::sync::rcu;
/// use rdma::span::Source;
/// use rdma::verbs::cq::{Message, Overrun, Received, Status};
/// use rdma::verbs::Outstanding;
///
/// /// Places a SEND at `address`, which is that of the current receive's buffer.
/// fn place(requests: &Outstanding, address: u64, payload: &[u8]) -> Option<()> {
///     let rcu = rcu::read_lock();
///     let view = requests.receive_buffers().view(address, payload.len() as u32, &rcu)?;
///     view.target(0, payload.len())?.copy_from(Source::from(payload));
///     Some(())
/// }
///
/// fn receive(requests: &mut Outstanding, address: u64, payload: &[u8]) -> Result<(), Overrun> {
///     if place(requests, address, payload).is_none() {
///         return requests.complete_receive(Err(Status::LocalProtection));
///     }
///     requests.complete_receive(Ok(Received {
///         message: Message::Send,
///         length: payload.len() as u32,
///         port: 1,
///         sender: None,
///     }))
/// }
/// ```
pub struct Outstanding(pub(super) Arc<Queues>);

impl Outstanding {
    /// The buffers of send request `number`.
    #[inline]
    pub fn send_buffers(&self, number: u32) -> Buffers<'_> {
        Buffers {
            queue: &self.0.sends,
            number,
        }
    }

    /// The buffers of the receive that has been taken.
    #[inline]
    pub fn receive_buffers(&self) -> Buffers<'_> {
        Buffers {
            queue: &self.0.current_receive,
            number: CURRENT_RECEIVE,
        }
    }

    /// Takes the oldest receive, if there is one and `take` takes the provider's copy of it.
    /// `take` runs with interrupts off.
    pub fn take_receive<R>(&mut self, take: impl FnOnce() -> Option<R>) -> Option<R> {
        let mut current = self.0.current_receive.lock();
        let mut posted = self.0.receives.lock();
        if posted.is_empty() {
            return None;
        }
        let taken = take()?;
        posted.move_oldest_to(&mut current);
        Some(taken)
    }

    /// Carries out the LOCAL_INV request `number`, which cannot succeed otherwise.
    ///
    /// Fails with `EINVAL` unless that request names the region of `pages`.
    pub fn invalidate(&self, number: u32, pages: &mut FastPages) -> Result {
        let mut sends = self.0.sends.lock();
        let request = sends.request_mut(number).ok_or(EINVAL)?;
        let KeyChange::Due(invalidation) = request.key_change else {
            return Err(EINVAL);
        };
        pages.invalidate(invalidation)?;
        request.key_change = KeyChange::None;
        Ok(())
    }

    /// Invalidates `key` for the message in the receive that has been taken. Only then can the
    /// receive's completion say so.
    ///
    /// Fails with `EINVAL` unless there is such a receive, and `key` names the region of `pages`.
    pub fn invalidate_for_peer(&self, key: u32, pages: &mut FastPages) -> Result {
        let mut current = self.0.current_receive.lock();
        let request = current.request_mut(CURRENT_RECEIVE).ok_or(EINVAL)?;
        let invalidation = self.0.fast_regions.invalidation(key).ok_or(EINVAL)?;
        pages.invalidate(invalidation)?;
        request.key_change = KeyChange::InvalidatedByPeer(key);
        Ok(())
    }

    /// Ends the oldest send request. It gets a completion if it was signaled or has failed.
    pub fn complete_send(&mut self, status: Status) -> Result<(), Overrun> {
        // The lock is held until the completion is in its queue, where `destroy` will find it.
        let mut sends = self.0.sends.lock();
        let Some(request) = sends.pop() else {
            invariant::broken();
            return Ok(());
        };
        match Completion::of_send(self.0.qp, &request, status) {
            Some(completion) => self.0.send_cq.push(completion),
            None => Ok(()),
        }
    }

    /// Ends the receive that has been taken, with a message or with the status of its failure.
    pub fn complete_receive(&mut self, outcome: Result<Received, Status>) -> Result<(), Overrun> {
        // The lock is held until the completion is in its queue, where `destroy` will find it.
        let mut current = self.0.current_receive.lock();
        let Some(request) = current.pop() else {
            invariant::broken();
            return Ok(());
        };
        let completion = Completion::of_receive(self.0.qp, &request, outcome);
        self.0.receive_cq.push(completion)
    }
}

/// The memory that one request names by DMA address.
#[derive(Clone, Copy)]
pub struct Buffers<'a> {
    queue: &'a LockedQueue,
    number: u32,
}

impl<'a> Buffers<'a> {
    /// The `len` bytes at `address`, if the request is outstanding and one of its scatter entries
    /// covers them. They are writable if the request is a receive, a READ or an atomic operation.
    pub fn view(self, address: u64, len: u32, _: &'a rcu::Guard) -> Option<View<'a>> {
        let end = address.checked_add(len.into())?;
        let queue = self.queue.lock();
        let permission = queue.permission_for(self.number, address, end)?;
        // SAFETY: The consumer lends the bytes until the request ends. It cannot complete while
        // `Outstanding` is borrowed, and a reset or destruction waits for the guard.
        Some(unsafe { View::of_addresses(address as usize..end as usize, permission) })
    }
}
